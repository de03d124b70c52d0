"""Runners do the forward pass over a packed batch, and own the KV cache's tensors."""
