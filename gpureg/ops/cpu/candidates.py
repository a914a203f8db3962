"""From one feature's cells to the best split: the part that every kind of search shares."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import fast_max, pointer
from gpureg.ops.cpu.sorting import PADDING, SortSpace, sort
from gpureg.ops.primitives import select, to_float
from gpureg.ops.structures import SET_BYTES, Limits, Nodes, Packing, Problem, Search, Splits
from gpureg.typing import Array

use_rules(rules)


def no_splits(like: Array, size: int, problem: Problem) -> Splits:
    feature, words = np.empty(size, np.int32), (size, problem.packing.n_words)
    feature.fill(-1)
    return Splits(
        feature,
        np.zeros(size),
        np.zeros(size),
        np.zeros(size, np.bool_),
        np.zeros((size, SET_BYTES if problem.limits.has_categories else 0), np.uint8),
        np.zeros(size),
        np.zeros(size),
        np.zeros(words, np.int64),
        np.zeros(words, np.int64),
    )


class CellSpace(NamedTuple):
    """One feature of one node, as a search hands it over."""

    left: Array  # (C, cells) int64: the words of every cell up to each
    cut: Array  # (cells,) float64: each cell's value or code
    total: Array  # int64: the node's C words
    missing: Array  # the same
    scores: Array  # (cells,) float64
    spare: Array  # (C + 1, levels) int64


def cell_space(n_words: int, size: int) -> CellSpace:
    """Allocate room for `size` cells, and for the levels of a categorical feature."""
    size = max(size, 8 * SET_BYTES) + PADDING
    words = np.empty((n_words, size), np.int64)
    # The spare words keep two threads' scratch off one cache line.
    total, missing = np.empty((2, n_words + 16), np.int64)
    spare = np.empty((n_words + 1, 8 * SET_BYTES), np.int64)
    return CellSpace(words, np.empty(size), total, missing, np.empty(size), spare)


class Frame(NamedTuple):
    """A node's limits, in the units of its words."""

    min_weight: float
    reg_lambda: float
    reg_alpha: float
    unit: float


@inline
def frame_of(limits: Limits, scale: float, weight_scale: float) -> Frame:
    return Frame(
        limits.min_weight * weight_scale,
        limits.reg_lambda * weight_scale,
        limits.reg_alpha * scale,
        scale / weight_scale,
    )


@inline
def accumulate(
    histogram: Array, position: int, size: int, tally_word: int, cells: CellSpace
) -> int:
    """Make cells of the first `size` bins of `histogram[:, position]`, and return how many."""
    tallies, cut = pointer(histogram[tally_word, position]), pointer(cells.cut)
    count = 0
    for word in range(len(histogram)):
        sums, left = pointer(histogram[word, position]), pointer(cells.left[word])
        count = running = 0
        for code in range(size):
            running += sums[code]
            left[count], cut[count] = running, code
            count += tallies[code] != 0
    return count


