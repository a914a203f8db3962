"""The statistics and the children of a level's nodes."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.moments import measure_node
from gpureg.ops.cpu.pieces import count_rows, schedule
from gpureg.ops.cpu.words import SampleSpace, sample_space
from gpureg.ops.structures import Nodes, Problem, Splits
from gpureg.ops.threads import parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)


def new_nodes(like: Array, size: int, n_targets: int) -> Nodes:
    # Spelled out, since small fits feel even a call around each allocation.
    return Nodes(
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int32),
        np.empty(size, np.int64),
        np.empty((size, n_targets)),
        np.empty((size, n_targets)),
        np.empty((size, n_targets)),
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty(size, np.int32),
        np.empty(size, np.int64),
        np.empty(size),
        np.empty((size, n_targets)),
        np.empty(size),
        np.empty(size, np.bool_),
    )


def measure(rows: Array, nodes: Nodes, problem: Problem) -> tuple[Nodes, Array]:
    size, n_targets = nodes.value.shape
    which, faint = np.arange(size), np.empty(size, np.int64)
    total, largest = count_rows(nodes.start, nodes.stop, which)

    def work(mine: Array) -> None:
        _measure(rows, nodes, problem, sample_space(n_targets, largest), faint, mine)

    parts = min(size, thread_count(2 * total * n_targets))
    parallel_map(work, schedule(nodes.start, nodes.stop, which, total, parts))
    return nodes, faint


@kernel
def _measure(
    rows: Array, nodes: Nodes, problem: Problem, space: SampleSpace, faint: Array, mine: Array
) -> None:
    for node in mine:
        faint[node] = measure_node(rows, nodes, np.uint64(node), problem, space)


def branch(parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem) -> Nodes:
    children = new_nodes(parents, 2 * len(parents), nodes.value.shape[1])
    _branch(parents, middle, nodes, splits, problem, children)
    return children


@kernel
def _branch(
    parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem, children: Nodes
) -> None:
    for pair in range(len(parents)):
        places = (2 * pair, 2 * pair + 1)
        branch_node(
            np.uint64(parents[pair]), middle[pair], nodes, splits, problem, children, places
        )


@inline
def branch_node(
    parent: int,
    middle: int,
    nodes: Nodes,
    splits: Splits,
    problem: Problem,
    children: Nodes,
    places: tuple[int, int],
) -> None:
    """Write one node's children to these two places of `children`."""
    packing, limits = problem.packing, problem.limits
    scale, weight_scale = nodes.scale[parent], nodes.weight_scale[parent]
    left, total = splits.left[parent], splits.total[parent]
    monotone = problem.traits.monotone[splits.feature[parent]]
    for side in range(2):
        child = np.uint64(places[side])
        children.start[child] = middle if side else nodes.start[parent]
        children.stop[child] = nodes.stop[parent] if side else middle
        children.key[child] = rules.draw(nodes.key[parent], rules.CHILD_STREAM, side)
        children.tree[child], children.lead[child] = nodes.tree[parent], nodes.lead[parent]
        children.scale[child], children.weight_scale[child] = scale, weight_scale
        children.noise[child] = nodes.noise[parent]
        children.impurity[child] = nodes.impurity[parent]
        children.varies[child] = nodes.varies[parent]
        children.tally[child] = _word(left, total, side, packing.tally_word) & packing.tally_mask
        weight = _word(left, total, side, packing.weight_word) & packing.weight_mask
        children.weight[child] = weight / weight_scale
        mass = children.weight[child] + limits.reg_lambda
        for k in range(nodes.value.shape[1]):
            sums = (_word(left, total, side, k) >> packing.shift) / scale
            centre = children.centre[child, k] = nodes.centre[parent, k]
            pull = rules.shrink(sums, limits.reg_alpha)
            floor, ceiling = nodes.floor[parent, k], nodes.ceiling[parent, k]
            children.value[child, k] = rules.leaf_value(centre, pull, mass, floor, ceiling)
    for k in range(nodes.value.shape[1]):
        a, b = children.value[places[0], k], children.value[places[1], k]
        for side in range(2):
            child, slope = np.uint64(places[side]), monotone * (2 * side - 1)
            floor, ceiling = nodes.floor[parent, k], nodes.ceiling[parent, k]
            children.floor[child, k] = rules.child_bound(floor, a, b, slope > 0)
            children.ceiling[child, k] = rules.child_bound(ceiling, a, b, slope < 0)


@inline
def _word(left: Array, total: Array, side: int, word: int) -> int:
    return total[word] - left[word] if side else left[word]
