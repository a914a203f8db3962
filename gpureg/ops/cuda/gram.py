"""Kernel values from cuBLAS's dot products, finished and summed in one pass over them."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cuda import tiles
from gpureg.ops.cuda.compiler import blocks_for, grid_index, inline, kernel, launch_threads
from gpureg.ops.cuda.warps import LANES, lane_index, launch_warps, warp_index, warp_sum
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.portable.gram import Kernel
from gpureg.ops.portable.tiles import spans
from gpureg.typing import Array

# A warp takes this many columns of one row, so that a few long rows still make many warps.
_STRIP = 1024
_THREADS_TO_FILL = 1 << 18
# With fewer features a product is bound by memory, and the cache would move three times the bytes.
_CACHED_FEATURES = 256


class _Packed(NamedTuple):
    points: Array
    norms: Array  # squared


def pack_points(points: Array) -> _Packed:
    points = contiguous(points)
    return _Packed(points, namespace(points).sum(points * points, axis=1))


def kernel_block(left: Array, right: _Packed, kernel: Kernel) -> Array:
    xp, left = namespace(left), contiguous(left)
    block = _dot_products(left, right, kernel)
    no_weights, no_sums = xp.empty(0, dtype=xp.float64), xp.empty((0, 0), dtype=xp.float64)
    _finish(block, left, right, kernel, no_weights, no_sums)
    return block


def kernel_times(left: Array, right: _Packed, weights: Array, kernel: Kernel) -> Array:
    xp, width = namespace(left), len(right.points)
    weights, sums = contiguous(weights), []
    for start, stop in spans(len(left), tiles.product_cells(left) // width):
        rows = contiguous(left[start:stop])
        strips = xp.empty((len(rows), blocks_for(width, _STRIP)), dtype=xp.float64)
        _finish(_dot_products(rows, right, kernel), rows, right, kernel, weights, strips)
        sums.append(strips[:, 0] if width <= _STRIP else xp.sum(strips, axis=1))
    return sums[0] if len(sums) == 1 else xp.concat(sums)


def combine_rows(matrix: Array, rows: Array, weights: Array) -> Array:
    xp, width = namespace(matrix), matrix.shape[1]
    parts = max(1, min(blocks_for(len(rows), LANES), _THREADS_TO_FILL // width))
    sums = xp.empty((parts, width), dtype=xp.float64)
    launch_threads(_combine, sums.size, matrix, contiguous(rows), contiguous(weights), sums)
    return xp.sum(sums, axis=0)


def cache_pays(points: Array) -> bool:
    return points.shape[1] >= _CACHED_FEATURES


def _dot_products(left: Array, right: _Packed, function: Kernel) -> Array:
    """Return the dot products, or just room for a block where the kernel would not read them."""
    if function.kind == rules.RBF and function.cancels:
        return namespace(left).empty((len(left), len(right.points)), dtype=left.dtype)
    return contiguous(left @ right.points.T)


def _finish(
    block: Array, left: Array, right: _Packed, function: Kernel, weights: Array, sums: Array
) -> None:
    # Parameters of the block's own type keep float32 values from widening.
    real, (kind, gamma, coef0, degree, cancels) = block.dtype.type, function
    function = Kernel(kind, real(gamma), real(coef0), real(degree), cancels)
    warps = len(block) * blocks_for(block.shape[1], _STRIP)
    launch_warps(_evaluate, warps, block, left, right, function, weights, sums, real(0))


@inline
def _squared_gaps(left: Array, row: int, right: Array, column: int, zero: float) -> float:
    total = zero
    for feature in range(left.shape[1] + 0):
        gap = left[row, feature] - right[column, feature]
        total += gap * gap
    return total


@inline
def _squared_norm(left: Array, row: int, zero: float) -> float:
    total = zero
    for feature in range(lane_index(), left.shape[1] + 0, LANES):
        total += left[row, feature] * left[row, feature]
    return warp_sum(total, LANES)


@kernel
def _evaluate(
    block: Array,
    left: Array,
    right: _Packed,
    function: Kernel,
    weights: Array,
    sums: Array,
    zero: float,
) -> None:
    """Turn dot products into kernel values or, given weights, into a sum for each strip."""
    width = block.shape[1] + 0
    strips = (width + _STRIP - 1) // _STRIP
    row, strip = warp_index() // strips, warp_index() % strips
    if row >= len(block):
        return
    norm, total = _squared_norm(left, row, zero), 0.0
    for column in range(strip * _STRIP + lane_index(), min((strip + 1) * _STRIP, width), LANES):
        if function.kind != rules.RBF:
            inner = block[row, column]
        elif function.cancels:
            inner = _squared_gaps(left, row, right.points, column, zero)
        else:
            inner = max(norm + right.norms[column] - np.float32(2) * block[row, column], zero)
        value = rules.kernel_value(
            inner, function.kind, function.gamma, function.coef0, function.degree
        )
        if len(weights) > 0:
            total += value * weights[column]
        else:
            block[row, column] = value
    total = warp_sum(total, LANES)
    if len(weights) > 0 and lane_index() == 0:
        sums[row, strip] = total


@kernel
def _combine(matrix: Array, rows: Array, weights: Array, sums: Array) -> None:
    width = sums.shape[1] + 0
    part, column = grid_index() // width, grid_index() % width
    if part < len(sums):
        total = 0.0
        for at in range(part, len(rows), len(sums)):
            total += weights[at] * np.float64(matrix[rows[at], column])
        sums[part, column] = total
