"""The best splits of a pack of small nodes, a node to a lane.

A small node alone spends its time waiting on divisions and on loops that end where the CPU did not
guess. Eight of like size share both. Each row is summed against every other, which needs no sort:

    left[row] = Σ words[other], over the others with value[other] <= value[row]

A lane's spare rows repeat its last one, with words of zero.
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.candidates import Frame, frame_of, sides
from gpureg.ops.cpu.compiler import inline, use_rules
from gpureg.ops.cpu.intrinsics import advance, fast_max, fast_min, pointer
from gpureg.ops.cpu.moments import Moments
from gpureg.ops.cpu.packs import gather, lane_bits
from gpureg.ops.primitives import select, to_float, to_int
from gpureg.ops.structures import Problem
from gpureg.typing import Array

use_rules(rules)

ROWS = 128
"""Most rows in a node of a pack."""

SPACING = ROWS + 5
"""Packs from one column of scratch to the next. An odd number spreads them over the cache."""


class Batch(NamedTuple):
    """Pointers to packs, in columns of `size`."""

    size: int
    key: Array  # not a pointer
    offsets: Array  # where each row starts in X
    words: Array  # C columns
    total: Array  # C packs
    features: Array  # a pack for each one searched
    values: Array  # 2 columns: a feature's, and then the winner's
    left: Array  # C columns
    missing: Array  # C packs
    levels: Array  # 2 columns


class Winner(NamedTuple):
    """Each node's split. A row goes left if its value, in the second column, is at most `cut`."""

    feature: Array
    cut: Array
    sent_left: Array  # where missing values go, if the node has any
    merit: Array
    score: Array


@inline
def search_pack(
    X: Array,
    batch: Batch,
    found: Moments,
    n_features: int,
    problem: Problem,
    flags: tuple[bool, bool],
) -> Winner:
    """Search `batch.features`. The flags are those of `Search`: random cuts, and any feature."""
    (random_cuts, any_feature), limits = flags, problem.limits
    size, key, values, data = batch.size, batch.key, batch.values, pointer(X)
    frame = frame_of(limits, found.scale, found.weight_scale)
    nothing, best_values = to_float(key * 0), advance(values, SPACING)
    best = Winner(key * 0 - 1, nothing, key < 0, nothing, nothing)
    for position in range(n_features):
        feature, gaps = batch.features[position], key < 0
        for i in range(size):
            values[i] = value = gather(data, feature, advance(batch.offsets, i))
            gaps |= value != value
        categorical, levels = key < 0, key * 0
        if limits.has_categories:
            categorical = is_categorical(problem, advance(batch.features, position))
            if lane_bits(categorical):
                levels = _rank_levels(batch, categorical, found.lead, problem)

        has_gaps, cuts, count = lane_bits(gaps) != 0, values, size
        if random_cuts:
            cuts, count = batch.levels, 1 + has_gaps
            _draw_cuts(batch, feature, categorical, levels, cuts)
        for word in range(problem.packing.n_words):
            words, left = advance(batch.words, word * SPACING), advance(batch.left, word * SPACING)
            _sum_up_to(values, words, size, cuts, count, left)
        score, cut, sent_left = _best_cut(batch, cuts, count, has_gaps, frame, problem)

        merit = nothing if any_feature else score
        if lane_bits(categorical) and not any_feature:
            noise = found.noise * limits.category_penalty * found.scale * frame.unit
            table = pointer(problem.traits.rows_per_pooled_level)
            pooled = gather(table, 0, advance(batch.features, position))
            merit -= select(categorical, rules.chance_gain(noise, levels, found.tally, pooled), 0.0)
        wins = (score > -np.inf) & rules.beats(key, merit, feature, best.merit, best.feature)
        best = Winner(
            select(wins, feature, best.feature),
            select(wins, cut, best.cut),
            select(wins, sent_left, best.sent_left),
            select(wins, merit, best.merit),
            select(wins, score, best.score),
        )
        for i in range(size):
            best_values[i] = select(wins, values[i], best_values[i])
    return best


@inline
def is_categorical(problem: Problem, feature: Array) -> Array:
    """Look up the pack of features at a pointer."""
    return gather(pointer(problem.traits.categorical), 0, feature) != 0


@inline
def _sum_up_to(values: Array, words: Array, size: int, cuts: Array, count: int, out: Array) -> None:
    """For each cut, sum the words of the rows whose value is at most the cut."""
    zero, done = words[0] * 0, 0
    while count - done > 2:
        # Up to one cut more than asked for, which the columns have room for.
        at, a, b, c, d = advance(cuts, done), zero, zero, zero, zero
        for i in range(size):
            value, word = values[i], words[i]
            a, b = select(value <= at[0], a + word, a), select(value <= at[1], b + word, b)
            c, d = select(value <= at[2], c + word, c), select(value <= at[3], d + word, d)
        out[done], out[done + 1], out[done + 2], out[done + 3] = a, b, c, d
        done += 4
    for cut in range(done, count):
        a = zero
        for i in range(size):
            a = select(values[i] <= cuts[cut], a + words[i], a)
        out[cut] = a


