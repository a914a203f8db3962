"""The search of small nodes' raw values: a warp a node, and no sorting.

A lane takes one row's value of one feature, and sums the words of the rows up to that value. That
is quadratic in the rows, but keeps the lanes busy even in a node of two rows.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.bin_search import offer_levels
from gpureg.ops.cuda.candidates import (
    BUSY_WARPS,
    Contest,
    elect,
    enter,
    new_contest,
    offer,
    place_cut,
    settle,
)
from gpureg.ops.cuda.compiler import THREADS, blocks_for, grid_index, grid_stride, inline, kernel
from gpureg.ops.cuda.warps import LANES, from_lane, lane_index, launch_warps, warp_index, warp_sum
from gpureg.ops.cuda.words import feature_at, word_of
from gpureg.ops.devices import namespace
from gpureg.ops.structures import MAX_LEVELS, Nodes, Problem, Search, Splits
from gpureg.typing import Array

MAX_SMALL_ROWS = 256
_BLOCK_WARPS = THREADS // LANES


class _Bench(NamedTuple):
    X: Array
    rows: Array
    words: Array  # (warps, C, MAX_SMALL_ROWS) int64
    histograms: Array  # (warps, C, 1, codes) int64, for a categorical feature


def search_small_nodes(
    X: Array, rows: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Update `splits` for those of the searched nodes that have at most `MAX_SMALL_ROWS` rows."""
    xp, n_words = namespace(X), problem.packing.n_words
    # With many targets, fewer warps keep the scratch memory bounded.
    n_warps = min(len(search.which), blocks_for(BUSY_WARPS, blocks_for(n_words, 4)))
    contest = new_contest(nodes, search, problem, splits, n_warps)
    room, n_codes = len(contest.levels), MAX_LEVELS + 1 if problem.limits.has_categories else 0
    words = xp.empty((room, n_words, MAX_SMALL_ROWS), dtype=xp.int64)
    bench = _Bench(X, rows, words, xp.empty((room, n_words, 1, n_codes), dtype=xp.int64))
    sums = bench.histograms.view(xp.uint64)
    launch_warps(_search_small_nodes, n_warps, contest, bench, sums, splits)
    return splits


@inline
def _value(bench: _Bench, position: int, feature: int) -> float:
    return np.float64(bench.X[bench.rows[position], feature])


@inline
def _sum_up_to(contest: Contest, bench: _Bench, column: Array, size: int, cut: float) -> None:
    """Make this thread's candidate the cut after `cut`, in a column of the node's values."""
    thread, warp = grid_index(), warp_index()
    for word in range(contest.problem.packing.n_words):
        left, missing = 0, 0
        for i in range(size):
            bits = bench.words[warp, word, i]
            left += bits if column[i] <= cut else 0
            missing += bits if np.isnan(column[i]) else 0
        contest.left[thread, word] = left
        contest.missing[thread, word] = missing


@inline
def _offer_column(
    contest: Contest, bench: _Bench, column: Array, size: int, number: int, node: int, feature: int
) -> None:
    """Offer the cut after row `number`. Of random cuts, 0 is the drawn one and 1 is after all."""
    cut = column[number]
    if contest.search.random_cuts:
        low, cut = np.inf, -np.inf
        for i in range(size):
            low = column[i] if column[i] < low else low
            cut = column[i] if column[i] > cut else cut
        if low > cut:
            return
        if number == 0:
            cut = rules.random_threshold(contest.nodes.key[node], feature, low, cut)
    if np.isnan(cut):
        return
    _sum_up_to(contest, bench, column, size, cut)
    if offer(contest, node, feature, 0):
        above = cut
        if not contest.search.random_cuts:
            above = np.inf
            for i in range(size):
                above = column[i] if column[i] > cut and column[i] < above else above
        place_cut(contest, cut, cut, above)


@inline
def _offer_numbers(contest: Contest, bench: _Bench, values: Array, slot: int, node: int) -> None:
    """Offer the numeric features' cuts, as many features at a time as `values` has room for."""
    start, width = contest.nodes.start[node], contest.search.features.shape[1] + 0
    size = contest.nodes.stop[node] - start
    at_once, cuts = MAX_SMALL_ROWS // size, min(2, size) if contest.search.random_cuts else size
    for first in range(0, width, at_once):
        count = min(at_once, width - first)
        for i in range(lane_index(), count * size, LANES):
            row, column = _divide(i, count)
            feature = feature_at(contest.search, slot, first + column)
            values[column * size + row] = _value(bench, start + row, feature)
        jit.syncwarp()
        for i in range(lane_index(), count * cuts, LANES):
            column, row = _divide(i, cuts)
            feature = feature_at(contest.search, slot, first + column)
            if not contest.problem.traits.categorical[feature]:
                _offer_column(contest, bench, values + column * size, size, row, node, feature)
        jit.syncwarp()


@inline
def _divide(small: int, divisor: int) -> tuple[Array, Array]:
    """Return the quotient and remainder in 32 bits, which a GPU divides far faster than 64."""
    quotient = np.int64(np.uint32(small) // np.uint32(divisor))
    return quotient, small - quotient * divisor


@inline
def _offer_categories(
    contest: Contest, bench: _Bench, sums: Array, node: int, feature: int
) -> None:
    warp, start = warp_index(), contest.nodes.start[node]
    for word in range(contest.problem.packing.n_words):
        for level in range(lane_index(), MAX_LEVELS + 1, LANES):
            sums[warp, word, 0, level] = np.uint64(0)
        jit.syncwarp()
        for i in range(lane_index(), contest.nodes.stop[node] - start, LANES):
            value = _value(bench, start + i, feature)
            level = rules.level_of(value, np.isnan(value))
            jit.atomic_add(sums, (warp, word, 0, level), np.uint64(bench.words[warp, word, i]))
        jit.syncwarp()
        contest.missing[grid_index(), word] = bench.histograms[warp, word, 0, MAX_LEVELS]
    offer_levels(contest, bench.histograms, warp, 0, node, feature)


@kernel
def _search_small_nodes(contest: Contest, bench: _Bench, sums: Array, splits: Splits) -> None:
    shared = jit.shared_memory(np.float64, _BLOCK_WARPS * MAX_SMALL_ROWS)
    values = shared + (np.int64(jit.threadIdx.x) >> 5) * MAX_SMALL_ROWS
    thread, warp = grid_index(), warp_index()
    for slot in range(warp, len(contest.search.which), grid_stride() >> 5):
        node = contest.search.which[slot]
        if node < 0:
            continue
        start = contest.nodes.start[node]
        size = contest.nodes.stop[node] - start
        if size > MAX_SMALL_ROWS:
            continue
        for word in range(contest.problem.packing.n_words):
            total = 0
            for i in range(lane_index(), size, LANES):
                bits = word_of(contest.problem, contest.nodes, node, bench.rows[start + i], word)
                bench.words[warp, word, i] = bits
                total += bits
            contest.total[thread, word] = from_lane(warp_sum(total, size), 0)
        enter(contest)
        _offer_numbers(contest, bench, values, slot, node)
        if contest.problem.limits.has_categories:
            for position in range(contest.search.features.shape[1] + 0):
                feature = feature_at(contest.search, slot, position)
                if contest.problem.traits.categorical[feature]:
                    _offer_categories(contest, bench, sums, node, feature)
        row = elect(contest, node, thread)
        if lane_index() == 0:
            settle(contest, contest.best, row, node, splits)
        jit.syncwarp()
