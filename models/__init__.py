"""The model: loading, scheduling, forward passes and sampling. Most of it runs in the worker."""

import logging

# transformers imports torchao, which warns of CUDA kernels that we do not need and of deprecations.
for _name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno >= logging.ERROR)
