"""Says which columns are categorical, and turns their values into codes."""

from typing import Any

import numpy as np

from gpureg.inputs.columns import Column, spread
from gpureg.inputs.contents import Contents
from gpureg.ops.devices import namespace, to_numpy, to_place_of
from gpureg.typing import Array

_EXACT_IN_FLOAT32 = 2**24


def categorical_mask(choice: Any, contents: Contents) -> Array:
    """Resolve the `categorical_features` parameter to one bool a column."""
    count = contents.shape[1]
    mask = np.zeros(count, bool)
    if choice is None:
        return mask
    if isinstance(choice, str) and choice == "from_dtype":
        mask[: len(contents.columns)] = [column.codes is not None for column in contents.columns]
        return mask
    items = np.asarray(choice, object)
    kind = np.array(items.tolist()).dtype.kind if items.size else "i"
    if items.ndim != 1 or kind not in "biuU":
        raise ValueError(
            "categorical_features must be 'from_dtype', None, or a list of column indices, of "
            f"column names or of one bool a column, got {choice!r}."
        )
    if kind == "b":
        if items.size != count:
            raise ValueError(
                f"categorical_features has {items.size} bools, but X has {count} columns."
            )
        return items.astype(bool)
    if kind == "U" and contents.names is None:
        raise ValueError("categorical_features holds names, but X has none. Use column indices.")
    known = contents.names if kind == "U" and contents.names else list(range(count))
    if unknown := [item for item in items if item not in known]:
        raise ValueError(
            f"categorical_features holds {unknown}, not among the {count} columns of X."
        )
    mask[[known.index(item) for item in items]] = True
    return mask


def levels_of(column: Column) -> Array:
    """Return a column's sorted distinct values, as a NumPy array."""
    values = column.values
    if column.kind == "text":
        return np.array(sorted(values.tolist()), object)
    xp = namespace(values)
    if column.missing is not None:
        values = values[~column.missing]
    return np.sort(to_numpy(xp.unique_values(values[values == values])))


def encode(column: Column, levels: Array) -> Array:
    """Return each row's position in `levels` as a float, and NaN for a gap or an unseen value."""
    values, xp = column.values, namespace(column.values)
    dtype = xp.float32 if levels.size <= _EXACT_IN_FLOAT32 else xp.float64
    if levels.size == 0:
        codes = xp.full_like(values, xp.nan, dtype=dtype)
    else:
        known = to_place_of(levels, values)
        if column.kind != "text":
            values, known = _in_one_dtype(values, known)
        # Searching all but the last level keeps every position in range.
        positions = xp.searchsorted(known[: levels.size - 1], values)
        codes = xp.where(xp.take(known, positions) == values, xp.astype(positions, dtype), xp.nan)
    if column.missing is not None:
        codes = xp.where(column.missing, xp.nan, codes)
    return codes if column.codes is None else spread(codes, column.codes)


def _in_one_dtype(values: Array, levels: Array) -> tuple[Array, Array]:
    """Let 3 and 3.0 match, while two integers are still compared exactly."""
    xp = namespace(values)
    dtype = xp.float64
    if xp.isdtype(values.dtype, "integral") and xp.isdtype(levels.dtype, "integral"):
        dtype = xp.uint64 if levels.dtype == xp.uint64 else xp.int64
    return xp.astype(values, dtype, copy=False), xp.astype(levels, dtype, copy=False)
