"""A level's nodes: their statistics and their children."""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import grid_index, inline, kernel, launch_threads
from gpureg.ops.cuda.extremes import propose
from gpureg.ops.cuda.pieces import Pieces, cut_ranges, locate
from gpureg.ops.cuda.warps import (
    LANES,
    from_partner,
    lane_index,
    launch_warps,
    warp_index,
    warp_sum,
)
from gpureg.ops.cuda.words import copies_of, factor_of, tally_of, weight_of
from gpureg.ops.devices import namespace
from gpureg.ops.portable import nodes as portable
from gpureg.ops.structures import Nodes, Problem, Splits
from gpureg.typing import Array

# The rows of `_Survey.sums`: three for the node, then four for each target.
_COPIES, _TALLY, _WEIGHT, _TOTAL, _MAGNITUDE, _SQUARES, _FAINT = range(7)
_PER_TARGET = 4


class _Survey(NamedTuple):
    """What the pieces of each node add up to."""

    problem: Problem
    targets: Array  # (n, K)
    weights: Array  # (n, 1), or empty
    extremes: Array  # (N (2 K + 1),) int32: the rows of the heaviest weight, then low and high
    sums: Array  # (3 + 4 K, N) uint64


def measure(rows: Array, nodes: Nodes, problem: Problem) -> tuple[Nodes, Array]:
    xp, (size, n_targets) = namespace(rows), nodes.floor.shape
    pieces = cut_ranges(nodes.start, nodes.stop, len(rows))
    survey = _Survey(
        problem,
        problem.targets.T,
        problem.weights[:, None],
        xp.full(size * (2 * n_targets + 1), -1, dtype=xp.int32),
        xp.zeros((_TOTAL + _PER_TARGET * n_targets, size), dtype=xp.uint64),
    )
    faint = xp.empty(size, dtype=xp.int64)
    launch_warps(_find_extremes, pieces.bound, rows, pieces, nodes, survey)
    launch_warps(_sum_rows, pieces.bound, rows, pieces, nodes, survey)
    launch_threads(_describe, size, nodes, survey, faint)
    return nodes, faint


@inline
def _cell(survey: _Survey, node: int, number: int) -> int:
    return node * (2 * len(survey.problem.targets) + 1) + number


@inline
def _add(survey: _Survey, node: int, number: int, value: int, count: int) -> None:
    """Add the values of a warp's first `count` lanes to one of a node's sums."""
    value = warp_sum(value, count)
    if lane_index() == 0:
        jit.atomic_add(survey.sums, (number, node), np.uint64(value))


@inline
def _extreme_row(matrix: Array, column: int, sign: float, rows: Array, begin: int, end: int) -> int:
    """Give a warp's first lane the row with the largest `sign * matrix[row, column]`."""
    best, largest = rows[begin], -np.inf
    for position in range(begin + lane_index(), end, LANES):
        value = sign * matrix[rows[position], column]
        if value > largest:
            best, largest = rows[position], value
    bit = 1
    while bit < min(end - begin, LANES):
        row, value = from_partner(best, bit), from_partner(largest, bit)
        if value > largest:
            best, largest = row, value
        bit *= 2
    return best


@kernel
def _find_extremes(rows: Array, pieces: Pieces, nodes: Nodes, survey: _Survey) -> None:
    node, begin, end = locate(pieces, warp_index())
    if node < 0:
        return
    all_copies, tally = 0, 0
    for position in range(begin + lane_index(), end, LANES):
        copies = copies_of(survey.problem, nodes.tree[node], rows[position])
        all_copies += copies
        tally += tally_of(survey.problem, copies)
    _add(survey, node, _COPIES, all_copies, end - begin)
    _add(survey, node, _TALLY, tally, end - begin)
    if len(survey.weights) > 0:
        row = _extreme_row(survey.weights, 0, 1.0, rows, begin, end)
        if lane_index() == 0:
            propose(survey.extremes, _cell(survey, node, 0), survey.weights, row, 0, 1.0)
    for number in range(2 * len(survey.problem.targets)):
        k, sign = number >> 1, 1.0 if number & 1 else -1.0
        row = _extreme_row(survey.targets, k, sign, rows, begin, end)
        if lane_index() == 0:
            propose(survey.extremes, _cell(survey, node, 1 + number), survey.targets, row, k, sign)


