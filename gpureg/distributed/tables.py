"""A tree model's table, as arrays whose rows are on the workers."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from gpureg.distributed.blocks import Blocks
from gpureg.distributed.reading import read
from gpureg.distributed.team import Team
from gpureg.inputs.rows import Marker, Table
from gpureg.inputs.tables import check_table
from gpureg.ops.devices import is_spread
from gpureg.ops.spread.arrays import from_blocks
from gpureg.typing import Array


class SpreadTable(Table):
    """A table of `Spread` arrays. Some of its rows make a table with shards of its own."""

    def weighted(self) -> Table:
        facts = blocks_behind(self).facts
        if all(each.n_weighted == each.size for each in facts):
            return self
        return self._select([Table.weighted] * len(facts), [each.n_weighted for each in facts])

    def marked(self, marker: Marker) -> Table:
        blocks = blocks_behind(self)
        markers = [partial(_mark_from, marker, first) for first in blocks.firsts]
        pairs = zip(markers, blocks.facts, strict=True)
        sizes = [int(np.count_nonzero(own(np.arange(facts.size)))) for own, facts in pairs]
        if not any(sizes):
            return blocks.meta
        return self._select([partial(Table.marked, marker=own) for own in markers], sizes)

    def _select(self, functions: list[Any], sizes: list[int]) -> Table:
        table = _spread(blocks_behind(self).select(functions, sizes))
        return table if is_spread(self.offset) else table._replace(offset=self.offset)


def spread_table(
    estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any, *, reset: bool
) -> tuple[Table, bool]:
    """Do `read_table` where the blocks are."""
    blocks, is_flat = read(estimator, check_table, X, y, sample_weight, offset, reset=reset)
    return _spread(blocks), is_flat


def blocks_behind(table: Table) -> Blocks:
    """Return the blocks of a spread table."""
    return table.X.team.blocks


def _spread(blocks: Blocks) -> SpreadTable:
    """Load all but X, in one pass."""
    team, meta = Team(blocks), blocks.meta
    loaded = iter(team.load(_labels, *_labels(meta)))
    labels = [None if array is None else next(loaded) for array in meta[1:]]
    return SpreadTable(from_blocks(team, meta.X, attrgetter("X")), *labels)


def _labels(table: Table) -> tuple[Array, ...]:
    return tuple(array for array in table[1:] if array is not None)


def _mark_from(marker: Marker, first: int, numbers: Array) -> Array:
    return marker(numbers + first)
