"""From cells to the best split: the part that every kind of search shares.

A cell sums the words of a node's rows that share a value, or a bin, of one feature. Cutting after
each cell is a candidate, once with the missing values on the right and once on the left.
"""

from typing import NamedTuple

from array_api_compat import device

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import (
    add_at,
    arange,
    cells_at,
    max_at,
    put,
    range_sums,
    sort_order,
)
from gpureg.ops.primitives import to_float, to_int
from gpureg.ops.structures import SET_BYTES, Nodes, Problem, Search, Splits
from gpureg.typing import Array


class Cells(NamedTuple):
    """The cells that hold rows, by run and then by value. Missing values are in none."""

    run: Array  # (E,) node's position in the search * m + feature's position
    cut: Array  # (E,) float64: the value or code
    low: Array  # (E,) float64: the smallest value
    high: Array  # (E,) float64: the largest
    words: Array  # (E, C)


@dispatched
def no_splits(like: Array, size: int, problem: Problem) -> Splits:
    """Return splits for `size` nodes, none of them found yet."""
    xp, where = namespace(like), device(like)
    set_bytes = SET_BYTES if problem.limits.has_categories else 0
    words = (size, problem.packing.n_words)
    return Splits(
        feature=xp.full(size, -1, dtype=xp.int32, device=where),
        threshold=xp.zeros(size, dtype=xp.float64, device=where),
        cut=xp.zeros(size, dtype=xp.float64, device=where),
        missing_left=xp.zeros(size, dtype=xp.bool, device=where),
        left_levels=xp.zeros((size, set_bytes), dtype=xp.uint8, device=where),
        merit=xp.zeros(size, dtype=xp.float64, device=where),
        gain=xp.zeros(size, dtype=xp.float64, device=where),
        left=xp.zeros(words, dtype=xp.int64, device=where),
        total=xp.zeros(words, dtype=xp.int64, device=where),
    )


def keep_better(splits: Splits, nodes: Nodes, which: Array, rivals: Splits) -> Splits:
    """Give each node in `which` its rival split, if that beats the one it has."""
    xp = namespace(which)
    key, merit, best = (xp.take(a, which) for a in (nodes.key, splits.merit, splits.feature))
    wins = rules.beats(key, rivals.merit, to_int(rivals.feature), merit, to_int(best))
    winners = xp.nonzero(wins & (rivals.feature >= 0))[0]
    targets = xp.take(which, winners)
    return Splits._make(
        put(field, targets, xp.take(rival, winners, axis=0))
        for field, rival in zip(splits, rivals, strict=True)
    )


