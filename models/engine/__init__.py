"""The worker process: preprocessing, the scheduler, the KV cache and the step loop."""
