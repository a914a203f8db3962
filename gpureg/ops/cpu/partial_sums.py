"""The single passes of ops that need several, for rows that are only some of each node's."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import advance, fast_max, fast_min, pointer
from gpureg.ops.cpu.words import copies_of
from gpureg.ops.portable.leaves import Groups
from gpureg.ops.portable.nodes import Extent, Moments, Scales
from gpureg.ops.portable.partial_sums import Ranges
from gpureg.ops.structures import Problem
from gpureg.typing import Array

use_rules(rules)

_CHUNK = 2048


def range_extents(rows: Array, ranges: Ranges, problem: Problem) -> Extent:
    size, n_targets = len(ranges.start), len(problem.targets)
    low, counts = np.full((size, n_targets), np.inf), np.zeros((2, size), np.int64)
    extent = Extent(low, -low, np.full(size, 0.0 if len(problem.weights) else 1.0), *counts)
    _extents(rows, ranges, problem, _space(), extent)
    return extent


def range_moments(rows: Array, ranges: Ranges, problem: Problem, scales: Scales) -> Moments:
    sums = np.zeros((4, *scales.centre.shape), np.int64)
    moments = Moments(sums[0], sums[1], sums[2], sums[3], np.zeros(len(ranges.start), np.int64))
    _moments(rows, ranges, problem, scales, _space(), moments)
    return moments


def _space() -> tuple[Array, Array, Array]:
    """Return room for a chunk's targets, weights and copies. The last two start as all 1."""
    return np.empty(_CHUNK), np.ones(_CHUNK), np.ones(_CHUNK, np.int32)


@inline
def _chunk(values: Array, present: bool, rows: Array, skip: int, spare: Array) -> Array:
    """Return a pointer to the rows' values side by side, so that loops over them vectorise.

    A node that holds every row can read them in any order: `skip` is then the chunk's start.
    """
    if present and skip >= 0:
        return advance(values, skip)
    for i in range(len(rows) * present):
        spare[i] = values[rows[i]]
    return pointer(spare)


@kernel
def _extents(
    all_rows: Array, ranges: Ranges, problem: Problem, space: tuple[Array, ...], extent: Extent
) -> None:
    has_weights, has_copies = len(problem.weights) > 0, len(problem.copies) > 0
    for node in range(len(ranges.start)):
        start, stop = ranges.start[node], ranges.stop[node]
        own_copies = copies_of(problem.copies, ranges.tree[node])
        for first in range(start, stop, _CHUNK):
            rows = all_rows[first : min(first + _CHUNK, stop)]
            skip = first if stop - start == problem.targets.shape[1] else -1
            for k in range(len(problem.targets)):
                targets = _chunk(pointer(problem.targets[k]), True, rows, skip, space[0])
                low, high = extent.low[node, k], extent.high[node, k]
                for i in range(len(rows)):
                    low, high = fast_min(low, targets[i]), fast_max(high, targets[i])
                extent.low[node, k], extent.high[node, k] = low, high
            weights = _chunk(pointer(problem.weights), has_weights, rows, skip, space[1])
            copies = _chunk(own_copies, has_copies, rows, skip, space[2])
            heaviest, n_copies = extent.heaviest[node], 0 if has_copies else len(rows)
            for i in range(len(rows) * has_weights):
                heaviest = fast_max(heaviest, weights[i])
            for i in range(len(rows) * has_copies):
                n_copies += copies[i]
            extent.heaviest[node] = heaviest
            extent.copies[node] += n_copies
        extent.tally[node] = extent.copies[node] if problem.packing.tally_copies else stop - start


@kernel
def _moments(
    all_rows: Array,
    ranges: Ranges,
    problem: Problem,
    scales: Scales,
    space: tuple[Array, ...],
    moments: Moments,
) -> None:
    has_weights, has_copies = len(problem.weights) > 0, len(problem.copies) > 0
    weighs_targets, tally_copies = has_weights and not problem.newton, problem.packing.tally_copies
    for node in range(len(ranges.start)):
        start, stop = ranges.start[node], ranges.stop[node]
        own_copies = copies_of(problem.copies, ranges.tree[node])
        reach, fine, per_span = scales.reach[node], scales.fine[node], 1.0 / scales.span[node]
        for first in range(start, stop, _CHUNK):
            rows = all_rows[first : min(first + _CHUNK, stop)]
            skip = first if stop - start == problem.targets.shape[1] else -1
            weights = _chunk(pointer(problem.weights), has_weights, rows, skip, space[1])
            copies = _chunk(own_copies, has_copies, rows, skip, space[2])
            weight = 0 if has_weights or has_copies else len(rows)
            weight_scale = scales.weight_scale[node]
            for i in range(len(rows) * (has_weights or has_copies)):
                weight += rules.fixed_weight(weights[i], weight_scale, copies[i])
            moments.weight[node] += weight
            for k in range(len(problem.targets)):
                targets = _chunk(pointer(problem.targets[k]), True, rows, skip, space[0])
                centre, sums, absolute, squares, faint = scales.centre[node, k], 0, 0, 0, 0
                for i in range(len(rows)):
                    count, deviation = copies[i] if has_copies else 1, targets[i] - centre
                    weighted = deviation * (weights[i] if weighs_targets else 1.0)
                    term = rules.fixed(weighted, fine, count)
                    sums, absolute = sums + term, absolute + abs(term)
                    squares += rules.fixed(weighted * (deviation * per_span), fine, count)
                    faint += rules.is_faint(abs(deviation), reach) * (count if tally_copies else 1)
                moments.sums[node, k] += sums
                moments.absolute[node, k] += absolute
                moments.squares[node, k] += squares
                moments.faint[node, k] += faint


def range_clipped_sums(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float, scale: Array
) -> tuple[Array, Array]:
    sums = np.empty((2, len(centres)), np.int64)
    _clipped_sums(values, weights, groups, centres, radius, scale, sums)
    return sums[0], sums[1]


@kernel
def _clipped_sums(
    values: Array,
    weights: Array,
    groups: Groups,
    centres: Array,
    radius: float,
    scale: Array,
    sums: Array,
) -> None:
    for leaf in range(len(centres)):
        total = inside = 0
        for row in groups.rows[groups.start[leaf] : groups.stop[leaf]]:
            deviation, weight = values[row] - centres[leaf], weights[row] if len(weights) else 1
            clipped = rules.clip(deviation, -radius, radius)
            total += rules.fixed(clipped, scale[leaf], weight)
            inside += (clipped == deviation) * weight
        sums[0, leaf], sums[1, leaf] = total, inside


def marked_rows(numbers: Array, key: Array, fraction: float) -> Array:
    marks = np.empty(len(numbers), np.bool_)
    _mark(numbers, key[0], fraction, marks)
    return marks


@kernel
def _mark(numbers: Array, key: int, fraction: float, marks: Array) -> None:
    for i in range(len(numbers)):
        marks[i] = rules.keeps_row(key, np.int64(numbers[i]), fraction)