@inline
def _range_of(survey: _Survey, node: int, k: int) -> tuple[float, float, float]:
    """Return a target's lowest value, its centre and its highest value."""
    low = survey.targets[survey.extremes[_cell(survey, node, 1 + 2 * k)], k]
    high = survey.targets[survey.extremes[_cell(survey, node, 2 + 2 * k)], k]
    return low, 0.0 if survey.problem.newton else low + 0.0, high


@inline
def _scales(survey: _Survey, node: int) -> tuple[float, float, float]:
    """Return a node's largest deviation, the scale of its sums, and that of its weights."""
    reach = 0.0
    for k in range(len(survey.problem.targets)):
        low, centre, high = _range_of(survey, node, k)
        reach = max(reach, max(high - centre, centre - low))
    copies, heaviest, weight_scale = np.int64(survey.sums[_COPIES, node]), 1.0, 1.0
    if len(survey.weights) > 0:
        heaviest = survey.weights[survey.extremes[_cell(survey, node, 0)], 0]
        weight_scale = rules.full_scale(heaviest, copies)
    fine = rules.full_scale(reach if survey.problem.newton else reach * heaviest, copies)
    return reach, fine, weight_scale


@kernel
def _sum_rows(rows: Array, pieces: Pieces, nodes: Nodes, survey: _Survey) -> None:
    node, begin, end = locate(pieces, warp_index())
    if node < 0:
        return
    reach, fine, weight_scale = _scales(survey, node)
    span, count = rules.power_of_two_above(reach), end - begin
    for k in range(len(survey.problem.targets)):
        centre = _range_of(survey, node, k)[1]
        weight, total, magnitude, squares, faint = 0, 0, 0, 0, 0
        for position in range(begin + lane_index(), end, LANES):
            row = rows[position]
            copies = copies_of(survey.problem, nodes.tree[node], row)
            deviation = survey.targets[row, k] - centre
            weighted = deviation * factor_of(survey.problem, row)
            term = rules.fixed(weighted, fine, copies)
            total += term
            magnitude += abs(term)
            squares += rules.fixed(weighted * (deviation / span), fine, copies)
            if rules.is_faint(abs(deviation), reach):
                faint += tally_of(survey.problem, copies)
            weight += rules.fixed_weight(weight_of(survey.problem, row), weight_scale, copies)
        if k == 0:
            _add(survey, node, _WEIGHT, weight, count)
        _add(survey, node, _TOTAL + _PER_TARGET * k, total, count)
        _add(survey, node, _MAGNITUDE + _PER_TARGET * k, magnitude, count)
        _add(survey, node, _SQUARES + _PER_TARGET * k, squares, count)
        _add(survey, node, _FAINT + _PER_TARGET * k, faint, count)


@inline
def _sum(survey: _Survey, node: int, number: int, k: int) -> Array:
    return np.int64(survey.sums[number + _PER_TARGET * k, node])


