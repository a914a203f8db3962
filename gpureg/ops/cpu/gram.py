"""Kernel values on SIMD lanes, from the coordinates to the sum without leaving the registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cpu import lanes
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import pointer
from gpureg.ops.cpu.lanes import filled, lane_count, lane_sum, load, store
from gpureg.ops.cpu.transpose import transpose
from gpureg.ops.portable.gram import Kernel
from gpureg.ops.portable.tiles import spans
from gpureg.ops.primitives import maximum
from gpureg.ops.threads import parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)

# This much of the packed points stays in a core's cache while every left row passes over it.
_CHUNK_BYTES = 1 << 17
# Below this many bytes a point, computing a kernel value is as quick as fetching it from memory.
_CACHED_ROW_BYTES = 384
# From this many features, distances come from a product, which takes half the steps that gaps do.
_WIDE = 24


class _Packed(NamedTuple):
    panels: Array  # (panels, features, lanes): one point a lane, the last repeated to fill up
    size: int
    norms: Array  # each lane's squared length, for wide points


def pack_points(points: Array) -> _Packed:
    width = lanes.BYTES // points.itemsize
    panels = lanes.aligned_empty((-(-len(points) // width), points.shape[1], width), points.dtype)
    _pack(np.ascontiguousarray(points), panels)
    norms = np.zeros(len(panels) * width if points.shape[1] >= _WIDE else 0, points.dtype)
    if len(norms):
        norms[: len(points)] = _norms(points)
        norms[len(points) :] = norms[len(points) - 1]
    return _Packed(panels, len(points), norms)


def kernel_block(left: Array, right: _Packed, kernel: Kernel) -> Array:
    block = lanes.aligned_empty((len(left), right.panels[:, 0].size), left.dtype)
    _evaluate_all(left, right, kernel, block, np.empty(0, left.dtype), np.empty(0))
    return block[:, : right.size]


def kernel_times(left: Array, right: _Packed, weights: Array, kernel: Kernel) -> Array:
    padded = lanes.aligned_empty((right.panels[:, 0].size,), left.dtype)
    padded[: right.size], padded[right.size :] = weights, 0
    sums = np.zeros(len(left))
    _evaluate_all(left, right, kernel, np.empty((0, 0), left.dtype), padded, sums)
    return sums


def take_block(matrix: Array, rows: Array) -> Array:
    block = np.empty((len(rows), len(rows)))
    _over_rows(lambda part: _take(matrix, rows[part], rows, block[part]), len(rows), len(rows))
    return block


def combine_rows(matrix: Array, rows: Array, weights: Array) -> Array:
    sums = np.zeros(matrix.shape[1])
    # Narrow rows are not worth sharing out, and a thread's columns should fill whole pages.
    steps = len(rows) / 8 if len(sums) >= 4096 else 0
    _over_rows(
        lambda part: _combine(matrix, rows, weights, part.start, sums[part]), len(sums), steps
    )
    return sums


def matrix_times(matrix: Array, vector: Array) -> Array:
    sums = np.empty(len(matrix))
    _over_rows(lambda rows: _dots(matrix[rows], vector, sums[rows]), len(sums), len(vector) / 4)
    return sums


def cache_pays(points: Array) -> bool:
    return points.shape[1] * points.itemsize >= _CACHED_ROW_BYTES


def _norms(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


def _evaluate_all(
    left: Array, right: _Packed, kernel: Kernel, block: Array, weights: Array, sums: Array
) -> None:
    def work(rows: slice) -> None:
        norms = right.norms[:0]
        if kernel.kind == rules.RBF and len(right.norms) and not kernel.cancels:
            norms = _norms(left[rows])
            if not norms.max() < np.inf:  # Gaps give such a row its kernel values of 0.
                norms = norms[:0]
        _evaluate(left[rows], norms, right, kernel, block[rows], weights, sums[rows])

    _over_rows(work, len(left), _steps_per_row(right))


def _steps_per_row(right: _Packed) -> int:
    return len(right.panels) * (right.panels.shape[1] + 12)


def _over_rows(work: Callable[[slice], None], count: int, steps_per_row: float) -> None:
    """Share rows out among the threads, in tasks that are too short to outlast a Ctrl-C."""
    threads = thread_count(count * steps_per_row)
    size = min(count / (3 * threads - 2), 3e7 / (steps_per_row + 1))
    parallel_map(work, [slice(*span) for span in spans(count, int(size // 4 + 1) * 4)])


@kernel
def _pack(points: Array, panels: Array) -> None:
    width, features = lane_count(panels), points.shape[1]
    for panel in range(len(panels)):
        size, corner = min(width, len(points) - panel * width), pointer(points[panel * width])
        transpose(corner, features, size, features, pointer(panels[panel]), width)
        for lane in range(size, width):
            for feature in range(features):
                panels[panel, feature, lane] = points[len(points) - 1, feature]


@kernel
def _take(matrix: Array, rows: Array, columns: Array, block: Array) -> None:
    for at in range(len(rows)):
        row, taken = pointer(matrix[rows[at]]), pointer(block[at])
        for place in range(len(columns)):
            taken[place] = row[columns[place]]


@kernel
def _evaluate(
    left: Array,
    norms: Array,
    right: _Packed,
    function: Kernel,
    block: Array,
    weights: Array,
    sums: Array,
) -> None:
    """Write the kernel values to `block` or, if that is empty, add them, weighted, to `sums`.

    An RBF kernel's distances come from gaps, unless the `norms` of `left` are given.
    """
    panels = right.panels
    width, last = lane_count(panels), len(left) - 1
    chunk = max(2, _CHUNK_BYTES // (lanes.BYTES * panels.shape[1]))
    for start in range(0, len(panels), chunk):
        for a in range(0, len(left), 4):
            # At the end the last row stands in for the missing ones, so all rows round alike.
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a = sum_b = sum_c = sum_d = 0.0
            for panel in range(start, min(start + chunk, len(panels))):
                at_a, at_b, at_c, at_d = _four_values(
                    left, norms, (a, b, c, d), right, panel, function
                )
                if len(block):
                    store(block[a], panel * width, at_a)
                    store(block[b], panel * width, at_b)
                    store(block[c], panel * width, at_c)
                    store(block[d], panel * width, at_d)
                else:
                    weight = load(weights, panel * width)
                    sum_a += lane_sum(at_a * weight)
                    sum_b += lane_sum(at_b * weight)
                    sum_c += lane_sum(at_c * weight)
                    sum_d += lane_sum(at_d * weight)
            if not len(block):
                totals = sums[a] + sum_a, sums[b] + sum_b, sums[c] + sum_c, sums[d] + sum_d
                sums[d], sums[c], sums[b], sums[a] = totals[3], totals[2], totals[1], totals[0]


@inline
def _four_values(
    left: Array, norms: Array, four: Any, right: _Packed, panel: int, function: Kernel
) -> Any:
    """Return the kernel values between four rows and one panel."""
    (kind, gamma, coef0, degree, _), (a, b, c, d) = function, four
    rows, panels = (left[a], left[b], left[c], left[d]), right.panels
    # A constant argument gives each case a loop of its own, which LLVM does not do unasked.
    if kind == rules.RBF and not len(norms):
        to_a, to_b, to_c, to_d = _four_inner_values(rows, panels, panel, True)
    else:
        to_a, to_b, to_c, to_d = _four_inner_values(rows, panels, panel, False)
    if len(norms):
        others = load(right.norms, panel * lane_count(panels))
        to_a = maximum(others + norms[a] - to_a * 2.0, 0)
        to_b = maximum(others + norms[b] - to_b * 2.0, 0)
        to_c = maximum(others + norms[c] - to_c * 2.0, 0)
        to_d = maximum(others + norms[d] - to_d * 2.0, 0)
    return (
        rules.kernel_value(to_a, kind, gamma, coef0, degree),
        rules.kernel_value(to_b, kind, gamma, coef0, degree),
        rules.kernel_value(to_c, kind, gamma, coef0, degree),
        rules.kernel_value(to_d, kind, gamma, coef0, degree),
    )


@inline
def _four_inner_values(rows: Any, panels: Array, panel: int, by_gaps: bool) -> Any:
    a, b, c, d = rows
    to_a = to_b = to_c = to_d = filled(panels, 0)
    for feature in range(len(a)):
        values = load(panels, (panel * len(a) + feature) * lane_count(panels))
        to_a = _add_feature(to_a, values, a[feature], by_gaps)
        to_b = _add_feature(to_b, values, b[feature], by_gaps)
        to_c = _add_feature(to_c, values, c[feature], by_gaps)
        to_d = _add_feature(to_d, values, d[feature], by_gaps)
    return to_a, to_b, to_c, to_d


@inline
def _add_feature(inner: Any, values: Any, value: float, by_gaps: bool) -> Any:
    if by_gaps:
        gaps = values - value
        return inner + gaps * gaps
    return inner + values * value


@kernel
def _combine(matrix: Array, rows: Array, weights: Array, start: int, sums: Array) -> None:
    for at in range(len(rows)):
        row, weight = matrix[rows[at]][start:], weights[at]
        for column in range(len(sums)):
            sums[column] += weight * row[column]


def _dots(matrix: Array, vector: Array, sums: Array) -> None:
    for at in range(len(matrix)):
        total, row = 0.0, matrix[at]
        for column in range(len(vector)):
            total += row[column] * vector[column]
        sums[at] = total


# The sum may be reordered, so that it vectorises. Its order is still the same for every row.
_dots = kernel(_dots, fastmath={"reassoc", "contract"})
