"""A fitted SVR's function less its intercept, Σ_i beta_i K(x_i, x), for each kind of kernel."""

import math
from typing import Any, NamedTuple, Protocol

from array_api_compat import device

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import Resident, namespace
from gpureg.ops.portable.gram import Kernel, kernel_times, matrix_times, pack_points
from gpureg.ops.portable.scatter import put
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.ops.primitives import to_float
from gpureg.pairwise.frames import typical_row
from gpureg.pairwise.grams import KernelFunction, callable_times
from gpureg.pairwise.prepared import Prepared
from gpureg.typing import Array


class Expansion(Protocol):
    def __call__(self, X: Array) -> Array:
        """Return the sum for each row of X, in float64."""


class Frame(NamedTuple):
    """Maps rows to float64 points for which a kernel's gamma is 1."""

    centre: Array | None
    scale: float

    @classmethod
    def around(cls, X: Array, kind: int, gamma: float) -> "Frame":
        """Also centre the rows, for the two kernels whose solution that leaves as it is."""
        if kind == rules.LINEAR:
            return cls(typical_row(X), 1.0)
        return cls(typical_row(X) if kind == rules.RBF else None, math.sqrt(gamma))

    def apply(self, X: Array) -> Array:
        points = namespace(X).astype(X, namespace(X).float64, copy=True)
        if self.centre is not None:
            points -= self.centre
        points *= self.scale
        return points


class FormulaExpansion:
    """The sum over support vectors, given as points in `frame`, for a built-in kernel."""

    def __init__(self, points: Array, beta: Array, frame: Frame, kernel: Kernel) -> None:
        self._terms = Prepared(Resident((points, beta, frame)), _packed)
        self._kernel = kernel

    def __call__(self, X: Array) -> Array:
        packed, beta, frame = self._terms.beside(X)
        batches = spans(X.shape[0], tile_cells(X) // X.shape[1])
        sums = [
            kernel_times(frame.apply(X[a:b, :]), packed, beta, self._kernel) for a, b in batches
        ]
        return namespace(X).concat(sums)


class CallableExpansion:
    """The sum over support vectors for a user's kernel function."""

    def __init__(self, points: Array, beta: Array, function: KernelFunction) -> None:
        self._terms = Resident((points, beta))
        self._function = function

    def __call__(self, X: Array) -> Array:
        return callable_times(self._function, to_float(X), *self._terms.beside(X))


class LinearExpansion:
    """X w: the linear kernel's sum, and a precomputed kernel's, whose w is beta itself."""

    def __init__(self, w: Array) -> None:
        self._w = Resident(w)

    @classmethod
    def of_columns(cls, columns: Array, beta: Array, width: int) -> "LinearExpansion":
        """Return the sum with `beta` for some of `width` columns, and 0 for the others."""
        xp = namespace(beta)
        w = xp.zeros(width, dtype=xp.float64, device=device(beta))
        return cls(put(w, columns, beta))

    def __call__(self, X: Array) -> Array:
        return matrix_times(X, self._w.beside(X))


def _packed(terms: tuple[Array, Array, Frame]) -> tuple[Any, Array, Frame]:
    points, beta, frame = terms
    return pack_points(points), beta, frame
