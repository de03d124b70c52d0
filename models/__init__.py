"""The model: loading, scheduling, forward passes and sampling. Most of it runs in the worker."""

import logging

# transformers imports torchao, which then warns of CUDA kernels that are not needed and of its own deprecations.
for _name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno >= logging.ERROR)
