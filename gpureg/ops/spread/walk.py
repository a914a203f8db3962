"""Walking every shard's rows through fitted trees."""

from gpureg.ops.portable import walk as local
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.structures import Trees


def add_trees(X: Spread, trees: Trees, first: int, last: int, totals: Spread) -> Spread:
    slot = X.team.keep(local.add_trees, X, _only(trees, first, last), 0, last - first, totals)
    return Spread(X.team, totals.meta, slot)


def _only(trees: Trees, first: int, last: int) -> Trees:
    """Leave out the other trees, which would travel for nothing."""
    offsets = trees.offsets[first : last + 1]
    some = Trees._make(field[offsets[0] : offsets[-1]] for field in trees)
    is_set = some.level_set >= 0
    return some._replace(
        offsets=offsets - offsets[0],
        level_set=is_set.cumsum(dtype=some.level_set.dtype) * is_set - 1,
        left_levels=trees.left_levels[some.level_set[is_set]],
    )