def feature_of_run(search: Search, run: Array) -> Array:
    """Return the int64 feature that each run stands for."""
    layers, width = search.features.shape
    return to_int(cells_at(search.features, run // width % layers, run % width))


def offer_cells(
    cells: Cells, totals: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Update `splits` with the best cut of the cells. `totals` sums each searched node's words."""
    xp, packing = namespace(totals), problem.packing
    size = cells.run.shape[0]
    if size == 0:
        return splits
    slot = cells.run // search.features.shape[1]
    feature = feature_of_run(search, cells.run)
    categorical = xp.take(problem.traits.categorical, feature)
    node = Nodes._make(xp.take(field, xp.take(search.which, slot), axis=0) for field in nodes)
    if problem.limits.has_categories:
        cells = _order_levels(cells, node, feature, problem)

    index = arange(size, totals)
    begin = xp.searchsorted(cells.run, cells.run, side="left")
    end = xp.searchsorted(cells.run, cells.run, side="right")
    total = xp.take(totals, slot, axis=0)
    left = range_sums(cells.words, begin, index + 1)
    missing = total - xp.take(left, end - 1, axis=0)
    has_missing = missing[:, packing.tally_word] != 0

    right_score = _scores(left, total, node, feature, problem)
    left_score = _scores(left + missing, total, node, feature, problem)
    left_score = xp.where(has_missing, left_score, -xp.inf)
    sent_left = left_score > right_score
    score = xp.where(sent_left, left_score, right_score)
    if search.random_cuts:
        drawn = index - begin == rules.random_level_cut(node.key, feature, end - begin)
        score = xp.where(~categorical | drawn | (index == end - 1), score, -xp.inf)

    merit = xp.zeros_like(score) if search.any_feature else score
    if problem.limits.has_categories and not search.any_feature:
        noise = node.noise * problem.limits.category_penalty
        noise = noise * node.scale * (node.scale / node.weight_scale)
        pooled = xp.take(problem.traits.rows_per_pooled_level, feature)
        chance = rules.chance_gain(noise, end - begin, node.tally, pooled)
        merit = xp.where(categorical, score - chance, score)

    best = xp.nonzero(score > -xp.inf)[0]
    tie = -to_float(rules.tie_order(node.key, feature))
    for criterion in (merit, tie, score, -to_float(sent_left), -to_float(index)):
        owner, standing = xp.take(slot, best), xp.take(criterion, best)
        best = best[standing == xp.take(max_at(owner, standing, totals.shape[0]), owner)]

    left = xp.where(sent_left[:, None], left + missing, left)
    left_weight, weight = (w[:, packing.weight_word] & packing.weight_mask for w in (left, total))
    missing_left = rules.missing_goes_left(
        has_missing, sent_left, left_weight, weight - left_weight
    )
    above = xp.take(cells.low, xp.minimum(index + 1, size - 1))
    is_last = index == end - 1
    candidates = Splits(
        feature=xp.astype(feature, xp.int32),
        threshold=xp.where(is_last | categorical, xp.inf, rules.midpoint(cells.high, above)),
        cut=xp.where(is_last | categorical, xp.inf, cells.cut),
        missing_left=missing_left,
        left_levels=xp.zeros((size, 0), dtype=xp.uint8, device=device(totals)),
        merit=merit,
        gain=rules.gain(score, unsplit_score(total, node, problem), node.scale, node.weight_scale),
        left=left,
        total=total,
    )
    rivals = Splits._make(xp.take(field, best, axis=0) for field in candidates)
    winners = xp.take(slot, best)
    if problem.limits.has_categories:
        # Levels that the node lacks go with the missing values, so name those on the other side.
        winner = xp.take(put(xp.full_like(search.which, -1), winners, best), slot)
        chosen = xp.maximum(winner, 0)
        in_run = categorical & (begin <= winner) & (winner < end)
        named = xp.nonzero(in_run & ((index <= winner) != xp.take(missing_left, chosen)))[0]
        level = to_int(xp.take(cells.cut, named))
        byte = xp.take(slot, named) * SET_BYTES + (level >> 3)
        sets = add_at(byte, 1 << (level & 7), totals.shape[0] * SET_BYTES)
        sets = xp.take(xp.reshape(sets, (-1, SET_BYTES)), winners, axis=0)
        sets = xp.where(
            (rivals.missing_left & xp.take(categorical, best))[:, None], 255 - sets, sets
        )
        rivals = rivals._replace(left_levels=xp.astype(sets, xp.uint8))
    return keep_better(splits, nodes, xp.take(search.which, winners), rivals)


def unsplit_score(total: Array, nodes: Nodes, problem: Problem) -> Array:
    """Return the score of each node as a leaf, from its words: what a split must exceed."""
    leaf = _side(total, nodes, problem)
    return _sum_targets(leaf.score - leaf.cost)


def _order_levels(cells: Cells, node: Nodes, feature: Array, problem: Problem) -> Cells:
    """Sort each run of categories by mean target, so that the best set is a prefix."""
    xp, packing = namespace(feature), problem.packing
    index = arange(feature.shape[0], feature)
    categorical = xp.take(problem.traits.categorical, feature)
    lead = cells_at(cells.words, index, node.lead) >> packing.shift
    key = to_float(lead) / to_float(cells.words[:, packing.weight_word] & packing.weight_mask)
    order = sort_order(cells.run, xp.where(categorical, key, 0.0))
    return Cells._make(xp.take(field, order, axis=0) for field in cells)


class _Side(NamedTuple):
    allowed: Array  # (E,)
    score: Array  # (E, K)
    cost: Array  # (E, K)
    value: Array  # (E, K)


def _side(words: Array, node: Nodes, problem: Problem) -> _Side:
    """Weigh the rows on one side of each candidate, in the units of the words."""
    xp, packing, limits = namespace(words), problem.packing, problem.limits
    tally = words[:, packing.tally_word] & packing.tally_mask
    weight = to_float(words[:, packing.weight_word] & packing.weight_mask)
    min_weight = limits.min_weight * node.weight_scale
    allowed = rules.side_is_allowed(tally, weight, limits.min_tally, min_weight)
    mass = xp.where(tally > 0, weight + limits.reg_lambda * node.weight_scale, 1.0)[:, None]
    sums = to_float(words[:, : node.value.shape[1]] >> packing.shift)
    pull = rules.shrink(sums, limits.reg_alpha * node.scale[:, None])
    unit = (node.scale / node.weight_scale)[:, None]
    floor, ceiling = (node.floor - node.centre) * unit, (node.ceiling - node.centre) * unit
    return _Side(
        allowed,
        rules.side_score(pull, mass),
        rules.clipping_cost(pull, mass, floor, ceiling),
        rules.clip(pull / mass, floor, ceiling),
    )


def _scores(words: Array, total: Array, node: Nodes, feature: Array, problem: Problem) -> Array:
    """Score each candidate whose left side has these words; -inf if it is not allowed."""
    xp = namespace(words)
    left, right = _side(words, node, problem), _side(total - words, node, problem)
    monotone = to_float(xp.take(problem.traits.monotone, feature))[:, None]
    ordered = xp.all(rules.keeps_direction(left.value, right.value, monotone), axis=1)
    score = _sum_targets((left.score + right.score) - (left.cost + right.cost))
    return xp.where(left.allowed & right.allowed & ordered, score, -xp.inf)


def _sum_targets(values: Array) -> Array:
    """Add the columns in order, since a library's sum may take any."""
    total = values[:, 0]
    for k in range(1, values.shape[1]):
        total = total + values[:, k]
    return total
