"""Work on the rows of each leaf of a tree that has just grown."""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import kernel
from gpureg.ops.cuda.pieces import Pieces, cut_ranges, locate
from gpureg.ops.cuda.warps import LANES, lane_index, launch_warps, warp_index, warp_sum
from gpureg.ops.devices import namespace
from gpureg.ops.portable.leaves import Groups
from gpureg.ops.portable.scatter import range_sums
from gpureg.ops.primitives import to_float
from gpureg.typing import Array


def add_to_rows(totals: Array, groups: Groups, values: Array) -> Array:
    pieces = cut_ranges(groups.start, groups.stop, len(groups.rows))
    launch_warps(_add_to_rows, pieces.bound, totals, groups.rows, pieces, values)
    return totals


@kernel
def _add_to_rows(totals: Array, rows: Array, pieces: Pieces, values: Array) -> None:
    leaf, begin, end = locate(pieces, warp_index())
    for position in range(begin + lane_index(), end, LANES):
        for k in range(len(totals)):
            totals[k, rows[position]] += values[leaf, k]


class _Residuals(NamedTuple):
    values: Array
    weights: Array
    rows: Array
    centres: Array
    radius: float


def clipped_means(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float
) -> tuple[Array, Array]:
    xp, pieces = namespace(values), cut_ranges(groups.start, groups.stop, len(groups.rows))
    total = groups.stop - groups.start
    if len(weights):
        total = range_sums(xp.take(weights, groups.rows), groups.start, groups.stop)
    scale = rules.full_scale(xp.full_like(centres, radius), total)
    sums = xp.zeros((2, len(centres)), dtype=xp.int64)
    residuals = _Residuals(values, weights, groups.rows, centres, radius)
    launch_warps(_sum_clipped, pieces.bound, residuals, pieces, scale, sums.view(xp.uint64))
    return to_float(sums[0, :]) / scale / to_float(total), to_float(sums[1, :]) / to_float(total)


@kernel
def _sum_clipped(residuals: _Residuals, pieces: Pieces, scale: Array, sums: Array) -> None:
    leaf, begin, end = locate(pieces, warp_index())
    if leaf < 0:
        return
    total, inside = 0, 0
    for position in range(begin + lane_index(), end, LANES):
        row = residuals.rows[position]
        weight = residuals.weights[row] if len(residuals.weights) > 0 else 1
        deviation = residuals.values[row] - residuals.centres[leaf]
        clipped = rules.clip(deviation, -residuals.radius, residuals.radius)
        total += rules.fixed(clipped, scale[leaf], weight)
        inside += weight if clipped == deviation else 0
    total = warp_sum(total, end - begin)
    inside = warp_sum(inside, end - begin)
    if lane_index() == 0:
        jit.atomic_add(sums, (0, leaf), np.uint64(total))
        jit.atomic_add(sums, (1, leaf), np.uint64(inside))
