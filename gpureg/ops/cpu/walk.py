"""Walking rows through fitted trees.

A block of rows goes down one tree a level at a time. The rows' steps are independent, so the CPU
overlaps their loads, and no branch depends on the data. Given enough rows, the tops of small trees,
or all of them, are swept instead: see `sweep.py`.
"""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer
from gpureg.ops.cpu.labels import ROWS
from gpureg.ops.cpu.sweep import Plan, Tile, load_tile, make_plan, make_tile, sweep
from gpureg.ops.structures import SET_BYTES, Trees
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)

# Small trees stay in the cache, so the rows should too. Large ones are worth loading only for many.
_SMALL_TREE = 2048
_BLOCK_BYTES = {False: 2**14, True: 2**19}
# Filling a tile takes a step a feature, and each tree that is swept saves about this many.
_FEATURES_PER_TREE = 6
# Planning a tree's sweep takes about as long as walking a hundred rows.
_FEWEST_SWEPT_ROWS = 1024
_WALKS_PER_TASK = 2**22
_NO_LEAVES, _NO_TOTALS = np.empty((0, 0), np.int32), np.empty((0, 0))

Span = tuple[int, int]
Outputs = tuple[Array, Array]  # The leaves and the totals, one of which is empty.


def find_leaves(X: Array, trees: Trees, first: int, last: int) -> Array:
    leaves = np.empty((last - first, len(X)), np.int32)
    _run(X, trees, first, last, (leaves, _NO_TOTALS))
    return leaves


def add_trees(X: Array, trees: Trees, first: int, last: int, totals: Array) -> Array:
    _run(X, trees, first, last, (_NO_LEAVES, totals))
    return totals


def _run(X: Array, trees: Trees, first: int, last: int, outputs: Outputs) -> None:
    is_large = len(trees.left) > _SMALL_TREE * (len(trees.offsets) - 1)
    block = min(len(X), max(64, _BLOCK_BYTES[is_large] // (X.shape[1] * X.itemsize)))
    walks = len(X) * (last - first)
    is_swept = len(X) >= _FEWEST_SWEPT_ROWS and X.shape[1] <= _FEATURES_PER_TREE * (last - first)
    plan = make_plan(X, trees, first, last) if is_swept and not is_large else None

    def work(span: Span) -> None:
        if plan is None:
            _walk(X, trees, first, last, span, np.empty((3, block), np.int32), outputs)
        else:
            space = np.empty((3, ROWS), np.int32)
            _sweep_and_walk(X, trees, plan, span, make_tile(X), space, outputs)

    parallel_map(work, even_ranges(len(X), max(thread_count(8 * walks), walks // _WALKS_PER_TASK)))


@kernel
def _walk(
    X: Array, trees: Trees, first: int, last: int, span: Span, space: Array, outputs: Outputs
) -> None:
    for start in range(span[0], span[1], space.shape[1]):
        block = X[start : min(start + space.shape[1], span[1])]
        values, irregular = pointer(block), len(trees.left_levels) > 0
        for cell in range(block.size):
            irregular |= values[cell] != values[cell]
        for tree in range(first, last):
            if irregular:
                _descend(block, trees, tree, 1, space, True)
            else:
                _descend(block, trees, tree, 1, space, False)
            _record(space[0, : len(block)], None, trees, tree, (tree - first, start), outputs)


@kernel
def _sweep_and_walk(
    X: Array, trees: Trees, plan: Plan, span: Span, tile: Tile, space: Array, outputs: Outputs
) -> None:
    leaf, has_sets = pointer(space[0]), len(trees.left_levels) > 0
    for start in range(span[0], span[1], ROWS):
        block = X[start : min(start + ROWS, span[1])]
        has_gaps, labels = load_tile(block, plan.has_sets, tile), tile.labels[: len(block)]
        for number in range(len(plan.sizes)):
            sweep(tile, has_gaps, plan, number, trees.left_levels)
            tree, reached = plan.first + number, 2 * plan.sizes[number] + 1
            nodes = plan.node[number]
            if reached == trees.offsets[tree + 1] - trees.offsets[tree]:
                _record(labels, nodes, trees, tree, (number, start), outputs)
                continue
            for i in range(len(block)):
                leaf[i] = nodes[labels[i]]
            if has_gaps or has_sets:
                _descend(block, trees, tree, reached, space, True)
            else:
                _descend(block, trees, tree, reached, space, False)
            _record(space[0, : len(block)], None, trees, tree, (number, start), outputs)


@inline
def _record(
    ends: Array, nodes: Array | None, trees: Trees, tree: int, corner: Span, outputs: Outputs
) -> None:
    """Write out the leaves `ends`, or `nodes[ends]`, from a (tree, row) `corner` of the outputs."""
    (leaves, totals), (number, start) = outputs, corner
    n_targets, end = trees.value.shape[1], pointer(ends)
    if len(leaves):
        found = pointer(leaves[number, start:])
        for i in range(len(ends)):
            found[i] = end[i] if nodes is None else nodes[end[i]]
    for k in range(len(totals)):
        value = advance(pointer(trees.value), trees.offsets[tree] * n_targets + k)
        sums = pointer(totals[k, start:])
        for i in range(len(ends)):
            sums[i] += value[(end[i] if nodes is None else nodes[end[i]]) * n_targets]


@inline
def _descend(
    block: Array, trees: Trees, tree: int, reached: int, space: Array, irregular: bool
) -> None:
    """Write each row's leaf to `space[0]`, which holds its node so far if `reached` is above 1.

    Those nodes are among the `reached` nearest the root. `irregular` allows missing values and
    categories.
    """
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
    n_nodes = trees.offsets[tree + 1] - root
    if reached == 1:
        for i in range(size):
            values = advance(data, i * width)
            leaf[i] = _step(values, _step(values, 0, arrays, irregular), arrays, irregular)
        reached = 7
    while reached < n_nodes:
        for i in range(size):
            values = advance(data, i * width)
            leaf[i] = _step(values, _step(values, leaf[i], arrays, irregular), arrays, irregular)
        reached = 4 * reached + 3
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
