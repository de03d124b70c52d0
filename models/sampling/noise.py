"""Gumbel noise that depends only on the seed, the position and the token.

The token with the highest noisy score is a true sample, also after any others are struck out. So a text does not
depend on drafts, on the batch, or on how tight a mask is.
"""

from hashlib import blake2b

import numpy as np

from castwell.models.arrays import Logits, TokenIds
from castwell.models.jit import kernel, subroutine

_ONE, _LN2 = np.float32(1), np.float32(np.log(2))
_SQRT_HALF_BITS = np.float32(np.sqrt(0.5)).view(np.int32)


@subroutine
def _mix(value: np.uint32) -> np.uint32:
    """MurmurHash3's finaliser."""
    value = np.uint32((value ^ value >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    value = np.uint32((value ^ value >> np.uint32(13)) * np.uint32(0xC2B2AE35))
    return np.uint32(value ^ value >> np.uint32(16))


@subroutine
def _log(value: np.float32) -> np.float32:
    """Unlike the C library's, this one vectorises."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    ratio = (mantissa - _ONE) / (mantissa + _ONE)
    square = ratio * ratio
    series = np.float32(2) + square * (
        np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
    )
    return np.float32(np.float32(exponent) * _LN2 + ratio * series)


@kernel
def _add_noise(logits: Logits, tokens: TokenIds, temperature: float, key: int, out: Logits) -> None:
    low, high, scale = np.uint32(key), np.uint32(key >> 31), np.float32(temperature)
    for index in range(len(tokens)):
        bits = _mix(np.uint32(_mix(np.uint32(tokens[index] ^ low)) + high))
        uniform = (np.float32(np.int32(bits >> np.uint32(9))) + np.float32(0.5)) * np.float32(
            2.0**-23
        )
        out[index] = logits[index] - scale * _log(-_log(uniform))


def noise_key(seed: int, position: int) -> int:
    return int.from_bytes(blake2b(b"%d %d" % (seed, position), digest_size=8).digest()) >> 1


def noisy(logits: Logits, tokens: TokenIds, temperature: float, seed: int, position: int) -> Logits:
    scores = np.empty_like(logits)
    _add_noise(logits, tokens, float(temperature), noise_key(seed, position), scores)
    return scores