@kernel
def _describe(nodes: Nodes, survey: _Survey, faint_rows: Array) -> None:
    node, n_targets, newton = grid_index(), len(survey.problem.targets), survey.problem.newton
    if node >= len(faint_rows):
        return
    reach, fine, weight_scale = _scales(survey, node)
    span, tally = rules.power_of_two_above(reach), _sum(survey, node, _TALLY, 0)
    weight = np.float64(_sum(survey, node, _WEIGHT, 0)) / weight_scale
    mass = weight + survey.problem.limits.reg_lambda
    spread, widest, magnitude, faint = 0.0, -1.0, 0, 0
    for k in range(n_targets):
        total = _sum(survey, node, _TOTAL, k)
        scatter = rules.scatter(_sum(survey, node, _SQUARES, k), total, weight, fine * span)
        spread += scatter
        if scatter > widest:
            widest, nodes.lead[node] = scatter, k
        magnitude = max(magnitude, _sum(survey, node, _MAGNITUDE, k))
        faint = max(faint, _sum(survey, node, _FAINT, k))
        _low, centre, high = _range_of(survey, node, k)
        pull = rules.shrink(np.float64(total) / fine, survey.problem.limits.reg_alpha)
        value = rules.leaf_value(centre, pull, mass, -np.inf, np.inf if newton else high)
        nodes.centre[node, k] = centre
        nodes.value[node, k] = rules.clip(value, nodes.floor[node, k], nodes.ceiling[node, k])
    spread *= span / fine
    magnitude += _sum(survey, node, _COPIES, 0)
    nodes.scale[node] = rules.packed_scale(fine, magnitude, survey.problem.packing.shift)
    nodes.weight_scale[node] = weight_scale
    nodes.noise[node] = rules.noise_level(spread, weight, tally, newton)
    nodes.tally[node] = tally
    nodes.weight[node] = weight
    nodes.impurity[node] = np.nan if newton else spread / weight / n_targets
    nodes.varies[node] = reach > 0
    faint_rows[node] = faint


def branch(parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem) -> Nodes:
    children = portable.new_nodes(parents, 2 * len(parents), nodes.value.shape[1])
    launch_threads(_branch, 2 * len(parents), parents, middle, nodes, splits, problem, children)
    return children


@inline
def _child_word(splits: Splits, node: int, side: int, word: int) -> int:
    left = splits.left[node, word]
    return splits.total[node, word] - left if side else left


@inline
def _child_weight(nodes: Nodes, splits: Splits, problem: Problem, node: int, side: int) -> float:
    word = _child_word(splits, node, side, problem.packing.weight_word)
    return np.float64(word & problem.packing.weight_mask) / nodes.weight_scale[node]


@inline
def _child_value(
    nodes: Nodes, splits: Splits, problem: Problem, node: int, side: int, k: int
) -> float:
    total = np.float64(_child_word(splits, node, side, k) >> problem.packing.shift)
    pull = rules.shrink(total / nodes.scale[node], problem.limits.reg_alpha)
    mass = _child_weight(nodes, splits, problem, node, side) + problem.limits.reg_lambda
    centre = nodes.centre[node, k]
    return rules.leaf_value(centre, pull, mass, nodes.floor[node, k], nodes.ceiling[node, k])


@kernel
def _branch(
    parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem, children: Nodes
) -> None:
    child = grid_index()
    if child >= 2 * len(parents):
        return
    node, side = parents[child >> 1], child & 1
    children.start[child] = middle[child >> 1] if side else nodes.start[node]
    children.stop[child] = nodes.stop[node] if side else middle[child >> 1]
    children.key[child] = rules.draw(nodes.key[node], rules.CHILD_STREAM, side)
    tally = _child_word(splits, node, side, problem.packing.tally_word)
    children.tally[child] = tally & problem.packing.tally_mask
    children.weight[child] = _child_weight(nodes, splits, problem, node, side)
    slope = problem.traits.monotone[splits.feature[node]] * (2 * side - 1)
    for k in range(nodes.centre.shape[1] + 0):
        left = _child_value(nodes, splits, problem, node, 0, k)
        right = _child_value(nodes, splits, problem, node, 1, k)
        children.value[child, k] = right if side else left
        children.floor[child, k] = rules.child_bound(nodes.floor[node, k], left, right, slope > 0)
        ceiling = nodes.ceiling[node, k]
        children.ceiling[child, k] = rules.child_bound(ceiling, left, right, slope < 0)
        children.centre[child, k] = nodes.centre[node, k]
    children.tree[child] = nodes.tree[node]
    children.scale[child] = nodes.scale[node]
    children.weight_scale[child] = nodes.weight_scale[node]
    children.noise[child] = nodes.noise[node]
    children.lead[child] = nodes.lead[node]
    children.impurity[child] = nodes.impurity[node]
    children.varies[child] = nodes.varies[node]
