"""Work on the rows of each leaf, within every shard."""

import operator

import numpy as np

from gpureg.ops import rules
from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.portable import leaves as local
from gpureg.ops.portable.leaves import Groups
from gpureg.ops.portable.partial_sums import range_clipped_sums
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.rows import occupied
from gpureg.ops.spread.selection import Run, Runs, sorted_run
from gpureg.typing import Array


def add_to_rows(totals: Spread, groups: Groups, values: Array) -> Spread:
    return Spread(totals.team, totals.meta, totals.team.keep(_add_to_rows, totals, groups, values))


def residual_squares(y: Spread, raw: Spread, weights: Array) -> tuple[Spread, Array]:
    team = y.team
    both = team.keep(local.residual_squares, y, raw, weights)
    means, shares = np.array(team.ask(_mean_and_weight, both, weights)).T
    residuals = Spread(team, y.meta, team.keep(operator.getitem, both, 0))
    return residuals, np.sum(means * (shares / shares.sum()))


def group_quantiles(values: Spread, weights: Array, groups: Groups, quantile: float) -> Array:
    team, size = values.team, len(groups.start)
    runs = Runs(team, team.keep(_sort_groups, values, weights, groups))
    ranks = np.stack(rules.quantile_ranks(runs.totals, quantile), axis=1)
    lower, upper = runs.select(np.repeat(np.arange(size), 2), ranks.ravel()).reshape(size, 2).T
    return lower * 0.5 + upper * 0.5


def clipped_means(
    values: Spread, weights: Array, groups: Groups, centres: Array, radius: float
) -> tuple[Array, Array]:
    team, total = values.team, groups.stop - groups.start
    if weights.shape[0]:
        total = sum(team.ask(_group_weights, weights, groups))
    scale = rules.full_scale(np.full_like(centres, radius), total)
    sums = np.sum(team.ask(_clipped_sums, values, weights, groups, centres, radius, scale), axis=0)
    return local.means_of(sums, scale, total)


def _own(groups: Groups) -> Groups:
    own = groups.rows
    return Groups(own.rows, own.place(groups.start), own.place(groups.stop))


def _add_to_rows(totals: Array, groups: Groups, values: Array) -> Array:
    xp, (rows, start, stop) = namespace(totals), _own(groups)
    which = occupied(start, stop)
    groups = Groups(rows, xp.take(start, which), xp.take(stop, which))
    return local.add_to_rows(totals, groups, xp.take(values, which, axis=0))


def _mean_and_weight(both: tuple[Array, Array], weights: Array) -> tuple[float, float]:
    residuals, mean = both
    weight = namespace(weights).sum(weights) if weights.shape[0] else residuals.shape[1]
    return float(mean), float(weight)


def _sort_groups(values: Array, weights: Array, groups: Groups) -> list[Run]:
    xp, (rows, start, stop) = namespace(values), _own(groups)
    values = xp.take(values, rows)
    weights = xp.take(weights, rows) if weights.shape[0] else None
    return [
        sorted_run(values[a:b], None if weights is None else weights[a:b])
        for a, b in zip(to_numpy(start).tolist(), to_numpy(stop).tolist(), strict=True)
    ]


def _group_weights(weights: Array, groups: Groups) -> Array:
    return local.group_weights(weights, _own(groups))


def _clipped_sums(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float, scale: Array
) -> tuple[Array, Array]:
    return range_clipped_sums(values, weights, _own(groups), centres, radius, scale)
