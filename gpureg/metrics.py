"""Scores computed where the arrays live; scikit-learn's need a global switch for that."""

from typing import NamedTuple

from gpureg.ops.devices import namespace
from gpureg.typing import Array


def mean_squared_error(y: Array, predicted: Array, weights: Array | None = None) -> float:
    """Return the weighted mean squared error, averaged over the targets."""
    y, predicted = _as_columns(y, predicted)
    return float(namespace(y).mean(column_means((y - predicted) ** 2, weights)))


def root_mean_squared_error(y: Array, predicted: Array, weights: Array | None = None) -> float:
    """Return the root of each target's weighted mean squared error, averaged over the targets."""
    xp, (y, predicted) = namespace(y), _as_columns(y, predicted)
    return float(xp.mean(xp.sqrt(column_means((y - predicted) ** 2, weights))))


def mean_absolute_error(y: Array, predicted: Array, weights: Array | None = None) -> float:
    """Return the weighted mean absolute error, averaged over the targets."""
    xp, (y, predicted) = namespace(y), _as_columns(y, predicted)
    return float(xp.mean(column_means(xp.abs(y - predicted), weights)))


def r2_score(y: Array, predicted: Array, weights: Array | None = None) -> float:
    """Return R², averaged over the targets. A constant target scores 1 if matched, else 0."""
    fit = fit_of(y, predicted, weights)
    return float("nan") if y.shape[0] < 2 else r2_of(fit.error, fit.variance)


class Fit(NamedTuple):
    """Weighted means over some rows, one for each target."""

    error: Array  # of the squared error
    mean: Array
    variance: Array


def fit_of(y: Array, predicted: Array, weights: Array | None) -> Fit:
    """Return what R² needs to know of these rows."""
    y, predicted = _as_columns(y, predicted)
    return Fit(column_means((y - predicted) ** 2, weights), *mean_and_variance(y, weights))


def mean_and_variance(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return those of each column. A constant one has a variance of exactly zero."""
    shifted = values - values[:1, :]
    mean = column_means(shifted, weights)
    return values[0, :] + mean, column_means((shifted - mean) ** 2, weights)


def r2_of(error: Array, variance: Array) -> float:
    """Return R² from each target's mean squared error and variance."""
    xp, varies = namespace(error), variance > 0
    explained = 1 - error / xp.where(varies, variance, 1.0)
    return float(xp.mean(xp.where(varies, explained, xp.astype(error == 0, xp.float64))))


def _as_columns(y: Array, predicted: Array) -> tuple[Array, Array]:
    xp = namespace(y)
    y, predicted = (xp.reshape(xp.astype(a, xp.float64), (a.shape[0], -1)) for a in (y, predicted))
    if y.shape != predicted.shape:
        raise ValueError(f"y has shape {y.shape}, but the predictions have {predicted.shape}.")
    return y, predicted


def column_means(values: Array, weights: Array | None) -> Array:
    """Return the weighted mean of each column."""
    xp = namespace(values)
    if weights is None:
        return xp.mean(values, axis=0)
    return xp.sum(values * weights[:, None], axis=0) / xp.sum(weights)
