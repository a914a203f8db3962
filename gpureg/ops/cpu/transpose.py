"""Turning rows into columns, a square of values at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpureg.ops.cpu.compiler import subroutine
from gpureg.ops.cpu.intrinsics import advance
from gpureg.typing import Array

_SIDE = 8


@subroutine
def transpose(source: Array, step: int, rows: int, columns: int, out: Array, out_step: int) -> None:
    """Set `out[j * out_step + i] = source[i * step + j]`, for two pointers to one dtype."""
    whole_rows, whole_columns = rows - rows % _SIDE, columns - columns % _SIDE
    for i in range(0, whole_rows, _SIDE):
        for j in range(0, whole_columns, _SIDE):
            _square(advance(source, i * step + j), step, advance(out, j * out_step + i), out_step)
    for j in range(columns):
        for i in range(whole_rows if j < whole_columns else 0, rows):
            out[j * out_step + i] = source[i * step + j]


@intrinsic
def _square(typing: Any, source: Any, step: Any, out: Any, out_step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, half = ir.VectorType(context.get_value_type(source.dtype), _SIDE), _SIDE // 2

        def address(data: Any, step: Any, row: int) -> Any:
            start = builder.gep(data, [builder.mul(step, step.type(row))])
            return builder.bitcast(start, vector.as_pointer())

        rows = [
            builder.load(address(args[0], args[1], i), typ=vector, align=1) for i in range(_SIDE)
        ]
        places = [lane + side for lane in range(_SIDE) for side in (0, _SIDE)]
        masks = [ir.VectorType(ir.IntType(32), _SIDE)(places[at : at + _SIDE]) for at in (0, _SIDE)]
        # Interleaving the first rows with the last, log2(side) times over, transposes them.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for i, row in enumerate(rows):
            builder.store(row, address(args[2], args[3], i), align=1)

    return types.none(source, types.intp, source, types.intp), generate
