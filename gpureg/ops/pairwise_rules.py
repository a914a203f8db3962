"""The formulas and decisions of KNN and SVR, for arrays, Numba and `cupyx.jit` alike.

Only parameters, which are plain numbers everywhere, may steer an `if`.
"""

import math

from gpureg.ops.primitives import exp, maximum, select, sqrt, tanh
from gpureg.typing import Array

INFINITY = math.inf
LINEAR, RBF, POLYNOMIAL, SIGMOID = range(4)
# LIBSVM's stand-in for a curvature that is zero or negative.
LEAST_CURVATURE = 1e-12


# A distance is the root of its gaps' powers, summed in float64 from the first feature to the last.


def add_gap(total: Array, gap: Array, p: float) -> Array:
    """Add one feature's absolute difference to the running total of a Minkowski distance."""
    if p == 2:
        return total + gap * gap
    if p == 1:
        return total + gap
    if p == INFINITY:
        return maximum(total, gap)
    return total + gap**p


def distance_from_total(total: Array, p: float) -> Array:
    """Turn the total over all features into the distance."""
    if p == 2:
        return sqrt(total)
    if p == 1 or p == INFINITY:
        return total
    return total ** (1 / p)


def needs_rescaling(largest_gap: Array, safe_gap: float) -> Array:
    """Tell whether the gaps must be divided by the largest, lest their powers leave float64."""
    too_large = (largest_gap > safe_gap) & (largest_gap < INFINITY)
    return too_large | ((largest_gap < 1 / safe_gap) & (largest_gap > 0))


def is_nearer(distance: Array, row: Array, other_distance: Array, other_row: Array) -> Array:
    """Order two neighbours: ties go to the lower row number."""
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


# A kernel function starts from an inner value: the squared distance for RBF, else the dot product.


def kernel_value(inner: Array, kind: int, gamma: float, coef0: float, degree: int) -> Array:
    """Return K(x, z) from the inner value of x and z."""
    if kind == RBF:
        return exp(inner * -gamma)
    if kind == LINEAR:
        return inner
    if kind == SIGMOID:
        return tanh(inner * gamma + coef0)
    return (inner * gamma + coef0) ** degree


# The SVR dual has one variable a row, beta, within [-bound, bound]. With the residual
# y - K beta, each row sets a floor and a ceiling on the intercept. Beta is optimal when no floor
# is above a ceiling, and a step moves beta from a row with a low ceiling to one with a high floor.


def intercept_floor(residual: Array, beta: Array, bound: Array, epsilon: float) -> Array:
    """Return the lowest intercept at which raising this row's beta gains nothing."""
    floor = select(beta < 0, residual + epsilon, residual - epsilon)
    return select(beta < bound, floor, -INFINITY)


def intercept_ceiling(residual: Array, beta: Array, bound: Array, epsilon: float) -> Array:
    """Return the highest intercept at which lowering this row's beta gains nothing."""
    return -intercept_floor(-residual, -beta, bound, epsilon)


def pair_curvature(first_diagonal: Array, second_diagonal: Array, between: Array) -> Array:
    """Return the dual's second derivative along a step between two rows."""
    return maximum(first_diagonal + second_diagonal - (between + between), LEAST_CURVATURE)


def pair_gain(violation: Array, curvature: Array) -> Array:
    """Return twice the gain of an unclipped step, for a floor `violation` above a ceiling."""
    positive = maximum(violation, 0.0)
    return positive * positive / curvature


def room_to_rise(beta: Array, bound: Array) -> Array:
    """Return how far beta can rise before it meets zero, where the slope changes, or its bound."""
    return select(beta < 0, -beta, bound - beta)


def step_length(violation: Array, curvature: Array, room: Array, other_room: Array) -> Array:
    """Return the best step for a pair of rows that stays within the room of both."""
    return -maximum(maximum(-room, -other_room), -violation / curvature)


def risen(beta: Array, bound: Array, step: Array) -> Array:
    """Return beta + step, landing exactly on zero or the bound if the step fills the room."""
    # The slack keeps a rounding error from leaving a row a hair short of its stop.
    arrived = step >= room_to_rise(beta, bound) * (1 - 1e-12)
    return select(arrived, select(beta < 0, beta - beta, bound), beta + step)
