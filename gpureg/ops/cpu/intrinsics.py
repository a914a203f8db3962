"""Single LLVM operations that Numba has no name for. LLVM lowers each for the CPU at hand."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

RANK_LANES = 8
"""Values that `count_below` compares at once."""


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
def count_below(context: Any, data: Any, bound: Any) -> Any:
    """Count the first RANK_LANES values at a float64 pointer that are below `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), RANK_LANES)
        values = builder.load(builder.bitcast(args[0], vector.as_pointer()), align=8)
        bounds = vector(ir.Undefined)
        for lane in range(RANK_LANES):
            bounds = builder.insert_element(bounds, args[1], ir.IntType(32)(lane))
        mask = builder.bitcast(builder.fcmp_ordered("<", values, bounds), ir.IntType(RANK_LANES))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return types.int64(data, types.float64), generate


def _float_extreme(name: str) -> Any:
    def define(context: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.f64")
            return builder.call(function, args, fastmath=("nnan", "nsz"))

        return types.float64(types.float64, types.float64), generate

    return intrinsic(define)


# For values that are not NaN. Unlike `min` and `max`, these let a reduction vectorise.
fast_min = _float_extreme("minnum")
fast_max = _float_extreme("maxnum")
