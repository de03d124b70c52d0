"""Compiles functions with numba, and keeps the machine code on disk between starts."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

# numba notices a change only in the file of the function that it caches, not in the files of those it calls.
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("cpu/*.py"))))).hexdigest()
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "castwell", _SOURCES[:12])
numba.config.CACHE_DIR = numba.config.CACHE_DIR or str(_CACHE)

# Kernels allocate nothing. Without numba's runtime, threads do not fight over the reference counts of arrays.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """For a function that Python calls. It runs without the GIL."""
    return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def subroutine(function: _Function) -> _Function:
    """For a function that only kernels call."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))