@inline
def offer(
    cells: CellSpace,
    count: int,
    sorting: SortSpace,
    node: int,
    feature: int,
    frame: Frame,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
) -> int:
    """Record the best cut of these cells if it beats the node's split.

    Returns the last cell on its left if the caller is to set a threshold after it, or else -1.
    """
    packing, limits, key = problem.packing, problem.limits, nodes.key[node]
    if count == 0:
        return -1
    has_missing = cells.total[packing.tally_word] != cells.left[packing.tally_word, count - 1]
    categorical = limits.has_categories and problem.traits.categorical[feature]
    levels = count
    if categorical:
        _order_levels(cells, count, sorting, packing, nodes.lead[node])
    first, last = 0, count - 1 + has_missing
    drawn = -1
    if categorical and search.random_cuts:
        drawn = rules.random_level_cut(key, feature, count)

    bounds = (nodes.floor[node], nodes.ceiling[node], nodes.centre[node])
    best_score, best, sent_left = -np.inf, -1, False
    for side in range(1 + has_missing):
        for word in range(packing.n_words):
            cells.missing[word] = side * (cells.total[word] - cells.left[word, count - 1])
        if limits.constrained:
            monotone = problem.traits.monotone[feature]
            top = _score_bounded(cells, last, packing, limits.min_tally, frame, bounds, monotone)
        else:
            top = _score_cuts(cells, last, packing, limits.min_tally, frame, len(bounds[0]))
        if drawn >= 0 and last > 0:
            first = drawn
            if has_missing and cells.scores[last - 1] > cells.scores[drawn]:
                first = last - 1
            top = cells.scores[first]
        # The search for its position can wait until the cut is known to matter.
        contends = search.any_feature or splits.feature[node] < 0 or top >= splits.merit[node]
        if top > best_score and contends:
            best_score, best, sent_left = top, first, side == 1
            while cells.scores[best] != top:
                best += 1
    if best < 0:
        return -1

    merit = 0.0 if search.any_feature else best_score
    if categorical and not search.any_feature:
        noise = nodes.noise[node] * limits.category_penalty * nodes.scale[node] * frame.unit
        pooled = problem.traits.rows_per_pooled_level[feature]
        merit -= rules.chance_gain(noise, levels, nodes.tally[node], pooled)
    holder = splits.feature[node]
    if holder >= 0 and not rules.beats(key, merit, feature, splits.merit[node], holder):
        return -1

    left = splits.left[node]
    for word in range(packing.n_words):
        missing = cells.total[word] - cells.left[word, count - 1]
        left[word] = cells.left[word, best] + (missing if sent_left else 0)
    weight = cells.total[packing.weight_word] & packing.weight_mask
    left_weight = left[packing.weight_word] & packing.weight_mask
    missing_left = rules.missing_goes_left(
        has_missing, sent_left, left_weight, weight - left_weight
    )
    splits.feature[node], splits.merit[node] = feature, merit
    splits.missing_left[node], splits.gain[node] = missing_left, best_score
    splits.threshold[node] = splits.cut[node] = np.inf
    if limits.has_categories:
        _name_levels(cells.cut[: count * categorical], best, missing_left, splits.left_levels[node])
    return -1 if categorical or best == count - 1 else best


@inline
def settle(
    cells: CellSpace, node: int, frame: Frame, nodes: Nodes, packing: Packing, splits: Splits
) -> None:
    """Turn the score that `offer` left as a node's gain into the gain itself."""
    for word in range(packing.n_words):
        splits.total[node, word] = cells.total[word]
    unsplit = unsplit_score(node, frame, nodes, packing, splits)
    scale, weight_scale = nodes.scale[node], nodes.weight_scale[node]
    splits.gain[node] = rules.gain(splits.gain[node], unsplit, scale, weight_scale)


@inline
def unsplit_score(node: int, frame: Frame, nodes: Nodes, packing: Packing, splits: Splits) -> float:
    """Score a settled node as if it were not split."""
    total, unsplit = splits.total[node], 0.0
    mass = (total[packing.weight_word] & packing.weight_mask) + frame.reg_lambda
    for k in range(nodes.value.shape[1]):
        pull = rules.shrink(np.float64(total[k] >> packing.shift), frame.reg_alpha)
        floor = (nodes.floor[node, k] - nodes.centre[node, k]) * frame.unit
        ceiling = (nodes.ceiling[node, k] - nodes.centre[node, k]) * frame.unit
        unsplit += rules.side_score(pull, mass) - rules.clipping_cost(pull, mass, floor, ceiling)
    return unsplit


@inline
def sides(
    left: tuple[int, int, int],
    total: tuple[int, int, int],
    packing: Packing,
    min_tally: int,
    frame: Frame,
) -> tuple[bool, float, float, float, float]:
    """From (target, weight, tally) words, return (allowed, left pull and mass, the right's)."""
    right = (total[0] - left[0], total[1] - left[1], total[2] - left[2])
    left_weight = to_float(left[1] & packing.weight_mask)
    right_weight = to_float(right[1] & packing.weight_mask)
    allowed = rules.side_is_allowed(
        rules.smaller(left[2] & packing.tally_mask, right[2] & packing.tally_mask),
        rules.smaller(left_weight, right_weight),
        min_tally,
        frame.min_weight,
    )
    left_pull = rules.shrink(to_float(left[0] >> packing.shift), frame.reg_alpha)
    right_pull = rules.shrink(to_float(right[0] >> packing.shift), frame.reg_alpha)
    left_mass, right_mass = left_weight + frame.reg_lambda, right_weight + frame.reg_lambda
    return allowed, left_pull, left_mass, right_pull, right_mass


