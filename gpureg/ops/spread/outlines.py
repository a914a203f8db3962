"""Short weighted columns that have the same bins as the columns on the shards."""

from collections.abc import Iterator

import numpy as np

from gpureg.ops.portable.binning import feature_columns
from gpureg.ops.portable.budget import map_tasks
from gpureg.ops.portable.outlines import Outline, Probes
from gpureg.ops.portable.tiles import spans
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.rows import columns_at_once
from gpureg.ops.spread.selection import Run, Runs, sorted_run
from gpureg.typing import Array


def outline_columns(
    X: Spread, weights: Array, n_distinct: int, probes: Probes
) -> Iterator[list[Outline]]:
    width = columns_at_once(X, X.dtype.itemsize + 8 * bool(weights.shape[0]))
    for first, last in spans(X.shape[1], width):
        yield _outline(X, range(first, last), weights, n_distinct, probes)


def _outline(
    X: Spread, features: range, weights: Array, n_distinct: int, probes: Probes
) -> list[Outline]:
    """Keep the values that binning looks at, and their neighbours, at their true ranks."""
    team, dtype, size = X.team, X.dtype.type, len(features)
    meta = np.empty((size, 0), dtype)
    columns = X.from_blocks(meta, feature_columns, features.start, features.stop)
    slot = team.keep(_sort_columns, columns, weights)
    runs = Runs(team, slot, dtype)
    present = np.flatnonzero(runs.totals)
    if len(present) == 0:
        return [Outline(j, np.empty(0, dtype), np.empty(0, np.int64)) for j in features]

    lowest, highest = runs.lowest.astype(dtype), runs.highest.astype(dtype)
    places = [probes(runs.totals[j], lowest[j, ...], highest[j, ...]) for j in present]
    ranks, grids = zip(*places, strict=True)
    group = np.repeat(present, len(ranks[0]))
    by_weight = runs.select(group, np.concatenate(ranks) + 1)
    by_range = runs.probe(group, np.nextafter(np.concatenate(grids), -np.inf)).above
    ends = [(present, runs.lowest[present]), (present, runs.highest[present])]
    group, found = _distinct([(group, by_weight), (group, by_range), *ends], size)

    before = runs.probe(group, np.nextafter(found.astype(dtype), -np.inf)).below
    after = runs.probe(group, found).above
    firsts = team.ask(_lowest_distinct, slot, n_distinct)
    group, kept = _distinct([(group, before), (group, found), (group, after), *firsts], size)
    reached = runs.probe(group, kept).weight
    return [
        Outline(
            features[j], kept[group == j].astype(dtype), np.diff(reached[group == j], prepend=0)
        )
        for j in range(size)
    ]


def _distinct(pairs: list[tuple[Array, Array]], size: int) -> tuple[Array, Array]:
    """Join (group, value) pairs, and keep each finite one once, in order."""
    group, values = map(np.concatenate, zip(*pairs, strict=True))
    kept = [np.unique(values[(group == j) & np.isfinite(values)]) for j in range(size)]
    return np.repeat(np.arange(size), list(map(len, kept))), np.concatenate(kept)


def _sort_columns(columns: Array, weights: Array) -> list[Run]:
    weights = weights if weights.shape[0] else None
    return map_tasks(columns, lambda j: sorted_run(columns[j, :], weights), range(len(columns)))


def _lowest_distinct(runs: list[Run], count: int) -> tuple[Array, Array]:
    kept = []
    for values, _ in runs:
        is_first = np.concatenate([np.ones_like(values[:1], bool), values[1:] != values[:-1]])
        kept.append(values[np.flatnonzero(is_first)[:count]].astype(np.float64))
    return np.repeat(np.arange(len(runs)), list(map(len, kept))), np.concatenate(kept)
