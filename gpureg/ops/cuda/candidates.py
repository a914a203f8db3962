"""From candidate cuts to a node's best split: the part that every kind of search shares.

Each thread has a row of the `Contest`. It writes a candidate's words there and calls `offer`, which
keeps the thread's best. Candidates are totally ordered, so any grouping finds the same winner.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import THREADS, blocks_for, grid_index, inline, kernel
from gpureg.ops.cuda.warps import LANES, from_partner, lane_index, launch_warps, warp_index
from gpureg.ops.devices import namespace
from gpureg.ops.structures import MAX_LEVELS, Nodes, Problem, Search, Splits
from gpureg.typing import Array

BUSY_WARPS = 8192
"""About as many warps as a large GPU runs at once."""


class Contest(NamedTuple):
    """A search, and its scratch memory: a row for each of T threads, or for each warp."""

    nodes: Nodes
    search: Search
    problem: Problem
    left: Array  # (T, C) int64: the words left of the candidate, without the missing values
    missing: Array  # (T, C) int64
    total: Array  # (T, C) int64
    best: Splits  # T rows, whose `gain` is still a score
    rank: Array  # (T,) int64: the lower wins among one feature's equal scores
    levels: Array  # (warps, MAX_LEVELS) uint8: a categorical feature's levels that have rows
    level_keys: Array  # (warps, MAX_LEVELS) float64: what orders them
    finalists: Array  # (warps,) int64: the row of each warp's best


def new_contest(
    nodes: Nodes, search: Search, problem: Problem, splits: Splits, n_warps: int
) -> Contest:
    xp, n_threads = namespace(search.which), blocks_for(n_warps * LANES, THREADS) * THREADS
    words = xp.empty((3, n_threads, problem.packing.n_words), dtype=xp.int64)
    best = Splits._make(xp.empty((n_threads, *a.shape[1:]), dtype=a.dtype) for a in splits)
    levels = (n_threads // LANES, MAX_LEVELS if problem.limits.has_categories else 0)
    return Contest(
        nodes,
        search,
        problem,
        left=words[0, ...],
        missing=words[1, ...],
        total=words[2, ...],
        best=best,
        rank=xp.empty(n_threads, dtype=xp.int64),
        levels=xp.empty(levels, dtype=xp.uint8),
        level_keys=xp.empty(levels, dtype=xp.float64),
        finalists=xp.empty(n_warps, dtype=xp.int64),
    )


def settle_finalists(contest: Contest, ends: Array, splits: Splits) -> Splits:
    """Update `splits` from the warps' finalists. Those of searched node i end at `ends[i]`."""
    launch_warps(_settle_finalists, len(ends), contest, ends, splits)
    return splits


@inline
def enter(contest: Contest) -> None:
    """Start this thread on a new node."""
    contest.best.feature[grid_index()] = -1


@inline
def _left_word(contest: Contest, word: int, sent_left: bool) -> int:
    thread = grid_index()
    return contest.left[thread, word] + (contest.missing[thread, word] if sent_left else 0)


@inline
def _side(
    nodes: Nodes, problem: Problem, node: int, k: int, word: int, weight: float
) -> tuple[float, float, float]:
    """Return one target's score, clipping cost and value on one side, in the words' units."""
    scale, weight_scale = nodes.scale[node], nodes.weight_scale[node]
    mass = weight + problem.limits.reg_lambda * weight_scale
    pull = rules.shrink(np.float64(word >> problem.packing.shift), problem.limits.reg_alpha * scale)
    cost, value = 0.0, 0.0
    if problem.limits.constrained:
        low = (nodes.floor[node, k] - nodes.centre[node, k]) * (scale / weight_scale)
        high = (nodes.ceiling[node, k] - nodes.centre[node, k]) * (scale / weight_scale)
        cost, value = rules.clipping_cost(pull, mass, low, high), rules.clip(pull / mass, low, high)
    return rules.side_score(pull, mass), cost, value


