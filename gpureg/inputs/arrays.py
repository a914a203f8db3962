"""Checks of X, y and weights, which leave them on their device and never change the caller's."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_array, validate_data

from gpureg.ops.devices import contiguous, is_device_array, namespace, place_of, to_place_of
from gpureg.typing import Array


def check_features(estimator: Any, X: Any, *, reset: bool, allow_nan: bool = False) -> Array:
    """Return X as a row-major float32 or float64 matrix, and record or check its columns."""
    matrix = _to_floats(X, "X")
    if matrix.ndim != 2:
        raise ValueError(
            f"X must be 2D, got shape {matrix.shape}. Reshape your data with X.reshape(-1, 1) if "
            "it has one feature, or X.reshape(1, -1) if it is one sample."
        )
    for size, unit in zip(matrix.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"X has 0 {unit}(s) (shape={matrix.shape}) while a minimum of 1 is required."
            )
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    _require_finite(matrix, "X", getattr(estimator, "feature_names_in_", None), allow_nan)
    return contiguous(matrix)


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
    if not xp.any(weights > 0):
        raise ValueError("Every sample_weight is zero: at least one must be positive.")
    return weights


def check_per_row(values: Any, X: Array, name: str) -> Array:
    """Return finite float64 values beside the checked X, with one entry for each of its rows."""
    # A plain list has no device of its own.
    if not isinstance(values, list | tuple) and place_of(values) != place_of(X):
        raise ValueError(
            f"X is on {place_of(X)} but {name} is on {place_of(values)}. Put both on one device."
        )
    array = to_place_of(_to_floats(values, name), X)
    if array.ndim == 0 or array.shape[0] != X.shape[0]:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {X.shape[0]} rows, but {name} has "
            f"shape {array.shape}."
        )
    _require_finite(array, name)
    xp = namespace(array)
    return contiguous(xp.astype(array, xp.float64, copy=False))


def _to_floats(values: Any, name: str) -> Array:
    """Convert to float32 where the dtype guarantees that to be exact, and else to float64."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    plain = type(values) is np.ndarray and values.dtype.kind in "biuf"
    if not (plain or is_device_array(values)):
        values = check_array(
            values,
            dtype=[np.float64, np.float32],
            input_name=name,
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
        )
    xp = namespace(values)
    if xp.isdtype(values.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: {name} has dtype {values.dtype}.")
    narrow = values.dtype in (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
    return xp.astype(values, xp.float32 if narrow else xp.float64, copy=False)


def _require_finite(array: Array, name: str, columns: Any = None, allow_nan: bool = False) -> None:
    xp = namespace(array)
    # Two reductions need no temporary as large as the array.
    if array.size == 0 or (xp.isfinite(xp.min(array)) & xp.isfinite(xp.max(array))):
        return
    bad = xp.isinf(array) if allow_nan else ~xp.isfinite(array)
    if not xp.any(bad):
        return
    position = tuple(int(indices[0]) for indices in xp.nonzero(bad))
    where = f"row {position[0]}"
    if array.ndim == 2:
        where += f", column {position[1] if columns is None else repr(columns[position[1]])}"
    if xp.isinf(array[position]):
        raise ValueError(f"{name} contains infinity in {where}.")
    advice = " Fill the gaps first, with sklearn.impute.SimpleImputer." if name == "X" else ""
    raise ValueError(f"{name} contains NaN in {where}.{advice}")
