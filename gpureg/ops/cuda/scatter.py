"""Writes through an index, as CuPy's own scatters."""

from gpureg.ops.devices import contiguous, namespace
from gpureg.typing import Array


def add_at(index: Array, values: Array, size: int) -> Array:
    xp = namespace(index)
    sums = xp.zeros((size, *values.shape[1:]), dtype=xp.uint64)
    # Atomic sums take no int64, and unsigned ones wrap to the same bits.
    xp.add.at(sums, index, contiguous(xp.astype(values, xp.int64, copy=False)).view(xp.uint64))
    return sums.view(xp.int64)


def max_at(index: Array, values: Array, size: int) -> Array:
    xp = namespace(index)
    maxima = xp.full(size, -xp.inf, dtype=xp.float64)
    xp.maximum.at(maxima, index, values)
    return maxima


def put(target: Array, index: Array, values: Array) -> Array:
    target[index] = values
    return target


def list_marked(mask: Array, count: int) -> Array:
    xp = namespace(mask)
    reached = xp.cumulative_sum(xp.astype(mask, xp.int64))
    return xp.searchsorted(reached, xp.arange(count, dtype=xp.int64), side="right")
