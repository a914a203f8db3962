"""The SMO loop in one block, with the working set's state in shared memory."""

from inspect import unwrap
from typing import Any

import numpy as np
from cupyx import jit

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cuda.compiler import blocks_for, grid_index, inline, kernel, launch, launch_threads
from gpureg.ops.cuda.ranking import warp_least
from gpureg.ops.cuda.warps import LANES, from_partner, lane_index, warp_index
from gpureg.ops.devices import contiguous, map_arrays, namespace
from gpureg.ops.portable import smo as portable
from gpureg.ops.portable.smo import Dual, Effort
from gpureg.typing import Array

# A step is two reductions in a row, which few warps of several rows a thread finish soonest.
_ROWS_A_THREAD, _MOST_WARPS = 4, 8
LARGEST_SET = _ROWS_A_THREAD * _MOST_WARPS * LANES


def intercept_limits(residual: Array, dual: Dual) -> tuple[Array, Array]:
    xp = namespace(residual)
    floors, ceilings = (xp.empty(len(residual), dtype=xp.float64) for _ in range(2))
    launch_threads(_limits, len(residual), _for_kernels(dual), floors, ceilings)
    return floors, ceilings


def solve_working_set(gram: Array, dual: Dual, effort: Effort) -> tuple[Array, Array]:
    if len(gram) > LARGEST_SET:
        return unwrap(portable.solve_working_set)(gram, dual, effort)
    xp = namespace(gram)
    beta, steps = xp.empty(len(gram), dtype=xp.float64), xp.empty(1, dtype=xp.int64)
    threads = LANES * blocks_for(len(gram), _ROWS_A_THREAD * LANES)
    launch(_solve, 1, threads, contiguous(gram), _for_kernels(dual), effort, beta, steps)
    return beta, steps[0]


def _for_kernels(dual: Dual) -> Dual:
    return map_arrays(contiguous, dual._replace(epsilon=float(dual.epsilon)))


@kernel
def _limits(dual: Dual, floors: Array, ceilings: Array) -> None:
    row = grid_index()
    if row < len(floors):
        residual, beta, bound = dual.residual[row], dual.beta[row], dual.bound[row]
        floors[row] = rules.intercept_floor(residual, beta, bound, dual.epsilon)
        ceilings[row] = rules.intercept_ceiling(residual, beta, bound, dual.epsilon)


@inline
def _own_row(slot: int) -> Any:
    return np.int32(slot * jit.blockDim.x + jit.threadIdx.x)


@inline
def _block_least(key: float, row: Any, keys: Array, rows: Array) -> Any:
    """Return the block's least key, which may not be NaN, and its row. This holds one barrier.

    Another must pass before `keys` and `rows` are used again.
    """
    key, row = warp_least(key, row)
    if lane_index() == 0:
        keys[warp_index()], rows[warp_index()] = key, row
    jit.syncthreads()
    for warp in jit.range(_MOST_WARPS, unroll=True):
        if warp * LANES < jit.blockDim.x and rules.is_nearer(keys[warp], rows[warp], key, row):
            key, row = keys[warp], rows[warp]
    return key, row


@inline
def _post_minimum(value: float, minima: Array) -> None:
    """Store this warp's least value, for `_posted_minimum` after the next barrier."""
    for level in jit.range(5, unroll=True):
        value = min(value, from_partner(value, 1 << level))
    if lane_index() == 0:
        minima[warp_index()] = value


@inline
def _posted_minimum(minima: Array) -> float:
    least = rules.INFINITY
    for warp in jit.range(_MOST_WARPS, unroll=True):
        if warp * LANES < jit.blockDim.x:
            least = min(least, minima[warp])
    return least


