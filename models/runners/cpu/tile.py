"""The innermost matrix product, for linear layers, attention scores and their weighted sums.

The right-hand matrix is cut into panels of PANEL columns. A tile is up to TILE_ROWS rows of the
left-hand matrix times one panel, and its sums stay in registers. At each step along the depth, a
panel holds one 32-bit word for each column: a float32, the bfloat16 of two successive rows, or the
uint8 of four.

Each result is summed in the same order whatever else is in the tile, so a request's logits do not
depend on its batch.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from castwell.models.runners.cpu.features import HAS_VNNI, LANES
from castwell.models.runners.cpu.intrinsics import (
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    WORDS,
    Builder,
    Value,
    call,
    constant,
    intrinsic,
    item_type,
    per_word,
    pointer_to,
    splat,
)
from castwell.models.runners.cpu.simd import Array, fma, prefetch

# A tile's size leaves three registers or more beside its sums.
TILE_ROWS = 6
_TILE_VECTORS = 4 if LANES == 16 else 2
PANEL = _TILE_VECTORS * LANES
HALF_PANEL = PANEL // 2

STEP_BYTES = 4 * PANEL  # of a panel
MAX_PREFETCH_BYTES = STEP_BYTES // 2  # in one step
_CACHE_LINE = 64

_Sums = dict[tuple[int, int], Value]  # by row, and vector within the row


class Block(NamedTuple):
    """Rows of a matrix. The first begins at `array[start]`, and they are `stride` items apart."""

    array: Array
    start: int
    stride: int


class Prefetch(NamedTuple):
    """Memory to fetch during a product, so that arithmetic hides the wait for it."""

    address: int
    bytes_per_step: int


class _Parameters(NamedTuple):
    """Those of the emitted function. The matrices are pointers to their first items."""

    left: Value
    panel: Value
    out: Value
    left_stride: Value
    out_stride: Value
    rows: Value
    depth: Value
    accumulate: Value
    prefetch_address: Value
    prefetch_step: Value


def _tile_product(columns: int) -> Callable[..., None]:
    """Make the product with a panel of so many columns."""

    @intrinsic(types.none)
    def multiply(
        builder: Builder,
        left: Block,
        right: Block,
        out: Block,
        rows: Value,
        depth: Value,
        accumulate: Value,
        ahead: Prefetch,
    ) -> None:
        """Multiply some rows of `left` by the panel `right`, whose stride must be `columns`.

        The result is added to `out` if `accumulate` is set, and otherwise replaces it.
        """
        pointers = [builder.gep(block.array, [block.start]) for block in (left, right, out)]
        numbers: list[Value] = [left.stride, out.stride, rows, depth, accumulate, *ahead]
        arguments = pointers + numbers
        name = f"castwell_tile_{columns}_{item_type(left.array)}_{item_type(right.array)}"
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        if function.is_declaration:
            _define(function, columns)
        builder.call(function, arguments)

    return multiply


multiply_tile = _tile_product(PANEL)
multiply_half_tile = _tile_product(HALF_PANEL)  # this and the next are for adapters
multiply_narrow_tile = _tile_product(LANES)


def _define(function: Value, columns: int) -> None:
    """Registers cannot be indexed, so each number of rows gets a loop of its own."""
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    # The largest tile spills two vectors. Unaligned, one may straddle a page, which is slow.
    function.attributes.alignstack = _CACHE_LINE
    parameters = _Parameters(*function.args)
    entry = function.append_basic_block()
    done = function.append_basic_block()
    ir.IRBuilder(done).ret_void()
    switch = ir.IRBuilder(entry).switch(parameters.rows, done)
    for rows in range(1, TILE_ROWS + 1):
        builder = ir.IRBuilder(function.append_basic_block())
        switch.add_case(INT64(rows), builder.block)
        sums = _emit_loop(builder, parameters, rows, columns)
        _emit_stores(builder, parameters, sums)
        builder.branch(done)


def _emit_loop(builder: Builder, parameters: _Parameters, rows: int, columns: int) -> _Sums:
    """Go along the depth, a step at a time. Return the sums, as floats."""
    left = parameters.left
    panel = parameters.panel
    sum_type = WORDS if item_type(left) == INT8 else FLOATS
    row_offsets = [builder.mul(parameters.left_stride, INT64(row)) for row in range(rows)]
    left_rows = [builder.gep(left, [offset]) for offset in row_offsets]
    before = builder.block
    loop = builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)

    def variable(initial: Value) -> Value:
        phi = builder.phi(initial.type)
        phi.add_incoming(initial, before)
        return phi

    index = variable(INT64(0))
    address = variable(parameters.prefetch_address)
    cells = product(range(rows), range(columns // LANES))
    carried = {cell: variable(sum_type(None)) for cell in cells}

    for offset in range(0, min(4 * columns, MAX_PREFETCH_BYTES), _CACHE_LINE):
        prefetch(builder, builder.inttoptr(address, INT8.as_pointer()), INT64(offset))
    words = _load_step(builder, panel, index, columns)
    sums = dict(carried)
    if per_word(left) == 1:
        _add_float_products(builder, sums, left_rows, index, _widen(builder, words, panel))
    else:
        _add_dot_products(builder, sums, left_rows, index, words)

    next_index = builder.add(index, INT64(per_word(panel)))
    index.add_incoming(next_index, loop)
    address.add_incoming(builder.add(address, parameters.prefetch_step), loop)
    for cell, phi in carried.items():
        phi.add_incoming(sums[cell], loop)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", next_index, parameters.depth), loop, after)
    builder.position_at_end(after)
    if sum_type == WORDS:
        return {cell: builder.sitofp(value, FLOATS) for cell, value in sums.items()}
    return sums


def _load_step(builder: Builder, panel: Value, index: Value, columns: int) -> list[Value]:
    step = builder.gep(panel, [builder.mul(index, INT64(columns))])
    words = []
    for column in range(0, columns, LANES):
        pointer = pointer_to(builder, WORDS, step, INT64(column * per_word(panel)))
        words.append(builder.load(pointer, align=4))
    return words


def _widen(builder: Builder, words: list[Value], panel: Value) -> Iterator[list[Value]]:
    """Yield the panel's rows in one step, as float32.

    Weights stored as bfloat16 widen exactly, at half the memory traffic. LLVM schedules the loop
    better if each row is widened just before its products.
    """
    if item_type(panel) != INT16:
        yield [builder.bitcast(word, FLOATS) for word in words]
        return
    shift = constant(WORDS, 16)
    yield [builder.bitcast(builder.shl(word, shift), FLOATS) for word in words]
    upper_half = constant(WORDS, -1 << 16)
    yield [builder.bitcast(builder.and_(word, upper_half), FLOATS) for word in words]


def _add_float_products(
    builder: Builder,
    sums: _Sums,
    left_rows: list[Value],
    index: Value,
    panel_rows: Iterator[list[Value]],
) -> None:
    for offset, factors in enumerate(panel_rows):
        for row, left_row in enumerate(left_rows):
            pointer = builder.gep(left_row, [builder.add(index, INT64(offset))])
            item = splat(builder, builder.load(pointer))
            for vector, factor in enumerate(factors):
                sums[row, vector] = fma(builder, factor, item, sums[row, vector])


def _add_dot_products(
    builder: Builder, sums: _Sums, left_rows: list[Value], index: Value, words: list[Value]
) -> None:
    """Both sides have several items in a word, which one instruction multiplies and sums."""
    for row, left_row in enumerate(left_rows):
        items = splat(builder, builder.load(pointer_to(builder, INT32, left_row, index), align=2))
        for vector, weights in enumerate(words):
            operands = sums[row, vector], weights, items
            if item_type(left_row) == INT16:
                added = call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, *operands)
            elif HAS_VNNI:
                added = call(builder, "llvm.x86.avx512.vpdpbusd.512", WORDS, *operands)
            else:
                added = _avx2_dot_products(builder, *operands)
            sums[row, vector] = added


def _avx2_dot_products(builder: Builder, sums: Value, weights: Value, items: Value) -> Value:
    """AVX2 sums pairs in 16 bits. With the items' signs moved to the weights, none saturates."""
    octets = ir.VectorType(INT8, 4 * LANES)
    halves = ir.VectorType(INT16, 2 * LANES)
    weights = builder.bitcast(weights, octets)
    items = builder.bitcast(items, octets)
    magnitudes = call(builder, "llvm.x86.avx2.psign.b", octets, items, items)
    signed_weights = call(builder, "llvm.x86.avx2.psign.b", octets, weights, items)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", halves, magnitudes, signed_weights)
    fours = call(builder, "llvm.x86.avx2.pmadd.wd", WORDS, pairs, constant(halves, 1))
    return builder.add(sums, fours)


def _emit_stores(builder: Builder, parameters: _Parameters, sums: _Sums) -> None:
    def pointer_for(row: int, vector: int) -> Value:
        row_start = builder.mul(parameters.out_stride, INT64(row))
        offset = builder.add(row_start, INT64(vector * LANES))
        return pointer_to(builder, FLOATS, parameters.out, offset)

    is_accumulating = builder.icmp_signed("!=", parameters.accumulate, INT64(0))
    with builder.if_else(is_accumulating) as (accumulating, replacing):
        with accumulating:
            for cell, value in sums.items():
                pointer = pointer_for(*cell)
                total = builder.fadd(builder.load(pointer, align=4), value)
                builder.store(total, pointer, align=4)
        with replacing:
            for cell, value in sums.items():
                builder.store(value, pointer_for(*cell), align=4)
