"""Work on the rows of each leaf of a tree that has just grown.

Leaf i owns `rows[start[i]:stop[i]]`. Integer `weights` (n,) may be empty, for all 1.
"""

from typing import NamedTuple

from gpureg.ops import rules
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import add_at, expand_ranges, put, range_sums, sort_order
from gpureg.ops.primitives import to_float, to_int
from gpureg.typing import Array


class Groups(NamedTuple):
    rows: Array
    start: Array
    stop: Array


@dispatched
def add_to_rows(totals: Array, groups: Groups, values: Array) -> Array:
    """Return `totals` (K, n), which may be overwritten, plus the leaves' `values` (leaves, K).

    Every row must be in a leaf.
    """
    xp = namespace(totals)
    owner, position = expand_ranges(groups.start, groups.stop)
    row = to_int(xp.take(groups.rows, position))
    sums = xp.take(totals.T, row, axis=0) + xp.take(values, owner, axis=0)
    return contiguous(put(totals.T, row, sums).T)


@dispatched
def residual_squares(y: Array, raw: Array, weights: Array) -> tuple[Array, Array]:
    """Return `y - raw` (K, n), and its weighted mean square summed over K, in any order."""
    xp, residuals = namespace(y), y - raw
    if weights.shape[0] == 0:
        return residuals, xp.sum(residuals * residuals) / y.shape[1]
    return residuals, xp.sum(
        residuals * residuals * (to_float(weights) / to_float(xp.sum(weights)))
    )


@dispatched
def group_quantiles(values: Array, weights: Array, groups: Groups, quantile: float) -> Array:
    """Return each leaf's weighted quantile: the middle of those that minimise the pinball loss."""
    xp = namespace(values)
    owner, value, weight = _gather(values, weights, groups)
    order = sort_order(owner, value)
    total = add_at(owner, weight, groups.start.shape[0])
    before = xp.cumulative_sum(total) - total
    running = xp.cumulative_sum(xp.take(weight, order))
    lower, upper = (
        xp.take(value, xp.take(order, xp.searchsorted(running, before + rank)))
        for rank in rules.quantile_ranks(total, quantile)
    )
    return lower * 0.5 + upper * 0.5


@dispatched
def clipped_means(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float
) -> tuple[Array, Array]:
    """Return each leaf's mean of `value - centre` clipped to ±radius, and its share unclipped."""
    total = group_weights(weights, groups)
    scale = rules.full_scale(namespace(values).full_like(centres, radius), total)
    return means_of(clipped_sums(values, weights, groups, centres, radius, scale), scale, total)


def group_weights(weights: Array, groups: Groups) -> Array:
    """Return each leaf's int64 weight."""
    if weights.shape[0] == 0:
        return groups.stop - groups.start
    return range_sums(namespace(weights).take(weights, groups.rows), groups.start, groups.stop)


def clipped_sums(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float, scale: Array
) -> tuple[Array, Array]:
    """Return the int64 sums behind `clipped_means`, at each leaf's scale."""
    xp, size = namespace(values), centres.shape[0]
    owner, value, weight = _gather(values, weights, groups)
    deviation = value - xp.take(centres, owner)
    clipped = rules.clip(deviation, -radius, radius)
    sums = add_at(owner, rules.fixed(clipped, xp.take(scale, owner), weight), size)
    return sums, add_at(owner, to_int(clipped == deviation) * weight, size)


def means_of(sums: tuple[Array, Array], scale: Array, total: Array) -> tuple[Array, Array]:
    """Turn `clipped_sums` into `clipped_means`."""
    return to_float(sums[0]) / scale / to_float(total), to_float(sums[1]) / to_float(total)


def _gather(values: Array, weights: Array, groups: Groups) -> tuple[Array, Array, Array]:
    xp = namespace(values)
    owner, position = expand_ranges(groups.start, groups.stop)
    row = to_int(xp.take(groups.rows, position))
    weight = xp.take(weights, row) if weights.shape[0] else xp.ones_like(row)
    return owner, xp.take(values, row), weight
