"""The tuned CUDA runner, in Triton. Triton's interpreter runs it on a CPU, slowly, for tests."""
