"""The statistics and the children of a level's nodes."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import fast_max, fast_min, pointer
from gpureg.ops.cpu.pieces import owner_of, run_parts
from gpureg.ops.cpu.words import copies_of
from gpureg.ops.structures import Nodes, Problem, Splits
from gpureg.ops.threads import thread_count
from gpureg.typing import Array

use_rules(rules)


class _PerTarget(NamedTuple):
    """Scratch, (parts, K) and padded so that threads share no cache line."""

    high: Array
    sums: Array
    squares: Array


def new_nodes(like: Array, size: int, n_targets: int) -> Nodes:
    # Small fits feel each allocation, so fields of one type share theirs.
    start, stop, key, tally = np.empty((4, size), np.int64)
    scale, weight_scale, noise = np.empty((3, size))
    floor, ceiling, centre = np.empty((3, size, n_targets))
    tree, lead = np.empty(size, np.int32), np.empty(size, np.int32)
    weight, value, impurity = np.empty(size), np.empty((size, n_targets)), np.empty(size)
    place = (start, stop, tree, key, floor, ceiling, centre, scale, weight_scale)
    return Nodes(*place, noise, lead, tally, weight, value, impurity, np.empty(size, np.bool_))


def measure(rows: Array, nodes: Nodes, problem: Problem) -> tuple[Nodes, Array]:
    size, n_targets = nodes.value.shape
    total = int((nodes.stop - nodes.start).sum())
    parts = min(size, thread_count(total * n_targets))
    shape = (parts, n_targets + 16)
    scratch = _PerTarget(np.empty(shape), np.empty(shape, np.int64), np.empty(shape, np.int64))
    faint = np.empty(size, np.int64)
    run_parts(_measure, parts, rows, nodes, problem, scratch, faint, total)
    return nodes, faint


@inline
def _extremes(values: Array, rows: Array, contiguous: bool) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    if contiguous:
        for i in range(len(rows)):
            low, high = fast_min(low, values[i]), fast_max(high, values[i])
    else:
        for i in range(len(rows)):
            low, high = fast_min(low, values[rows[i]]), fast_max(high, values[rows[i]])
    return low, high


@inline
def _terms(
    deviation: float, factor: float, count: int, fine: float, per_span: float, reach: float
) -> tuple[int, int, bool]:
    """Return one row's fixed-point target and square, and whether it is faint."""
    weighted = deviation * factor
    square = rules.fixed(weighted * (deviation * per_span), fine, count)
    return rules.fixed(weighted, fine, count), square, rules.is_faint(abs(deviation), reach)


@kernel
def _measure(
    all_rows: Array,
    nodes: Nodes,
    problem: Problem,
    scratch: _PerTarget,
    faint: Array,
    total: int,
    part: int,
    parts: int,
) -> None:
    n_targets, limits, weights = len(problem.targets), problem.limits, pointer(problem.weights)
    has_weights, has_copies = len(problem.weights) > 0, len(problem.copies) > 0
    weighs_targets, tally_copies = has_weights and not problem.newton, problem.packing.tally_copies
    high, sums, squares = scratch.high[part], scratch.sums[part], scratch.squares[part]
    before = 0
    for node in range(len(nodes.start)):
        rows = all_rows[nodes.start[node] : nodes.stop[node]]
        before += len(rows)
        if parts > 1 and owner_of(before - len(rows), total, parts) != part:
            continue
        # A node that holds every row can read them in any order, so it skips the index.
        whole = len(rows) == problem.targets.shape[1]
        copies = copies_of(problem.copies, nodes.tree[node])
        all_copies = len(rows)
        if has_copies:
            all_copies = 0
            for i in range(len(rows)):
                all_copies += copies[rows[i]]
        reach = 0.0
        for k in range(n_targets):
            low, high[k] = _extremes(pointer(problem.targets[k]), rows, whole)
            centre = 0.0 if problem.newton else low + 0.0
            nodes.centre[node, k] = centre
            reach = max(reach, high[k] - centre, centre - low)

        heaviest, weight_scale, fixed_weight = 1.0, 1.0, all_copies
        if has_weights:
            heaviest = _extremes(weights, rows, whole)[1]
            weight_scale, fixed_weight = rules.full_scale(heaviest, all_copies), 0
            for i in range(len(rows)):
                count = copies[rows[i]] if has_copies else 1
                fixed_weight += rules.fixed_weight(weights[rows[i]], weight_scale, count)
        weight = fixed_weight / weight_scale
        fine = rules.full_scale(reach if problem.newton else reach * heaviest, all_copies)
        span = rules.power_of_two_above(reach)
        per_span = 1.0 / span

        magnitude = most_faint = 0
        for k in range(n_targets):
            targets, centre = pointer(problem.targets[k]), nodes.centre[node, k]
            term_sum = square_sum = absolute = n_faint = 0
            if whole and not (has_copies or weighs_targets):
                for i in range(len(rows)):
                    term, square, is_faint = _terms(
                        targets[i] - centre, 1.0, 1, fine, per_span, reach
                    )
                    term_sum, square_sum = term_sum + term, square_sum + square
                    absolute, n_faint = absolute + abs(term), n_faint + is_faint
            elif reach > 0:
                for i in range(len(rows)):
                    row = rows[i]
                    count = copies[row] if has_copies else 1
                    factor = weights[row] if weighs_targets else 1.0
                    deviation = targets[row] - centre
                    term, square, is_faint = _terms(deviation, factor, count, fine, per_span, reach)
                    term_sum, square_sum = term_sum + term, square_sum + square
                    absolute += abs(term)
                    n_faint += is_faint * (count if tally_copies else 1)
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
