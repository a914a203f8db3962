"""The kernel matrix of the training rows, which is never held whole."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import contiguous, is_device_array, namespace, to_place_of
from gpureg.ops.portable.gram import (
    Kernel,
    cache_pays,
    combine_rows,
    kernel_block,
    kernel_times,
    matrix_times,
    pack_points,
    take_block,
)
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.ops.primitives import to_float
from gpureg.typing import Array

KernelFunction = Callable[[Array, Array], Array]

OVERFLOW = (
    "The kernel's values overflow float64. Scale the features, with "
    "sklearn.preprocessing.StandardScaler, or lower gamma or degree."
)


class Gram(ABC):
    """A symmetric matrix K with a row and a column for each of `points`."""

    def __init__(self, points: Array) -> None:
        self.points = points

    def restricted(self, rows: Array) -> Self:
        """Return the matrix of some of the rows."""
        smaller = copy.copy(self)
        smaller.points = self._take(rows)
        return smaller

    @abstractmethod
    def whole(self) -> Array:
        """Return K itself, for a matrix restricted to a working set."""

    @abstractmethod
    def times(self, rows: Array, weights: Array) -> Array:
        """Return Σ_j weights[j] K[rows[j]] in float64."""

    def row_source(self) -> Callable[[Array], Array] | None:
        """Return a function that computes some rows of K, if those are worth caching."""
        return None

    def in_float32(self, bound: float, tol: float) -> "Gram":
        """Return a quicker copy, if its rounding suits coefficients up to `bound`, else this."""
        return self

    def rounding_error(self, beta: Array) -> float:
        """Estimate how far float64 rounding can move an entry of K beta."""
        return 0.0

    def _take(self, rows: Array) -> Array:
        return namespace(rows).take(self.points, rows, axis=0)


class FormulaGram(Gram):
    """The matrix of a built-in kernel, for float64 points that are already scaled by √gamma."""

    def __init__(self, points: Array, kernel: Kernel) -> None:
        super().__init__(points)
        xp = namespace(points)
        self._norms = xp.vecdot(points, points)
        self._longest = float(xp.max(self._norms))
        self.kernel = kernel._replace(cancels=self._longest > 1e5)
        self._largest = 1.0
        if kernel.kind != rules.RBF:
            self._largest = float(xp.max(self._reaches()))
            if not (math.isfinite(self._longest) and self._largest < 1e300):
                raise ValueError(OVERFLOW)

    def whole(self) -> Array:
        return kernel_block(self.points, pack_points(self.points), self.kernel)

    def times(self, rows: Array, weights: Array) -> Array:
        return kernel_times(self.points, pack_points(self._take(rows)), weights, self.kernel)

    def row_source(self) -> Callable[[Array], Array] | None:
        if not cache_pays(self.points):
            return None
        packed = pack_points(self.points)
        return lambda rows: kernel_block(self._take(rows), packed, self.kernel)

    def in_float32(self, bound: float, tol: float) -> Gram:
        xp = namespace(self.points)
        error = 2.0**-24 * max(self._largest, math.sqrt(float(xp.mean(self._norms))))
        drift = error * bound * math.sqrt(self.points.shape[0])
        if not (drift < 10 * tol and self._longest < 1e12 and self._largest < 1e12):
            return self
        quick = copy.copy(self)
        quick.points = xp.astype(self.points, xp.float32)
        quick.kernel = self.kernel._replace(cancels=self._longest > 1e3)
        return quick

    def rounding_error(self, beta: Array) -> float:
        if self.kernel.kind != rules.POLYNOMIAL:
            return 0.0
        xp = namespace(beta)
        terms = float(xp.sum(beta * beta * self._reaches()))
        return 2.0**-53 * math.sqrt(self._largest) * math.sqrt(terms)

    def _reaches(self) -> Array:
        """Return r with |K(x, z)| <= √(r_x r_z), for a kernel of the dot product."""
        kind, gamma, coef0, degree, _ = self.kernel
        return rules.kernel_value(self._norms, kind, gamma, abs(coef0), degree)


class LinearGram(FormulaGram):
    """The linear kernel's matrix. K v is X (Xᵀ v), so it costs O(n), not O(n²)."""

    def __init__(self, points: Array) -> None:
        super().__init__(points, Kernel(rules.LINEAR, 1.0, 0.0, 1))

    def times(self, rows: Array, weights: Array) -> Array:
        return matrix_times(self.points, combine_rows(self.points, rows, weights))

    def row_source(self) -> None:
        return None

    def in_float32(self, bound: float, tol: float) -> Gram:
        return self


class CallableGram(Gram):
    """The matrix of a user's function, which is called on tiles."""

    def __init__(self, points: Array, function: KernelFunction) -> None:
        super().__init__(points)
        self._block = functools.partial(call_kernel, function)
        self._function = function

    def whole(self) -> Array:
        return self._block(self.points, self.points)

    def times(self, rows: Array, weights: Array) -> Array:
        return callable_times(self._function, self.points, self._take(rows), weights)

    def row_source(self) -> Callable[[Array], Array]:
        return lambda rows: self._block(self._take(rows), self.points)


class PrecomputedGram(Gram):
    """Part of a matrix that the user computed. Its points are row numbers of that matrix."""

    def __init__(self, points: Array, matrix: Array) -> None:
        super().__init__(points)
        self._matrix = matrix

    def whole(self) -> Array:
        return take_block(self._matrix, self.points)

    def times(self, rows: Array, weights: Array) -> Array:
        sums = combine_rows(self._matrix, self._take(rows), weights)
        return namespace(sums).take(sums, self.points)


def call_kernel(function: KernelFunction, left: Array, right: Array) -> Array:
    """Return a user's kernel between two sets of rows, as float64 beside them."""
    block: Any = function(left, right)
    block = to_place_of(block if is_device_array(block) else np.asarray(block), left)
    shape = (left.shape[0], right.shape[0])
    if block.shape != shape:
        raise ValueError(
            f"The kernel function must return a matrix with a row for each row of its first "
            f"argument and a column for each row of its second, {shape}, not shape {block.shape}."
        )
    xp = namespace(block)
    if not xp.all(xp.isfinite(block)):
        raise ValueError("The kernel function returned NaN or values that overflow.")
    return contiguous(to_float(block))


def callable_times(function: KernelFunction, left: Array, right: Array, weights: Array) -> Array:
    """Return Σ_j function(left[i], right[j]) weights[j], a tile at a time."""
    batches = spans(left.shape[0], tile_cells(left) // right.shape[0])
    sums = [matrix_times(call_kernel(function, left[a:b, :], right), weights) for a, b in batches]
    return namespace(left).concat(sums)
