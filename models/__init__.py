"""The worker process: scheduling, the KV cache, forward passes, drafting and sampling."""
