"""The tuned CUDA path, in Triton. Triton's interpreter runs it on a CPU, slowly, for tests."""
