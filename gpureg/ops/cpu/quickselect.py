"""Selection by rank, with a partition that does not branch on the data."""

import numpy as np

from gpureg.ops.cpu.compiler import inline
from gpureg.typing import Array


@inline
def quickselect(keys: Array, order: Array, start: int, stop: int, middle: int) -> None:
    """Leave no key before `middle` above a key from `middle` on. `order` moves with the keys."""
    draw = np.uint64(start + 1)
    while start < middle < stop:
        # Random pivots, since patterns in the data must not make this quadratic.
        draw = draw * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        first = keys[start + _scaled(draw, 44, stop - start)]
        second = keys[start + _scaled(draw, 24, stop - start)]
        third = keys[start + _scaled(draw, 4, stop - start)]
        pivot = max(min(first, second), min(max(first, second), third))
        cut = _partition(keys, order, start, stop, pivot, False)
        if cut == start:  # The pivot is the smallest key, so set all its copies aside.
            start = _partition(keys, order, start, stop, pivot, True)
        elif cut > middle:
            stop = cut
        else:
            start = cut


@inline
def _scaled(draw: Array, shift: int, count: int) -> Array:
    """Map 20 bits of a random word to `range(count)`."""
    return (np.int64(draw >> np.uint64(shift)) & 0xFFFFF) * count >> 20


@inline
def _partition(
    keys: Array, order: Array, start: int, stop: int, pivot: float, inclusive: bool
) -> Array:
    """Move the keys below `pivot` to the front, without branches, and return where they end."""
    cut = np.uint64(start)
    for at in range(np.uint64(start), np.uint64(stop)):
        key, row = keys[at], order[at]
        keys[at], order[at] = keys[cut], order[cut]
        keys[cut], order[cut] = key, row
        cut += np.uint64(key <= pivot if inclusive else key < pivot)
    return np.int64(cut)
