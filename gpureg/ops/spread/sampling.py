"""The bootstrap of rows that are numbered across all shards."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.scatter import add_at, arange
from gpureg.ops.portable.tiles import spans
from gpureg.ops.spread.arrays import Spread, Team
from gpureg.ops.spread.shard import STRETCHES
from gpureg.typing import Array


class Bootstrap:
    """Counts each row's draws. A shard makes every draw, and keeps those that hit its own rows.

    A draw is a point in the running weight of the whole table.
    """

    def __init__(self, team: Team, weights: Array) -> None:
        self._team, self._running = team, team.keep(_running, STRETCHES, weights)
        answers = team.ask(_weigh_stretches, STRETCHES, self._running)
        firsts, sums = map(np.concatenate, zip(*answers, strict=True))
        order = np.argsort(firsts)
        self._ruler = firsts[order], np.cumulative_sum(sums[order], include_initial=True)

    def copies(self, key: Array, n_draws: int) -> Spread:
        """Return (1, n) int32: how often the tree with this key draws each row."""
        slot = self._team.keep(_count_draws, STRETCHES, self._running, *self._ruler, key, n_draws)
        return Spread(self._team, np.empty((1, 0), np.int32), slot)


def _running(stretches: Array, weights: Array) -> Array:
    """Return the weight before each of the shard's rows, and then that of all."""
    xp = namespace(stretches)
    if weights.shape[0] == 0:
        return arange(int(xp.sum(stretches[:, 1])) + 1, stretches)
    return xp.cumulative_sum(weights, include_initial=True)


def _edges(stretches: Array, running: Array) -> Array:
    xp = namespace(stretches)
    return xp.take(running, xp.cumulative_sum(stretches[:, 1], include_initial=True))


def _weigh_stretches(stretches: Array, running: Array) -> tuple[Array, Array]:
    edges = _edges(stretches, running)
    return stretches[:, 0], edges[1:] - edges[:-1]


def _count_draws(
    stretches: Array, running: Array, firsts: Array, before: Array, key: Array, n_draws: int
) -> Array:
    xp, size, edges = namespace(key), running.shape[0] - 1, _edges(stretches, running)
    starts = xp.take(before, xp.searchsorted(firsts, stretches[:, 0]))
    total, is_unweighted = float(before[-1]), int(running[-1]) == size
    copies = xp.zeros(size, dtype=xp.int64, device=key.device)
    for first, last in spans(n_draws, max(budget(key).entries, size // 4)):
        points = rules.draw_point(key, arange(last - first, key) + first, total)
        stretch = xp.maximum(xp.searchsorted(starts, points, side="right") - 1, 0)
        low, high = xp.take(edges, stretch), xp.take(edges, stretch + 1)
        own = points - xp.take(starts, stretch) + low
        own = own[(low <= own) & (own < high)]
        rows = own if is_unweighted else xp.searchsorted(running[1:], own, side="right")
        if rows.shape[0]:
            copies = copies + add_at(rows, xp.ones_like(rows), size)
    return xp.astype(copies, xp.int32)[None, :]
