"""Ranges of rows cut into pieces of bounded size, so that one huge node fills the GPU.

The host never learns the number of pieces. It launches for a bound, and the surplus finds no work.
"""

from typing import Any, NamedTuple

from gpureg.ops.cuda.compiler import inline
from gpureg.ops.cuda.scatter import running_sum
from gpureg.ops.devices import namespace
from gpureg.ops.structures import Nodes
from gpureg.typing import Array

WARP_PIECE_ROWS = 512


class Pieces(NamedTuple):
    start: Array  # (W,) int64
    stop: Array  # (W,) int64
    ends: Array  # (W,) int64: the pieces of each range and all before it
    size: int
    bound: int  # no fewer than there are pieces


def cut_ranges(start: Array, stop: Array, n_rows: int, size: int = WARP_PIECE_ROWS) -> Pieces:
    """Cut ranges that are not empty, and have at most `n_rows` in all."""
    ends = running_sum((stop - start + (size - 1)) // size)
    return Pieces(start, stop, ends, size, start.shape[0] + n_rows // size)


def cut_nodes(nodes: Nodes, which: Array, n_rows: int, size: int = WARP_PIECE_ROWS) -> Pieces:
    """Cut the ranges of the nodes in `which`."""
    xp = namespace(which)
    return cut_ranges(xp.take(nodes.start, which), xp.take(nodes.stop, which), n_rows, size)


@inline
def first_above(values: Array, low: int, high: int, value: Any) -> int:
    """Return the first place from `low` whose ascending value exceeds `value`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


@inline
def locate(pieces: Pieces, piece: int) -> tuple[int, int, int]:
    """Return (which range, begin, end) for a piece. The range is -1 for a surplus piece."""
    slot, begin, end = -1, 0, 0
    last = len(pieces.ends) - 1
    if piece < pieces.ends[last]:
        # Every range has a piece, so among small nodes there is little to search.
        extra = pieces.ends[last] - (last + 1)
        slot = first_above(pieces.ends, max(0, piece - extra), min(piece, last), piece)
        before = pieces.ends[slot - 1] if slot > 0 else 0
        begin = pieces.start[slot] + (piece - before) * pieces.size
        end = min(begin + pieces.size, pieces.stop[slot])
    return slot, begin, end
