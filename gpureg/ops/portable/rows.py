"""The steps that need to know where a table's rows are: all here, or spread over workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.sampling import sample_rows
from gpureg.ops.portable.scatter import arange
from gpureg.ops.structures import Problem
from gpureg.typing import Array


@dispatched
def all_rows(like: Array, n_rows: int) -> Array:
    """Return the int32 numbers of the rows that `like` has an entry for."""
    return arange(n_rows, like, namespace(like).int32)


@dispatched
def some_rows(X: Array, key: Array, fraction: float) -> Array:
    """Return the int32 numbers of the rows that a key of shape (1,) keeps with this probability."""
    return sample_rows(key, X.shape[0], fraction)


@dispatched
def terms_of(rows: Array, problem: Problem) -> Problem:
    """Return the problem as the ops need it that read no rows, and so run where the nodes are."""
    return problem


@dispatched
def for_every_row(X: Array, values: Array) -> Array:
    """Return a new (K, n) float64 array of `values`, which are (K, 1) or (K, n)."""
    xp = namespace(X)
    filled = xp.empty((values.shape[0], X.shape[0]), dtype=xp.float64, device=X.device)
    filled[...] = values
    return filled


@dispatched
def columns_of(X: Array, features: Sequence[int]) -> Iterator[Array]:
    """Yield these columns."""
    return (X[:, feature] for feature in features)


@dispatched
def recode(X: Array, function: Callable[..., Array], *args: Any) -> Array:
    """Return `function(X, *args)`, which changes the values of each row by itself."""
    return function(X, *args)


@dispatched
def two_per_target(y: Array, function: Callable[..., Any], raw: Array) -> tuple[Array, Array]:
    """Return `function(y, raw)`: two arrays like y, in which each row depends on itself alone."""
    return function(y, raw)
