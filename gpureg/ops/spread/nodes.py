"""The statistics of nodes, in two rounds: their extent, and then their moments at its scale."""

from typing import Any

import numpy as np

from gpureg.ops.devices import map_arrays, namespace
from gpureg.ops.portable.nodes import Extent, Moments, Scales, from_moments, scales_for
from gpureg.ops.portable.partial_sums import Ranges, range_extents, range_moments
from gpureg.ops.spread.rows import OwnRows, SpreadRows, combine, occupied
from gpureg.ops.structures import Nodes, Problem
from gpureg.typing import Array

_COMBINED_BY = Extent(
    (np.minimum, np.inf), (np.maximum, -np.inf), (np.maximum, -np.inf), (np.add, 0), (np.add, 0)
)


def measure(rows: SpreadRows, nodes: Nodes, problem: Problem) -> tuple[Nodes, Array]:
    ranges, size = Ranges(nodes.start, nodes.stop, nodes.tree), len(nodes.start)
    extents = _by_field(rows.team.ask(_measure, rows, ranges, problem, None))
    extent = Extent._make(
        combine(parts, size, *how) for parts, how in zip(extents, _COMBINED_BY, strict=True)
    )
    scales = scales_for(extent, problem)
    sums = _by_field(rows.team.ask(_measure, rows, ranges, problem, scales))
    moments = Moments._make(combine(parts, size) for parts in sums)
    nodes, faint = from_moments(nodes, problem, extent, scales, moments)
    rows.notes.levels.append(nodes)
    counts_copies = problem.packing.tally_copies and problem.copies.shape[0]
    rows.notes.counting = None if counts_copies else problem.packing
    return nodes, faint


def _by_field(answers: list[Any]) -> list[list[tuple[Array, Array]]]:
    by_shard = [[(which, field) for field in found] for which, found in filter(None, answers)]
    return list(map(list, zip(*by_shard, strict=True)))


def _measure(own: OwnRows, ranges: Ranges, problem: Problem, scales: Scales | None) -> Any:
    xp = namespace(own.rows)
    ranges = Ranges(own.place(ranges.start), own.place(ranges.stop), ranges.tree)
    which = occupied(ranges.start, ranges.stop)
    if which.shape[0] == 0:
        return None
    ranges, scales = map_arrays(lambda field: xp.take(field, which, axis=0), (ranges, scales))
    if scales is None:
        return which, range_extents(own.rows, ranges, problem)
    return which, range_moments(own.rows, ranges, problem, scales)
