"""Turning feature values into bin codes."""

import numpy as np

from gpureg.ops.cpu.compiler import kernel
from gpureg.ops.cpu.intrinsics import pointer
from gpureg.ops.cpu.pieces import run_shared
from gpureg.ops.portable.binning import Codes
from gpureg.ops.structures import Bins
from gpureg.typing import Array

_TILE_ROWS = 256


def feature_columns(X: Array, first: int, last: int) -> Array:
    columns = np.empty((last - first, len(X)), X.dtype)
    run_shared(_transpose, columns.size, X, first, columns)
    return columns


@kernel
def _transpose(X: Array, first: int, columns: Array, part: int, parts: int) -> None:
    stop = len(X) * (part + 1) // parts
    for begin in range(len(X) * part // parts, stop, _TILE_ROWS):
        tile = X[begin : min(begin + _TILE_ROWS, stop)]
        for feature in range(len(columns)):
            column, source = columns[feature, begin:], np.uint64(first + feature)
            for i in range(len(tile)):
                column[i] = tile[i, source]


def code_features(X: Array, bins: Bins, with_columns: bool) -> Codes:
    dtype = np.uint8 if bins.high.shape[1] <= 256 else np.uint16
    by_column = np.empty((X.shape[1] if with_columns else 0, len(X)), dtype)
    codes = Codes(np.empty(X.shape, dtype), by_column)
    run_shared(_code_features, 4 * X.size, X, bins, codes)
    return codes


@kernel
def _code_features(X: Array, bins: Bins, codes: Codes, part: int, parts: int) -> None:
    missing_code = bins.high.shape[1] - 1
    stop = len(X) * (part + 1) // parts
    for begin in range(len(X) * part // parts, stop, _TILE_ROWS):
        tile, coded = X[begin : min(begin + _TILE_ROWS, stop)], codes.by_row[begin:]
        last = len(tile) - 1
        for feature in range(X.shape[1]):
            high = pointer(bins.high[feature])
            # Four binary searches at a time hide each other's latency.
            for i in range(0, len(tile), 4):
                at = (i, min(i + 1, last), min(i + 2, last), min(i + 3, last))
                u, v = tile[at[0], feature], tile[at[1], feature]
                w, x = tile[at[2], feature], tile[at[3], feature]
                a = b = c = d = 0
                span = np.int64(bins.count[feature])
                while span > 1:
                    half = span >> 1
                    a += half & -np.int64(high[a + half - 1] < u)
                    b += half & -np.int64(high[b + half - 1] < v)
                    c += half & -np.int64(high[c + half - 1] < w)
                    d += half & -np.int64(high[d + half - 1] < x)
                    span -= half
                coded[at[0], feature] = a if u == u else missing_code
                coded[at[1], feature] = b if v == v else missing_code
                coded[at[2], feature] = c if w == w else missing_code
                coded[at[3], feature] = d if x == x else missing_code
            if len(codes.by_column):
                column = codes.by_column[feature, begin:]
                for i in range(len(tile)):
                    column[i] = coded[i, feature]
