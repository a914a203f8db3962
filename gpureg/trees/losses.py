"""What boosting minimises. Targets `y`, predictions `raw` and offsets have shape (K, n)."""

from collections.abc import Callable
from typing import Any

from scipy.optimize import brentq

from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.portable.leaves import Groups, clipped_means, group_quantiles, residual_squares
from gpureg.ops.portable.rows import all_rows, two_per_target
from gpureg.ops.portable.scatter import arange
from gpureg.ops.primitives import to_float
from gpureg.trees.weighting import Weighting, mean
from gpureg.typing import Array

_MAX_HUBER_STEPS = 60


class Loss:
    """A loss, for the length of one fit."""

    log_link = False
    resets_leaves = False
    unit: Array = 1.0  # (K, 1): with a log link, what y was divided by

    def start(self, y: Array, offset: Array, weighting: Weighting) -> Array:
        """Return the (K, 1) constants that minimise the loss, and get ready for the first round."""
        raise NotImplementedError

    def derivatives(self, y: Array, raw: Array, weighting: Weighting) -> tuple[Array, Array | None]:
        """Return -g, and h or None where it is 1."""
        raise NotImplementedError

    def values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        """Return each row's loss. `before` holds the last round's predictions and losses."""
        raise NotImplementedError

    def training_values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        """Do `values` for the rows being fitted, whose `derivatives` at this `raw` come next."""
        return self.values(y, raw, before)

    def leaf_values(self, residuals: Array, weighting: Weighting, groups: Groups) -> Array:
        """Return the (leaves, K) values that minimise the loss, if it `resets_leaves`."""
        raise NotImplementedError


class SquaredError(Loss):
    _residuals: Array | None = None

    def start(self, y: Array, offset: Array, weighting: Weighting) -> Array:
        return mean(y - offset, weighting)

    def derivatives(self, y: Array, raw: Array, weighting: Weighting) -> tuple[Array, None]:
        return y - raw if self._residuals is None else self._residuals, None

    def values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        return 0.5 * (y - raw) ** 2

    def training_mean(self, y: Array, raw: Array, weighting: Weighting) -> float:
        """Return the mean loss, and keep the residuals for the next round: one pass gives both."""
        self._residuals, squares = residual_squares(y, raw, weighting.integers)
        return 0.5 * float(squares) / y.shape[0]


class Pinball(Loss):
    """The quantile loss. At the median and a slope of 2 it is the absolute error."""

    resets_leaves = True

    def __init__(self, quantile: float, slope: float = 1.0) -> None:
        self.quantile, self.slope = quantile, slope

    def start(self, y: Array, offset: Array, weighting: Weighting) -> Array:
        return self.leaf_values(y - offset, weighting, _all_rows(y)).T

    def derivatives(self, y: Array, raw: Array, weighting: Weighting) -> tuple[Array, None]:
        # A row that is met exactly pulls neither way.
        up, down = self.quantile * self.slope, (1 - self.quantile) * self.slope
        return to_float(y > raw) * up - to_float(y < raw) * down, None

    def values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        residuals = (y - raw) * self.slope
        return namespace(y).maximum(residuals * self.quantile, residuals * (self.quantile - 1))

    def leaf_values(self, residuals: Array, weighting: Weighting, groups: Groups) -> Array:
        return _quantiles(residuals, weighting, groups, self.quantile)


