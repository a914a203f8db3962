"""Turning feature values into bin codes."""

import numpy as np

from gpureg.ops.cpu.intrinsics import advance, choose, pointer
from gpureg.ops.cpu.team import in_parts, part_count, run_parts, run_shared
from gpureg.ops.structures import Bins, Codes
from gpureg.typing import Array

_TILE_ROWS = 256


def feature_columns(X: Array, first: int, last: int) -> Array:
    columns = np.empty((last - first, len(X)), X.dtype)
    run_shared(_transpose, columns.size, X, first, columns)
    return columns


@in_parts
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
    parts = part_count(4 * X.size)
    space = np.empty((parts, _TILE_ROWS)), np.empty((parts, _TILE_ROWS), np.int64)
    run_parts(_code_features, parts, X, bins, codes, *space)
    return codes


@in_parts
def _code_features(
    X: Array, bins: Bins, codes: Codes, all_values: Array, all_found: Array, part: int, parts: int
) -> None:
    values, found = pointer(all_values[part]), pointer(all_found[part])
    missing_code, stop = bins.high.shape[1] - 1, len(X) * (part + 1) // parts
    for begin in range(len(X) * part // parts, stop, _TILE_ROWS):
        tile, coded = X[begin : min(begin + _TILE_ROWS, stop)], codes.by_row[begin:]
        for feature in range(X.shape[1]):
            for i in range(len(tile)):
                values[i], found[i] = tile[i, feature], 0
            # The whole tile takes each step of a binary search, so that no step waits for another.
            span = np.int64(bins.count[feature])
            while span > 1:
                half = span >> 1
                high = advance(pointer(bins.high[feature]), half - 1)
                for i in range(len(tile)):
                    found[i] += choose(high[found[i]] < values[i], half, 0)
                span -= half
            for i in range(len(tile)):
                found[i] = choose(values[i] == values[i], found[i], missing_code)
                coded[i, feature] = found[i]
            if len(codes.by_column):
                column = codes.by_column[feature, begin:]
                for i in range(len(tile)):
                    column[i] = found[i]
