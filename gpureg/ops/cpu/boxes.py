"""Sorting rows into boxes by repeated selection, with no full sort."""

import numpy as np

from gpureg.ops.cpu import lanes
from gpureg.ops.cpu.compiler import inline, kernel
from gpureg.ops.cpu.quickselect import quickselect
from gpureg.ops.portable.boxes import SAMPLED_ROWS
from gpureg.ops.threads import parallel_map, thread_count
from gpureg.typing import Array

# A task finishes a run of this many rows, whose data then stays in the cache.
_TASK_ROWS = 1 << 16


def box_order(X: Array, box_rows: int) -> Array:
    count = len(X)
    # The search reads a whole vector of rows at a time, so smaller boxes would be wasted.
    box_rows = max(box_rows, lanes.BYTES // 4)
    order, keys = np.arange(count), np.empty(count, X.dtype)
    size = 1 << (count - 1).bit_length()
    task_rows = min(_TASK_ROWS, size // (4 if thread_count(40 * count) > 1 else 1))

    def halve_runs(size: int, smallest: int) -> None:
        def halve(start: int) -> None:
            run = slice(start, start + size)
            _halve_down_to(X, order[run], keys[run], size, smallest, np.empty(X.shape[1]))

        parallel_map(halve, range(0, count, size))

    while size > max(task_rows, box_rows):
        halve_runs(size, size // 2)
        size //= 2
    halve_runs(size, box_rows)
    return order


@kernel
def _halve_down_to(
    X: Array, order: Array, keys: Array, size: int, smallest: int, spreads: Array
) -> None:
    while size > smallest:
        for start in range(0, len(order) - size // 2, size):
            stop = min(start + size, len(order))
            feature = np.uint64(_widest_feature(X, order, start, stop, spreads))
            for at in range(np.uint64(start), np.uint64(stop)):
                keys[at] = X[np.uint64(order[at]), feature]
            quickselect(keys, order, start, stop, start + size // 2)
        size //= 2


@inline
def _widest_feature(X: Array, order: Array, start: int, stop: int, spreads: Array) -> int:
    for feature in range(len(spreads)):
        spreads[feature] = 0
    previous = X[order[start]]
    for step in range(1, SAMPLED_ROWS):
        row = X[order[start + (stop - start) * step // SAMPLED_ROWS]]
        for feature in range(len(spreads)):
            spreads[feature] += abs(row[feature] - previous[feature])
        previous = row
    widest = 0
    for feature in range(len(spreads)):
        if spreads[feature] > spreads[widest]:
            widest = feature
    return widest
