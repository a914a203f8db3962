"""Writes through an index, as CuPy's own scatters.

`max_at` has no twin, because CuPy's `maximum.at` rounds float64 to float32.
"""

from gpureg.ops.devices import contiguous, namespace
from gpureg.typing import Array


def add_at(index: Array, values: Array, size: int) -> Array:
    xp = namespace(index)
    sums = xp.zeros((size, *values.shape[1:]), dtype=xp.uint64)
    # Atomic sums take no int64, and unsigned ones wrap to the same bits.
    xp.add.at(sums, index, contiguous(xp.astype(values, xp.int64, copy=False)).view(xp.uint64))
    return sums.view(xp.int64)


def put(target: Array, index: Array, values: Array) -> Array:
    target[index] = values
    return target


def list_marked(mask: Array, count: int) -> Array:
    xp = namespace(mask)
    return xp.searchsorted(running_sum(mask), xp.arange(count, dtype=xp.int64), side="right")


def running_sum(integers: Array) -> Array:
    """Return the flat running sum of integers or flags, as int64.

    `cumulative_sum` always names an axis, which keeps CuPy from CUB's scan of a single pass. That
    scan adds in no fixed order, so it does not suit floats.
    """
    return namespace(integers).cumsum(integers)
