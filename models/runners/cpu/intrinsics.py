"""Lets kernels call functions that emit LLVM code, and gives numba a type for a vector register."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from castwell.models.runners.cpu.features import LANES

# llvmlite has no type hints.
type Builder = Any
type Value = Any
Emit = Callable[..., Value]

INT8 = ir.IntType(8)
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(INT32, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR = _VectorType("Vector")  # numba's name for FLOATS
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def intrinsic(result: Any) -> Callable[[Emit], Emit]:
    """Let kernels call a function that emits LLVM code, less its first argument, the builder.

    An array reaches it as a pointer to its data, an integer as an int64, a float as a vector, and
    a NamedTuple with each of its fields so converted. `result` is the numba type that it returns.
    """

    def define(emit: Emit) -> Emit:
        def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
            value = emit(builder, *_lower_all(context, builder, signature.args, values))
            if value is None:
                return context.get_dummy_value()
            return value

        _declare(emit, lambda kinds: result(*kinds))
        lower_builtin(emit, types.VarArg(types.Any))(generate)
        return emit

    return define


def define_operator(operator: Callable[[Any, Any], Any], emit: Emit) -> None:
    """Let a binary operator take two vectors, or a vector and a number."""

    def signature_for(kinds: Any) -> Any:
        if VECTOR in kinds:
            return VECTOR(*kinds)
        return None

    def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        left = _to_vector(context, builder, signature.args[0], values[0])
        right = _to_vector(context, builder, signature.args[1], values[1])
        return emit(builder, left, right)

    _declare(operator, signature_for)
    for kinds in (VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR):
        lower_builtin(operator, *kinds)(generate)


def _declare(function: Emit, signature_for: Callable[[Any], Any]) -> None:
    """Tell numba's type inference of a function. A signature of None declines the arguments."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _keywords: Any) -> Any:
            return signature_for(kinds)

    infer_global(function, types.Function(Template))


def _lower_all(context: Any, builder: Builder, kinds: Any, values: Any) -> list[Value]:
    pairs = zip(kinds, values, strict=True)
    return [_lower(context, builder, kind, value) for kind, value in pairs]


def _lower(context: Any, builder: Builder, kind: Any, value: Value) -> Value:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, types.BaseNamedTuple):
        fields = cgutils.unpack_tuple(builder, value)
        return kind.instance_class(*_lower_all(context, builder, kind.types, fields))
    if kind == VECTOR or isinstance(kind, types.Float):
        return _to_vector(context, builder, kind, value)
    return context.cast(builder, value, kind, types.int64)


def _to_vector(context: Any, builder: Builder, kind: Any, value: Value) -> Value:
    if kind == VECTOR:
        return value
    return splat(builder, context.cast(builder, value, kind, types.float32))


def call(builder: Builder, name: str, result: Any, *arguments: Value) -> Value:
    """Call a function of LLVM's or of the C library's."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments)


def pointer_to(builder: Builder, kind: Any, array: Value, offset: Value) -> Value:
    return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())


def splat(builder: Builder, scalar: Value) -> Value:
    """Copy a scalar to every lane."""
    kind = ir.VectorType(scalar.type, LANES)
    first = builder.insert_element(kind(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(first, first, WORDS(None))


def constant(kind: Any, number: float) -> Value:
    """Return a vector with this number in every lane."""
    return kind([number] * kind.count)


def item_type(array: Value) -> Any:
    """INT16 stands for bfloat16."""
    return array.type.pointee


def per_word(array: Value) -> int:
    """Return how many of an array's items fit in 32 bits."""
    return {INT8: 4, INT16: 2}.get(item_type(array), 1)