@inline
def _score_cuts(
    cells: CellSpace, count: int, packing: Packing, min_tally: int, frame: Frame, n_targets: int
) -> float:
    """Score the first `count` cuts, with `cells.missing` on their left, and return the best."""
    w, t, scores = packing.weight_word, packing.tally_word, pointer(cells.scores)
    weights, tallies = pointer(cells.left[w]), pointer(cells.left[t])
    top = -np.inf
    for k in range(n_targets):
        sums, top = pointer(cells.left[k]), -np.inf
        total = (cells.total[k], cells.total[w], cells.total[t])
        extra = (cells.missing[k], cells.missing[w], cells.missing[t])
        for i in range(count):
            left = (sums[i] + extra[0], weights[i] + extra[1], tallies[i] + extra[2])
            allowed, a, a_mass, b, b_mass = sides(left, total, packing, min_tally, frame)
            score = rules.side_score(a, a_mass) + rules.side_score(b, b_mass)
            score = select(allowed, score + scores[i] if k else score, -np.inf)
            scores[i], top = score, fast_max(top, score)
    return top


@subroutine
def _score_bounded(
    cells: CellSpace,
    count: int,
    packing: Packing,
    min_tally: int,
    frame: Frame,
    bounds: tuple[Array, Array, Array],
    monotone: int,
) -> float:
    """As `_score_cuts`, with the sides' values held within the node's bounds, and in order."""
    w, t, scores = packing.weight_word, packing.tally_word, pointer(cells.scores)
    weights, tallies = pointer(cells.left[w]), pointer(cells.left[t])
    top = -np.inf
    for k in range(len(bounds[0])):
        sums, top = pointer(cells.left[k]), -np.inf
        total = (cells.total[k], cells.total[w], cells.total[t])
        extra = (cells.missing[k], cells.missing[w], cells.missing[t])
        low = (bounds[0][k] - bounds[2][k]) * frame.unit
        high = (bounds[1][k] - bounds[2][k]) * frame.unit
        for i in range(count):
            left = (sums[i] + extra[0], weights[i] + extra[1], tallies[i] + extra[2])
            allowed, a, a_mass, b, b_mass = sides(left, total, packing, min_tally, frame)
            values = rules.clip(a / a_mass, low, high), rules.clip(b / b_mass, low, high)
            allowed &= rules.keeps_direction(values[0], values[1], monotone)
            cost = rules.clipping_cost(a, a_mass, low, high) + rules.clipping_cost(
                b, b_mass, low, high
            )
            score = (rules.side_score(a, a_mass) + rules.side_score(b, b_mass)) - cost
            score = select(allowed, score + scores[i] if k else score, -np.inf)
            scores[i], top = score, fast_max(top, score)
    return top


@subroutine
def _order_levels(
    cells: CellSpace, count: int, sorting: SortSpace, packing: Packing, lead: int
) -> None:
    """Reorder the cells by the mean of target `lead`."""
    own, keys = cells.spare, cells.scores
    for i in range(count):
        own[packing.n_words, i] = cells.cut[i]
        for word in range(packing.n_words):
            own[word, i] = cells.left[word, i] - (cells.left[word, i - 1] if i else 0)
        weight = own[packing.weight_word, i] & packing.weight_mask
        keys[i] = np.float64(own[lead, i] >> packing.shift) / np.float64(weight)
    for i in range(PADDING):
        keys[count + i] = np.nan
    sort(pointer(keys), count, sorting)
    for i in range(count):
        source = sorting.order[i]
        cells.cut[i] = own[packing.n_words, source]
        for word in range(packing.n_words):
            cells.left[word, i] = own[word, source] + (cells.left[word, i - 1] if i else 0)


@subroutine
def _name_levels(levels: Array, last_left: int, missing_left: bool, bits: Array) -> None:
    """Write the set that goes left. Levels that the node lacks go with the missing values."""
    for byte in range(SET_BYTES):
        bits[byte] = 255 if missing_left and len(levels) else 0
    for i in range(len(levels)):
        if (i <= last_left) != missing_left:
            level = np.int64(levels[i])
            bits[level >> 3] ^= 1 << (level & 7)
