"""The single passes of ops that need several, for rows that are only some of each node's."""

from typing import NamedTuple

from gpureg.ops import rules
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.leaves import Groups, clipped_sums
from gpureg.ops.portable.nodes import Extent, Moments, Scales, extent_of, list_entries, moments_of
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Problem
from gpureg.typing import Array


class Ranges(NamedTuple):
    """The fields of `Nodes` that say which rows each has."""

    start: Array
    stop: Array
    tree: Array


@dispatched
def range_extents(rows: Array, ranges: Ranges, problem: Problem) -> Extent:
    """Take the first pass of `measure`."""
    return extent_of(list_entries(rows, *ranges, problem), ranges.start.shape[0])


@dispatched
def range_moments(rows: Array, ranges: Ranges, problem: Problem, scales: Scales) -> Moments:
    """Take the second pass of `measure`."""
    return moments_of(list_entries(rows, *ranges, problem), scales)


@dispatched
def range_clipped_sums(
    values: Array, weights: Array, groups: Groups, centres: Array, radius: float, scale: Array
) -> tuple[Array, Array]:
    """Take the last pass of `clipped_means`. A leaf may have no rows."""
    return clipped_sums(values, weights, groups, centres, radius, scale)


@dispatched
def marked_rows(numbers: Array, key: Array, fraction: float) -> Array:
    """Mark the rows that `sample_rows` keeps, among those with these numbers."""
    return rules.keeps_row(key, to_int(numbers), fraction)
