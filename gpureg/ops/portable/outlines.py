"""The columns that bins are chosen from."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.binning import feature_columns
from gpureg.ops.portable.tiles import spans
from gpureg.typing import Array

_COLUMNS_AT_ONCE = 8

Probes = Callable[[Array, Array, Array], tuple[Array, Array]]
"""Maps a column's total weight, lowest value and highest value to the ranks, from 0, and the
values at which binning looks."""


class Outline(NamedTuple):
    feature: int
    values: Array
    weights: Array  # int64, or empty for all 1


@dispatched
def outline_columns(
    X: Array, weights: Array, n_distinct: int, probes: Probes
) -> Iterator[list[Outline]]:
    """Yield the columns, some at a time, or shorter ones that agree wherever binning looks.

    That is at the `probes`, just beside them, and at the first `n_distinct` values.
    """
    for first, last in spans(X.shape[1], _COLUMNS_AT_ONCE):
        columns = feature_columns(X, first, last)
        yield [Outline(j, columns[j - first, :], weights) for j in range(first, last)]