@inline
def _draw_cuts(batch: Batch, feature: Array, categorical: Array, levels: Array, out: Array) -> None:
    """Write a random cut, and the one that parts present values from missing ones."""
    low = to_float(feature * 0) + np.inf
    high = -low
    for i in range(batch.size):
        # A missing value loses either comparison.
        low, high = rules.smaller(batch.values[i], low), rules.larger(batch.values[i], high)
    out[0], out[1] = rules.random_threshold(batch.key, feature, low, high), high
    if lane_bits(categorical):
        drawn = to_float(rules.random_level_cut(batch.key, feature, levels))
        out[0] = select(categorical, drawn, out[0])


@inline
def _best_cut(
    batch: Batch, cuts: Array, count: int, has_gaps: bool, frame: Frame, problem: Problem
) -> tuple[Array, Array, Array]:
    """Return the best score, the lowest cut that has it, and whether missing values go left."""
    packing, total, missing, values = problem.packing, batch.total, batch.missing, batch.values
    w, t, min_tally = packing.weight_word, packing.tally_word, problem.limits.min_tally
    weights, tallies = advance(batch.left, w * SPACING), advance(batch.left, t * SPACING)
    sent_left, lowest = batch.key < 0, to_float(batch.key * 0) - np.inf
    best_score = best_cut = lowest
    for side in range(1 + has_gaps):
        for word in range(packing.n_words if side else 0):
            words, left = advance(batch.words, word * SPACING), advance(batch.left, word * SPACING)
            missing[word] = batch.key * 0
            for i in range(batch.size):
                missing[word] += select(values[i] != values[i], words[i], 0)
            for i in range(count):
                left[i] += missing[word]
        top = top_cut = lowest
        for i in range(count):
            allowed, score = cuts[i] == cuts[i], lowest
            for k in range(len(problem.targets)):
                left_words = (batch.left[k * SPACING + i], weights[i], tallies[i])
                fits, a, a_mass, b, b_mass = sides(
                    left_words, (total[k], total[w], total[t]), packing, min_tally, frame
                )
                own = rules.side_score(a, a_mass) + rules.side_score(b, b_mass)
                allowed, score = allowed & fits, own + score if k else own
            wins = allowed & ((score > top) | ((score == top) & (cuts[i] < top_cut)))
            top, top_cut = select(wins, score, top), select(wins, cuts[i], top_cut)
        wins = top > best_score
        best_cut, sent_left = select(wins, top_cut, best_cut), wins & (side == 1)
        best_score = fast_max(best_score, top)
    return best_score, best_cut, sent_left


@inline
def _rank_levels(batch: Batch, categorical: Array, lead: Array, problem: Problem) -> Array:
    """In categorical lanes, replace each value by its level's rank in mean target.

    Returns each lane's number of levels.
    """
    packing, values, size, zero = problem.packing, batch.values, batch.size, batch.key * 0
    codes, means = batch.levels, advance(batch.levels, SPACING)
    weights = advance(batch.words, packing.weight_word * SPACING)
    levels, count, code = zero, 0, select(categorical, to_float(zero - 1), np.inf)
    while True:
        last, code = code, to_float(zero) + np.inf
        for i in range(size):
            code = fast_min(code, select(values[i] > last, values[i], np.inf))
        if not lane_bits(code < np.inf):
            break
        pull = weight = zero
        for k in range(len(problem.targets)):
            words, own, weight = advance(batch.words, k * SPACING), zero, zero
            for i in range(size):
                own = select(values[i] == code, own + words[i], own)
                weight = select(values[i] == code, weight + weights[i], weight)
            pull = select(lead == k, own, pull)
        # A lane that has run out of levels gets NaN, which no comparison below counts.
        means[count] = to_float(pull >> packing.shift) / to_float(weight & packing.weight_mask)
        codes[count], levels, count = code, levels + to_int(code < np.inf), count + 1

    for level in range(count):
        rank = zero
        for other in range(count):
            is_tied = (means[other] == means[level]) & (other < level)
            rank = select((means[other] < means[level]) | is_tied, rank + 1, rank)
        batch.left[level] = rank
    for i in range(size):
        value = ranked = values[i]
        for level in range(count):
            ranked = select(value == codes[level], to_float(batch.left[level]), ranked)
        values[i] = ranked
    return levels
