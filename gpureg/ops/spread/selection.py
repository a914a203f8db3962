"""Exact weighted order statistics of values that stay on their shards.

Each shard sorts its own values of each group. The driver then asks how much weight lies at or
below some pivots, and narrows a bracket around every wanted rank until it holds one value.
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.spread.arrays import Team
from gpureg.ops.spread.lineage import Slot
from gpureg.typing import Array

_MAGNITUDE_BITS = 2**63 - 1


class Run(NamedTuple):
    """A shard's values of one group, on its host."""

    values: Array  # ascending
    running: Array | None  # the weight before each value and then that of all; None for all 1


class Probe(NamedTuple):
    """What surrounds each pivot."""

    weight: Array  # of the values at or below it
    below: Array  # the largest of those, or -inf
    above: Array  # the smallest of the others, or inf


def sorted_run(values: Array, weights: Array | None) -> Run:
    """Sort values, which may be overwritten, and leave out NaN."""
    xp = namespace(values)
    present = values.shape[0] - int(xp.count_nonzero(xp.isnan(values)))
    if weights is None:
        values[...] = xp.sort(values, stable=False)
        return Run(to_numpy(values[:present]), None)
    order = xp.argsort(values, stable=False)
    values[...] = xp.take(values, order)
    running = xp.cumulative_sum(xp.take(weights, order[:present]), include_initial=True)
    return Run(to_numpy(values[:present]), to_numpy(running))


class Runs:
    """The groups of values that each shard keeps in `slot`, as a list of `Run`s."""

    def __init__(self, team: Team, slot: Slot, dtype: type = np.float64) -> None:
        self._team, self._slot, self._dtype = team, slot, dtype
        totals, lowest, highest = zip(*team.ask(_ends, slot), strict=True)
        self.totals = np.sum(totals, axis=0)
        self.lowest, self.highest = np.min(lowest, axis=0), np.max(highest, axis=0)

    def probe(self, group: Array, pivots: Array) -> Probe:
        """Look around pivots that the values' dtype can hold. `group` is ascending."""
        edges = np.searchsorted(group, np.arange(len(self.totals) + 1))
        answers = self._team.ask(_probe, self._slot, edges, pivots.astype(self._dtype))
        weight, below, above = zip(*answers, strict=True)
        return Probe(np.sum(weight, axis=0), np.max(below, axis=0), np.min(above, axis=0))

    def select(self, group: Array, ranks: Array) -> Array:
        """Return the smallest values whose cumulative weight reaches these ranks, from 1."""
        low, high = self.lowest[group], self.highest[group]
        under, through = np.zeros_like(ranks), self.totals[group]
        base = (np.cumsum(self.totals + 1) - (self.totals + 1))[group]
        turn = 0
        while len(which := np.flatnonzero(low < high)):
            turn += 1
            if turn % 3:
                share = (ranks[which] - under[which] - 0.5) / (through[which] - under[which])
                pivots = low[which] * (1 - share) + high[which] * share
            else:  # Halving the range of bit patterns bounds the turns, whatever the values.
                pivots = _flip((_flip(low[which]) >> 1) + (_flip(high[which]) >> 1))
            last = np.nextafter(high[which].astype(self._dtype), -np.inf)
            weight, below, above = self.probe(group[which], np.clip(pivots, low[which], last))

            # A probe narrows every bracket of its group, not only the one that it was made for.
            reached = base[which] + weight
            order = np.argsort(reached)
            first = np.searchsorted(reached[order], base[which] + ranks[which])
            upper, lower = order[np.minimum(first, len(order) - 1)], order[np.maximum(first - 1, 0)]
            own, rank = group[which], ranks[which]
            falls = (own[upper] == own) & (weight[upper] >= rank) & (below[upper] < high[which])
            rises = (own[lower] == own) & (weight[lower] < rank) & (above[lower] > low[which])
            high[which[falls]], through[which[falls]] = below[upper[falls]], weight[upper[falls]]
            low[which[rises]], under[which[rises]] = above[lower[rises]], weight[lower[rises]]
        return low


def _flip(values: Array) -> Array:
    """Turn floats into integers of the same order, or those back into floats."""
    bits = values.view(np.int64)
    bits = bits ^ ((bits >> 63) & _MAGNITUDE_BITS)
    return bits.view(np.float64 if values.dtype == np.int64 else np.int64)


def _ends(runs: list[Run]) -> tuple[Array, Array, Array]:
    totals = [len(values) if running is None else running[-1] for values, running in runs]
    lowest = [run.values[0] if len(run.values) else np.inf for run in runs]
    highest = [run.values[-1] if len(run.values) else -np.inf for run in runs]
    return np.array(totals, np.int64), np.array(lowest, np.float64), np.array(highest, np.float64)


def _probe(runs: list[Run], edges: Array, pivots: Array) -> Probe:
    edges, pivots = to_numpy(edges), to_numpy(pivots)
    size = len(pivots)
    found = Probe(np.zeros(size, np.int64), np.full(size, -np.inf), np.full(size, np.inf))
    for group in np.flatnonzero(np.diff(edges)):
        (values, running), mine = runs[group], slice(edges[group], edges[group + 1])
        if len(values):
            at = values.searchsorted(pivots[mine], side="right")
            found.weight[mine] = at if running is None else running[at]
            found.below[mine] = np.where(at > 0, values[at - 1], -np.inf)
            found.above[mine] = np.where(at < len(values), values.take(at, mode="clip"), np.inf)
    return found
