"""Refuses values that no model can use, and says where they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpureg.inputs.contents import Contents, describe
from gpureg.ops.devices import namespace
from gpureg.typing import Array

_CELLS_PER_BLOCK = 1 << 18
_EXACT_INTEGERS = 2**53


def require_finite(
    array: Array, argument: str, names: Sequence[Any] | None = None, *, allow_nan: bool = False
) -> None:
    """Refuse infinity, and NaN unless it is allowed."""
    xp = namespace(array)
    if xp is np and _is_clean(array, allow_nan):
        return
    bad = xp.isinf(array) if allow_nan else ~xp.isfinite(array)
    if not xp.any(bad):
        return
    position = tuple(int(indices[0]) for indices in xp.nonzero(bad))
    where = f"row {position[0]}"
    if array.ndim == 2:
        where += f", column {position[1] if names is None else names[position[1]]!r}"
    if xp.isinf(array[position]):
        raise ValueError(f"{argument} contains infinity in {where}.")
    advice = " Fill the gaps first, with sklearn.impute.SimpleImputer." if argument == "X" else ""
    raise ValueError(f"{argument} contains NaN in {where}.{advice}")


def _is_clean(array: Array, allow_nan: bool) -> bool:
    """Test a NumPy array in one pass, by blocks whose masks stay in the cache."""
    cells = array.ravel("K")
    for start in range(0, cells.size, _CELLS_PER_BLOCK):
        block = cells[start : start + _CELLS_PER_BLOCK]
        if np.count_nonzero(np.isinf(block) if allow_nan else ~np.isfinite(block)):
            return False
    return True


def require_distinct_as_floats(contents: Contents, skip: Array | None = None) -> None:
    """Refuse a column of X in which different integers would become the same float64."""
    array = contents.array
    if array is not None and not _has_huge_integers(array):
        return
    for j in range(contents.shape[1]):
        values = contents.columns[j].values if array is None else array[:, j]
        if (skip is not None and skip[j]) or not _has_huge_integers(values):
            continue
        xp = namespace(values)
        distinct = xp.unique_values(values)
        if xp.unique_values(xp.astype(distinct, xp.float64)).shape != distinct.shape:
            raise ValueError(
                f"{describe('X', contents.names, j)} holds integers beyond 2**53 that float64 "
                "cannot tell apart. Subtract the column's minimum or, if they are identifiers, "
                "treat them as categories."
            )


def _has_huge_integers(values: Array) -> bool:
    xp = namespace(values)
    if values.dtype not in (xp.int64, xp.uint64) or values.size == 0:
        return False
    return max(int(xp.max(values)), -int(xp.min(values))) > _EXACT_INTEGERS
