"""Walking rows through fitted trees."""

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.scatter import arange, cells_at
from gpureg.ops.primitives import to_float, to_int
from gpureg.ops.structures import Trees
from gpureg.typing import Array


@dispatched
def find_leaves(X: Array, trees: Trees, first: int, last: int) -> Array:
    """Return (last - first, n) int32: each row's leaf, counted within each of these trees."""
    xp, n_rows = namespace(X), X.shape[0]
    entry = arange((last - first) * n_rows, X)
    row, root = entry % n_rows, xp.take(trees.offsets, first + entry // n_rows)
    node = root
    while True:
        value = to_float(cells_at(X, row, xp.take(trees.feature, node)))
        is_missing = xp.isnan(value)
        threshold, missing_left = xp.take(trees.threshold, node), xp.take(trees.missing_left, node)
        left = rules.goes_left(value, threshold, is_missing, missing_left)
        if trees.left_levels.shape[0]:
            level_set = xp.take(trees.level_set, node)
            level = rules.level_of(value, is_missing | (level_set < 0))
            byte = cells_at(trees.left_levels, xp.maximum(level_set, 0), level >> 3)
            left = xp.where(level_set < 0, left, rules.has_level(byte, level))
        child = root + to_int(xp.take(trees.left, node)) + to_int(~left)
        if xp.all(child == node):
            return xp.reshape(xp.astype(node - root, xp.int32), (last - first, n_rows))
        node = child


@dispatched
def add_trees(X: Array, trees: Trees, first: int, last: int, totals: Array) -> Array:
    """Return `totals` (K, n), which may be overwritten, plus these trees' values, in order."""
    xp = namespace(X)
    step = max(1, budget(X).entries // X.shape[0])
    for begin in range(first, last, step):
        leaves = find_leaves(X, trees, begin, min(begin + step, last))
        for tree in range(leaves.shape[0]):
            node = trees.offsets[begin + tree] + to_int(leaves[tree, :])
            totals = totals + xp.take(trees.value, node, axis=0).T
    return totals
