"""Compiles functions with numba, and keeps the machine code on disk between starts."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.types.containers import BaseNamedTuple
from numba.extending import overload_method, register_jitable

# numba notices a change only in the file of the function that it caches, not in the files of the
# functions and constants that it uses. So the cache's folder is named after all of these.
_HERE = Path(__file__).parent
KERNEL_SOURCES = [
    *sorted(_HERE.glob("runners/cpu/*.py")),
    _HERE / "runners/linear.py",
    _HERE / "runners/decoder.py",
    _HERE / "runners/protocol.py",
    _HERE / "sampling/noise.py",
    _HERE / "arrays.py",
    _HERE / "jit.py",
]

# Kernels allocate nothing. Without numba's runtime, threads do not fight over the reference counts
# of arrays.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_method_names: set[str] = set()


def _set_up_cache() -> str | None:
    """Return why there is no cache, if so.

    Left alone, numba would turn to a folder whose name does not change.
    """
    sources = b"".join(path.read_bytes() for path in KERNEL_SOURCES)
    key = hashlib.sha256(sources).hexdigest()[:12]
    try:
        root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(root, "castwell", key)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:  # the latter if there is no home folder
        return str(error)
    numba.config.CACHE_DIR = str(folder)
    return None


CACHE_FAULT = _set_up_cache()


def kernel[F: Callable[..., Any]](function: F) -> F:
    """For a function that Python calls. It runs without the GIL."""
    return cast(F, numba.njit(cache=CACHE_FAULT is None, nogil=True, **_OPTIONS)(function))


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """For a function that only kernels call.

    `numba.njit` would compile it again for each literal argument.
    """
    return cast(F, register_jitable(**_OPTIONS)(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """For a step of a subroutine or kernel, which is compiled as a part of its caller."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def method[F: Callable[..., Any]](function: F) -> F:
    """For a NamedTuple's method that kernels call. No field that they read may have its name.

    The tuple's class picks the method when the kernel is compiled, so the choice costs nothing.
    """
    name = function.__name__

    @wraps(function)  # numba reads the signature
    def look_up(tuple_type: Any, *_arguments: Any) -> Any:
        return getattr(tuple_type.instance_class, name, None)

    if name not in _method_names:
        _method_names.add(name)
        options = _OPTIONS | {"forceinline": True}
        register = overload_method(BaseNamedTuple, name, jit_options=options, strict=False)
        register(look_up)
    return function
