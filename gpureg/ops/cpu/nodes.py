"""The statistics and the children of a level's nodes."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import fast_max, fast_min, pointer, prefetch
from gpureg.ops.cpu.pieces import count_rows, schedule
from gpureg.ops.cpu.words import AHEAD, copies_of
from gpureg.ops.structures import Nodes, Problem, Splits
from gpureg.ops.threads import parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)


class _Space(NamedTuple):
    targets: Array  # (K, rows): one node's, gathered
    weights: Array  # (rows,)
    copies: Array  # (rows,)
    high: Array  # (K,)
    sums: Array  # (K,)
    squares: Array  # (K,)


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
        gathered = np.empty((n_targets, largest)), np.empty(largest), np.empty(largest, np.int32)
        sums, squares = np.empty(n_targets, np.int64), np.empty(n_targets, np.int64)
        space = _Space(*gathered, np.empty(n_targets), sums, squares)
        _measure(rows, nodes, problem, space, faint, mine)

    parts = min(size, thread_count(2 * total * n_targets))
    parallel_map(work, schedule(nodes.start, nodes.stop, which, total, parts))
    return nodes, faint


@inline
def _in_order(values: Array, rows: Array, whole: bool, spare: Array) -> Array:
    """Return a pointer to the rows' values side by side, so that loops over them vectorise."""
    if whole:
        return values
    for i in range(len(rows)):
        prefetch(values, rows[min(i + AHEAD, len(rows) - 1)])
        spare[i] = values[rows[i]]
    return spare


@inline
def _extremes(values: Array, size: int) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for i in range(size):
        low, high = fast_min(low, values[i]), fast_max(high, values[i])
    return low, high


@kernel
def _measure(
    all_rows: Array, nodes: Nodes, problem: Problem, space: _Space, faint: Array, mine: Array
) -> None:
    n_targets, limits = len(problem.targets), problem.limits
    has_weights, has_copies = len(problem.weights) > 0, len(problem.copies) > 0
    weighs_targets, tally_copies = has_weights and not problem.newton, problem.packing.tally_copies
    high, sums, squares = space.high, space.sums, space.squares
    for turn in range(len(mine)):
        node = np.uint64(mine[turn])
        rows = all_rows[nodes.start[node] : nodes.stop[node]]
        # A node that holds every row can read them in any order, so it skips the index.
        size, whole = len(rows), len(rows) == problem.targets.shape[1]
        all_copies, copies, weights = size, pointer(space.copies), pointer(space.weights)
        if has_copies:
            copies = _in_order(copies_of(problem.copies, nodes.tree[node]), rows, whole, copies)
            all_copies = 0
            for i in range(size):
                all_copies += copies[i]
        reach = 0.0
        for k in range(n_targets):
            targets = _in_order(pointer(problem.targets[k]), rows, whole, pointer(space.targets[k]))
            low, high[k] = _extremes(targets, size)
            centre = 0.0 if problem.newton else low + 0.0
            nodes.centre[node, k] = centre
            reach = max(reach, high[k] - centre, centre - low)

        heaviest, weight_scale, fixed_weight = 1.0, 1.0, all_copies
        if has_weights:
            weights = _in_order(pointer(problem.weights), rows, whole, weights)
            heaviest = _extremes(weights, size)[1]
            weight_scale, fixed_weight = rules.full_scale(heaviest, all_copies), 0
            for i in range(size):
                count = copies[i] if has_copies else 1
                fixed_weight += rules.fixed_weight(weights[i], weight_scale, count)
        weight = fixed_weight / weight_scale
        fine = rules.full_scale(reach if problem.newton else reach * heaviest, all_copies)
        span = rules.power_of_two_above(reach)
        per_span = 1.0 / span

        magnitude = most_faint = 0
        for k in range(n_targets):
            targets = pointer(problem.targets[k]) if whole else pointer(space.targets[k])
            centre, term_sum, square_sum, absolute, n_faint = nodes.centre[node, k], 0, 0, 0, 0
            for i in range(size if reach > 0 else 0):
                count, deviation = copies[i] if has_copies else 1, targets[i] - centre
                weighted = deviation * (weights[i] if weighs_targets else 1.0)
                term = rules.fixed(weighted, fine, count)
                term_sum, absolute = term_sum + term, absolute + abs(term)
                square_sum += rules.fixed(weighted * (deviation * per_span), fine, count)
                n_faint += rules.is_faint(abs(deviation), reach) * (count if tally_copies else 1)
            sums[k], squares[k] = term_sum, square_sum
            magnitude, most_faint = max(magnitude, absolute), max(most_faint, n_faint)

        spread, widest = 0.0, -1.0
        for k in range(n_targets):
            scatter = rules.scatter(squares[k], sums[k], weight, fine * span)
            spread += scatter
            if scatter > widest:
                widest, nodes.lead[node] = scatter, k
            pull, mass = rules.shrink(sums[k] / fine, limits.reg_alpha), weight + limits.reg_lambda
            top = np.inf if problem.newton else high[k]
            value = rules.leaf_value(nodes.centre[node, k], pull, mass, -np.inf, top)
            nodes.value[node, k] = rules.clip(value, nodes.floor[node, k], nodes.ceiling[node, k])
        spread *= span / fine
        tally = all_copies if tally_copies else len(rows)
        nodes.scale[node] = rules.packed_scale(fine, magnitude + all_copies, problem.packing.shift)
        nodes.weight_scale[node], nodes.weight[node] = weight_scale, weight
        nodes.noise[node] = rules.noise_level(spread, weight, tally, problem.newton)
        nodes.impurity[node] = np.nan if problem.newton else spread / weight / n_targets
        nodes.tally[node], nodes.varies[node], faint[node] = tally, reach > 0, most_faint


def branch(parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem) -> Nodes:
    children = new_nodes(parents, 2 * len(parents), nodes.value.shape[1])
    _branch(parents, middle, nodes, splits, problem, children)
    return children


@kernel
def _branch(
    parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem, children: Nodes
) -> None:
    packing, limits = problem.packing, problem.limits
    for pair in range(len(parents)):
        parent = np.uint64(parents[pair])
        scale, weight_scale = nodes.scale[parent], nodes.weight_scale[parent]
        left, total = splits.left[parent], splits.total[parent]
        monotone = problem.traits.monotone[splits.feature[parent]]
        for side in range(2):
            child = 2 * pair + side
            children.start[child] = middle[pair] if side else nodes.start[parent]
            children.stop[child] = nodes.stop[parent] if side else middle[pair]
            children.key[child] = rules.draw(nodes.key[parent], rules.CHILD_STREAM, side)
            children.tree[child], children.lead[child] = nodes.tree[parent], nodes.lead[parent]
            children.scale[child], children.weight_scale[child] = scale, weight_scale
            children.noise[child] = nodes.noise[parent]
            children.impurity[child] = nodes.impurity[parent]
            children.varies[child] = nodes.varies[parent]
            children.tally[child] = (
                _word(left, total, side, packing.tally_word) & packing.tally_mask
            )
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
            a, b = children.value[2 * pair, k], children.value[2 * pair + 1, k]
            for side in range(2):
                child, slope = 2 * pair + side, monotone * (2 * side - 1)
                floor, ceiling = nodes.floor[parent, k], nodes.ceiling[parent, k]
                children.floor[child, k] = rules.child_bound(floor, a, b, slope > 0)
                children.ceiling[child, k] = rules.child_bound(ceiling, a, b, slope < 0)


@inline
def _word(left: Array, total: Array, side: int, word: int) -> int:
    return total[word] - left[word] if side else left[word]
