"""The candidates of histograms (nodes, C, features, codes). A warp takes one feature at a time."""

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.candidates import (
    BUSY_WARPS,
    Contest,
    enter,
    new_contest,
    nominate,
    offer,
    place_cut,
    settle_finalists,
)
from gpureg.ops.cuda.compiler import blocks_for, grid_index, inline, kernel
from gpureg.ops.cuda.warps import LANES, from_lane, lane_index, launch_warps, warp_index, warp_scan
from gpureg.ops.cuda.words import feature_at
from gpureg.ops.devices import namespace
from gpureg.ops.structures import MAX_LEVELS, Bins, Nodes, Problem, Search, Splits
from gpureg.typing import Array

_LEVELS_PER_LANE = blocks_for(MAX_LEVELS, LANES)


def search_bins(
    histograms: Array, edges: Bins, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Update `splits` with the best cut between bins.

    If `edges.low` is empty, `edges.high` (nodes, features) has the threshold between bins 0 and 1.
    """
    xp, (size, _, width, _) = namespace(histograms), histograms.shape
    team = min(width, blocks_for(BUSY_WARPS, size))
    contest = new_contest(nodes, search, problem, splits, size * team)
    launch_warps(_offer_histograms, size * team, contest, histograms, edges, team)
    ends = xp.arange(team, (size + 1) * team, team, dtype=xp.int64)
    return settle_finalists(contest, ends, splits)


@inline
def _precedes(contest: Contest, i: int, j: int) -> bool:
    """Tell whether the warp's level number i comes no later than its level number j."""
    first, second = contest.level_keys[warp_index(), i], contest.level_keys[warp_index(), j]
    return first < second or (first == second and i <= j)


@inline
def _list_levels(contest: Contest, histograms: Array, slot: int, position: int, node: int) -> int:
    """List the levels that have rows, with their keys, and return how many."""
    warp, tally_word = warp_index(), contest.problem.packing.tally_word
    first = lane_index() * _LEVELS_PER_LANE
    last, own = min(first + _LEVELS_PER_LANE, MAX_LEVELS), 0
    for level in range(first, last):
        own += 1 if histograms[slot, tally_word, position, level] != 0 else 0
    reached = warp_scan(own)
    i = reached - own
    for level in range(first, last):
        if histograms[slot, tally_word, position, level] == 0:
            continue
        lead = histograms[slot, contest.nodes.lead[node], position, level]
        weight = histograms[slot, contest.problem.packing.weight_word, position, level]
        lead >>= contest.problem.packing.shift
        key = np.float64(lead) / np.float64(weight & contest.problem.packing.weight_mask)
        contest.levels[warp, i] = np.uint8(level)
        contest.level_keys[warp, i] = key
        i += 1
    jit.syncwarp()
    return from_lane(reached, LANES - 1)


@inline
def offer_levels(
    contest: Contest, histograms: Array, slot: int, position: int, node: int, feature: int
) -> None:
    """Offer each prefix of a feature's ordered levels. `total` and `missing` must be set."""
    thread, warp = grid_index(), warp_index()
    count = _list_levels(contest, histograms, slot, position, node)
    drawn = rules.random_level_cut(contest.nodes.key[node], feature, count)
    for i in range(lane_index(), count, LANES):
        n_left = 0
        for word in range(contest.problem.packing.n_words):
            left, n_left = 0, 0
            for j in range(count):
                if _precedes(contest, j, i):
                    left += histograms[slot, word, position, contest.levels[warp, j]]
                    n_left += 1
            contest.left[thread, word] = left
        if contest.search.random_cuts and n_left != drawn + 1 and n_left != count:
            continue
        if offer(contest, node, feature, count):
            for j in range(count):
                if _precedes(contest, j, i) != contest.best.missing_left[thread]:
                    level = np.int64(contest.levels[warp, j])
                    contest.best.left_levels[thread, level >> 3] ^= np.uint8(1 << (level & 7))
    jit.syncwarp()


@inline
def sum_bins(contest: Contest, histograms: Array, slot: int, position: int) -> tuple[int, int]:
    """Give each lane a stretch of bins, the sum of those before it, `missing` and `total`."""
    thread, n_bins = grid_index(), histograms.shape[3] - 1
    stretch = (n_bins + LANES - 1) >> 5
    first = lane_index() * stretch
    last = min(first + stretch, n_bins)
    for word in range(contest.problem.packing.n_words):
        own, missing = 0, histograms[slot, word, position, n_bins]
        for code in range(first, last):
            own += histograms[slot, word, position, code]
        reached = warp_scan(own)
        contest.left[thread, word] = reached - own
        contest.missing[thread, word] = missing
        contest.total[thread, word] = from_lane(reached, LANES - 1) + missing
    return first, last


@inline
def _offer_bins(
    contest: Contest, histograms: Array, edges: Bins, slot: int, position: int, node: int
) -> None:
    thread, feature = grid_index(), feature_at(contest.search, slot, position)
    tally_word = contest.problem.packing.tally_word
    first, last = sum_bins(contest, histograms, slot, position)
    if contest.problem.traits.categorical[feature]:
        offer_levels(contest, histograms, slot, position, node, feature)
        return

    for code in range(first, last):
        if histograms[slot, tally_word, position, code] == 0:
            continue
        for word in range(contest.problem.packing.n_words):
            contest.left[thread, word] += histograms[slot, word, position, code]
        if not offer(contest, node, feature, 0):
            continue
        if len(edges.low) == 0:
            drawn = edges.high[slot, position]
            place_cut(contest, drawn, drawn, drawn)
        else:
            above = code + 1
            while histograms[slot, tally_word, position, above] == 0:
                above += 1
            place_cut(contest, code, edges.high[feature, code], edges.low[feature, above])


@kernel
def _offer_histograms(contest: Contest, histograms: Array, edges: Bins, team: int) -> None:
    slot = warp_index() // team
    if slot >= len(histograms):
        return
    node = contest.search.which[slot]
    enter(contest)
    for position in range(warp_index() % team, histograms.shape[2] + 0, team):
        _offer_bins(contest, histograms, edges, slot, position, node)
    nominate(contest, node)
