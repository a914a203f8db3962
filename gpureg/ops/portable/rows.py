"""The steps that need to know where a table's rows are: all here, or spread over workers."""

from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.sampling import sample_rows
from gpureg.ops.portable.scatter import arange
from gpureg.typing import Array


@dispatched
def all_rows(like: Array, n_rows: int) -> Array:
    """Return the int32 numbers of the rows that `like` has an entry for."""
    return arange(n_rows, like, namespace(like).int32)


@dispatched
def some_rows(X: Array, key: Array, fraction: float) -> Array:
    """Return the int32 numbers of the rows that a key of shape (1,) keeps with this probability."""
    return sample_rows(key, X.shape[0], fraction)
