"""The kernels that search for neighbours. A warp serves one query, and a lane one row or box."""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cuda.compiler import THREADS, inline, kernel
from gpureg.ops.cuda.minkowski import Queries, distance_to
from gpureg.ops.cuda.ranking import offer, radius_of, warp_any, warp_least
from gpureg.ops.cuda.warps import LANES, lane_index, warp_index
from gpureg.ops.portable.nearest import EPS32, NO_ROW, UNDERFLOW, Neighbors, Rows
from gpureg.typing import Array

# Enough for 32⁹ rows.
_MOST_LEVELS = 8
# A lane has this many reads of a tile in flight before the warp confers.
_READS = 8
# A box's bound is capped, so that infinity can mark one that is absent or already opened.
_FARTHEST = 1e308


class Boxes(NamedTuple):
    """A tree in which a box holds 32 rows, at level 0, or 32 boxes of the level below."""

    lows: Array  # (features, boxes), level after level
    highs: Array
    level_starts: Array  # (levels + 1,)


class Index(NamedTuple):
    rows: Rows
    columns: Array  # (features, n), so that a warp reads its rows side by side
    factors: Array  # (n, about features + 2) float32, the rows' side of the shortlisting product
    boxes: Boxes


@inline
def _offer_row(
    queries: Queries, query: int, index: Index, row: int, wanted: bool, best: Neighbors
) -> None:
    distance, number = rules.INFINITY, NO_ROW
    if wanted and row < len(index.rows.numbers):
        distance = distance_to(queries, query, index.columns, index.columns, row, False)
        number = index.rows.numbers[row]
    offer(best, query, distance, number)


@kernel
def scan_rows(queries: Queries, index: Index, best: Neighbors) -> None:
    """Measure every row."""
    query = warp_index()
    if query < len(queries.points):
        for start in range(0, len(index.rows.numbers), LANES):
            _offer_row(queries, query, index, start + lane_index(), True, best)


@inline
def _coarse_limit(best: Neighbors, query: int, scale: float) -> float:
    radius = radius_of(best, query) * scale
    return radius * radius + UNDERFLOW


@kernel
def fold_bounds(queries: Queries, index: Index, bounds: Array, first: int, best: Neighbors) -> None:
    """Measure the rows from `first` on that a tile of lower bounds does not rule out."""
    query, width = warp_index(), bounds.shape[1] + 0
    if query >= len(bounds):
        return
    limit = _coarse_limit(best, query, index.rows.scale)
    for start in range(0, width, _READS * LANES):
        least = np.float32(rules.INFINITY)
        for read in jit.range(_READS, unroll=True):
            least = min(least, bounds[query, min(start + read * LANES + lane_index(), width - 1)])
        if warp_any(least <= limit):
            for run in range(start, min(start + _READS * LANES, width), LANES):
                column = run + lane_index()
                wanted = column < width and bounds[query, column] <= limit
                _offer_row(queries, query, index, first + column, wanted, best)
                limit = _coarse_limit(best, query, index.rows.scale)


@inline
def _child_bound(queries: Queries, query: int, boxes: Boxes, level: int, parent: int) -> float:
    """Bound from below the distance to the rows in this lane's child of a box."""
    box = boxes.level_starts[level] + parent * LANES + lane_index()
    if box >= boxes.level_starts[level + 1]:
        return rules.INFINITY
    distance = distance_to(queries, query, boxes.lows, boxes.highs, box, True)
    return min(distance, _FARTHEST) * (1 - EPS32)


@kernel
def walk_boxes(queries: Queries, index: Index, best: Neighbors) -> None:
    """Open the boxes that are within reach, depth first and nearest first."""
    # A thread's own bound at each level of the path. No other thread reads it.
    pending = jit.shared_memory(np.float64, _MOST_LEVELS * THREADS)
    query, top = warp_index(), len(index.boxes.level_starts) - 2
    if query >= len(queries.points):
        return
    level, parent, descended = top, 0, True
    while level <= top:
        slot = level * THREADS + jit.threadIdx.x
        if descended:
            pending[slot] = _child_bound(queries, query, index.boxes, level, parent)
        bound, child = warp_least(pending[slot], np.int32(lane_index()))
        if child == lane_index():
            pending[slot] = rules.INFINITY
        descended = False
        if bound > min(radius_of(best, query), _FARTHEST):
            level, parent = level + 1, parent >> 5
        elif level > 0:
            level, parent, descended = level - 1, parent * LANES + child, True
        else:
            row = (parent * LANES + child) * LANES + lane_index()
            _offer_row(queries, query, index, row, True, best)


@kernel
def fold_entries(distances: Array, best: Neighbors) -> None:
    """Take in a matrix of exact distances, whose columns number the rows."""
    query = warp_index()
    if query < len(distances):
        for start in range(0, distances.shape[1] + 0, LANES):
            distance, number = rules.INFINITY, NO_ROW
            if start + lane_index() < distances.shape[1]:
                number = start + lane_index()
                distance = np.float64(distances[query, number])
            offer(best, query, distance, number)
