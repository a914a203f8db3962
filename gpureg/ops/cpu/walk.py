"""Walking rows through fitted trees.

A block of rows goes down one tree a level at a time. The rows' steps are independent, so the CPU
overlaps their loads, and no branch depends on the data.
"""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer
from gpureg.ops.structures import SET_BYTES, Trees
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)

# Small trees stay in the cache, so the rows should too. Large ones are worth loading only for many.
_SMALL_TREE = 2048
_BLOCK_BYTES = {False: 2**14, True: 2**19}
_WALKS_PER_TASK = 2**22
_NO_LEAVES, _NO_TOTALS = np.empty((0, 0), np.int32), np.empty((0, 0))


def find_leaves(X: Array, trees: Trees, first: int, last: int) -> Array:
    leaves = np.empty((last - first, len(X)), np.int32)
    _run(X, trees, first, last, (leaves, _NO_TOTALS))
    return leaves


def add_trees(X: Array, trees: Trees, first: int, last: int, totals: Array) -> Array:
    _run(X, trees, first, last, (_NO_LEAVES, totals))
    return totals


def _run(X: Array, trees: Trees, first: int, last: int, outputs: tuple[Array, Array]) -> None:
    is_large = len(trees.left) > _SMALL_TREE * (len(trees.offsets) - 1)
    block = min(len(X), max(64, _BLOCK_BYTES[is_large] // (X.shape[1] * X.itemsize)))
    walks = len(X) * (last - first)

    def work(span: tuple[int, int]) -> None:
        _walk(X, trees, first, last, *span, np.empty((3, block), np.int32), outputs)

    parallel_map(work, even_ranges(len(X), max(thread_count(8 * walks), walks // _WALKS_PER_TASK)))


@kernel
def _walk(
    X: Array,
    trees: Trees,
    first: int,
    last: int,
    begin: int,
    end: int,
    space: Array,
    outputs: tuple[Array, Array],
) -> None:
    leaves, totals = outputs
    n_targets, leaf = trees.value.shape[1], pointer(space[0])
    for start in range(begin, end, space.shape[1]):
        block = X[start : min(start + space.shape[1], end)]
        values, irregular = pointer(block), len(trees.left_levels) > 0
        for cell in range(block.size):
            irregular |= values[cell] != values[cell]
        for tree in range(first, last):
            root = trees.offsets[tree]
            if irregular:
                _descend(block, trees, tree, space, True)
            else:
                _descend(block, trees, tree, space, False)
            if len(leaves):
                found = pointer(leaves[tree - first, start:])
                for i in range(len(block)):
                    found[i] = leaf[i]
            for k in range(len(totals)):
                value = advance(pointer(trees.value), root * n_targets + k)
                sums = pointer(totals[k, start:])
                for i in range(len(block)):
                    sums[i] += value[leaf[i] * n_targets]


@inline
def _descend(block: Array, trees: Trees, tree: int, space: Array, irregular: bool) -> None:
    """Write each row's leaf to `space[0]`. `irregular` allows missing values and categories."""
    root, size, width = trees.offsets[tree], len(block), block.shape[1]
    arrays = (
        advance(pointer(trees.feature), root),
        advance(pointer(trees.threshold), root),
        advance(pointer(trees.left), root),
        advance(pointer(trees.missing_left), root),
        advance(pointer(trees.level_set), root),
        pointer(trees.left_levels),
        len(trees.left_levels) > 0,
    )
    data, leaf, row, node = pointer(block), pointer(space[0]), pointer(space[1]), pointer(space[2])
    # Every row takes the steps that a balanced tree of this size needs, two at a time.
    n_nodes, reached = trees.offsets[tree + 1] - root, 7
    for i in range(size):
        values = advance(data, i * width)
        leaf[i] = _step(values, _step(values, 0, arrays, irregular), arrays, irregular)
    while reached < n_nodes:
        for i in range(size):
            values = advance(data, i * width)
            leaf[i] = _step(values, _step(values, leaf[i], arrays, irregular), arrays, irregular)
        reached = 4 * reached + 3
    if _is_within(arrays[2], n_nodes, reached):
        return
    active = 0
    for i in range(size):
        row[active], node[active] = i, leaf[i]
        active += arrays[2][leaf[i]] != leaf[i]
    while active:
        size, active = active, 0
        for i in range(size):
            mine, old = row[i], node[i]
            new = leaf[mine] = _step(advance(data, mine * width), old, arrays, irregular)
            row[active], node[active] = mine, new
            active += new != old


@inline
def _is_within(left: Array, n_nodes: int, reached: int) -> bool:
    """Tell whether the tree is no deeper than a full one of `reached` nodes, if that is cheap."""
    if n_nodes > _SMALL_TREE:
        return False
    level_end, full = 1, 1
    while full < reached and level_end < n_nodes:
        parent = level_end - 1
        while left[parent] == parent:
            parent -= 1
        level_end, full = left[parent] + 2, 2 * full + 1
    return level_end == n_nodes


@inline
def _step(values: Array, node: int, arrays: tuple[Array, ...], irregular: bool) -> int:
    feature, threshold, left, missing_left, level_set, left_levels, has_sets = arrays
    value = np.float64(values[feature[node]])
    is_missing = irregular and value != value
    goes_left = rules.goes_left(value, threshold[node], is_missing, missing_left[node])
    if irregular and has_sets:
        # Both tests are made, since a branch between them would often be mispredicted.
        by_set = level_set[node] >= 0
        level = rules.level_of(value, is_missing | (not by_set))
        byte = left_levels[max(level_set[node], 0) * SET_BYTES + (level >> 3)]
        goes_left = (by_set & rules.has_level(byte, level)) | ((not by_set) & goes_left)
    return left[node] + 1 - goes_left
