"""The Triton kernel that masks logits and adds Gumbel noise to them."""

import triton
import triton.language as tl

from castwell.models.sampling import noise

_FIRST_MULTIPLIER = tl.constexpr(noise.FIRST_MULTIPLIER)
_SECOND_MULTIPLIER = tl.constexpr(noise.SECOND_MULTIPLIER)
_KEY_SHIFT = tl.constexpr(noise.KEY_SHIFT)
_UNUSED_BITS = tl.constexpr(32 - noise.UNIFORM_BITS)
_UNIFORM_STEP = tl.constexpr(2.0**-noise.UNIFORM_BITS)


@triton.jit
def _mix(value: tl.tensor) -> tl.tensor:
    value = (value ^ (value >> 16)) * tl.full([], _FIRST_MULTIPLIER, tl.uint32)
    value = (value ^ (value >> 13)) * tl.full([], _SECOND_MULTIPLIER, tl.uint32)
    return value ^ (value >> 16)


@triton.jit
def score(
    logits: tl.tensor,
    bitmasks: tl.tensor,
    mask_numbers: tl.tensor,
    cutoffs: tl.tensor,
    temperatures: tl.tensor,
    noise_keys: tl.tensor,
    out: tl.tensor,
    TOKENS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Strike out the tokens outside a row's mask or under its cutoff, and add noise to the rest."""
    row = tl.program_id(0).to(tl.int64)
    token = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    exists = token < TOKENS
    logit = tl.load(logits + row * TOKENS + token, exists, 0.0)

    bitmask = bitmasks + tl.load(mask_numbers + row) * ((TOKENS + 31) // 32)
    word = tl.load(bitmask + token // 32, exists, 0)
    is_in_mask = ((word >> (token % 32)) & 1) == 1
    is_allowed = is_in_mask & (logit >= tl.load(cutoffs + row))

    key = tl.load(noise_keys + row)
    bits = _mix(token.to(tl.uint32) ^ key.to(tl.uint32))
    bits = _mix(bits + (key >> _KEY_SHIFT).to(tl.uint32))
    uniform = ((bits >> _UNUSED_BITS).to(tl.float32) + 0.5) * _UNIFORM_STEP
    exponential = tl.maximum(-tl.log(uniform), 5e-8)
    noisy = logit - tl.load(temperatures + row) * tl.log(exponential)
    tl.store(out + row * TOKENS + token, tl.where(is_allowed, noisy, float("-inf")), exists)
