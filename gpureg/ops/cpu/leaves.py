"""Work on the rows of each leaf of a tree that has just grown."""

from functools import partial

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import advance, fast_max, fast_min, pointer, prefetch
from gpureg.ops.cpu.pieces import owner_of, piece
from gpureg.ops.cpu.team import in_parts, part_count, run_parts, run_shared
from gpureg.ops.cpu.words import AHEAD
from gpureg.ops.portable.leaves import Groups
from gpureg.typing import Array

use_rules(rules)

_BUCKETS = 1024
_BLOCK = 2**14


def add_to_rows(totals: Array, groups: Groups, values: Array) -> Array:
    # Each leaf's rows are spread over the whole array, so small labels are what is scattered.
    labels = np.empty(totals.shape[1], np.uint8 if len(values) <= 256 else np.uint32)
    _label(groups, labels)
    run_shared(_add_by_label, totals.size // 2, totals, labels, values)
    return totals


@kernel
def _label(groups: Groups, labels: Array) -> None:
    out = pointer(labels)
    for leaf in range(len(groups.start)):
        rows = groups.rows[groups.start[leaf] : groups.stop[leaf]]
        for i in range(len(rows)):
            out[rows[i]] = leaf


@in_parts
def _add_by_label(totals: Array, labels: Array, values: Array, part: int, parts: int) -> None:
    begin, end = piece(0, len(labels), len(labels), part, parts)
    for k in range(len(totals)):
        sums, mine = totals[k, begin:end], labels[begin:end]
        for i in range(len(mine)):
            sums[i] += values[mine[i], k]


def residual_squares(y: Array, raw: Array, weights: Array) -> tuple[Array, Array]:
    # Sums by fixed blocks are the same for any number of threads.
    residuals, sums = np.empty(y.shape), np.zeros((2, -(-y.shape[1] // _BLOCK)))
    run_shared(_residual_squares, y.size // 2, y, raw, weights, residuals, sums)
    squares, total = sums.sum(axis=1)
    return residuals, squares / total


@partial(in_parts, fastmath={"reassoc"})
def _residual_squares(
    y: Array, raw: Array, weights: Array, residuals: Array, sums: Array, part: int, parts: int
) -> None:
    for block in range(sums.shape[1] * part // parts, sums.shape[1] * (part + 1) // parts):
        first = block * _BLOCK
        own = weights[first : first + _BLOCK]
        for k in range(len(y)):
            truth, guess, out = y[k, first : first + _BLOCK], raw[k, first:], residuals[k, first:]
            squares = total = 0.0
            for i in range(len(truth)):
                out[i] = residual = truth[i] - guess[i]
                weight = np.float64(own[i]) if len(weights) else 1.0
                squares, total = squares + weight * residual * residual, total + weight
            sums[0, block], sums[1, block] = sums[0, block] + squares, total


def group_quantiles(values: Array, weights: Array, groups: Groups, quantile: float) -> Array:
    results, size = np.empty(len(groups.start)), len(groups.rows)
    parts = min(len(results), part_count(4 * size))
    space = (np.empty(size), np.empty(size, np.int64), np.empty((parts, _BUCKETS), np.int64))
    run_parts(_quantiles, parts, values, weights, groups, quantile, space, results)
    return results


@in_parts
def _quantiles(
    values: Array,
    weights: Array,
    groups: Groups,
    quantile: float,
    space: tuple[Array, Array, Array],
    results: Array,
    part: int,
    parts: int,
) -> None:
    for leaf in range(len(results)):
        start = groups.start[leaf]
        if owner_of(start, len(groups.rows), parts) != part:
            continue
        rows, total = groups.rows[start : groups.stop[leaf]], 0
        own, own_weights = advance(pointer(space[0]), start), advance(pointer(space[1]), start)
        for i in range(len(rows)):
            prefetch(pointer(values), rows[min(i + AHEAD, len(rows) - 1)])
            own[i] = values[np.uint32(rows[i])]
            own_weights[i] = weights[np.uint32(rows[i])] if len(weights) else 1
            total += own_weights[i]
        lower, upper = rules.quantile_ranks(total, quantile)
        low, high = _select(own, own_weights, len(rows), lower, upper, pointer(space[2][part]))
        results[leaf] = low * 0.5 + high * 0.5


@inline
def _select(
    values: Array, weights: Array, size: int, lower: int, upper: int, sums: Array
) -> tuple[float, float]:
    """Return the values at two weighted ranks, at most one apart, narrowing a bucket at a time."""
    while True:
        low, high = np.inf, -np.inf
        for i in range(size):
            low, high = fast_min(low, values[i]), fast_max(high, values[i])
        if low == high:
            return low, high
        buckets = min(size, _BUCKETS)
        for bucket in range(buckets):
            sums[bucket] = 0
        for i in range(size):
            sums[int((values[i] - low) / (high - low) * (buckets - 1))] += weights[i]
        chosen = 0
        while sums[chosen] < lower:
            lower, upper, chosen = lower - sums[chosen], upper - sums[chosen], chosen + 1
        kept, top, next_up = 0, -np.inf, np.inf
        for i in range(size):
            value, bucket = values[i], int((values[i] - low) / (high - low) * (buckets - 1))
            next_up = min(next_up, value if bucket > chosen else np.inf)
            if bucket == chosen:
                values[kept], weights[kept], top = value, weights[i], max(top, value)
                kept += 1
        if upper > sums[chosen]:
            return top, next_up
        size = kept


def clipped_means(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float
) -> tuple[Array, Array]:
    results = np.empty((2, len(centres)))
    run_shared(
        _clipped_means, 2 * len(groups.rows), values, weights, groups, centres, radius, results
    )
    return results[0], results[1]


@in_parts
def _clipped_means(
    values: Array,
    weights: Array,
    groups: Groups,
    centres: Array,
    radius: float,
    results: Array,
    part: int,
    parts: int,
) -> None:
    for leaf in range(len(centres)):
        if owner_of(groups.start[leaf], len(groups.rows), parts) != part:
            continue
        rows = groups.rows[groups.start[leaf] : groups.stop[leaf]]
        total = len(rows)
        if len(weights):
            total = 0
            for row in rows:
                total += weights[row]
        scale, centre, clipped_sum, inside = rules.full_scale(radius, total), centres[leaf], 0, 0
        for i in range(len(rows)):
            prefetch(pointer(values), rows[min(i + AHEAD, len(rows) - 1)])
            deviation = values[np.uint32(rows[i])] - centre
            weight = weights[np.uint32(rows[i])] if len(weights) else 1
            clipped = rules.clip(deviation, -radius, radius)
            clipped_sum += rules.fixed(clipped, scale, weight)
            inside += (clipped == deviation) * weight
        results[0, leaf], results[1, leaf] = clipped_sum / scale / total, inside / total
