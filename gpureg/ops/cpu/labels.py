"""A Numba type for one byte a row that lives in SIMD registers, and the splits that change it.

The code is generic LLVM vector code, so it compiles for any CPU. It goes a register at a time,
since LLVM handles longer masks badly on CPUs that have no mask registers.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from gpureg.ops.cpu.lanes import _FEATURES, _repeat
from gpureg.ops.structures import SET_BYTES

REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
ROWS = 128

_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_REGISTER = ir.VectorType(_BYTE, REGISTER_BYTES)
_REGISTERS = ir.ArrayType(_REGISTER, ROWS // REGISTER_BYTES)


class _Labels(types.Type):
    """`ROWS` bytes."""


@register_model(_Labels)
class _LabelsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, labels: _Labels) -> None:
        super().__init__(manager, labels, _REGISTERS)


_LABELS = _Labels("Labels")


@intrinsic
def zero_labels(typing: Any) -> Any:
    """Return the label 0 for every row."""
    return _LABELS(), lambda *_: _REGISTERS(None)


@intrinsic
def store_labels(typing: Any, out: Any, labels: Any) -> Any:
    """Write the labels to a pointer to bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.bitcast(args[0], _REGISTERS.as_pointer()), align=1)

    return types.none(out, _LABELS), generate


@intrinsic
def split_at(typing: Any, labels: Any, old: Any, new: Any, values: Any, threshold: Any) -> Any:
    """Relabel from `old` to `new` the rows whose value is NaN or above the threshold."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = _repeat(builder, args[4], REGISTER_BYTES)

        def moves(row: int) -> Any:
            return builder.fcmp_unordered(">", _load(builder, args[3], row, limit.type), limit)

        return _relabel(builder, args, moves)

    return _LABELS(_LABELS, types.uint8, types.uint8, values, values.dtype), generate


@intrinsic
def split_by_set(typing: Any, labels: Any, old: Any, new: Any, places: Any, members: Any) -> Any:
    """Relabel from `old` to `new` the rows that are not in a set of `SET_BYTES` bytes.

    `places` points to each row's byte in the set, followed by each row's mask for that byte.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # LLVM finds the byte shuffle only if a table fills a register, so a short one is repeated.
        whole, size = _load(builder, args[4], 0, ir.VectorType(_BYTE, SET_BYTES)), REGISTER_BYTES
        picks = ([(at + i) % SET_BYTES for i in range(size)] for at in range(0, SET_BYTES, size))
        tables = [builder.shuffle_vector(whole, whole, ir.VectorType(_INT, size)(p)) for p in picks]

        def moves(row: int) -> Any:
            index, bit = (_load(builder, args[3], row + at, _REGISTER) for at in (0, ROWS))
            found = builder.and_(_look_up(builder, tables, index), bit)
            return builder.icmp_unsigned("==", found, _REGISTER(None))

        return _relabel(builder, args, moves)

    return _LABELS(_LABELS, types.uint8, types.uint8, places, members), generate


def _relabel(builder: Any, args: Any, moves: Callable[[int], Any]) -> Any:
    labels, (old, new) = args[0], (_repeat(builder, each, REGISTER_BYTES) for each in args[1:3])
    for number in range(_REGISTERS.count):
        part = builder.extract_value(labels, number)
        mask = builder.and_(builder.icmp_unsigned("==", part, old), moves(number * REGISTER_BYTES))
        labels = builder.insert_value(labels, builder.select(mask, new, part), number)
    return labels


def _load(builder: Any, data: Any, offset: int, vector: Any) -> Any:
    address = builder.bitcast(builder.gep(data, [_INT(offset)]), vector.as_pointer())
    return builder.load(address, align=1)


def _look_up(builder: Any, tables: list[Any], index: Any) -> Any:
    """Index one table, or two end to end."""
    last = _repeat(builder, _BYTE(REGISTER_BYTES - 1), REGISTER_BYTES)
    within, results = builder.and_(index, last), []
    for table in tables:
        result = _REGISTER(None)
        for lane in map(_INT, range(REGISTER_BYTES)):
            entry = builder.extract_element(table, builder.extract_element(within, lane))
            result = builder.insert_element(result, entry, lane)
        results.append(result)
    return builder.select(builder.icmp_unsigned(">", index, last), results[-1], results[0])
