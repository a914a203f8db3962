"""A batch of trees as the grower leaves it, a level at a time, and its flat form."""

from collections.abc import Sequence

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import map_tasks
from gpureg.ops.portable.scatter import arange
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Level, Nodes, Splits, Trees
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
    xp = namespace(levels[0].tree)
    return Level._make(map(xp.concat, zip(*levels, strict=True)))


def flatten(nodes: Level, n_trees: int, categorical: Array) -> Trees:
    """Turn stacked levels into fitted trees."""
    xp, size = namespace(nodes.tree), nodes.tree.shape[0]
    if n_trees > 1:
        order = xp.argsort(nodes.tree, stable=True)
        nodes = Level._make(xp.take(field, order, axis=0) for field in nodes)
    is_split, own = nodes.is_split, arange(size, nodes.tree, xp.int32)
    offsets = to_int(xp.searchsorted(nodes.tree, arange(n_trees + 1, own, xp.int32)))
    one_if_split = xp.astype(is_split, xp.int32)
    left = 2 * xp.cumulative_sum(one_if_split, dtype=xp.int32) - 1
    if n_trees > 1:
        # A tree has one node more than twice its splits.
        root = xp.astype(xp.take(offsets, nodes.tree), xp.int32)
        left, own = left - (root - nodes.tree), own - root
    # Products, since `where` branches on each element of a NumPy array.
    feature = nodes.feature * one_if_split
    level_set, left_levels = feature[:0], nodes.left_levels[:0, :]
    if nodes.left_levels.shape[1]:
        by_set = is_split & xp.take(categorical, feature)
        left_levels = xp.take(nodes.left_levels, xp.nonzero(by_set)[0], axis=0)
        number = xp.cumulative_sum(xp.astype(by_set, xp.int32), dtype=xp.int32) - 1
        level_set = xp.where(by_set, number, -1)
    return Trees(
        offsets=offsets,
        feature=feature,
        threshold=xp.where(is_split, nodes.threshold, xp.inf),
        left=own + (left - own) * one_if_split,
        missing_left=nodes.missing_left | ~is_split,
        level_set=level_set,
        left_levels=left_levels,
        value=nodes.value,
        gain=nodes.gain * xp.astype(is_split, xp.float64),
        impurity=nodes.impurity,
        weight=nodes.weight,
        count=xp.astype(nodes.stop - nodes.start, xp.int32),
    )


def join(batches: Sequence[Trees]) -> Trees:
    """Put batches of trees one after another."""
    if len(batches) == 1:
        return batches[0]
    xp = namespace(batches[0].left)
    shifted: list[Trees] = []
    n_nodes = n_sets = 0
    for batch in batches:
        offsets = batch.offsets[1 if shifted else 0 :] + n_nodes
        level_set = xp.where(batch.level_set < 0, -1, batch.level_set + n_sets)
        shifted.append(batch._replace(offsets=offsets, level_set=level_set))
        n_nodes, n_sets = n_nodes + batch.left.shape[0], n_sets + batch.left_levels.shape[0]
    return Trees._make(map_tasks(batches[0].left, xp.concat, list(zip(*shifted, strict=True))))


def count_trees(trees: Trees) -> int:
    return trees.offsets.shape[0] - 1
