"""The Triton kernel that multiplies each expert's rows by its weights."""

import triton
import triton.language as tl


@triton.jit
def multiply_by_experts(
    rows: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUT_STRIDE: tl.constexpr,
    OUTPUT_STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One program gives some columns for all of an expert's rows, which lie together."""
    expert = tl.program_id(0)
    start = tl.load(starts + expert)
    end = tl.load(starts + expert + 1)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    own_weights = weights + expert.to(tl.int64) * INPUTS * OUTPUTS + column * OUTPUT_STRIDE
    for first_row in range(start, end, ROWS):
        row = (first_row + tl.arange(0, ROWS))[:, None]
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        for first_input in range(0, INPUTS, DEPTH):
            index = first_input + tl.arange(0, DEPTH)
            is_input = (row < end) & (index < INPUTS)[None, :]
            left = tl.load(rows + row * INPUTS + index[None, :], is_input, 0.0)
            is_weight = (index < INPUTS)[:, None] & (column < OUTPUTS)
            right = tl.load(own_weights + index[:, None] * INPUT_STRIDE, is_weight, 0.0)
            total = tl.dot(left, right, total, input_precision="ieee")
        tl.store(out + row * OUTPUTS + column, total, (row < end) & (column < OUTPUTS))