@inline
def _halves(contest: Contest, word: int, mask: int, sent_left: bool) -> tuple[int, int]:
    """Return the candidate's left and right share of a word."""
    left = _left_word(contest, word, sent_left)
    return left & mask, (contest.total[grid_index(), word] - left) & mask


@inline
def _tallies(contest: Contest, problem: Problem, sent_left: bool) -> tuple[int, int]:
    return _halves(contest, problem.packing.tally_word, problem.packing.tally_mask, sent_left)


@inline
def _weights(contest: Contest, problem: Problem, sent_left: bool) -> tuple[int, int]:
    return _halves(contest, problem.packing.weight_word, problem.packing.weight_mask, sent_left)


@inline
def _score(contest: Contest, problem: Problem, node: int, feature: int, sent_left: bool) -> float:
    """Score the candidate; -inf if it is not allowed."""
    left_tally, right_tally = _tallies(contest, problem, sent_left)
    left_weight, right_weight = _weights(contest, problem, sent_left)
    if not rules.side_is_allowed(
        min(left_tally, right_tally),
        np.float64(min(left_weight, right_weight)),
        problem.limits.min_tally,
        problem.limits.min_weight * contest.nodes.weight_scale[node],
    ):
        return -np.inf
    score, monotone = 0.0, np.float64(problem.traits.monotone[feature])
    for k in range(contest.nodes.centre.shape[1] + 0):
        left_word, right_word = _halves(contest, k, -1, sent_left)
        left = _side(contest.nodes, problem, node, k, left_word, np.float64(left_weight))
        right = _side(contest.nodes, problem, node, k, right_word, np.float64(right_weight))
        if not rules.keeps_direction(left[2], right[2], monotone):
            return -np.inf
        score += (left[0] + right[0]) - (left[1] + right[1])
    return score


@inline
def _merit(
    contest: Contest, nodes: Nodes, node: int, feature: int, levels: int, score: float
) -> float:
    if contest.search.any_feature:
        return 0.0
    if levels == 0:
        return score
    noise = nodes.noise[node] * contest.problem.limits.category_penalty
    noise = noise * nodes.scale[node] * (nodes.scale[node] / nodes.weight_scale[node])
    pooled = contest.problem.traits.rows_per_pooled_level[feature]
    return score - rules.chance_gain(noise, levels, nodes.tally[node], pooled)


@inline
def _outranks(
    contest: Contest, node: int, feature: int, merit: float, score: float, rank: int, row: int
) -> bool:
    """Tell whether a candidate beats the one held in a row."""
    holder = np.int64(contest.best.feature[row])
    if holder < 0:
        return True
    held_merit, held_score = contest.best.merit[row], contest.best.gain[row]
    if holder == feature:
        return score > held_score or (score == held_score and rank < contest.rank[row])
    if merit != held_merit:
        return merit > held_merit
    return rules.beats(contest.nodes.key[node], merit, feature, held_merit, holder)


@inline
def offer(contest: Contest, node: int, feature: int, levels: int) -> bool:
    """Keep this thread's candidate if it is its best. `levels` is 0 for a numeric feature.

    Returns True if the caller must now say where it cuts: by `place_cut`, or by a set of levels.
    """
    thread = grid_index()
    has_missing = contest.missing[thread, contest.problem.packing.tally_word] != 0
    score, sent_left = -np.inf, False
    for side in range(2 if has_missing else 1):
        rival = _score(contest, contest.problem, node, feature, side == 1)
        if rival > score:
            score, sent_left = rival, side == 1
    if score == -np.inf:
        return False
    merit = _merit(contest, contest.nodes, node, feature, levels, score)
    left_tally, right_tally = _tallies(contest, contest.problem, True)
    rank = left_tally + (1 << 62 if sent_left else 0)
    if not _outranks(contest, node, feature, merit, score, rank, thread):
        return False

    left_weight, right_weight = _weights(contest, contest.problem, sent_left)
    missing_left = rules.missing_goes_left(has_missing, sent_left, left_weight, right_weight)
    contest.best.feature[thread] = feature
    contest.best.threshold[thread] = np.inf
    contest.best.cut[thread] = np.inf
    contest.best.missing_left[thread] = missing_left
    contest.best.merit[thread] = merit
    contest.best.gain[thread] = score
    contest.rank[thread] = rank
    for word in range(contest.problem.packing.n_words):
        contest.best.left[thread, word] = _left_word(contest, word, sent_left)
        contest.best.total[thread, word] = contest.total[thread, word]
    # Levels that the node lacks go with the missing values.
    for byte in range(contest.best.left_levels.shape[1] + 0):
        contest.best.left_levels[thread, byte] = np.uint8(255 if levels > 0 and missing_left else 0)
    return levels > 0 or right_tally > 0


