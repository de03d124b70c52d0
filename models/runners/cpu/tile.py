"""The innermost matrix product, which the projections, the attention scores and their weighted sums all use.

The right-hand matrix is cut into panels of PANEL columns. A panel holds one 32-bit word per column and step: a float32,
the bfloat16 of two successive rows, or the uint8 of four.

Each result is summed in the same order whatever else is in the tile, so a request's logits do not depend on its batch.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from castwell.models.runners.cpu.simd import (
    FLOATS,
    HAS_VNNI,
    LANES,
    WORDS,
    at,
    call,
    fma,
    per_word,
    prefetch,
    primitive,
    splat,
)

_VECTORS = 4 if LANES == 16 else 2  # with TILE_ROWS, leaves three registers or more beside the sums
PANEL = _VECTORS * LANES
TILE_ROWS = 6

_INT = ir.IntType(64)
_WORD = ir.IntType(32)
_BYTES = ir.IntType(8).as_pointer()
_CACHE_LINE = 64
_DOT_PRODUCTS = {2: "llvm.x86.avx512bf16.dpbf16ps.512", 4: "llvm.x86.avx512.vpdpbusd.512"}


@primitive(types.none)
def multiply_tile(
    builder: Any,
    left: Any,
    left_at: Any,
    left_stride: Any,
    right: Any,
    right_at: Any,
    out: Any,
    out_at: Any,
    out_stride: Any,
    *scalars: Any,
) -> None:
    """Multiply some rows of `left` by a panel of `right`.

    The scalars are the number of rows, the depth, whether to add to `out` rather than replace it, and an address to
    prefetch from with the bytes by which it moves at each step.
    """
    pointers = [
        builder.gep(left, [left_at]),
        builder.gep(right, [right_at]),
        builder.gep(out, [out_at]),
    ]
    arguments = [*pointers, left_stride, out_stride, *scalars]
    name = f"castwell_tile_{left.type.pointee}_{right.type.pointee}"
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    if function.is_declaration:
        _define(function)
    builder.call(function, arguments)


def _define(function: Any) -> None:
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    entry, done = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(done).ret_void()
    by_rows = ir.IRBuilder(entry).switch(function.args[5], done)
    for rows in range(1, TILE_ROWS + 1):
        by_rows.add_case(_INT(rows), block := function.append_basic_block())
        builder = ir.IRBuilder(block)
        _emit_rows(builder, rows, *function.args[:5], *function.args[6:])
        builder.branch(done)


def _emit_rows(builder: Any, rows: int, *arguments: Any) -> None:
    left, right, out, left_stride, out_stride, depth, accumulate, ahead, ahead_step = arguments
    stride, packed = per_word(right), per_word(left)
    kind = WORDS if packed == 4 else FLOATS
    cells = [(row, column) for row in range(rows) for column in range(_VECTORS)]
    lefts = [builder.gep(left, [builder.mul(left_stride, _INT(row))]) for row in range(rows)]
    before, loop = builder.block, builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    index, address = builder.phi(_INT), builder.phi(_INT)
    carried = {cell: builder.phi(kind) for cell in cells}
    sums = dict(carried)

    for line in range(_VECTORS * LANES * 4 // _CACHE_LINE // 2 or 1):
        prefetch(builder, builder.inttoptr(address, _BYTES), _INT(line * _CACHE_LINE))
    panel_row = builder.gep(right, [builder.mul(index, _INT(PANEL))])
    words = [
        builder.load(at(builder, panel_row, _INT(v * LANES * stride), WORDS), align=4)
        for v in range(_VECTORS)
    ]
    if packed > 1:
        for row in range(rows):
            items = splat(builder, builder.load(at(builder, lefts[row], index, _WORD), align=2))
            for column, word in enumerate(words):
                sums[row, column] = _dot_products(builder, packed, sums[row, column], word, items)
    else:
        for half in range(
            stride
        ):  # weights stored as bfloat16 widen to float32 exactly, at half the memory traffic
            factors = [
                builder.bitcast(word if stride == 1 else _widen(builder, word, half), FLOATS)
                for word in words
            ]
            for row in range(rows):
                value = splat(
                    builder, builder.load(builder.gep(lefts[row], [builder.add(index, _INT(half))]))
                )
                for column, factor in enumerate(factors):
                    sums[row, column] = fma(builder, factor, value, sums[row, column])

    steps = [
        (index, _INT(0), builder.add(index, _INT(stride))),
        (address, ahead, builder.add(address, ahead_step)),
    ]
    for phi, first, following in [
        *steps,
        *((carried[cell], kind(None), sums[cell]) for cell in cells),
    ]:
        phi.add_incoming(first, before)
        phi.add_incoming(following, loop)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", steps[0][2], depth), loop, after)
    builder.position_at_end(after)
    if kind == WORDS:
        sums = {cell: builder.sitofp(value, FLOATS) for cell, value in sums.items()}

    with builder.if_else(builder.icmp_signed("!=", accumulate, _INT(0))) as branches:
        for adding, branch in zip((True, False), branches, strict=True):
            with branch:
                for (row, column), value in sums.items():
                    offset = builder.add(builder.mul(out_stride, _INT(row)), _INT(column * LANES))
                    cell = at(builder, out, offset, FLOATS)
                    builder.store(
                        builder.fadd(builder.load(cell, align=4), value) if adding else value,
                        cell,
                        align=4,
                    )


def _dot_products(builder: Any, packed: int, sums: Any, weights: Any, items: Any) -> Any:
    if packed == 2 or HAS_VNNI:
        return call(builder, _DOT_PRODUCTS[packed], sums.type, sums, weights, items)
    # AVX2 sums pairs in 16 bits. With the items' signs moved to the weights, those sums cannot saturate.
    octets, pairs = (
        ir.VectorType(ir.IntType(8), 4 * LANES),
        ir.VectorType(ir.IntType(16), 2 * LANES),
    )
    weights, items = builder.bitcast(weights, octets), builder.bitcast(items, octets)
    sizes, signed = (
        call(builder, "llvm.x86.avx2.psign.b", octets, side, items) for side in (items, weights)
    )
    halves = call(builder, "llvm.x86.avx2.pmadd.ub.sw", pairs, sizes, signed)
    return builder.add(
        sums, call(builder, "llvm.x86.avx2.pmadd.wd", WORDS, halves, pairs([1] * 2 * LANES))
    )


def _widen(builder: Any, pairs: Any, half: int) -> Any:
    return (
        builder.and_(pairs, WORDS([-1 << 16] * LANES))
        if half
        else builder.shl(pairs, WORDS([16] * LANES))
    )


@primitive(types.int64)
def address_of(builder: Any, array: Any, offset: Any) -> Any:
    return builder.ptrtoint(builder.gep(array, [offset]), _INT)
