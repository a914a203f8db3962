"""A Numba type that holds one number for each of eight nodes, so that rules run on all at once.

Operators and the primitives work lane by lane, repeat a plain number in every lane, and round as
they do on scalars. The code is generic LLVM vector code, so it compiles for any CPU.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from gpureg.ops import primitives
from gpureg.ops.cpu.intrinsics import spread

PACK = 8
_INDEX = ir.IntType(32)
_PLAIN = (types.Number, types.Boolean)


class Pack(types.Type):
    """PACK values of float64, int64 or bool."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Pack({dtype})")

    def unify(self, context: Any, other: Any) -> Any:
        """Let a running sum start from a plain number."""
        return _common(self, other) if isinstance(other, _PLAIN) else None


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        element = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(element, PACK))


FLAGS, INTEGERS, FLOATS = _BY_WIDTH = Pack(types.boolean), Pack(types.int64), Pack(types.float64)


def _common(*given: Any) -> Pack:
    kinds = [getattr(item, "dtype", item) for item in given]
    if any(isinstance(kind, types.Float) for kind in kinds):
        return FLOATS
    return INTEGERS if any(isinstance(kind, types.Integer) for kind in kinds) else FLAGS


def _convert(context: Any, builder: Any, given: Any, wanted: Pack, value: Any) -> Any:
    if not isinstance(given, Pack):
        return spread(builder, context.cast(builder, value, given, wanted.dtype), PACK)
    if given == wanted:
        return value
    casts = {
        (FLAGS, INTEGERS): builder.zext,
        (INTEGERS, FLOATS): builder.sitofp,
        (FLOATS, INTEGERS): builder.fptosi,
    }
    return casts[given, wanted](value, context.get_value_type(wanted))


for _plain in _PLAIN:
    lower_cast(_plain, Pack)(_convert)


def _define(
    function: Any,
    arity: int,
    build: Callable[..., Any],
    kinds: Callable[..., tuple[Pack, ...]],
) -> None:
    """Let kernels call `function` on packs. `kinds` gives the result's type, then the operands'."""

    def result(*given: Any) -> Any:
        usable = all(isinstance(item, (Pack, *_PLAIN)) for item in given)
        return kinds(*given)[0] if usable and any(isinstance(g, Pack) for g in given) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(signature.args, kinds(*signature.args)[1:], args, strict=True)
        return build(builder, *(_convert(context, builder, *operand) for operand in operands))

    # Numba reads the number of arguments from the typer's own signature.
    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    type_callable(function)(lambda context: typers[arity - 1])
    for first in range(arity):
        for before in itertools.product(_PLAIN, repeat=first):
            lower_builtin(function, *before, Pack, *[types.Any] * (arity - first - 1))(generate)


def _is_float(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.DoubleType)


def _call(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(vector.type, [vector.type])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{PACK}f64")
    return builder.call(function, [vector])


def _arithmetic(name: str, on_integers: str, on_floats: str = "") -> None:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, on_floats if _is_float(a) else on_integers)(a, b)

    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        _define(function, 2, build, lambda a, b: (_common(a, b),) * 3)


def _comparison(symbol: str) -> Callable[..., Any]:
    def build(builder: Any, a: Any, b: Any) -> Any:
        floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return (floats if _is_float(a) else builder.icmp_signed)(symbol, a, b)

    return build


def _negate(builder: Any, a: Any) -> Any:
    return builder.fneg(a) if _is_float(a) else builder.neg(a)


def _absolute(builder: Any, a: Any) -> Any:
    if _is_float(a):
        return _call(builder, "fabs", a)
    return builder.select(builder.icmp_signed("<", a, a.type(None)), builder.neg(a), a)


def _round(builder: Any, a: Any) -> Any:
    return builder.fptosi(_call(builder, "rint", a), ir.VectorType(ir.IntType(64), PACK))


for _names in (
    ("add", "add", "fadd"),
    ("sub", "sub", "fsub"),
    ("mul", "mul", "fmul"),
    ("and", "and_"),
    ("or", "or_"),
    ("xor", "xor"),
    ("lshift", "shl"),
    ("rshift", "ashr"),
):
    _arithmetic(*_names)
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define(
        getattr(operator, _name), 2, _comparison(_symbol), lambda *g: (FLAGS, *[_common(*g)] * 2)
    )
_define(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b), lambda *_: (FLOATS,) * 3)
_define(operator.neg, 1, _negate, lambda a: (a, a))
_define(operator.invert, 1, lambda builder, a: builder.not_(a), lambda a: (a, a))
_define(abs, 1, _absolute, lambda a: (a, a))
_define(primitives.to_float, 1, lambda _, a: a, lambda a: (FLOATS, FLOATS))
_define(primitives.to_int, 1, lambda _, a: a, lambda a: (INTEGERS, INTEGERS))
_define(primitives.round_to_int, 1, _round, lambda a: (INTEGERS, FLOATS))
_define(
    primitives.select,
    3,
    lambda builder, *operands: builder.select(*operands),
    lambda _, a, b: (_common(a, b), FLAGS, _common(a, b), _common(a, b)),
)


@intrinsic
def packs(context: Any, array: Any) -> Any:
    """Return a pointer to the packs in a contiguous array, which must start on a cache line."""
    result = types.CPointer(Pack(array.dtype))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, context.get_value_type(result))

    return result(array), generate


@intrinsic
def singles(context: Any, data: Any) -> Any:
    """Return a pointer to the numbers in some packs, pack after pack."""
    result = types.CPointer(data.dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(data), generate


@intrinsic
def gather(context: Any, data: Any, base: Any, offset: Any) -> Any:
    """Return `data[base + offset[0]]`, widened. `offset` points to a pack.

    Reading the offsets one by one from memory is quicker than taking a register apart.
    """
    result = _common(data.dtype, types.int64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bases = _convert(context, builder, base, INTEGERS, args[1])
        offsets = builder.bitcast(args[2], ir.IntType(64).as_pointer())
        vector = ir.VectorType(context.get_data_type(data.dtype), PACK)(None)
        for lane in map(_INDEX, range(PACK)):
            first = builder.gep(args[0], [builder.extract_element(bases, lane)])
            at = builder.gep(first, [builder.load(builder.gep(offsets, [lane]))])
            vector = builder.insert_element(vector, builder.load(at), lane)
        wide = context.get_value_type(result)
        if vector.type == wide:
            return vector
        return (builder.fpext if result == FLOATS else builder.sext)(vector, wide)

    return result(data, base, offset), generate


@intrinsic
def load_some(context: Any, data: Any, is_read: Any) -> Any:
    """Return the next PACK floats at a pointer, widened. Lanes that are not read hold zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(data.dtype), PACK)
        operands = [builder.bitcast(args[0], vector.as_pointer()), _INDEX(4), args[1], vector(None)]
        kind = ir.FunctionType(vector, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{PACK}f{data.dtype.bitwidth}.p0"
        values = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        wide = context.get_value_type(FLOATS)
        return values if vector == wide else builder.fpext(values, wide)

    return FLOATS(data, FLAGS), generate


@intrinsic
def lane_bits(context: Any, flags: Any) -> Any:
    """Return an integer with a bit for each lane that is set. A plain bool is one lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(PACK if flags == FLAGS else 1))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(flags), generate
