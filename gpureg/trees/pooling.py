"""Pooling the levels of a categorical feature that has more than a split can name."""

from typing import NamedTuple

from gpureg.ops.devices import namespace
from gpureg.ops.portable.rows import columns_of, recode
from gpureg.ops.portable.scatter import add_at, arange, ends_run, put
from gpureg.ops.primitives import round_to_int, to_float, to_int
from gpureg.ops.structures import MAX_LEVELS
from gpureg.trees.weighting import Weighting, scale_to, summarise
from gpureg.typing import Array

# A level's mean is drawn toward the overall one as if it had this many more rows.
_PRIOR_ROWS = 10


class Pool(NamedTuple):
    """New codes for one feature's levels."""

    feature: int
    codes: Array  # (levels + 1,) float64; NaN for a level with no rows, and last, for NaN itself
    merged: int  # levels less codes


def find_pools(
    X: Array, targets: Array, weighting: Weighting, levels: list[int]
) -> tuple[Pool, ...]:
    """Recode each feature that has too many `levels`, or some without rows. Numeric ones have 0."""
    xp, pools = namespace(X), []
    features = [feature for feature, size in enumerate(levels) if size]
    for feature, column in zip(features, columns_of(X, features), strict=True):
        size = levels[feature]
        level = _levels(column, size)
        weight = add_at(level, _row_weights(weighting, level), size + 1)[:size]
        present = xp.nonzero(weight)[0]
        if present.shape[0] == size <= MAX_LEVELS:
            continue
        code = arange(present.shape[0], X)
        if present.shape[0] > MAX_LEVELS:
            means = _level_means(level, size, targets, weighting)[0]
            present = xp.take(present, xp.argsort(xp.take(means, present), stable=True))
            code = _equal_groups(xp.take(weight, present))
        codes = put(to_float(arange(size + 1, X)) * xp.nan, present, to_float(code))
        merged = present.shape[0] - int(xp.count_nonzero(ends_run(code)))
        pools.append(Pool(feature, codes, merged))
    return tuple(pools)


def apply_pools(X: Array, pools: tuple[Pool, ...]) -> Array:
    """Return X with the pooled features recoded. X itself is left alone."""
    return recode(X, _pooled, pools) if pools else X


def _pooled(X: Array, pools: tuple[Pool, ...]) -> Array:
    xp = namespace(X)
    X = xp.asarray(X, copy=True)
    for feature, codes, _ in pools:
        level = _levels(X[:, feature], codes.shape[0] - 1)
        X[:, feature] = xp.astype(xp.take(codes, level), X.dtype)
    return X


def apply_pools_held_out(
    X: Array, targets: Array, weighting: Weighting, pools: tuple[Pool, ...]
) -> Array:
    """Recode the training rows as if each had been left out, so that no code tells its target."""
    xp, pooled = namespace(X), apply_pools(X, pools)
    for feature, codes, merged in pools:
        if merged:
            size = codes.shape[0] - 1
            level = _levels(X[:, feature], size)
            means, without_row = _level_means(level, size, targets, weighting)
            known = xp.nonzero(~xp.isnan(codes))[0]
            known = xp.take(known, xp.argsort(xp.take(means, known), stable=True))
            nearest = xp.searchsorted(xp.take(means, known[:-1]), without_row)
            code = xp.take(codes, xp.take(known, nearest))
            code = xp.where(xp.isnan(without_row) | (level == size), xp.nan, code)
            pooled[:, feature] = xp.astype(code, X.dtype)
    return pooled


def _row_weights(weighting: Weighting, like: Array) -> Array:
    return weighting.integers if weighting.integers.shape[0] else namespace(like).ones_like(like)


def _level_means(
    level: Array, size: int, targets: Array, weighting: Weighting
) -> tuple[Array, Array]:
    """Return each level's shrunk mean, and for each row its level's without it: NaN if alone."""
    xp, rows = namespace(level), _row_weights(weighting, level)
    total = int(xp.sum(rows))
    terms, prior = (
        _deviations(targets, weighting, total) * rows,
        _PRIOR_ROWS * total / weighting.tally,
    )
    sums, weight = add_at(level, terms, size + 1), add_at(level, rows, size + 1)
    others = xp.take(weight, level) - rows
    without_row = to_float(xp.take(sums, level) - terms) / (to_float(others) + prior)
    return (to_float(sums) / (to_float(weight) + prior))[:size], xp.where(
        others > 0, without_row, xp.nan
    )


def _levels(column: Array, size: int) -> Array:
    xp = namespace(column)
    return to_int(xp.where(xp.isnan(column), float(size), to_float(column)))


def _deviations(targets: Array, weighting: Weighting, total: int) -> Array:
    """Return the most variable target, centred, in fixed point that `total` rows can sum."""
    xp, root = namespace(targets), summarise(targets, weighting)
    lead = int(root.lead[0])
    deviation = targets[lead, :] - root.value[0, lead]
    return round_to_int(deviation * scale_to(61, float(xp.max(xp.abs(deviation))) * total))


def _equal_groups(weight: Array) -> Array:
    """Group neighbours so that the groups weigh about the same, but for one heavy level."""
    xp = namespace(weight)
    weight = xp.minimum(weight, xp.sum(weight) // (MAX_LEVELS // 4) + 1)
    ruler = xp.cumulative_sum(weight)
    return (ruler - weight // 2) * MAX_LEVELS // (ruler[-1] + 1)
