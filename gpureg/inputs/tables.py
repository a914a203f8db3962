"""Turns a table with gaps, categories and dates into the matrix that the tree models split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpureg.inputs.categories import categorical_mask, encode, levels_of
from gpureg.inputs.columns import Column, to_floats
from gpureg.inputs.containers import stack_floats
from gpureg.inputs.contents import Contents, describe
from gpureg.inputs.names import open_features
from gpureg.inputs.values import require_distinct_as_floats, require_finite
from gpureg.ops.devices import contiguous, namespace, to_numpy
from gpureg.typing import Array


def check_table(estimator: Any, X: Any, *, reset: bool) -> Array:
    """Return X as a row-major float32 or float64 matrix on its own device, with NaN for gaps.

    A categorical column becomes each value's position in its entry of `estimator.categories_`.
    With `reset`, this reads `estimator.categorical_features` and sets `is_categorical_` and
    `categories_`. X itself may be returned, so the result must not be written to.
    """
    contents = open_features(estimator, X, reset=reset)
    if reset:
        _record(estimator, contents)
    if contents.array is None:
        matrix = stack_floats([_convert(estimator, contents, j) for j in range(contents.shape[1])])
        require_finite(matrix, "X", contents.names, allow_nan=True)
        return matrix

    special = estimator._special_columns
    matrix = contiguous(to_floats(contents.array, copy=bool(special)))
    require_finite(matrix, "X", contents.names, allow_nan=True)
    for j in special:
        converted = _convert(estimator, contents, j)
        matrix[:, j] = namespace(matrix).astype(converted, matrix.dtype, copy=False)
    return matrix


def _record(estimator: Any, contents: Contents) -> None:
    categorical = categorical_mask(estimator.categorical_features, contents)
    require_distinct_as_floats(contents, skip=categorical)
    categories: list[Array | None] = [None] * contents.shape[1]
    for j in np.flatnonzero(categorical).tolist():
        categories[j] = levels_of(_column(contents, j))
    # The kind of each column that is anything but plain numbers.
    special = dict.fromkeys(np.flatnonzero(categorical).tolist(), "numbers")
    for j, column in enumerate(contents.columns):
        if column.is_all_null():
            special[j] = "only nulls"
        elif column.kind == "text" and not categorical[j]:
            raise ValueError(
                f"{describe('X', contents.names, j)} holds text, but categorical_features leaves "
                "it out. Add it there, or use categorical_features='from_dtype'."
            )
        elif column.kind != "numbers":
            special[j] = column.kind
    if contents.array is not None and contents.names is not None:
        # pandas types an empty column as float, whatever it will hold later.
        for j in np.flatnonzero(np.isnan(to_numpy(contents.array[0, :]))).tolist():
            if _column(contents, j).is_all_null():
                special[j] = "only nulls"
    estimator.is_categorical_ = categorical
    estimator.categories_ = categories
    estimator._special_columns = special


def record_all(estimator: Any, readers: Sequence[Any]) -> None:
    """Record the columns of a table whose blocks `readers` have each read with `reset`."""
    categories: list[Array | None] = []
    special = {}
    for j, found in enumerate(zip(*(reader.categories_ for reader in readers), strict=True)):
        kinds = [reader._special_columns.get(j, "numbers") for reader in readers]
        # A block that disagrees with the first is reported when it is converted.
        kind = next((each for each in kinds if each != "only nulls"), "only nulls")
        known = [levels for levels in found if levels is not None]
        alike = [
            levels
            for levels, own in zip(found, kinds, strict=True)
            if levels is not None and own == kind
        ]
        categories.append(np.unique(np.concatenate(alike or known)) if known else None)
        if known or kind != "numbers":
            special[j] = kind
    estimator.is_categorical_ = np.array([levels is not None for levels in categories])
    estimator.categories_ = categories
    estimator._special_columns = special


def _column(contents: Contents, j: int) -> Column:
    if contents.array is None:
        return contents.columns[j]
    return Column("numbers", contents.array[:, j])


def _convert(estimator: Any, contents: Contents, j: int) -> Array:
    """Return column j as the numbers that it was, or would have been, at fit time."""
    column = _column(contents, j)
    kind, levels = estimator._special_columns.get(j, "numbers"), estimator.categories_[j]
    if column.kind != kind and not (kind == "only nulls" and column.kind == "numbers"):
        # A column of nulls has no kind to disagree with, and the model never splits on one.
        if kind != "only nulls" and not column.is_all_null():
            raise ValueError(
                f"{describe('X', contents.names, j)} holds {column.kind}, but held {kind} in fit. "
                "Convert it to the dtype that it had then."
            )
        return contents.nulls()
    if levels is None:
        return column.numbers()
    if contents.array is None and column.kind != "text" and _has_infinity(column.values):
        return column.numbers()  # Left for require_finite to report.
    return encode(column, levels)


def _has_infinity(values: Array) -> bool:
    xp = namespace(values)
    return xp.isdtype(values.dtype, "real floating") and bool(xp.any(xp.isinf(values)))
