"""Walking rows through fitted trees. A warp's rows go down one tree together."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import grid_index, inline, kernel, launch_threads
from gpureg.ops.devices import namespace
from gpureg.ops.structures import Trees
from gpureg.typing import Array


def find_leaves(X: Array, trees: Trees, first: int, last: int) -> Array:
    xp = namespace(X)
    leaves = xp.empty((last - first, len(X)), dtype=xp.int32)
    launch_threads(_find_leaves, leaves.size, X, trees, first, leaves)
    return leaves


def add_trees(X: Array, trees: Trees, first: int, last: int, totals: Array) -> Array:
    launch_threads(_add_trees, len(X), X, trees, first, last, totals)
    return totals


@inline
def _leaf_of(X: Array, row: int, trees: Trees, root: int) -> int:
    node = root
    child = root + trees.left[node]
    while child != node:
        value = np.float64(X[row, trees.feature[node]])
        is_missing = np.isnan(value)
        if len(trees.left_levels) > 0 and trees.level_set[node] >= 0:
            level = rules.level_of(value, is_missing)
            left = rules.has_level(trees.left_levels[trees.level_set[node], level >> 3], level)
        else:
            missing_left = is_missing and trees.missing_left[node]
            left = rules.goes_left(value, trees.threshold[node], is_missing, missing_left)
        node = child if left else child + 1
        child = root + trees.left[node]
    return node


@kernel
def _find_leaves(X: Array, trees: Trees, first: int, leaves: Array) -> None:
    tree, row = grid_index() // len(X), grid_index() % len(X)
    if tree < len(leaves):
        root = trees.offsets[first + tree]
        leaves[tree, row] = _leaf_of(X, row, trees, root) - root


@kernel
def _add_trees(X: Array, trees: Trees, first: int, last: int, totals: Array) -> None:
    row = grid_index()
    if row >= len(X):
        return
    # The first target, often the only one, stays in a register.
    total = totals[0, row]
    for tree in range(first, last):
        leaf = _leaf_of(X, row, trees, trees.offsets[tree])
        total += trees.value[leaf, 0]
        for k in range(1, len(totals)):
            totals[k, row] += trees.value[leaf, k]
    totals[0, row] = total
