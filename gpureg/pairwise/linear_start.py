"""A starting point for the linear SVR that leaves the working sets little to do.

Working sets move a thousand rows a round, and a linear model puts nearly every row at a bound.
Its primal has only d + 1 unknowns, though. Round the loss's corners over a width h, and it has
a gradient: each row pulls with beta = bound × clip((|residual| - ε) / h, 0, 1), signed. Newton's
method minimises that for narrower and narrower h. Once h is half of `tol`, those pulls meet the
dual's stopping criterion.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import device

from gpureg.ops.devices import namespace, to_numpy, to_place_of
from gpureg.ops.portable.gram import matrix_times
from gpureg.ops.portable.smo import Dual
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.typing import Array

_MOST_FEATURES = 1024
_MOST_STEPS = 500
_MOST_LINE_STEPS = 30
_NARROWING = 5.0


class Start(NamedTuple):
    dual: Dual
    w: Array  # Xᵀ beta
    steps: int


def linear_start(X: Array, dual: Dual, tol: float, max_steps: float) -> Start:
    """Improve a dual at beta = 0, for float64 X."""
    xp, (count, features) = namespace(X), X.shape
    w = xp.zeros(features, dtype=xp.float64, device=device(X))
    cold = Start(dual, w, 0)
    if features > min(_MOST_FEATURES, count // 4):
        return cold
    residual = dual.residual - xp.mean(dual.residual)
    width = max(float(xp.std(residual)), tol / 2)
    steps = 0
    while steps < min(_MOST_STEPS, max_steps):
        steps += 1
        beta = _pulls(residual, dual, width)
        w_step, fit_step = _newton_step(X, w, beta, dual, width)
        stepped = _pulls(residual - fit_step, dual, width)
        # Within one piece the loss is quadratic, and the step lands on its minimum.
        landed = bool(xp.all(_piece(stepped, dual) == _piece(beta, dual)))
        if landed and width <= tol / 2:
            return _finish(X, w + w_step, stepped, dual, width)._replace(steps=steps)

        slope = _slope_along(w, w_step, residual, fit_step, dual, width)
        length = 1.0 if landed else _root_within_unit(slope)
        w, residual = w + length * w_step, residual - length * fit_step
        if landed or float(xp.max(xp.abs(fit_step))) < width:
            width = max(width / _NARROWING, tol / 2)
    return cold


def _pulls(residual: Array, dual: Dual, width: float) -> Array:
    xp = namespace(residual)
    depth = xp.minimum(xp.maximum(xp.abs(residual) - dual.epsilon, 0.0) / width, 1.0)
    return xp.copysign(depth * dual.bound, residual)


def _piece(beta: Array, dual: Dual) -> Array:
    """Number the five pieces of a row's loss from -2 to 2. The odd ones are curved."""
    xp = namespace(beta)
    return xp.sign(beta) + xp.trunc(beta / dual.bound)


def _newton_step(X: Array, w: Array, beta: Array, dual: Dual, width: float) -> tuple[Array, Array]:
    """Return the Newton step for w, and its change to the fitted values, intercept included."""
    xp, place, features = namespace(X), device(X), X.shape[1]
    (curved,) = xp.nonzero(dual.is_free(beta))
    # The intercept is the last unknown. With no curved row, it needs some curvature to borrow.
    borrowed = 0.0 if curved.shape[0] else 1e-6 / width
    penalty = xp.concat([xp.ones_like(w), borrowed * xp.min(dual.bound, keepdims=True)])
    identity = xp.eye(features + 1, dtype=xp.float64, device=place)
    hessian = identity * penalty
    for start, stop in spans(curved.shape[0], tile_cells(X) // features):
        rows = curved[start:stop]
        roots = xp.sqrt(xp.take(dual.bound, rows) / width)[:, None]
        scaled = xp.concat([xp.take(X, rows, axis=0) * roots, roots], axis=1)
        hessian = hessian + scaled.T @ scaled
    downhill = xp.concat([beta @ X - w, xp.sum(beta, keepdims=True)])
    # Rounding must not make the matrix singular where huge features swamp the penalty.
    hessian = hessian * (1 + 1e-14 * identity)
    # A system this small is quicker on the host, and needs no solver library on the device.
    step = to_place_of(np.linalg.solve(to_numpy(hessian), to_numpy(downhill)), X)
    return step[:-1], matrix_times(X, step[:-1]) + step[-1]


def _slope_along(
    w: Array, w_step: Array, residual: Array, fit_step: Array, dual: Dual, width: float
) -> Callable[[float], float]:
    def slope(length: float) -> float:
        beta = _pulls(residual - length * fit_step, dual, width)
        return float((w + length * w_step) @ w_step - beta @ fit_step)

    return slope


def _root_within_unit(slope: Callable[[float], float]) -> float:
    """Find roughly where a rising function crosses zero in [0, 1], by the Illinois method."""
    near, far, at_near, at_far = 0.0, 1.0, slope(0.0), slope(1.0)
    if not at_near < 0 < at_far:
        return 1.0
    close_enough = -0.05 * at_near
    for _ in range(_MOST_LINE_STEPS):
        if abs(at_far) <= close_enough:
            break
        middle = (near * at_far - far * at_near) / (at_far - at_near)
        at_middle = slope(middle)
        near, at_near = (far, at_far) if at_middle * at_far < 0 else (near, at_near / 2)
        far, at_far = middle, at_middle
    return far


def _finish(X: Array, w: Array, beta: Array, dual: Dual, width: float) -> Start:
    """Turn the minimum's w and pulls into a feasible dual, or fall back on the given one."""
    xp = namespace(X)
    # Pulls magnify the residuals' rounding by 1 / h. One more step, taken on the pulls, does not.
    w_step, fit_step = _newton_step(X, w, beta, dual, width)
    refined = beta - xp.where(dual.is_free(beta), fit_step * dual.bound / width, 0.0)
    if xp.all(_piece(refined, dual) == _piece(beta, dual)):
        w, beta = w + w_step, refined

    room = xp.minimum(xp.abs(beta), dual.bound - xp.abs(beta))
    excess, all_room = float(xp.sum(beta)), float(xp.sum(room))
    if abs(excess) < all_room:
        beta = beta - room * (excess / all_room)
    elif not abs(excess) <= 1e-12 * float(xp.max(xp.abs(beta))):
        return Start(dual, xp.zeros_like(w), 0)
    # With huge features Xᵀ beta cancels badly. Where the two agree to rounding, w is the truer.
    rounding = 1e-14 * xp.sum(xp.abs(beta)) * xp.maximum(xp.max(X, axis=0), -xp.min(X, axis=0))
    if not xp.all(xp.abs(beta @ X - w) <= rounding):
        w = beta @ X
    return Start(dual._replace(residual=dual.residual - matrix_times(X, w), beta=beta), w, 0)
