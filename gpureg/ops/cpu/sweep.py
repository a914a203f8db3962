"""Sending a tile of rows through the top of a tree, all rows through every split.

That is far more comparisons than a walk makes, but each takes a whole register of rows and none
looks anything up by row. A row carries a one-byte label, which starts at 0. The rows that go right
at split number s take the label s + 1, and those that go left keep theirs.
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import kernel, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer
from gpureg.ops.cpu.labels import (
    REGISTER_BYTES,
    ROWS,
    split_at,
    split_by_set,
    store_labels,
    zero_labels,
)
from gpureg.ops.cpu.lanes import aligned_empty
from gpureg.ops.cpu.transpose import transpose
from gpureg.ops.structures import SET_BYTES, Trees
from gpureg.typing import Array

use_rules(rules)


class Plan(NamedTuple):
    """The splits to sweep in each of T trees, parents first. S is the most in one tree."""

    first: int  # the number of the first tree
    sizes: Array  # (T,) int32
    label: Array  # (T, S) uint8: that of the rows which reach the split
    column: Array  # (T, S, 2) int32: where its values start in a tile without gaps, and with
    threshold: Array  # (T, S), in the dtype of X
    level_set: Array  # (T, S) int32
    node: Array  # (T, S + 1) int32: where the rows of each label end up
    has_sets: Array  # (F,) bool


class Tile(NamedTuple):
    """ROWS rows, feature by feature."""

    values: Array  # (2, F, ROWS): as they are, and with -inf for NaN, which sends gaps left
    places: Array  # (F, 2, ROWS) uint8: a category's byte in a set, and its bit in that byte
    labels: Array  # (ROWS,) uint8


def make_plan(X: Array, trees: Trees, first: int, last: int) -> Plan:
    """Choose the splits to sweep in trees `first` to `last - 1`."""
    # A level is worth sweeping while it has about twice as many splits as a register has values.
    top = max(4 * REGISTER_BYTES // X.itemsize, 16) - 1
    count, most = last - first, 2 * top + 1
    plan = Plan(
        first=first,
        sizes=np.empty(count, np.int32),
        label=np.empty((count, most), np.uint8),
        column=np.empty((count, most, 2), np.int32),
        threshold=np.empty((count, most), X.dtype),
        level_set=np.empty((count, most), np.int32),
        node=np.empty((count, most + 1), np.int32),
        has_sets=np.zeros(X.shape[1], bool),
    )
    _fill_plan(trees, top, plan, np.full(1, -np.inf, X.dtype))
    return plan


def make_tile(X: Array) -> Tile:
    """Allocate a tile. Its spare rows are swept too, so they must hold valid categories."""
    values = aligned_empty((2, X.shape[1], ROWS), X.dtype)
    places = aligned_empty((X.shape[1], 2, ROWS), np.uint8)
    values[...] = places[...] = 0
    return Tile(values, places, np.empty(ROWS, np.uint8))


@kernel
def _fill_plan(trees: Trees, top: int, plan: Plan, lowest: Array) -> None:
    """List all the splits of a tree that has room, and the `top` nearest the root of any other."""
    most, n_features = plan.label.shape[1], len(plan.has_sets)
    for tree in range(len(plan.sizes)):
        root = trees.offsets[plan.first + tree]
        room = most if trees.offsets[plan.first + tree + 1] - root <= 2 * most + 1 else top
        left, label, node = trees.left[root:], plan.label[tree], plan.node[tree]
        node[0] = label[0] = done = 0
        queued = int(left[0] != 0)
        while done < queued:
            own = node[label[done]]
            for side in range(2):
                child, its_label = left[own] + side, done + 1 if side else label[done]
                node[its_label] = child
                if left[child] != child and queued < room:
                    label[queued] = its_label
                    queued += 1
            at, feature = root + own, trees.feature[root + own]
            plan.column[tree, done, 0] = feature * ROWS
            plan.column[tree, done, 1] = (feature + n_features * trees.missing_left[at]) * ROWS
            # Rounded down, a threshold divides float32 values exactly as it did.
            plan.threshold[tree, done] = trees.threshold[at]
            if plan.threshold[tree, done] > trees.threshold[at]:
                plan.threshold[tree, done] = np.nextafter(plan.threshold[tree, done], lowest[0])
            plan.level_set[tree, done] = trees.level_set[at] if len(trees.left_levels) else -1
            plan.has_sets[feature] |= plan.level_set[tree, done] >= 0
            done += 1
        plan.sizes[tree] = done


@subroutine
def load_tile(block: Array, has_sets: Array, tile: Tile) -> bool:
    """Fill the tile with at most ROWS rows, and tell whether any has a gap."""
    size, width = block.shape
    data, values, has_gaps = pointer(block), pointer(tile.values), False
    for cell in range(block.size):
        has_gaps |= data[cell] != data[cell]
    transpose(data, width, size, width, values, ROWS)
    for feature in range(width):
        column, places = advance(values, feature * ROWS), pointer(tile.places[feature])
        if has_sets[feature]:
            for i in range(ROWS):
                level = rules.level_of(column[i], column[i] != column[i])
                places[i], places[ROWS + i] = level >> 3, 1 << (level & 7)
    if has_gaps:
        filled = advance(values, width * ROWS)
        for cell in range(width * ROWS):
            filled[cell] = values[cell] if values[cell] == values[cell] else -np.inf
    return has_gaps


@subroutine
def sweep(tile: Tile, has_gaps: bool, plan: Plan, tree: int, left_levels: Array) -> None:
    """Set `tile.labels` by the planned splits of one tree."""
    label, threshold = pointer(plan.label[tree]), pointer(plan.threshold[tree])
    column, level_set = advance(pointer(plan.column[tree]), has_gaps), pointer(plan.level_set[tree])
    labels = zero_labels()
    for split in range(plan.sizes[tree]):
        if len(left_levels) and level_set[split] >= 0:
            places = advance(pointer(tile.places), 2 * column[2 * split - has_gaps])
            members = advance(pointer(left_levels), level_set[split] * SET_BYTES)
            labels = split_by_set(labels, label[split], split + 1, places, members)
        else:
            values = advance(pointer(tile.values), column[2 * split])
            labels = split_at(labels, label[split], split + 1, values, threshold[split])
    store_labels(pointer(tile.labels), labels)
