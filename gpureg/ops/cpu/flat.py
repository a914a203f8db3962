"""From the nodes that the grower leaves to fitted trees."""

import numpy as np

from gpureg.ops.cpu.compiler import kernel
from gpureg.ops.cpu.intrinsics import choose, pointer
from gpureg.ops.cpu.walk import find_leaves
from gpureg.ops.structures import Level, Trees
from gpureg.typing import Array

_GATHERED_BYTES = 2**19
# Walking a row down a level takes as long as copying about this many of its bytes.
_BYTES_PER_STEP = 32


def lay_out(categorical: Array, nodes: Level, n_trees: int) -> Trees:
    size, has_sets = len(nodes.tree), nodes.left_levels.shape[1] > 0
    trees = Trees(
        np.empty(n_trees + 1, np.int64),
        np.empty(size, np.int32),
        np.empty(size),
        np.empty(size, np.int32),
        np.empty(size, np.bool_),
        np.empty(size * has_sets, np.int32),
        nodes.left_levels[:0].copy(),
        nodes.value,
        np.empty(size),
        nodes.impurity,
        nodes.weight,
        np.empty(size, np.int32),
    )
    _lay_out(categorical, nodes, trees)
    if not has_sets:
        return trees
    by_set = np.flatnonzero(trees.level_set >= 0)
    return trees._replace(left_levels=nodes.left_levels.take(by_set, axis=0))


@kernel
def _lay_out(categorical: Array, nodes: Level, trees: Trees) -> None:
    root = child = n_sets = 0
    for number in range(len(nodes.tree)):
        node = np.uint64(number)
        if number == child:
            root, child, trees.offsets[nodes.tree[node]] = number, number + 1, number
        is_split = nodes.is_split[node]
        trees.left[node], child = choose(is_split, child, number) - root, child + 2 * is_split
        feature = trees.feature[node] = nodes.feature[node] * is_split
        trees.threshold[node] = choose(is_split, nodes.threshold[node], np.inf)
        trees.missing_left[node] = nodes.missing_left[node] | (not is_split)
        trees.gain[node] = choose(is_split, nodes.gain[node], 0.0)
        trees.count[node] = nodes.stop[node] - nodes.start[node]
        if len(trees.level_set):
            by_set = is_split & categorical[feature]
            trees.level_set[node], n_sets = choose(by_set, n_sets, -1), n_sets + by_set
    trees.offsets[-1] = len(nodes.tree)


def grown_leaves(X: Array, trees: Trees, nodes: Level, rows: Array) -> Array:
    """Walk only the rows that a tree did not grow on, unless gathering them would cost more."""
    n_trees, row_bytes = len(trees.offsets) - 1, X.shape[1] * X.itemsize
    walk = _BYTES_PER_STEP * len(trees.left).bit_length()
    if n_trees > 1 or (len(X) - len(rows)) * row_bytes > len(rows) * walk:
        return find_leaves(X, trees, 0, n_trees)
    leaves = np.zeros(len(X), np.int32)
    _label(rows, nodes, np.flatnonzero(~nodes.is_split), leaves)
    # The root is the leaf of every row or of none.
    others, step = np.flatnonzero(leaves == 0), max(64, _GATHERED_BYTES // row_bytes)
    for first in range(0, len(others), step):
        some = others[first : first + step]
        leaves[some] = find_leaves(X.take(some, axis=0), trees, 0, 1)[0]
    return leaves[None, :]


@kernel
def _label(rows: Array, nodes: Level, leaves: Array, labels: Array) -> None:
    row, label = pointer(rows), pointer(labels)
    for leaf in leaves:
        for position in range(nodes.start[leaf], nodes.stop[leaf]):
            label[row[position]] = leaf
