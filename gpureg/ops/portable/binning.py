"""Turning feature values into bin codes."""

from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.structures import Bins, Codes
from gpureg.typing import Array


@dispatched
def feature_columns(X: Array, first: int, last: int) -> Array:
    """Return features `first` to `last - 1` as the rows of a new row-major matrix."""
    return contiguous(namespace(X).asarray(X[:, first:last].T, copy=True))


@dispatched
def code_features(X: Array, bins: Bins, with_columns: bool) -> Codes:
    """Code each value by the first bin that reaches it, and NaN by the last code."""
    xp = namespace(X)
    n_codes = bins.high.shape[1]
    columns = []
    for feature in range(X.shape[1]):
        values = xp.astype(X[:, feature], xp.float64)
        codes = xp.searchsorted(bins.high[feature, :], values)
        codes = xp.where(xp.isnan(values), n_codes - 1, codes)
        columns.append(xp.astype(codes, xp.uint8 if n_codes <= 256 else xp.uint16))
    by_column = xp.stack(columns)
    return Codes(contiguous(by_column.T), by_column if with_columns else by_column[:0, :])
