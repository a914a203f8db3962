"""Writes through an index, which NumPy has natively."""

import numpy as np

from gpureg.typing import Array


def add_at(index: Array, values: Array, size: int) -> Array:
    sums = np.zeros((size, *values.shape[1:]), np.int64)
    np.add.at(sums, index, values)
    return sums


def max_at(index: Array, values: Array, size: int) -> Array:
    maxima = np.full(size, -np.inf)
    np.maximum.at(maxima, index, values)
    return maxima


def put(target: Array, index: Array, values: Array) -> Array:
    target[index] = values
    return target
