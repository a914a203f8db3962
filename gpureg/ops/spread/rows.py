"""The row numbers that nodes own ranges of.

The driver sees the ranges that one machine would have. A shard holds its own rows in the same
order of nodes, and knows where each end of a range falls among them.

    driver   0        40          100      cuts = 0, 40, 100
             | node a  | node b    |
    shard    0   7            30           places = 0, 7, 30
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.portable import rows as local
from gpureg.ops.portable.partial_sums import marked_rows
from gpureg.ops.portable.scatter import arange
from gpureg.ops.portable.tiles import spans
from gpureg.ops.spread.arrays import Spread, Team
from gpureg.ops.spread.lineage import Slot
from gpureg.ops.spread.shard import STRETCHES, posed
from gpureg.ops.structures import Nodes, Packing, Problem
from gpureg.typing import Array

# This bounds what a shard sends back about a group of columns.
_MOST_COLUMNS = 64


class OwnRows(NamedTuple):
    """A shard's part of `SpreadRows`."""

    rows: Array  # int32, counted within the shard
    cuts: Array
    places: Array

    def place(self, positions: Array) -> Array:
        """Return where these ends of the driver's ranges fall in `rows`."""
        xp = namespace(self.rows)
        return xp.take(self.places, xp.searchsorted(self.cuts, positions))

    def localise(self, nodes: Nodes) -> Nodes:
        """Return the nodes with their ranges in `rows`, some of which may be empty."""
        return nodes._replace(start=self.place(nodes.start), stop=self.place(nodes.stop))


@dataclass
class Notes:
    """What `measure` has seen of some rows, through all their reorderings."""

    levels: list[Nodes] = field(default_factory=list)
    counting: Packing | None = None  # the packing, if its tally counts distinct rows


class SpreadRows(Spread):
    """Row numbers, in the order of the nodes."""

    def __init__(self, team: Team, slot: Slot, size: int, notes: Notes) -> None:
        super().__init__(team, np.empty(0, np.int32), slot)
        self.shape, self.notes = (size,), notes

    def moved_to(self, slot: Slot) -> "SpreadRows":
        """Return the same rows in another order."""
        return SpreadRows(self.team, slot, self.shape[0], self.notes)


def all_rows(like: Spread, n_rows: int) -> SpreadRows:
    return SpreadRows(like.team, like.team.keep(_all, STRETCHES, n_rows), n_rows, Notes())


def some_rows(X: Spread, key: Array, fraction: float) -> SpreadRows:
    marks = X.team.keep(_draw_marks, STRETCHES, key, fraction)
    return rows_where(Spread(X.team, np.empty(0, bool), marks))


def rows_where(marks: Spread) -> SpreadRows:
    """Return the numbers of the marked rows."""
    team = marks.team
    size = int(sum(team.ask(_count, marks)))
    return SpreadRows(team, team.keep(_marked, marks, size), size, Notes())


def terms_of(rows: SpreadRows, problem: Problem) -> Problem:
    # One row stands for all, since an empty array has a meaning of its own.
    targets, weights, copies = (
        np.zeros([size or 1 for size in array.meta.shape], array.dtype)
        if isinstance(array, Spread)
        else array
        for array in problem[:3]
    )
    return posed(problem._replace(targets=targets, weights=weights, copies=copies))


def for_every_row(X: Spread, values: Array) -> Spread:
    slot = X.team.keep(_for_every_row, STRETCHES, values)
    return Spread(X.team, np.empty((values.shape[0], 0)), slot)


def columns_of(X: Spread, features: Sequence[int]) -> Iterator[Spread]:
    # Each load is a pass over the blocks, so it takes as many columns as there is room for.
    for first, last in spans(len(features), columns_at_once(X, X.dtype.itemsize)):
        meta = np.empty((0, last - first), X.dtype)
        columns = X.from_blocks(meta, _take_columns, np.array(features[first:last]))
        yield from (columns[:, j] for j in range(last - first))


def columns_at_once(X: Spread, cell_bytes: int) -> int:
    """Return how many columns fit in most of the shards' spare room, with one to work in."""
    return int(max(1, min(0.8 * X.team.spare_row_bytes() / cell_bytes - 1, _MOST_COLUMNS)))


def recode(X: Spread, function: Callable[..., Array], *args: Any) -> Spread:
    return X.from_blocks(X.meta, function, *args)


def two_per_target(y: Spread, function: Callable[..., Any], raw: Spread) -> tuple[Spread, ...]:
    both = y.team.keep(function, y, raw)
    return tuple(Spread(y.team, y.meta, y.team.keep(operator.getitem, both, i)) for i in (0, 1))


def occupied(start: Array, stop: Array) -> Array:
    """List the ranges that hold rows. Fused ops are given no others."""
    return namespace(start).nonzero(stop > start)[0]


def combine(answers: list[Any], size: int, ufunc: np.ufunc = np.add, empty: float = 0) -> Array:
    """Reduce the shards' answers, each of (which of `size` entries it has, their values)."""

    def fold(total: Array, answer: tuple[Array, Array]) -> Array:
        which, values = answer
        if len(which) == size:
            return ufunc(total, values, out=total)
        total[which] = ufunc(total[which], values)
        return total

    model = answers[0][1]
    return functools.reduce(fold, answers, np.full((size, *model.shape[1:]), empty, model.dtype))


def _count(marks: Array) -> int:
    return int(namespace(marks).count_nonzero(marks))


def _size(stretches: Array) -> int:
    return int(namespace(stretches).sum(stretches[:, 1]))


def _all(stretches: Array, size: int) -> OwnRows:
    return _one_range(arange(_size(stretches), stretches, namespace(stretches).int32), size)


def _draw_marks(stretches: Array, key: Array, fraction: float) -> Array:
    marks = [
        marked_rows(arange(size, key) + first, key, fraction)
        for first, size in to_numpy(stretches).tolist()
    ]
    return namespace(key).concat(marks)


def _for_every_row(stretches: Array, values: Array) -> Array:
    return local.for_every_row(arange(_size(stretches), stretches), values)


def _take_columns(X: Array, features: Array) -> Array:
    return namespace(X).take(X, features, axis=1)


def _marked(marks: Array, size: int) -> OwnRows:
    xp = namespace(marks)
    return _one_range(xp.astype(xp.nonzero(marks)[0], xp.int32), size)


def _one_range(rows: Array, size: int) -> OwnRows:
    return OwnRows(rows, arange(2, rows) * size, arange(2, rows) * rows.shape[0])
