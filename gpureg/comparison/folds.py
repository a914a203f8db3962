"""The rows to compare on, and their division into folds."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing  # Public, despite its name.

from gpureg.inputs import parameters
from gpureg.inputs.arrays import check_targets, check_weights
from gpureg.inputs.containers import locate, open_container
from gpureg.inputs.device_table import DeviceTable
from gpureg.ops.devices import is_device_array, namespace, to_numpy, to_place_of
from gpureg.typing import Array

# Beyond this, or its inverse, squared errors would come near the ends of float64.
_LARGEST_TARGET = 1e100


class Fold(NamedTuple):
    """Row numbers, on the host."""

    train: Array
    test: Array


class Rows(NamedTuple):
    """X as the user holds it, with y and the weights checked and beside it."""

    X: Any
    y: Array
    weights: Array | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> "Rows":
        """Check y and the weights. What X may hold is for each model to say."""
        if hasattr(X, "__dask_graph__"):
            raise TypeError("compare works in memory. Pass a sample of the Dask collection's rows.")
        if isinstance(y, str):
            raise TypeError(f"y must hold the targets: pass X[{y!r}], and drop that column from X.")
        like = locate(X)
        if is_device_array(like) and not is_device_array(X):  # cuDF
            X = DeviceTable(open_container(X, "X"))
        shape = X.shape if hasattr(X, "shape") else open_container(X, "X").shape
        if not shape:
            raise TypeError(f"X must be an array or a table, got {X!r}.")
        # A matrix of no columns stands for X in the checks.
        rows = np.empty((shape[0], 0))
        if is_device_array(like):
            rows = namespace(like).empty(rows.shape, device=like.device)
        names, y = _names(y), check_targets(y, rows, multi_output=True)
        _refuse_targets_among_features(X, y, names)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        largest = float(namespace(y).max(namespace(y).abs(y)))
        if largest and not 1 / _LARGEST_TARGET <= largest <= _LARGEST_TARGET:
            raise ValueError(f"The largest magnitude in y is {largest:g}. Rescale it.")
        return cls(X.tocsr() if issparse(X) else X, y, check_weights(sample_weight, rows))

    def take(self, numbers: Array) -> "Rows":
        """Return a copy of these rows, in the same container."""
        xp, beside = namespace(self.y), to_place_of(numbers, self.y)
        if isinstance(self.X, DeviceTable):
            X = self.X[beside]
        elif is_device_array(self.X) or isinstance(self.X, np.ndarray):
            X = xp.take(self.X, beside, axis=0)
        else:
            X = _safe_indexing(self.X, numbers)
        weights = None if self.weights is None else xp.take(self.weights, beside)
        return Rows(X, xp.take(self.y, beside, axis=0), weights)

    def count_weighted(self, numbers: Array) -> int:
        """Return how many of these rows have a positive weight."""
        if self.weights is None:
            return numbers.size
        xp = namespace(self.weights)
        return int(xp.count_nonzero(xp.take(self.weights, to_place_of(numbers, self.weights))))


def _names(table: Any) -> list[Any]:
    """Return the names of a dataframe's columns, or that of a series."""
    table = nw.from_native(table, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series):
        return [table.name]
    return table.columns if isinstance(table, nw.DataFrame) else []


def _refuse_targets_among_features(X: Any, y: Array, names: list[Any]) -> None:
    """A shared name alone is no leak, since a shifted series keeps its name."""
    table = nw.from_native(X, pass_through=True) if names else None
    if not isinstance(table, nw.DataFrame):
        return
    for k, name in enumerate(names):
        if isinstance(name, str) and name in table.columns and table[name].dtype.is_numeric():
            target = to_numpy(y).reshape(y.shape[0], -1)[:, k]
            if np.array_equal(table[name].cast(nw.Float64).to_numpy(), target):
                raise ValueError(f"Column {name!r} of X is the target itself. Drop it from X.")


def make_folds(rows: Rows, cv: Any, groups: Any, seed: int | None) -> list[Fold]:
    """Split once, so that every model gets the same folds even from an unseeded splitter."""
    from sklearn.model_selection import GroupKFold, KFold  # Slow to import.

    count = rows.y.shape[0]
    blank = np.empty((count, 0))
    groups = None if groups is None else _read_groups(groups, count)
    if parameters.is_integer(cv):
        # Unshuffled folds of a sorted table would each test on a range that training never saw.
        kind = KFold if groups is None else GroupKFold
        splitter = kind(parameters.integer("cv", cv, 2), shuffle=True, random_state=seed)
        splits = splitter.split(blank, None, groups)
    elif isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            "cv must be a number of folds, a splitter such as KFold(5), or (train, test) pairs, "
            f"got {cv!r}."
        )
    elif hasattr(cv, "split"):
        is_raw = not (is_device_array(rows.y) or isinstance(rows.X, DeviceTable))
        splits = cv.split(rows.X if is_raw else blank, to_numpy(rows.y), groups)
    elif groups is not None:
        raise ValueError("groups has no effect on folds that are given as (train, test) pairs.")
    else:
        splits = cv
    folds = [_read_fold(split, count) for split in splits]
    if not folds:
        raise ValueError("cv gives no folds. A generator is spent after one use.")
    for number, fold in enumerate(folds):
        _check_fold(number, fold, rows)
    return folds


def _read_groups(groups: Any, count: int) -> Array:
    labels = to_numpy(groups) if is_device_array(groups) else np.asarray(groups)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    # A splitter takes several columns without complaint, and then cuts through the groups.
    if labels.ndim != 1:
        found = f"shape {labels.shape}" if labels.ndim else repr(groups)
        raise ValueError(f"groups must be one column, with a label for each row, got {found}.")
    if len(labels) != count:
        raise ValueError(f"X has {count} rows, but groups has {len(labels)}.")
    if any(map(_is_gap, set(labels.tolist()))):
        raise ValueError("groups has gaps. Give those rows a label, or drop them.")
    return labels


def _is_gap(label: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA compares as itself.
    equal = label == label
    return label is None or not (isinstance(equal, bool | np.bool_) and equal)


def _read_fold(split: Any, count: int) -> Fold:
    try:
        train, test = split
    except (TypeError, ValueError):
        raise ValueError("cv must hold (train, test) pairs. Put a single one in a list.") from None
    return Fold(_row_numbers(train, count), _row_numbers(test, count))


def _row_numbers(part: Any, count: int) -> Array:
    """Read row numbers or a mask."""
    part = to_numpy(part) if is_device_array(part) else np.asarray(part)
    if part.ndim != 1:
        raise ValueError(f"cv must give flat lists of row numbers, got shape {part.shape}.")
    try:
        return np.arange(count)[part if part.size else slice(0)]
    except IndexError as error:
        raise ValueError(f"cv must give row numbers or masks for {count} rows: {error}") from None


def _check_fold(number: int, fold: Fold, rows: Rows) -> None:
    if np.isin(fold.test, fold.train, kind="table").any():
        raise ValueError(f"Fold {number} of cv tests on rows that it also trains on.")
    for side, part in fold._asdict().items():
        if part.size == 0:
            raise ValueError(f"Fold {number} of cv has no rows to {side} on.")
        if rows.count_weighted(part) == 0:
            raise ValueError(f"Fold {number} of cv has only rows of weight 0 to {side} on.")
