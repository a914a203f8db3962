"""X, y, weights and offsets as one table, and choosing some of its rows."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

from gpureg.inputs import parameters
from gpureg.inputs.arrays import check_per_row, check_targets, check_weights
from gpureg.inputs.tables import check_table
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.portable.scatter import arange
from gpureg.typing import Array

Marker = Callable[[Array], Array]
"""Maps row numbers to a bool for each."""


class Table(NamedTuple):
    """Checked rows."""

    X: Array
    y: Array  # (K, n)
    weights: Array | None
    offset: Array | None = None  # broadcasts to the shape of y

    def take(self, rows: Array | None) -> "Table":
        """Keep these rows. None keeps all."""
        if rows is None:
            return self
        xp, (X, y, weights, offset) = namespace(rows), self
        return Table(
            xp.take(X, rows, axis=0),
            xp.take(y, rows, axis=1),
            None if weights is None else xp.take(weights, rows),
            offset if offset is None or offset.shape[1] == 1 else xp.take(offset, rows, axis=1),
        )

    def weighted_rows(self) -> Array | None:
        """Return the rows of positive weight, or None if all are."""
        xp = namespace(self.X)
        if self.weights is None or xp.all(self.weights > 0):
            return None
        return xp.nonzero(self.weights)[0]

    def weighted(self) -> "Table":
        """Keep the rows of positive weight."""
        return self.take(self.weighted_rows())

    def marked(self, marker: Marker) -> "Table":
        """Keep the rows whose numbers are marked."""
        return self.take(namespace(self.X).nonzero(marker(arange(self.X.shape[0], self.X)))[0])


def read_table(
    estimator: Any, X: Any, y: Any, sample_weight: Any, offset: Any, *, reset: bool
) -> tuple[Table, bool]:
    """Check a tree model's rows, and tell whether y had one axis."""
    X = check_table(estimator, X, reset=reset)
    y = check_targets(y, X, multi_output=True)
    return table_of(X, y, check_weights(sample_weight, X), offset), y.ndim == 1


def table_of(X: Array, y: Array, weights: Array | None, offset: Any) -> Table:
    """Join checked arrays, and an offset for each row that is not checked yet, or None."""
    y = by_target(y)
    return Table(X, y, weights, None if offset is None else check_offset(offset, X, y.shape[0]))


def by_target(values: Array) -> Array:
    """Turn (n,) or (n, K) into a row-major (K, n)."""
    return contiguous(namespace(values).reshape(values, (values.shape[0], -1)).T)


def is_per_row(value: Any) -> bool:
    """Tell whether weights or offsets are given for each row, and not as one number or None."""
    return value is not None and not isinstance(value, Real)


def check_offset(offset: Any, X: Array, n_targets: int) -> Array:
    """Return the offset beside X, in a shape that broadcasts to (n_targets, n_samples)."""
    xp = namespace(X)
    if not is_per_row(offset):
        value = parameters.real("offset", offset or 0.0, -1e100, 1e100)
        return xp.full((1, 1), value, dtype=xp.float64, device=X.device)
    values = check_per_row(offset, X, "offset")
    if values.shape[1:] not in ((), (1,), (n_targets,)):
        raise ValueError(f"offset has shape {values.shape}, but there are {n_targets} target(s).")
    return by_target(values)