class Huber(Loss):
    """Squared up to δ and absolute beyond, where δ follows the residuals from round to round."""

    resets_leaves = True

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def start(self, y: Array, offset: Array, weighting: Weighting) -> Array:
        residuals, rows = y - offset, _all_rows(y)
        self._follow(residuals - _quantiles(residuals, weighting, rows, 0.5).T, weighting)
        # The history keeps this δ, or its values could not be compared.
        self.first_delta = self.delta
        return self.leaf_values(residuals, weighting, rows).T

    def derivatives(self, y: Array, raw: Array, weighting: Weighting) -> tuple[Array, None]:
        xp, residuals = namespace(y), y - raw
        self._follow(residuals, weighting)
        return xp.minimum(xp.maximum(residuals, -self.delta), self.delta), None

    def values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        xp = namespace(y)
        size = xp.abs(y - raw)
        inner = xp.minimum(size, self.first_delta)
        return inner * (size - 0.5 * inner)

    def leaf_values(self, residuals: Array, weighting: Weighting, groups: Groups) -> Array:
        xp, medians = namespace(residuals), _quantiles(residuals, weighting, groups, 0.5)
        columns = [
            _huber_centres(
                residuals[k, :], weighting, groups, medians[:, k], float(self.delta[k, 0])
            )
            for k in range(residuals.shape[0])
        ]
        return xp.stack(columns, axis=1)

    def _follow(self, residuals: Array, weighting: Weighting) -> None:
        xp, size = namespace(residuals), abs(residuals)
        self.delta = _quantiles(size, weighting, _all_rows(size), self.alpha).T
        if xp.any(self.delta == 0):
            # Most rows are met exactly, and a δ of zero would stop the rest from being learned.
            fallback = mean(size, weighting) / xp.maximum(
                mean(to_float(size > 0), weighting), 1e-300
            )
            self.delta = xp.where(self.delta == 0, fallback, self.delta)


class Tweedie(Loss):
    """Half the Tweedie deviance, with a log link. Power 1 is Poisson's and power 2 the gamma's."""

    log_link = True
    _training_base: Array | None = None
    _training_terms: tuple[Array, Array] | None = None

    def __init__(self, power: float) -> None:
        self.power = power

    def start(self, y: Array, offset: Array, weighting: Weighting) -> Array:
        xp = namespace(y)
        # Only differences between offsets matter here, and small ones cannot overflow.
        shift = xp.max(offset)
        observed, expected = self._terms(y, xp.zeros_like(y) + (offset - shift))
        return xp.log(mean(observed, weighting) / mean(expected, weighting)) - shift

    def derivatives(self, y: Array, raw: Array, weighting: Weighting) -> tuple[Array, Array]:
        observed, expected = self._training_terms or self._terms(y, raw)
        if self.power in (1, 2):
            return observed - expected, expected if self.power == 1 else observed
        return observed - expected, (self.power - 1) * observed + (2 - self.power) * expected

    def values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        """Return the losses in the units that y had before it was divided by `unit`."""
        return self._values(raw, self._base(y), *self._terms(y, raw))

    def training_values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        if self._training_base is None:
            self._training_base = self._base(y)
        self._training_terms = self._terms(y, raw)
        return self._values(raw, self._training_base, *self._training_terms)

    def _base(self, y: Array) -> Array:
        """Return the part of each loss that no prediction changes."""
        xp, p = namespace(y), self.power
        if p == 2:
            return -1 - xp.log(y)
        if p == 1:
            return y * (xp.log(xp.where(y > 0, y, 1.0)) - 1)
        return y ** (2 - p) / ((1 - p) * (2 - p))

    def _values(self, raw: Array, base: Array, observed: Array, expected: Array) -> Array:
        p = self.power
        if p == 2:
            return raw + base + observed
        if p == 1:
            return (base - observed * raw + expected) * self.unit
        return (observed / (p - 1) + expected / (2 - p) + base) * self.unit ** (2 - p)

    def _terms(self, y: Array, raw: Array) -> tuple[Array, Array]:
        """Return y μ^(1-p) and μ^(2-p)."""
        xp, p = namespace(y), self.power
        observed = y if p == 1 else y * xp.exp((1 - p) * raw)
        return observed, xp.ones_like(raw) if p == 2 else xp.exp((2 - p) * raw)


