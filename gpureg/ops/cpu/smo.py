"""The SMO loop on SIMD lanes: two passes over the working set a step."""

from typing import Any

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cpu import lanes
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.lanes import filled, find, highest, lane_count, load, store, where_greater
from gpureg.ops.portable.smo import LAST_RESORT, Dual, Effort
from gpureg.ops.primitives import maximum
from gpureg.typing import Array

use_rules(rules)


def intercept_limits(residual: Array, dual: Dual) -> tuple[Array, Array]:
    floors, ceilings = np.empty((2, len(residual)))
    _limits(dual, floors, ceilings)
    return floors, ceilings


def most_violating(floors: Array, ceilings: Array, kept: Array, count: int) -> Array:
    chosen = kept
    for keys, size in ((-floors, count // 2), (ceilings, count - count // 2)):
        keys = np.minimum(keys, LAST_RESORT)
        keys[chosen] = np.inf
        chosen = np.concatenate([chosen, np.argpartition(keys, size - 1)[:size]])
    return chosen[len(kept) :]


def solve_working_set(gram: Array, dual: Dual, effort: Effort) -> tuple[Array, Array]:
    count = len(gram)
    padded = count + -count % (lanes.BYTES // gram.itemsize)
    if padded != count or not gram.flags.c_contiguous:
        given, gram = gram, lanes.aligned_empty((count, padded), gram.dtype)
        gram[:, :count], gram[:, count:] = given, 0
    floors, ceilings = intercept_limits(dual.residual, dual)
    # Held relative to the likely intercept, the limits keep their digits in float32 too.
    middle = (floors.max() + ceilings.min()) / 2
    if not np.isfinite(middle):
        return dual.beta, np.int64(0)
    work = lanes.aligned_empty((3, padded), gram.dtype)
    work[:, count:] = [[-np.inf], [np.inf], [0]]
    work[:, :count] = floors - middle, ceilings - middle, gram.diagonal()
    dual = dual._replace(beta=dual.beta.copy())
    return dual.beta, np.int64(_solve(gram, dual, effort, *work))


@kernel
def _limits(dual: Dual, floors: Array, ceilings: Array) -> None:
    residual, beta, bound, epsilon = dual
    for row in range(len(floors)):
        floors[row] = rules.intercept_floor(residual[row], beta[row], bound[row], epsilon)
        ceilings[row] = rules.intercept_ceiling(residual[row], beta[row], bound[row], epsilon)


@kernel
def _solve(
    gram: Array, dual: Dual, effort: Effort, floors: Array, ceilings: Array, diagonal: Array
) -> int:
    _, beta, bound, epsilon = dual
    i = j = 0
    step, goal = 0.0, effort.tol
    for steps in range(effort.steps):
        i, worst = _shift_limits(floors, ceilings, gram[i], gram[j], step)
        if steps == 0:
            goal = max(worst * effort.fraction, goal)
        if not worst >= goal:
            return steps
        j = _best_partner(ceilings, diagonal, gram[i], floors[i], diagonal[i])
        if j >= len(beta) or not floors[i] > ceilings[j]:  # The gains overflowed or underflowed.
            return steps

        curvature = rules.pair_curvature(np.float64(diagonal[i]), diagonal[j], gram[i, j])
        rooms = rules.room_to_rise(beta[i], bound[i]), rules.room_to_rise(-beta[j], bound[j])
        step = rules.step_length(np.float64(floors[i] - ceilings[j]), curvature, *rooms)
        residual_i = floors[i] - rules.intercept_floor(0.0, beta[i], bound[i], epsilon)
        residual_j = ceilings[j] - rules.intercept_ceiling(0.0, beta[j], bound[j], epsilon)
        beta[i] = rules.risen(beta[i], bound[i], step)
        beta[j] = -rules.risen(-beta[j], bound[j], step)
        for row, residual in ((i, residual_i), (j, residual_j)):
            floors[row] = rules.intercept_floor(residual, beta[row], bound[row], epsilon)
            ceilings[row] = rules.intercept_ceiling(residual, beta[row], bound[row], epsilon)
    return effort.steps


@inline
def _shift_limits(
    floors: Array, ceilings: Array, raised: Array, lowered: Array, step: float
) -> Any:
    """Apply a step to all limits. Return the row with the highest floor, and the violation."""
    top = depth = filled(floors, -np.inf)
    starts = filled(floors, 0)
    for start in range(0, len(floors), lane_count(floors)):
        change = load(lowered, start) - load(raised, start)
        floor, ceiling = load(floors, start) + change * step, load(ceilings, start) + change * step
        store(floors, start, floor)
        store(ceilings, start, ceiling)
        starts = where_greater(floor, top, start, starts)
        top, depth = maximum(floor, top), maximum(ceiling * -1, depth)
    return _best_row(top, starts), np.float64(highest(top)) + highest(depth)


@inline
def _best_partner(ceilings: Array, diagonal: Array, row: Array, floor: float, own: float) -> Array:
    best = starts = filled(ceilings, 0)
    for start in range(0, len(ceilings), lane_count(ceilings)):
        curvature = rules.pair_curvature(load(diagonal, start), own, load(row, start))
        gain = rules.pair_gain(floor - load(ceilings, start), curvature)
        starts = where_greater(gain, best, start, starts)
        best = maximum(gain, best)
    return _best_row(best, starts)


@inline
def _best_row(best: Any, starts: Any) -> Array:
    """Find the row of the highest value, given each lane's highest and where that was loaded."""
    lane = find(best, highest(best))
    return np.int64(lanes.lane(starts, lane)) + lane
