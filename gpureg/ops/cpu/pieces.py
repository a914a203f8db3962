"""Sharing the rows of some nodes evenly between threads.

The nodes' rows, laid end to end, are cut into equal parts. A node that a cut passes through is
worked on in pieces, which its op then joins.
"""

import numpy as np

from gpureg.ops.cpu.compiler import inline, kernel
from gpureg.typing import Array

_NEIGHBOURS = 1024
_SIZES = 64


@kernel
def count_rows(start: Array, stop: Array, which: Array) -> tuple[int, int]:
    """Return the rows in these nodes, and in the largest of them."""
    total = largest = 0
    for node in which:
        total += stop[node] - start[node]
        largest = max(largest, stop[node] - start[node])
    return total, largest


@inline
def piece(before: int, size: int, total: int, part: int, parts: int) -> tuple[int, int]:
    """Return the range within a node, after `before` rows of other nodes, that a part covers."""
    begin = min(max(total * part // parts - before, 0), size)
    end = min(max(total * (part + 1) // parts - before, 0), size)
    return begin, end


@inline
def owner_of(before: int, total: int, parts: int) -> int:
    """Return the part that takes a node whole, where nodes are not cut."""
    return before * parts // total


def schedule(start: Array, stop: Array, which: Array, total: int, parts: int) -> list[Array]:
    """Share out whole nodes, as positions in `which`, and put like sizes next to each other.

    The loops over a small node's rows are so short that guessing their lengths wrongly is most of
    their cost. Neighbours alone are reordered, so that their arrays stay in the cache.
    """
    slots, edges = np.empty(len(which), np.int64), np.empty(parts + 1, np.int64)
    _schedule(start, stop, which, total, np.empty(_SIZES + 1, np.int64), slots, edges)
    return [slots[edges[part] : edges[part + 1]] for part in range(parts)]


@kernel
def _schedule(
    start: Array, stop: Array, which: Array, total: int, places: Array, slots: Array, edges: Array
) -> None:
    parts, first, before = len(edges) - 1, 0, 0
    edges[0] = 0
    for part in range(parts):
        goal = total * (part + 1) // parts
        while before < goal:
            for size in range(len(places)):
                places[size] = 0
            last = first
            while before < goal and last < first + _NEIGHBOURS:
                size = stop[which[last]] - start[which[last]]
                places[min(size, _SIZES)] += 1
                before, last = before + size, last + 1
            place = first
            for size in range(len(places)):
                places[size], place = place, place + places[size]
            for slot in range(first, last):
                size = min(stop[which[slot]] - start[which[slot]], _SIZES)
                slots[places[size]] = slot
                places[size] += 1
            first = last
        edges[part + 1] = first
