"""A batch of trees as the grower leaves it, a level at a time, and its flat form."""

from collections.abc import Sequence
from itertools import pairwise

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import map_tasks
from gpureg.ops.portable.flat import lay_out
from gpureg.ops.structures import Level, Levels, Nodes, Splits, Trees
from gpureg.typing import Array


def level_of(is_split: Array, nodes: Nodes, splits: Splits) -> Level:
    """Keep what a fitted tree needs."""
    return Level(
        is_split,
        *(nodes.tree, nodes.start, nodes.stop, nodes.value, nodes.weight, nodes.impurity),
        *(splits.feature, splits.threshold, splits.missing_left, splits.left_levels, splits.gain),
    )


def stack(levels: Sequence[Level]) -> Level:
    """Join levels end to end. The children of split j are then nodes `trees + 2 j` and the next."""
    if isinstance(levels, Levels):
        return levels.stacked
    xp = namespace(levels[0].tree)
    return Level._make(map(xp.concat, zip(*levels, strict=True)))


def flatten(nodes: Level, n_trees: int, categorical: Array) -> Trees:
    """Turn stacked levels into fitted trees."""
    if n_trees > 1:
        xp = namespace(nodes.tree)
        order = xp.argsort(nodes.tree, stable=True)
        nodes = Level._make(xp.take(field, order, axis=0) for field in nodes)
    return lay_out(categorical, nodes, n_trees)


def join(batches: Sequence[Trees]) -> Trees:
    """Put batches of trees one after another."""
    if len(batches) == 1:
        return batches[0]
    xp, parts = namespace(batches[0].left), [batches[0]]
    n_nodes = n_sets = 0
    for before, batch in pairwise(batches):
        n_nodes, n_sets = n_nodes + before.left.shape[0], n_sets + before.left_levels.shape[0]
        parts.append(shifted(batch, n_nodes, n_sets))
    return Trees._make(map_tasks(batches[0].left, xp.concat, list(zip(*parts, strict=True))))


def shifted(batch: Trees, n_nodes: int, n_sets: int) -> Trees:
    """Return the entries that a batch adds to trees with this many nodes and sets."""
    level_set = batch.level_set
    if n_sets:
        level_set = namespace(level_set).where(level_set < 0, -1, level_set + n_sets)
    return batch._replace(offsets=batch.offsets[1:] + n_nodes, level_set=level_set)


def count_trees(trees: Trees) -> int:
    return trees.offsets.shape[0] - 1
