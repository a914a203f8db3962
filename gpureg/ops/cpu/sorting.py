"""A sort for the values of one node, which are often very few."""

from typing import NamedTuple

import numpy as np

from gpureg.ops.cpu.compiler import inline, subroutine
from gpureg.ops.cpu.intrinsics import LANES, advance, count_below, fast_max, fast_min, pointer
from gpureg.typing import Array

COUNTING_LIMIT = 96
"""Up to here, counting the smaller values beats any sort that branches."""

PADDING = LANES
"""NaNs that must follow the values to sort."""

_INSERTION_LIMIT = 24


class SortSpace(NamedTuple):
    values: Array  # float64: the sorted values
    order: Array  # int32: where each came from
    spare_values: Array
    spare_order: Array
    bucket: Array
    ends: Array
    pending: Array


def sort_space(size: int) -> SortSpace:
    """Allocate what sorting up to `size` values needs."""
    values, spare_values = np.empty((2, size + 1))
    order, spare_order, bucket, ends, pending = np.empty((5, size + 1), np.int32)
    return SortSpace(values, order, spare_values, spare_order, bucket, ends, pending)


@inline
def sort(column: Array, size: int, space: SortSpace) -> int:
    """Stably sort the values at a pointer into `space`, and return how many are not NaN."""
    values, order = pointer(space.values), pointer(space.order)
    present = 0
    if size > COUNTING_LIMIT:
        for i in range(size):
            values[present], order[present] = column[i], i
            present += column[i] == column[i]
        _bucket_sort(present, space)
        return present
    ties = pointer(space.ends)
    for i in range(0, size + 1, LANES):
        for lane in range(LANES):
            ties[i + lane] = 0
    for i in range(size):
        value = column[i]
        if value == value:
            rank = count_below(column, value)
            first = LANES
            while first < size:
                rank += count_below(advance(column, first), value)
                first += LANES
            position = rank + ties[rank]
            ties[rank] += 1
            values[position], order[position] = value, i
            present += 1
    return present


@subroutine
def _bucket_sort(size: int, space: SortSpace) -> None:
    """Deal values into equal ranges, deal crowded ranges again, and finish by insertion."""
    pending, bucket, ends = pointer(space.pending), pointer(space.bucket), pointer(space.ends)
    spare_values, spare_order = pointer(space.spare_values), pointer(space.spare_order)
    pending[0], pending[1], depth = 0, size, 2
    while depth:
        depth -= 2
        first, count = np.int64(pending[depth]), np.int64(pending[depth + 1])
        values, order = advance(pointer(space.values), first), advance(pointer(space.order), first)
        low, high = np.inf, -np.inf
        for i in range(count):
            low, high = fast_min(low, values[i]), fast_max(high, values[i])
        if not low < high:
            continue
        shrink = 1.0 if high - low < np.inf else 0.5
        origin, width = low * shrink, high * shrink - low * shrink
        for i in range(count):
            bucket[i] = np.int32((values[i] * shrink - origin) / width * (count - 1))
        for i in range(count):
            ends[i] = 0
        for i in range(count):
            ends[bucket[i]] += 1
        filled = 0
        for i in range(count):
            crowd = ends[i]
            if crowd > _INSERTION_LIMIT:
                pending[depth], pending[depth + 1] = first + filled, crowd
                depth += 2
            ends[i] = filled
            filled += crowd
        for i in range(count):
            position = ends[bucket[i]]
            ends[bucket[i]] += 1
            spare_values[position], spare_order[position] = values[i], order[i]
        for i in range(count):
            values[i], order[i] = spare_values[i], spare_order[i]

    values, order = pointer(space.values), pointer(space.order)
    for i in range(1, size):
        value, source, j = values[i], order[i], i
        while j > 0 and values[j - 1] > value:
            values[j], order[j] = values[j - 1], order[j - 1]
            j -= 1
        values[j], order[j] = value, source
