"""Records the columns of X at fit time, and holds later calls to them."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from gpureg.inputs.containers import open_container
from gpureg.inputs.contents import Contents
from gpureg.inputs.device_table import DeviceTable


def open_features(estimator: Any, X: Any, *, reset: bool) -> Contents:
    """Open X, require a 2D shape, and record or check the number and names of its columns."""
    contents = open_container(X, "X")
    shape, names = contents.shape, contents.names
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2D, got shape {shape}. Reshape your data with X.reshape(-1, 1) if "
            "it has one feature, or X.reshape(1, -1) if it is one sample."
        )
    if 0 in shape:
        unit = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"X has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required.")
    if reset:
        _record(estimator, names, shape[1])
    else:
        require_fitted_columns(estimator, X, names, shape[1])
    return contents


def require_fitted_columns(estimator: Any, X: Any, names: list[Any] | None, count: int) -> None:
    """Hold the number and the names of the columns of X to those of `fit`."""
    if names != estimator._column_names or count != estimator.n_features_in_:
        _report_difference(estimator, X, names, count)


def _record(estimator: Any, names: list[Any] | None, count: int) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"X has more than one column named {repeated}. Give each its own name.")
    estimator.n_features_in_ = count
    # scikit-learn's attribute is for strings only, but other names can be reordered just as well.
    estimator._column_names = names
    if _are_strings(names):
        estimator.feature_names_in_ = np.array(names, object)
    else:
        vars(estimator).pop("feature_names_in_", None)


def _report_difference(estimator: Any, X: Any, names: list[Any] | None, count: int) -> None:
    """Raise, or warn if only one side has names, in the words that scikit-learn's users know."""
    fitted = estimator._column_names
    detail = ""
    if names is not None and fitted is not None:
        moved = [(j, a, b) for j, (a, b) in enumerate(zip(names, fitted, strict=False)) if a != b]
        detail = "".join(f"Column {j} is {a!r}, but was {b!r} in fit.\n" for j, a, b in moved[:5])
    comparable = _are_strings(names) and len(set(names or ())) == count
    if comparable and isinstance(X, DeviceTable):  # scikit-learn cannot see its names.
        if _are_strings(fitted):
            raise ValueError(
                "The feature names should match those that were passed during fit. X has "
                f"{count} columns, and had {len(fitted)}.\n{detail}"
            )
        model = type(estimator).__name__
        message = f"X has feature names, but {model} was fitted without feature names"
        warnings.warn(message, stacklevel=2)
        comparable = False
    try:
        stand_in = X if comparable else np.empty((0, count))
        validate_data(estimator, stand_in, reset=False, skip_check_array=True)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip()}\n{detail}") from None
    # Names 0, 1, 2... are what pandas gives to columns that have none.
    unnamed = list(range(count))
    if detail and not (
        (names == unnamed and _are_strings(fitted)) or (fitted == unnamed and _are_strings(names))
    ):
        raise ValueError(f"The columns of X differ from those passed to fit.\n{detail}")


def _are_strings(names: list[Any] | None) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)
