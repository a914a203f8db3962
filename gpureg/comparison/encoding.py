"""Turns the matrix that the tree models split into numbers that distances can be taken between."""

from typing import NamedTuple

import numpy as np

from gpureg.metrics import column_means
from gpureg.ops.devices import contiguous, namespace, to_numpy, to_place_of
from gpureg.ops.portable.scatter import add_at
from gpureg.ops.primitives import to_float, to_int
from gpureg.typing import Array

# Each level kept is a column of every row, so identifiers must not get one for each value.
MOST_LEVELS = 32


class Scale(NamedTuple):
    """Each column's mean and standard deviation, gaps aside. A constant's deviation is 0."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Scale":
        """Measure the columns of a matrix."""
        # NumPy reduces the columns of a narrow matrix several times faster in this layout.
        xp, values = namespace(values), to_float(contiguous(values.T)).T
        gaps = xp.isnan(values)
        highest = xp.max(xp.where(gaps, -xp.inf, values), axis=0)
        highest = xp.where(xp.isinf(highest), 0.0, highest)
        # Within [-1, 0], squares cannot overflow, and a constant column is exactly zero.
        below = xp.where(gaps, 0.0, values - highest)
        width = -xp.min(below, axis=0)
        below /= xp.where(width > 0, width, 1.0)
        present = column_means(to_float(~gaps), weights)
        present = xp.where(present > 0, present, 1.0)
        mean = column_means(below, weights) / present
        variance = column_means(xp.where(gaps, 0.0, below - mean) ** 2, weights) / present
        return cls(highest + width * mean, width * xp.sqrt(variance))

    def apply(self, values: Array) -> Array:
        """Return the standard scores, in float64. That of a gap is 0, as for the mean."""
        xp = namespace(values)
        scores = (to_float(values) - self.centre) / xp.where(self.spread > 0, self.spread, 1.0)
        return xp.where(xp.isnan(scores), 0.0, scores)

    def undo(self, scores: Array) -> Array:
        """Return the values with these standard scores."""
        return scores * self.spread + self.centre


class Encoding(NamedTuple):
    """Standard scores for the numeric columns, then a 0/1 column for each mark."""

    numeric: Array  # the numeric columns that vary
    scale: Scale
    marked: Array  # each mark's column
    codes: Array  # and the category's code that sets it, or NaN if a gap does

    @classmethod
    def of(cls, X: Array, levels: list[int], weights: Array | None) -> "Encoding":
        """Learn from the matrix of `check_table`, whose numeric columns have 0 `levels`."""
        xp, scale = namespace(X), Scale.of(X, weights)
        numeric = np.flatnonzero((to_numpy(scale.spread) > 0) & (np.array(levels) == 0))
        gaps = to_numpy(xp.count_nonzero(xp.isnan(X), axis=0))
        marked = np.flatnonzero((gaps > 0) & (gaps < X.shape[0])).tolist()
        codes = [np.nan] * len(marked)
        for j in np.flatnonzero(levels).tolist():
            common = _common_codes(X[:, j], levels[j])
            marked += [j] * len(common)
            codes += common
        numeric = to_place_of(numeric, X)
        return cls(
            numeric,
            Scale(*(xp.take(part, numeric) for part in scale)),
            to_place_of(np.array(marked, np.int64), X),
            to_place_of(np.array(codes, np.float64), X),
        )

    def apply(self, X: Array) -> Array:
        """Return the encoded rows, in the dtype of X."""
        xp, blocks = namespace(X), []
        if self.numeric.shape[0]:
            blocks.append(self.scale.apply(xp.take(X, self.numeric, axis=1)))
        if self.marked.shape[0]:
            values, codes = xp.take(X, self.marked, axis=1), xp.astype(self.codes, X.dtype)
            blocks.append((values == codes) | (xp.isnan(values) & xp.isnan(codes)))
        if not blocks:  # No column tells rows apart, but a model needs one.
            return xp.zeros_like(X[:, :1])
        return xp.concat([xp.astype(block, X.dtype, copy=False) for block in blocks], axis=1)


def _common_codes(column: Array, levels: int) -> list[float]:
    """Return the codes of the commonest levels, but none that one row has, or that all have."""
    xp = namespace(column)
    codes = to_int(xp.where(xp.isnan(column), float(levels), to_float(column)))
    counts = to_numpy(add_at(codes, xp.ones_like(codes), levels + 1))[:levels]
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
    return [float(code) for code in commonest if 1 < counts[code] < column.shape[0]]
