"""Sums through an index, over every shard."""

from gpureg.ops.portable import scatter as local
from gpureg.ops.spread.arrays import Spread
from gpureg.typing import Array


def add_at(index: Spread, values: Spread, size: int) -> Array:
    return sum(index.team.ask(local.add_at, index, values, size))
