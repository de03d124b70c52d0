"""Gumbel noise that depends only on the seed, the position and the token.

The token with the highest noisy score is a true sample, also after any others are struck out. So
a text does not depend on drafts, on the batch, or on how tight a mask is.

The CUDA sampler's kernel makes the same noise from the constants here.
"""

from hashlib import blake2b

import numpy as np

from castwell.models.arrays import Logits, TokenIds
from castwell.models.jit import kernel, subroutine

# MurmurHash3's finaliser.
FIRST_MULTIPLIER = 0x85EBCA6B
SECOND_MULTIPLIER = 0xC2B2AE35

KEY_SHIFT = 31  # brings a key's high half down
UNIFORM_BITS = 23  # all that a float32 holds exactly

_ONE = np.float32(1)
_LN2 = np.float32(np.log(2))
_SQRT_HALF_BITS = np.float32(np.sqrt(0.5)).view(np.int32)


@subroutine
def _mix(value: np.uint32) -> np.uint32:
    value = np.uint32((value ^ value >> np.uint32(16)) * np.uint32(FIRST_MULTIPLIER))
    value = np.uint32((value ^ value >> np.uint32(13)) * np.uint32(SECOND_MULTIPLIER))
    return np.uint32(value ^ value >> np.uint32(16))


@subroutine
def _log(value: np.float32) -> np.float32:
    """Unlike the C library's, this one vectorises."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    ratio = (mantissa - _ONE) / (mantissa + _ONE)
    square = ratio * ratio
    series = np.float32(2 / 5) + square * np.float32(2 / 7)
    series = np.float32(2 / 3) + square * series
    series = np.float32(2) + square * series
    return np.float32(np.float32(exponent) * _LN2 + ratio * series)


@kernel
def _add_noise(logits: Logits, tokens: TokenIds, temperature: float, key: int, out: Logits) -> None:
    key_low = np.uint32(key)
    key_high = np.uint32(key >> KEY_SHIFT)
    scale = np.float32(temperature)
    for index in range(len(tokens)):
        bits = _mix(np.uint32(tokens[index] ^ key_low))
        bits = _mix(np.uint32(bits + key_high))
        steps = np.float32(np.int32(bits >> np.uint32(32 - UNIFORM_BITS)))
        uniform = (steps + np.float32(0.5)) * np.float32(2.0**-UNIFORM_BITS)
        out[index] = logits[index] - scale * _log(-_log(uniform))


def noise_key(seed: int, position: int) -> int:
    digest = blake2b(b"%d %d" % (seed, position), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def noisy(logits: Logits, tokens: TokenIds, temperature: float, seed: int, position: int) -> Logits:
    scores = np.empty_like(logits)
    _add_noise(logits, tokens, float(temperature), noise_key(seed, position), scores)
    return scores


def compile_noise() -> None:
    """Spare the first request the wait."""
    noisy(np.zeros(1, np.float32), np.zeros(1, np.int64), temperature=1.0, seed=0, position=0)