@kernel
def _solve(gram: Array, dual: Dual, effort: Effort, new_beta: Array, steps_taken: Array) -> None:
    residual = jit.shared_memory(np.float64, LARGEST_SET)
    beta = jit.shared_memory(np.float64, LARGEST_SET)
    bound = jit.shared_memory(np.float64, LARGEST_SET)
    diagonal = jit.shared_memory(np.float64, LARGEST_SET)
    gram_i = jit.shared_memory(np.float64, LARGEST_SET)
    floor_keys = jit.shared_memory(np.float64, _MOST_WARPS)
    floor_rows = jit.shared_memory(np.int32, _MOST_WARPS)
    gain_keys = jit.shared_memory(np.float64, _MOST_WARPS)
    gain_rows = jit.shared_memory(np.int32, _MOST_WARPS)
    bottoms = jit.shared_memory(np.float64, _MOST_WARPS)
    last, epsilon = len(gram) - 1, dual.epsilon

    # Rows past the last have a bound of zero, so they can neither rise nor fall.
    for slot in range(_ROWS_A_THREAD):
        row = _own_row(slot)
        source = min(np.int64(row), last)
        residual[row], diagonal[row] = dual.residual[source], np.float64(gram[source, source])
        beta[row] = dual.beta[source] if row <= last else 0.0
        bound[row] = dual.bound[source] if row <= last else 0.0

    steps, goal = 0, effort.tol
    while steps < effort.steps:
        key, i, bottom = rules.INFINITY, np.int32(0), rules.INFINITY
        for slot in jit.range(_ROWS_A_THREAD, unroll=True):
            row = _own_row(slot)
            lower = rules.intercept_floor(residual[row], beta[row], bound[row], epsilon)
            upper = rules.intercept_ceiling(residual[row], beta[row], bound[row], epsilon)
            bottom = np.fmin(bottom, upper)
            if -lower < key:
                key, i = -lower, row
        _post_minimum(bottom, bottoms)
        key, i = _block_least(key, i, floor_keys, floor_rows)
        top, bottom = -key, _posted_minimum(bottoms)
        if steps == 0:
            goal = max((top - bottom) * effort.fraction, goal)
        if not top - bottom >= goal:
            break

        # In a loop of their own, the reads of global memory overlap.
        for slot in jit.range(_ROWS_A_THREAD, unroll=True):
            gram_i[_own_row(slot)] = np.float64(gram[i, min(np.int64(_own_row(slot)), last)])
        key, j = 0.0, np.int32(0)
        for slot in jit.range(_ROWS_A_THREAD, unroll=True):
            row = _own_row(slot)
            upper = rules.intercept_ceiling(residual[row], beta[row], bound[row], epsilon)
            curvature = rules.pair_curvature(diagonal[row], diagonal[i], gram_i[row])
            gain = rules.pair_gain(top - upper, curvature)
            if -gain < key:
                key, j = -gain, row
        key, j = _block_least(key, j, gain_keys, gain_rows)
        violation = top - rules.intercept_ceiling(residual[j], beta[j], bound[j], epsilon)
        if not violation > 0:  # The gains overflowed or underflowed.
            break

        curvature = rules.pair_curvature(diagonal[j], diagonal[i], gram_i[j])
        room_i = rules.room_to_rise(beta[i], bound[i])
        room_j = rules.room_to_rise(-beta[j], bound[j])
        step = rules.step_length(violation, curvature, room_i, room_j)
        jit.syncthreads()
        for slot in jit.range(_ROWS_A_THREAD, unroll=True):
            row = _own_row(slot)
            residual[row] -= step * (gram_i[row] - gram[j, min(np.int64(row), last)])
        if i % np.int32(jit.blockDim.x) == _own_row(0):
            beta[i] = rules.risen(beta[i], bound[i], step)
        if j % np.int32(jit.blockDim.x) == _own_row(0):
            beta[j] = -rules.risen(-beta[j], bound[j], step)
        steps += 1

    for slot in range(_ROWS_A_THREAD):
        if _own_row(slot) <= last:
            new_beta[_own_row(slot)] = beta[_own_row(slot)]
    if jit.threadIdx.x == 0:
        steps_taken[0] = steps
