"""A Numba type for a short vector of floats that lives in SIMD registers.

LLVM will not keep a block of running sums in registers by itself, nor vectorise `exp`. With this
type a kernel says so directly. Arithmetic operators work lane by lane, and repeat a plain number
in every lane. The code is generic LLVM vector code, so it compiles for any CPU.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpureg.ops import primitives

# Four of these must fit the register file with room to spare, for a block of running sums.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
BYTES = 256 if "+avx512f" in _FEATURES else 64

_INT = ir.IntType(32)
_FUSE = ("contract",)


class Lanes(types.Type):
    """`BYTES` bytes of float32 or float64. Those of int32 can only be filled, loaded and stored."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Allocate an array that starts on a cache line: loads that straddle two run at half speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@intrinsic
def lane_count(typing: Any, array: Any) -> Any:
    """Return the number of lanes for the dtype of `array`, as a constant."""
    count = Lanes(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def filled(typing: Any, array: Any, value: Any) -> Any:
    """Return lanes of the dtype of `array` that all hold `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[1], value, signature.return_type)

    return Lanes(array.dtype)(array, value), generate


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Read lanes from a contiguous array, starting `offset` elements from its beginning."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *args), typ=vector, align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write lanes to a contiguous array, starting `offset` elements from its beginning."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def lane(typing: Any, lanes: Any, index: Any) -> Any:
    """Return the value in one lane."""
    return lanes.dtype(lanes, types.intp), lambda _, builder, __, a: builder.extract_element(*a)


@intrinsic
def with_lane(typing: Any, lanes: Any, index: Any, value: Any) -> Any:
    """Return `lanes` with the value in one lane replaced."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(_INT, lanes.count), list(range(lanes.count)))
        chosen = builder.icmp_signed("==", numbers, _repeat(builder, args[1], lanes.count))
        return builder.select(chosen, _repeat(builder, args[2], lanes.count), args[0])

    return lanes(lanes, types.int32, lanes.dtype), generate


@intrinsic
def find(typing: Any, lanes: Any, value: Any) -> Any:
    """Return the first lane that holds `value`, or the last lane if none does."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        equal = builder.fcmp_ordered("==", args[0], _repeat(builder, args[1], lanes.count))
        bits = builder.bitcast(equal, ir.IntType(lanes.count))
        bits = builder.or_(bits, bits.type(1 << (lanes.count - 1)))
        return builder.zext(builder.cttz(bits, cgutils.true_bit), ir.IntType(64))

    return types.int64(lanes, lanes.dtype), generate


@intrinsic
def any_within(typing: Any, lanes: Any, limit: Any) -> Any:
    """Tell whether any lane is at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        least = _fold(builder, args[0], _minimum, lanes.count // 4)
        within = builder.fcmp_ordered("<=", least, _repeat(builder, args[1], least.type.count))
        bits = builder.bitcast(within, ir.IntType(least.type.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(lanes, lanes.dtype), generate


@intrinsic
def count_within(typing: Any, lanes: Any, limit: Any) -> Any:
    """Count the lanes that are at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        within = builder.fcmp_ordered("<=", args[0], _repeat(builder, args[1], lanes.count))
        bits = builder.bitcast(within, ir.IntType(lanes.count))
        return builder.zext(builder.ctpop(bits), ir.IntType(64))

    return types.int64(lanes, lanes.dtype), generate


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if given == lanes:
        return value
    return _repeat(builder, context.cast(builder, value, given, lanes.dtype), lanes.count)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _constant(like: Any, value: float) -> Any:
    return like.type([like.type.element(value)] * like.type.count)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Lanes(array_type.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _fold(builder: Any, vector: Any, combine: Callable[..., Any], count: int) -> Any:
    """Combine the two halves of a vector until `count` lanes are left."""
    while vector.type.count > count:
        half = vector.type.count // 2
        masks = [ir.VectorType(_INT, half)(list(range(at, at + half))) for at in (0, half)]
        vector = combine(builder, *(builder.shuffle_vector(vector, vector, m) for m in masks))
    return vector


def _reduction(combine: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_fold(builder, args[0], combine, 1), _INT(0))

    return intrinsic(lambda typing, lanes: (lanes.dtype(lanes), generate))


def _lanewise(function: Any, build: Callable[..., Any], arity: int) -> None:
    """Let kernels call `function` on any mix of lanes and numbers that includes lanes."""

    def result(*given: Any) -> Any:
        return next((item for item in given if isinstance(item, Lanes)), None)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        lanes = signature.return_type
        return build(builder, *(_as_lanes(context, builder, *pair, lanes) for pair in pairs))

    # Numba reads the number of arguments from the typer's own signature.
    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 4: lambda a, b, c, d: a}
    type_callable(function)(lambda context: typers[arity])
    lower_builtin(function, Lanes, *[types.Any] * (arity - 1))(generate)
    if arity == 2:
        lower_builtin(function, types.Number, Lanes)(generate)


def _call(builder: Any, name: str, vector: Any) -> Any:
    name = f"llvm.{name}.v{vector.type.count}{vector.type.element.intrinsic_name}"
    signature = ir.FunctionType(vector.type, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [vector])


def _add(builder: Any, first: Any, second: Any) -> Any:
    return builder.fadd(first, second, flags=_FUSE)


def _subtract(builder: Any, first: Any, second: Any) -> Any:
    return builder.fsub(first, second, flags=_FUSE)


def _multiply(builder: Any, first: Any, second: Any) -> Any:
    return builder.fmul(first, second, flags=_FUSE)


def _where_greater(builder: Any, first: Any, second: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), if_true, if_false)


def _maximum(builder: Any, first: Any, second: Any) -> Any:
    return _where_greater(builder, first, second, first, second)


def _minimum(builder: Any, first: Any, second: Any) -> Any:
    return _where_greater(builder, second, first, first, second)


def _clip(builder: Any, value: Any, low: float, high: float) -> Any:
    value = _maximum(builder, _constant(value, low), value)
    return _minimum(builder, _constant(value, high), value)


def _exp(builder: Any, value: Any) -> Any:
    """Compute 2^whole × 2^fraction for value <= 0, the second factor by its Taylor series.

    Results stop falling at 2^-80 in float32 and 2^-900 in float64, well clear of the denormals.
    """
    single = isinstance(value.type.element, ir.FloatType)
    width, mantissa, degree, lowest = (32, 23, 6, -80) if single else (64, 52, 12, -900)
    power = _multiply(builder, value, _constant(value, math.log2(math.e)))
    power = _maximum(builder, _constant(value, lowest), power)
    # Adding this rounds to an integer, and leaves that integer in the lowest bits.
    rounder = _constant(value, 1.5 * 2.0**mantissa)
    shifted = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(shifted, rounder))

    terms = [_constant(value, math.log(2) ** n / math.factorial(n)) for n in range(degree + 1)]
    result = terms.pop()
    while terms:
        result = _add(builder, _multiply(builder, result, fraction), terms.pop())

    integers = ir.VectorType(ir.IntType(width), value.type.count)
    whole = builder.bitcast(shifted, integers)
    exponent = builder.shl(whole, _constant(whole, mantissa))
    return builder.bitcast(builder.add(builder.bitcast(result, integers), exponent), value.type)


def _tanh(builder: Any, value: Any) -> Any:
    one = _constant(value, 1.0)
    decay = _exp(builder, _multiply(builder, _call(builder, "fabs", value), _constant(value, -2.0)))
    size = builder.fdiv(builder.fsub(one, decay), builder.fadd(one, decay))
    return _where_greater(builder, _constant(value, 0.0), value, builder.fneg(size), size)


def _power_from_below(builder: Any, value: Any, power: Any) -> Any:
    integers = ir.VectorType(_INT, value.type.count)
    # A float32's bits, less those of 1, are 2^23 × its log2, low by up to 0.087 × 2^23.
    one = 127 * 2.0**23
    bits = builder.sitofp(builder.bitcast(value, integers), value.type)
    bits = _multiply(builder, builder.fsub(bits, _constant(value, one)), power)
    bits = _add(builder, bits, _constant(value, one - 0.09 * 2.0**23))
    bits = _clip(builder, bits, 0.0, one + 100 * 2.0**23)
    return builder.bitcast(builder.fptosi(bits, integers), value.type)


@lower_builtin(operator.pow, Lanes, types.Integer)
def _integer_power(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    result = cgutils.alloca_once_value(builder, _constant(args[0], 1.0))
    with cgutils.for_range(builder, args[1]):
        builder.store(builder.fmul(builder.load(result), args[0]), result)
    return builder.load(result)


def where_greater(first: Any, second: Any, if_true: Any, if_false: Any) -> Any:
    """In a kernel, choose lane by lane according to whether `first > second`."""


def power_from_below(value: Any, power: Any) -> Any:
    """In a kernel, bound `value ** power` from below, for float32 lanes >= 0 and power >= 1."""


type_callable(operator.pow)(lambda context: lambda a, b: a if isinstance(a, Lanes) else None)
_lanewise(operator.add, _add, 2)
_lanewise(operator.sub, _subtract, 2)
_lanewise(operator.mul, _multiply, 2)
_lanewise(operator.truediv, lambda builder, first, second: builder.fdiv(first, second), 2)
_lanewise(abs, lambda builder, value: _call(builder, "fabs", value), 1)
_lanewise(primitives.maximum, _maximum, 2)
_lanewise(primitives.sqrt, lambda builder, value: _call(builder, "sqrt", value), 1)
_lanewise(primitives.exp, _exp, 1)
_lanewise(primitives.tanh, _tanh, 1)
_lanewise(where_greater, _where_greater, 4)
_lanewise(power_from_below, _power_from_below, 2)

lowest = _reduction(_minimum)
highest = _reduction(_maximum)
lane_sum = _reduction(_add)
