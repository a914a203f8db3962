"""Checks of X, y and weights, which leave them on their device and never change the caller's."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpureg.inputs.columns import to_floats
from gpureg.inputs.containers import locate, open_container, stack_floats
from gpureg.inputs.contents import Contents, describe
from gpureg.inputs.names import open_features
from gpureg.inputs.values import require_distinct_as_floats, require_finite
from gpureg.ops.devices import contiguous, namespace, place_of, to_place_of
from gpureg.typing import Array


def check_features(estimator: Any, X: Any, *, reset: bool, allow_nan: bool = False) -> Array:
    """Return X as a row-major float32 or float64 matrix, and record or check its columns."""
    contents = open_features(estimator, X, reset=reset)
    for j, column in enumerate(contents.columns):
        if (column.kind == "numbers" and column.codes is None) or column.is_all_null():
            continue
        if column.codes is not None:
            held = "text" if column.kind == "text" else "categories"
            remedy = (
                "Encode it first, with sklearn.preprocessing.OneHotEncoder(sparse_output=False)"
            )
        else:
            held = column.kind
            remedy = "Turn it into numbers first, with sklearn.preprocessing.FunctionTransformer"
        raise ValueError(
            f"{describe('X', contents.names, j)} holds {held}, but {type(estimator).__name__} "
            f"needs numbers. {remedy} in a ColumnTransformer."
        )
    if reset:
        require_distinct_as_floats(contents)
    matrix = contiguous(_as_floats(contents))
    require_finite(matrix, "X", contents.names, allow_nan=allow_nan)
    return matrix


def check_targets(y: Any, X: Array, *, multi_output: bool) -> Array:
    """Return y as float64 beside the checked X, of shape (n,) or, if allowed, (n, targets)."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    targets = check_per_row(y, X, "y")
    if targets.ndim == 2 and targets.shape[1] == 1 and not multi_output:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
        return targets[:, 0]
    if targets.ndim > 1 + multi_output or targets.size == 0:
        shapes = "(n_samples,) or (n_samples, n_targets)" if multi_output else "(n_samples,)"
        raise ValueError(f"y must have shape {shapes}, got {targets.shape}.")
    return targets


def check_weights(sample_weight: Any, X: Array) -> Array | None:
    """Return the weights as float64 beside the checked X, or None if there are none."""
    weights = check_some_weights(sample_weight, X)
    if weights is not None:
        require_some_weight(bool(namespace(weights).any(weights > 0)))
    return weights


def require_some_weight(is_any_positive: bool) -> None:
    """Refuse weights that leave no row."""
    if not is_any_positive:
        raise ValueError("Every sample_weight is zero: at least one must be positive.")


def check_some_weights(sample_weight: Any, X: Array) -> Array | None:
    """Do `check_weights` for some of a table's rows, which may all weigh nothing."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = [sample_weight] * X.shape[0]
    weights = check_per_row(sample_weight, X, "sample_weight")
    xp = namespace(weights)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have shape (n_samples,), got {weights.shape}.")
    if xp.any(weights < 0):
        row = int(xp.argmin(weights))
        raise ValueError(f"sample_weight is negative in row {row}: {float(weights[row])}.")
    return weights


def check_per_row(values: Any, X: Array, name: str) -> Array:
    """Return finite float64 values beside the checked X, with one entry for each of its rows."""
    # A plain list has no device of its own.
    place = place_of(X if isinstance(values, list | tuple) else locate(values))
    if place != place_of(X):
        raise ValueError(
            f"X is on {place_of(X)} but {name} is on {place}. Put both on one device, with "
            "gpureg.to_device."
        )
    contents = open_container(values, name)
    if contents.shape[:1] != X.shape[:1]:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {X.shape[0]} rows, but {name} has "
            f"shape {contents.shape}."
        )
    for j, column in enumerate(contents.columns):
        if column.kind != "numbers" and not column.is_all_null():
            label = name if len(contents.shape) == 1 else describe(name, contents.names, j)
            raise ValueError(f"{label} holds {column.kind}, but must hold numbers.")
    array = contiguous(to_place_of(_as_floats(contents), X))
    require_finite(array, name, contents.names)
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def _as_floats(contents: Contents) -> Array:
    if contents.array is not None:
        return to_floats(contents.array)
    if 0 in contents.shape:
        return np.empty(contents.shape)
    columns = [
        contents.nulls() if each.is_all_null() else each.numbers() for each in contents.columns
    ]
    return namespace(contents.like).reshape(stack_floats(columns), contents.shape)
