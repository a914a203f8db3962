"""The steps of an SVR round: choose a working set of rows, and solve the dual over it by SMO."""

import math
from typing import NamedTuple

from array_api_compat import device

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import put
from gpureg.ops.primitives import to_float
from gpureg.typing import Array

# Steps after convergence change nothing, so the device need not be asked after each.
_STEPS_BETWEEN_WAITS = 8
# Sorts after every real floor or ceiling, but before a row that is already taken.
LAST_RESORT = 1e300


class Dual(NamedTuple):
    """The SVR dual over some rows. All arrays are float64."""

    residual: Array  # y - K beta
    beta: Array
    bound: Array
    epsilon: float

    def is_free(self, beta: Array) -> Array:
        """Tell which entries of `beta` are neither zero nor at their bound."""
        return (beta != 0) & (abs(beta) < self.bound)


class Effort(NamedTuple):
    """When to stop: at a violation of `tol` or of `fraction` of the first one, or after `steps`."""

    tol: float
    fraction: float
    steps: int


@dispatched
def intercept_limits(residual: Array, dual: Dual) -> tuple[Array, Array]:
    """Return each row's floor and ceiling for the intercept. `residual` is `dual.residual`."""
    return rules.intercept_floor(*dual), rules.intercept_ceiling(*dual)


@dispatched
def most_violating(floors: Array, ceilings: Array, kept: Array, count: int) -> Array:
    """Return `count` distinct rows beyond `kept`: half by highest floor, half by lowest ceiling."""
    xp = namespace(floors)
    chosen = kept
    for keys, size in ((-floors, count // 2), (ceilings, count - count // 2)):
        keys = xp.minimum(keys, LAST_RESORT)
        keys = put(keys, chosen, xp.full_like(chosen, math.inf, dtype=xp.float64))
        chosen = xp.concat([chosen, xp.argsort(keys)[:size]])
    return chosen[kept.shape[0] :]


@dispatched
def solve_working_set(gram: Array, dual: Dual, effort: Effort) -> tuple[Array, Array]:
    """Return a better beta for rows with the kernel matrix `gram`, and the steps taken, as arrays.

    Each step raises the row with the highest floor, and lowers the row that then gains most.
    """
    xp, place = namespace(gram), device(gram)
    residual, beta, bound, epsilon = dual
    rows = xp.arange(beta.shape[0], device=place)
    diagonal = to_float(xp.take(xp.reshape(gram, (-1,)), rows * (beta.shape[0] + 1)))
    steps = xp.zeros(1, dtype=xp.int64, device=place)
    for attempt in range(effort.steps):
        floors = rules.intercept_floor(residual, beta, bound, epsilon)
        i = xp.argmax(floors, keepdims=True)
        violations = xp.take(floors, i) - rules.intercept_ceiling(residual, beta, bound, epsilon)
        worst = xp.max(violations, keepdims=True)
        if attempt == 0:
            goal = xp.maximum(worst * effort.fraction, effort.tol)
        going = worst >= goal
        if attempt % _STEPS_BETWEEN_WAITS == 0 and not xp.any(going):
            break

        row_i = to_float(xp.take(gram, i, axis=0)[0, :])
        curvatures = rules.pair_curvature(diagonal, xp.take(diagonal, i), row_i)
        j = xp.argmax(rules.pair_gain(violations, curvatures), keepdims=True)
        rooms = (
            xp.take(rules.room_to_rise(beta, bound), i),
            xp.take(rules.room_to_rise(-beta, bound), j),
        )
        step = rules.step_length(xp.take(violations, j), xp.take(curvatures, j), *rooms)
        step = xp.where(going, step, 0.0)
        beta = xp.where(rows == i, rules.risen(beta, bound, step), beta)
        beta = xp.where(rows == j, -rules.risen(-beta, bound, step), beta)
        residual = residual - step * (row_i - to_float(xp.take(gram, j, axis=0)[0, :]))
        steps = steps + xp.astype(going, xp.int64)
    return beta, steps[0]
