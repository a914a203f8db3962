"""Narrowing a node's features to those that can win, by scoring eight of them at once.

A small node spends its time on the steps between features, not on their rows. Here the rows are
laid out a feature to a lane, and each is summed against every other, which needs no sort:

    left[row, lane] = Σ words[other], over the others with value[other, lane] <= value[row, lane]

The scores are the very ones that the search would find, so it need only see the best cut.
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.candidates import CellSpace, Frame, score_cuts
from gpureg.ops.cpu.compiler import inline, use_rules
from gpureg.ops.cpu.intrinsics import (
    LANES,
    advance,
    choose,
    fast_max,
    fast_min,
    gather_lanes,
    lane_maxima,
    lane_minima,
    pointer,
    prefetch,
    sums_up_to_four,
    sums_up_to_one,
)
from gpureg.ops.structures import Problem
from gpureg.typing import Array

use_rules(rules)

ROWS_AHEAD = 16
WIDTH = 2 * LANES
_MAX_ROWS = 96
_MAX_RANDOM_ROWS = 2**17
SCREEN_CELLS = WIDTH * (_MAX_ROWS + 4)
"""Cells that a screen needs."""


class ScreenSpace(NamedTuple):
    values: Array  # blocks of rows of lanes
    lanes: Array  # (4, WIDTH) float64
    present: Array  # (WIDTH,) int64: the tally word of the rows that have a value
    columns: Array  # (WIDTH,) int64: each lane's feature
    shortlist: Array  # (WIDTH + 1,) int32


def screen_space(largest: int) -> ScreenSpace:
    """Allocate what screening nodes of up to `largest` rows needs."""
    values = np.empty(WIDTH * (min(largest, _MAX_RANDOM_ROWS) + 4))
    present, columns = np.empty((2, WIDTH), np.int64)
    shortlist = np.empty(WIDTH + 1, np.int32)
    return ScreenSpace(values, np.empty((4, WIDTH)), present, columns, shortlist)


@inline
def worth_screening(size: int, width: int, random_cuts: bool) -> bool:
    if random_cuts:
        return size <= (_MAX_RANDOM_ROWS if width > 2 else 128 * (width - 1))
    return size <= min(_MAX_ROWS, 48 * (width - 1))


@inline
def prefetch_row(data: Array, row_start: int, features: Array) -> None:
    """Start loading the ends and the middle of these features' span in a row of X."""
    first, last = features[0], features[len(features) - 1]
    prefetch(data, row_start + first)
    prefetch(data, row_start + (first + last) // 2)
    prefetch(data, row_start + last)


@inline
def screen(
    X: Array,
    node: tuple[Array, Array, int, Frame],
    features: Array,
    random_cuts: bool,
    problem: Problem,
    cells: CellSpace,
    space: ScreenSpace,
) -> tuple[int, bool]:
    """Shortlist the best of up to WIDTH plain features, then all with categories or gaps.

    Returns the list's length, and whether it starts with a plain feature. If so, `cells` holds
    the two sides of its best cut.
    """
    rows, words, key, frame = node
    packing, values, size = problem.packing, pointer(space.values), len(rows)
    low, high = pointer(space.lanes[0]), pointer(space.lanes[1])
    cuts, tops = pointer(space.lanes[2]), pointer(space.lanes[3])
    blocks, depth = (len(features) + LANES - 1) // LANES, 1 if random_cuts else size
    _gather(X, rows, features, space)
    for block in range(blocks):
        table, at = advance(values, block * size * LANES), block * LANES
        lane_maxima(table, size, advance(high, at))
        tallies, present = pointer(words[packing.tally_word]), advance(pointer(space.present), at)
        sums_up_to_one(table, tallies, size, advance(high, at), present)
        if random_cuts:
            lane_minima(table, size, advance(low, at))
    for j in range(len(features) if random_cuts else 0):
        cuts[j] = rules.random_threshold(key, np.int64(features[j]), low[j], high[j])
    for word in range(packing.n_words):
        source, cells.missing[word] = pointer(words[word]), 0
        for block in range(blocks):
            table = advance(values, block * size * LANES)
            left = advance(pointer(cells.left[word]), block * depth * LANES)
            if random_cuts:
                sums_up_to_one(table, source, size, advance(cuts, block * LANES), left)
                continue
            for at in range(0, size * LANES, 4 * LANES):
                sums_up_to_four(table, source, size, advance(table, at), advance(left, at))
    count, n_targets = blocks * depth * LANES, len(problem.targets)
    score_cuts(cells, count, packing, problem.limits.min_tally, frame, n_targets)
    scores = pointer(cells.scores)
    for block in range(blocks):
        lane_maxima(advance(scores, block * depth * LANES), depth, advance(tops, block * LANES))

    kept, best, best_score, best_tie = 0, -1, -np.inf, 0
    for j in range(len(features)):
        feature = np.int64(features[j])
        has_gaps = space.present[j] != cells.total[packing.tally_word]
        if has_gaps or problem.traits.categorical[np.uint64(feature)]:
            space.shortlist[kept] = feature
            kept += 1
            continue
        tie = rules.tie_order(key, feature)
        wins = (tops[j] > best_score) | ((tops[j] == best_score) & (tie < best_tie))
        best, best_tie = choose(wins, j, best), choose(wins, tie, best_tie)
        best_score = fast_max(best_score, tops[j])
    if best < 0:
        return kept, False
    space.shortlist[kept] = space.shortlist[0]
    space.shortlist[0] = features[best]

    cell = best // LANES * depth * LANES + best % LANES
    below = above = cuts[best]
    if not random_cuts:
        row, below, above = _lowest_best(
            advance(values, cell), advance(scores, cell), size, best_score
        )
        cell += row * LANES
    cells.cut[0], cells.cut[1] = below, above
    for word in range(packing.n_words):
        left = pointer(cells.left[word])
        left[0], left[1] = left[cell], cells.total[word]
    return kept + 1, True


@inline
def _lowest_best(values: Array, scores: Array, size: int, top: float) -> tuple[int, float, float]:
    """Find a lane's lowest value that scores `top`. Return its row, it, and the next value up."""
    row, below, above = 0, np.inf, np.inf
    for i in range(size):
        value = values[i * LANES]
        row = choose((scores[i * LANES] == top) & (value < below), i, row)
        below = fast_min(below, choose(scores[i * LANES] == top, value, np.inf))
    for i in range(size):
        above = fast_min(above, choose(values[i * LANES] > below, values[i * LANES], np.inf))
    return row, below, above


@inline
def _gather(X: Array, rows: Array, features: Array, space: ScreenSpace) -> None:
    """Lay out the rows. Spare lanes repeat the last feature."""
    data, stride, values, size = pointer(X), X.shape[1], pointer(space.values), len(rows)
    columns, has_two = pointer(space.columns), len(features) > LANES
    for lane in range(WIDTH):
        columns[lane] = features[min(lane, len(features) - 1)]
    for i in range(size):
        prefetch_row(data, rows[min(i + ROWS_AHEAD, len(rows) - 1)] * stride, features)
        row = advance(data, rows[i] * stride)
        gather_lanes(row, columns, advance(values, i * LANES))
        if has_two:
            gather_lanes(row, advance(columns, LANES), advance(values, (size + i) * LANES))
