"""Small LLVM operations that Numba has no name for. LLVM lowers each for the CPU at hand."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
"""Values that the vector operations here take at once."""

DEAL_LANES = 16

_INDEX = ir.IntType(32)


@intrinsic
def pointer(context: Any, array: Any) -> Any:
    """Return a contiguous array's data, whose indexing skips the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def advance(context: Any, data: Any, offset: Any) -> Any:
    """Return the pointer `offset` elements on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return data(data, types.intp), generate


@intrinsic
def prefetch(context: Any, data: Any, index: Any) -> Any:
    """Start loading `data[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(data, types.intp), generate


@intrinsic
def choose(context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two numbers without a branch, which LLVM would otherwise often prefer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    number = types.float64 if isinstance(if_true, types.Float) else types.int64
    return number(types.boolean, number, number), generate


@intrinsic
def add_pair(context: Any, cell: Any, first: Any, second: Any) -> Any:
    """Add to the two int64 at a pointer, in one load and one store."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = ir.VectorType(ir.IntType(64), 2)(None)
        for lane in range(2):
            pair = builder.insert_element(pair, args[1 + lane], _INDEX(lane))
        before = builder.load(builder.bitcast(args[0], pair.type.as_pointer()), align=8)
        _store(builder, builder.add(before, pair), args[0])
        return context.get_dummy_value()

    return types.void(cell, types.int64, types.int64), generate


@intrinsic
def count_below(context: Any, data: Any, bound: Any) -> Any:
    """Count the first LANES values at a float64 pointer that are below `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, bounds = _load(builder, args[0], LANES), spread(builder, args[1], LANES)
        mask = builder.bitcast(builder.fcmp_ordered("<", values, bounds), ir.IntType(LANES))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return types.int64(data, types.float64), generate


@intrinsic
def deal(context: Any, rows: Any, sides: Any, left: Any, right: Any) -> Any:
    """Deal DEAL_LANES int32 rows by their bytes in `sides`, and count those that go left.

    It writes DEAL_LANES values to each side, of which those past the rows dealt mean nothing.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, flags = ir.VectorType(_INDEX, DEAL_LANES), ir.VectorType(ir.IntType(8), DEAL_LANES)
        values = builder.load(builder.bitcast(args[0], vector.as_pointer()), align=4)
        loaded = builder.load(builder.bitcast(args[1], flags.as_pointer()), align=1)
        masks = [builder.icmp_unsigned(test, loaded, flags(None)) for test in ("!=", "==")]
        kind = ir.FunctionType(vector, [vector, masks[0].type, vector])
        name = f"llvm.experimental.vector.compress.v{DEAL_LANES}i32"
        compress = cgutils.get_or_insert_function(builder.module, kind, name)
        for mask, out in zip(masks, args[2:], strict=True):
            packed = builder.call(compress, [values, mask, vector(ir.Undefined)])
            builder.store(packed, builder.bitcast(out, vector.as_pointer()), align=4)
        bits = builder.bitcast(masks[0], ir.IntType(DEAL_LANES))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(rows, sides, left, right), generate


def _load(builder: Any, data: Any, width: int) -> Any:
    vector = ir.VectorType(ir.DoubleType(), width)
    return builder.load(builder.bitcast(data, vector.as_pointer()), align=8)


def _store(builder: Any, vector: Any, data: Any) -> None:
    builder.store(vector, builder.bitcast(data, vector.type.as_pointer()), align=8)


def spread(builder: Any, value: Any, width: int) -> Any:
    """Emit a vector that repeats one value."""
    one = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INDEX(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, width)(None))


def _float_extreme(name: str) -> Any:
    def define(context: Any, a: Any, b: Any) -> Any:
        # A pack makes the result a pack.
        result = next((x for x in (a, b) if not isinstance(x, types.Number)), types.float64)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            args = [context.cast(builder, *pair, result) for pair in zip(args, (a, b), strict=True)]
            kind = args[0].type
            suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
            function = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(kind, [kind] * 2), f"llvm.{name}.{suffix}"
            )
            return builder.call(function, args, fastmath=("nnan", "nsz"))

        return result(a, b), generate

    return intrinsic(define)


# For values that are not NaN. Unlike `min` and `max`, these let a reduction vectorise.
fast_min = _float_extreme("minnum")
fast_max = _float_extreme("maxnum")


@intrinsic
def lowest_bit(context: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, a: builder.cttz(a[0], cgutils.true_bit)
