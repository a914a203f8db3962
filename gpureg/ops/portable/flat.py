"""From the nodes that the grower leaves to fitted trees."""

from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import arange
from gpureg.ops.portable.walk import find_leaves
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Level, Trees
from gpureg.typing import Array


@dispatched
def lay_out(categorical: Array, nodes: Level, n_trees: int) -> Trees:
    """Turn nodes, by tree and then breadth first, into fitted trees, which may share arrays."""
    xp, size = namespace(nodes.tree), nodes.tree.shape[0]
    is_split, own = nodes.is_split, arange(size, nodes.tree, xp.int32)
    offsets = to_int(xp.searchsorted(nodes.tree, arange(n_trees + 1, own, xp.int32)))
    one_if_split = xp.astype(is_split, xp.int32)
    # A tree has one node more than twice its splits.
    root = xp.astype(xp.take(offsets, nodes.tree), xp.int32)
    left = 2 * xp.cumulative_sum(one_if_split, dtype=xp.int32) - 1 - (root - nodes.tree)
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
        left=xp.where(is_split, left, own - root),
        missing_left=nodes.missing_left | ~is_split,
        level_set=level_set,
        left_levels=left_levels,
        value=nodes.value,
        gain=xp.where(is_split, nodes.gain, 0.0),
        impurity=nodes.impurity,
        weight=nodes.weight,
        count=xp.astype(nodes.stop - nodes.start, xp.int32),
    )


@dispatched
def grown_leaves(X: Array, trees: Trees, nodes: Level, rows: Array) -> Array:
    """Do `find_leaves` for trees just grown on X, whose stacked `nodes` own ranges of `rows`."""
    return find_leaves(X, trees, 0, trees.offsets.shape[0] - 1)
