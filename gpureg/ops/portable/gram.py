"""Blocks of a kernel matrix, and their products with a vector."""

from typing import Any, NamedTuple

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.ops.primitives import to_float
from gpureg.typing import Array


class Kernel(NamedTuple):
    """A kernel function: the arguments of `rules.kernel_value`."""

    kind: int
    gamma: float
    coef0: float
    degree: int
    # Whether the rows are so long that |x|² + |z|² - 2 x·z would lose an RBF kernel's digits.
    cancels: bool = False


@dispatched
def pack_points(points: Array) -> Any:
    """Lay out the rows that number the columns of a kernel block."""
    return points


@dispatched
def kernel_block(left: Array, right: Any, kernel: Kernel) -> Array:
    """Return K(left[i], right[j]), for packed `right` of the dtype of `left`."""
    xp = namespace(left)
    if kernel.kind != rules.RBF:
        inner = left @ right.T
    elif kernel.cancels:
        inner = sum((left[:, at, None] - right[:, at]) ** 2 for at in range(left.shape[1]))
    else:
        norms = xp.sum(left * left, axis=1)[:, None] + xp.sum(right * right, axis=1)
        inner = xp.maximum(norms - (2 * left) @ right.T, 0.0)
    return rules.kernel_value(inner, kernel.kind, kernel.gamma, kernel.coef0, kernel.degree)


@dispatched
def kernel_times(left: Array, right: Any, weights: Array, kernel: Kernel) -> Array:
    """Return Σ_j K(left[i], right[j]) weights[j] in float64, holding only a tile of K at a time."""
    xp = namespace(left)
    weights = xp.astype(weights, left.dtype, copy=False)
    batches = spans(left.shape[0], tile_cells(left) // right.shape[0])
    sums = [kernel_block(left[start:stop, :], right, kernel) @ weights for start, stop in batches]
    return to_float(xp.concat(sums))


@dispatched
def take_block(matrix: Array, rows: Array) -> Array:
    """Return some rows of a square matrix, and the same columns, in float64."""
    xp, size = namespace(matrix), rows.shape[0]
    cells = xp.reshape(rows[:, None] * matrix.shape[1] + rows, (-1,))
    return to_float(xp.reshape(xp.take(xp.reshape(matrix, (-1,)), cells), (size, size)))


@dispatched
def combine_rows(matrix: Array, rows: Array, weights: Array) -> Array:
    """Return Σ_j weights[j] matrix[rows[j]] in float64."""
    xp = namespace(matrix)
    return sum(
        weights[start:stop] @ to_float(xp.take(matrix, rows[start:stop], axis=0))
        for start, stop in spans(rows.shape[0], tile_cells(matrix) // matrix.shape[1])
    )


@dispatched
def matrix_times(matrix: Array, vector: Array) -> Array:
    """Return `matrix @ vector` in float64, with no float64 copy of the whole matrix."""
    batches = spans(matrix.shape[0], tile_cells(matrix) // matrix.shape[1])
    return namespace(matrix).concat([to_float(matrix[a:b, :]) @ vector for a, b in batches])


@dispatched
def cache_pays(points: Array) -> bool:
    """Tell whether reading a kernel value of these points back is quicker than computing it."""
    return True
