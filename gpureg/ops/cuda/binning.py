"""Turning feature values into bin codes."""

import numpy as np

from gpureg.ops.cuda.compiler import blocks_for, grid_index, kernel, launch_threads
from gpureg.ops.cuda.sorting import with_nan_last
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.structures import Bins, Codes
from gpureg.typing import Array

# A thread reads a whole 32-byte sector of float32, while its warp searches one feature's bins.
_FEATURES_PER_THREAD = 8


def feature_columns(X: Array, first: int, last: int) -> Array:
    return with_nan_last(contiguous(X[:, first:last].T))


def code_features(X: Array, bins: Bins, with_columns: bool) -> Codes:
    xp, (n_rows, n_features) = namespace(X), X.shape
    dtype = xp.uint8 if bins.high.shape[1] <= 256 else xp.uint16
    by_column = xp.empty((n_features, n_rows), dtype=dtype)
    threads = n_rows * blocks_for(n_features, _FEATURES_PER_THREAD)
    launch_threads(_code_features, threads, X, bins.high, by_column)
    unasked = xp.empty((0, n_rows), dtype=dtype)
    return Codes(contiguous(by_column.T), by_column if with_columns else unasked)


@kernel
def _code_features(X: Array, high: Array, by_column: Array) -> None:
    row, first = grid_index() % len(X), grid_index() // len(X) * _FEATURES_PER_THREAD
    for feature in range(first, min(first + _FEATURES_PER_THREAD, len(high))):
        value = np.float64(X[row, feature])
        code, last = 0, high.shape[1] - 1
        while code < last:
            middle = (code + last) >> 1
            # NaN is below no bin's end, and so gets the last code.
            if value <= high[feature, middle]:
                last = middle
            else:
                code = middle + 1
        by_column[feature, row] = np.uint16(code)
