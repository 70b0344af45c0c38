"""SIMD vectors and raw pointers for Numba.

A vector is an LLVM vector of float32, which LLVM splits into the registers of the CPU at hand: a tile
is 8 registers with AVX2, 4 with AVX-512 and 16 with NEON. Nothing here is reassociated or approximated,
so an element's result depends on neither its position nor its neighbours. Scalars are broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

TILE = 64
"""Floats in a wide vector: enough independent sums to keep two multiply-add units busy."""

STRIP = 16
"""Floats in a narrow vector: one cache line."""

HALF_TILE = TILE // 2

WIDE_REGISTERS = "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features())  # type: ignore[attr-defined]
"""Whether four tiles of sums fit in the CPU's registers. This changes the speed, and never a result."""

Floats = Any
"""In annotations, a vector."""

Address = Any
"""In annotations, a pointer: `p + n` moves it by n elements and `p[n]` reads or writes one, unchecked."""

_INT = ir.IntType(32)

intrinsic: Any = extending.intrinsic
"""Numba's own annotation would have callers pass the typing context."""


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


class Pointer(types.CPointer):
    """Unlike an array, it costs one register and its indices are not tested for a sign."""


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


register_model(Pointer)(models.PointerModel)


@intrinsic
def address(typing: Any, array: Any) -> Any:
    """Return a pointer to the first element of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return Pointer(array.dtype)(array), generate


@type_callable(operator.add)
def _type_offset(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, Pointer) and isinstance(b, types.Integer) else None


@lower_builtin(operator.add, Pointer, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


def _shuffle(builder: Any, vector: Any, positions: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(positions)), positions))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    single = ir.Constant(ir.VectorType(ir.FloatType(), 1), ir.Undefined)
    single = builder.insert_element(single, context.cast(builder, value, kind, types.float32), _INT(0))
    return _shuffle(builder, single, [0] * width)


def _result(*kinds: Any) -> Vector | None:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    fits = len(vectors) == 1 and all(isinstance(kind, Vector | types.Number) for kind in kinds)
    return vectors.pop() if fits else None


def _elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return the code generator that applies `emit(builder, *vectors)` to broadcast arguments."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = signature.return_type.width
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, kind, width) for value, kind in pairs))

    return generate


def _define_operator(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda a, b: _result(a, b))
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *kinds)(_elementwise(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        kind = args[0].type
        signature = ir.FunctionType(kind, [kind] * len(args))
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32")
        return builder.call(function, args)

    return emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c, rounded once where the CPU can."""
    return Vector(_width(a, b, c))(a, b, c), _elementwise(_llvm_function("fmuladd"))


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return a(a), _elementwise(_llvm_function("sqrt"))


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where a < b, and `otherwise` elsewhere and where either is NaN."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return Vector(_width(a, b, then, otherwise))(a, b, then, otherwise), _elementwise(emit)


def _width(*kinds: Any) -> int:
    return next(kind.width for kind in kinds if isinstance(kind, Vector))


@intrinsic
def low_bits_to_exponent(typing: Any, a: Any) -> Any:
    """Return 2^(n − 127), where n is the integer in the low bits of a's mantissa."""

    def emit(builder: Any, a: Any) -> Any:
        integers = ir.VectorType(_INT, a.type.count)
        return builder.bitcast(builder.shl(builder.bitcast(a, integers), integers(23)), a.type)

    return a(a), _elementwise(emit)


@intrinsic
def exponent(typing: Any, a: Any) -> Any:
    """Return ⌊log₂ a⌋ + 127 of a positive a."""

    def emit(builder: Any, a: Any) -> Any:
        integers = ir.VectorType(_INT, a.type.count)
        return builder.sitofp(builder.lshr(builder.bitcast(a, integers), integers(23)), a.type)

    return a(a), _elementwise(emit)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = context.get_value_type(signature.return_type)
    return builder.load(builder.bitcast(args[-1], kind.as_pointer()), align=4, typ=kind)


@intrinsic
def load_tile(typing: Any, source: Any) -> Any:
    return Vector(TILE)(source), _load


@intrinsic
def load_strip(typing: Any, source: Any) -> Any:
    return Vector(STRIP)(source), _load


@intrinsic
def load_quad(typing: Any, source: Any) -> Any:
    return Vector(4)(source), _load


@intrinsic
def load_like(typing: Any, vector: Any, source: Any) -> Any:
    """Load as many floats as `vector` has."""
    return vector(vector, source), _load


def _filler(width: int) -> Any:
    @intrinsic
    def fill(typing: Any, value: Any) -> Any:
        return Vector(width)(value), _elementwise(lambda builder, vector: vector)

    return fill


tile_of, half_tile_of, strip_of = _filler(TILE), _filler(HALF_TILE), _filler(STRIP)


@intrinsic
def store(typing: Any, target: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.bitcast(args[0], args[1].type.as_pointer()), align=4)

    return types.void(target, vector), generate


@intrinsic(prefer_literal=True)
def weave(typing: Any, a: Any, b: Any, n: Any) -> Any:
    """Return (a[n], b[n], a[n + 1], b[n + 1]) of two quads, for a constant n."""
    if not isinstance(n, types.IntegerLiteral):
        return None
    positions = ir.Constant(ir.VectorType(_INT, 4), [n.literal_value + i for i in (0, 4, 1, 5)])
    return a(a, b, n), lambda context, builder, _, args: builder.shuffle_vector(*args[:2], positions)


def _rearranger(width: int, source: Callable[[int, int], int]) -> Any:
    """Return the function of (vector, constant n) whose element i is the vector's `source(i, n)`."""

    @intrinsic(prefer_literal=True)
    def rearrange(typing: Any, vector: Any, n: Any) -> Any:
        if not isinstance(n, types.IntegerLiteral):
            return None
        positions = [source(i, n.literal_value) for i in range(width)]
        return Vector(width)(vector, n), lambda context, builder, _, args: _shuffle(
            builder, args[0], positions
        )

    return rearrange


quarter = _rearranger(STRIP, lambda i, n: n * STRIP + i)
"""A tile's n-th strip."""

swap = _rearranger(STRIP, lambda i, n: i ^ n)
"""A strip with neighbouring runs of n elements exchanged."""

repeat_in_strip = _rearranger(STRIP, lambda i, n: i % n)
"""A strip filled with copies of a vector's first n elements."""

repeat_in_tile = _rearranger(TILE, lambda i, n: i % n)
"""A tile filled with copies of a vector's first n elements."""
