"""The tuned CPU path: a whole forward pass in one call to numba kernels."""