class UserLoss(Loss):
    """A function `(y, raw) -> (g, h)`, which sees arrays of the shape that y had in `fit`."""

    def __init__(self, function: Callable[[Array, Array], Any], is_flat: bool) -> None:
        self.function, self.is_flat = function, is_flat

    def start(self, y: Array, offset: Array, weighting: Weighting) -> Array:
        xp = namespace(y)
        constants = xp.zeros((y.shape[0], 1), dtype=xp.float64, device=y.device)
        for k in range(y.shape[0]):

            def descent(constant: float, k: int = k) -> float:
                constants[k, 0] = constant
                raw = xp.zeros_like(y) + offset + constants
                return float(mean(self.derivatives(y, raw, weighting)[0], weighting)[k, 0])

            constants[k, 0] = _find_root(descent)
        return constants

    def derivatives(self, y: Array, raw: Array, weighting: Weighting | None) -> tuple[Array, Array]:
        return two_per_target(y, self._call, raw)

    def _call(self, y: Array, raw: Array) -> tuple[Array, Array]:
        xp = namespace(y)
        # Copies, since the function is free to work in place.
        arguments = [xp.asarray(a[0, :] if self.is_flat else a.T, copy=True) for a in (y, raw)]
        returned = self.function(*arguments)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("The loss function must return two arrays: g and h.")
        results = []
        for name, values in zip("gh", returned, strict=True):
            values = xp.asarray(values, dtype=xp.float64, device=y.device)
            if values.shape not in (arguments[0].shape, ()):
                raise ValueError(
                    f"The loss function returned {name} of shape {values.shape}, but y has shape "
                    f"{arguments[0].shape}."
                )
            if not xp.all(xp.abs(values) < 1e100):
                raise ValueError(f"The loss function returned {name} with NaN or a huge value.")
            values = xp.broadcast_to(values, arguments[0].shape)
            results.append(xp.asarray(values[None, :] if self.is_flat else values.T, copy=True))
        if xp.any(results[1] < 0):
            raise ValueError(
                "The loss function returned a negative h. Return a positive bound on it."
            )
        return contiguous(-results[0]), contiguous(results[1])

    def values(self, y: Array, raw: Array, before: tuple[Array, Array] | None) -> Array:
        """Integrate g by Simpson's rule, which gives the loss less its value at the start."""
        if before is None:
            return namespace(y).zeros_like(y)
        last, losses = before
        near, middle, far = (
            self.derivatives(y, at, None)[0] for at in (last, (last + raw) / 2, raw)
        )
        return losses - (near + 4 * middle + far) * (raw - last) / 6


def _find_root(descent: Callable[[float], float]) -> float:
    """Walk downhill from zero in doubling steps until the slope turns, and then close in."""
    slope = descent(0.0)
    if slope == 0:
        return 0.0
    near, far = 0.0, 1.0 if slope > 0 else -1.0
    while descent(far) * slope > 0:
        near, far = far, 2 * far
        if abs(far) > 1e99:
            raise ValueError("No constant minimises the loss function: check the sign of its g.")
    return float(brentq(descent, near, far, xtol=1e-300, rtol=1e-14, disp=False))


def _all_rows(y: Array) -> Groups:
    edges = arange(2, y) * y.shape[1]
    return Groups(all_rows(y, y.shape[1]), edges[:1], edges[1:])


def _quantiles(values: Array, weighting: Weighting, groups: Groups, quantile: float) -> Array:
    columns = [
        group_quantiles(values[k, :], weighting.integers, groups, quantile)
        for k in range(values.shape[0])
    ]
    return namespace(values).stack(columns, axis=1)


def _huber_centres(
    residuals: Array, weighting: Weighting, groups: Groups, medians: Array, delta: float
) -> Array:
    """Find where each leaf's clipped residuals sum to zero: within δ of its median.

    The sum is piecewise linear, so Newton's method ends in a few steps. Bisection guards it.
    """
    xp, centres = namespace(medians), medians
    low, high = medians - delta, medians + delta
    for _ in range(_MAX_HUBER_STEPS if delta > 0 else 0):
        pull, inside = clipped_means(residuals, weighting.integers, groups, centres, delta)
        low, high = xp.where(pull > 0, centres, low), xp.where(pull < 0, centres, high)
        moved = centres + pull / xp.maximum(inside, 1e-12)
        centres = xp.where((low <= moved) & (moved <= high), moved, (low + high) / 2)
        if xp.all(xp.abs(pull) <= delta * 1e-6):
            break
    return centres