@inline
def place_cut(contest: Contest, cut: float, below: float, above: float) -> None:
    """Put the threshold of this thread's best candidate between two values."""
    contest.best.cut[grid_index()] = cut + 0.0
    contest.best.threshold[grid_index()] = rules.midpoint(below, above)


@inline
def _better_row(contest: Contest, node: int, row: int, rival: int) -> int:
    feature = np.int64(contest.best.feature[rival])
    if feature < 0:
        return row
    merit, score, rank = contest.best.merit[rival], contest.best.gain[rival], contest.rank[rival]
    return rival if _outranks(contest, node, feature, merit, score, rank, row) else row


@inline
def elect(contest: Contest, node: int, row: int) -> int:
    """Give a warp's first lane the best of the rows that its lanes name."""
    jit.syncwarp()
    bit = 1
    while bit < LANES:
        rival = from_partner(row, bit)
        if lane_index() & (2 * bit - 1) == 0:
            row = _better_row(contest, node, row, rival)
        bit *= 2
    return row


@inline
def nominate(contest: Contest, node: int) -> None:
    """Make the best of this warp's candidates a finalist."""
    row = elect(contest, node, grid_index())
    if lane_index() == 0:
        contest.finalists[warp_index()] = row


@inline
def settle(contest: Contest, best: Splits, row: int, node: int, splits: Splits) -> None:
    """Make a row's candidate the node's split, unless the one that it has is better."""
    feature, merit = np.int64(best.feature[row]), best.merit[row]
    key, holder = contest.nodes.key[node], np.int64(splits.feature[node])
    if feature < 0 or not rules.beats(key, merit, feature, splits.merit[node], holder):
        return
    weight = best.total[row, contest.problem.packing.weight_word]
    weight &= contest.problem.packing.weight_mask
    unsplit = 0.0
    for k in range(contest.nodes.centre.shape[1] + 0):
        word = best.total[row, k]
        whole = _side(contest.nodes, contest.problem, node, k, word, np.float64(weight))
        unsplit += whole[0] - whole[1]
    scale, weight_scale = contest.nodes.scale[node], contest.nodes.weight_scale[node]
    splits.gain[node] = rules.gain(best.gain[row], unsplit, scale, weight_scale)
    splits.feature[node] = feature
    splits.threshold[node] = best.threshold[row]
    splits.cut[node] = best.cut[row]
    splits.missing_left[node] = best.missing_left[row]
    splits.merit[node] = merit
    for word in range(contest.problem.packing.n_words):
        splits.left[node, word] = best.left[row, word]
        splits.total[node, word] = best.total[row, word]
    for byte in range(splits.left_levels.shape[1] + 0):
        splits.left_levels[node, byte] = best.left_levels[row, byte]


@kernel
def _settle_finalists(contest: Contest, ends: Array, splits: Splits) -> None:
    slot = warp_index()
    if slot >= len(ends):
        return
    node, first = contest.search.which[slot], ends[slot - 1] if slot > 0 else 0
    row = contest.finalists[first]
    for warp in range(first + 1 + lane_index(), ends[slot], LANES):
        row = _better_row(contest, node, row, contest.finalists[warp])
    row = elect(contest, node, row)
    if lane_index() == 0:
        settle(contest, contest.best, row, node, splits)
