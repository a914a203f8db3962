"""Work on the rows of each leaf of a tree that has just grown."""

from gpureg.ops.cuda.compiler import kernel
from gpureg.ops.cuda.pieces import Pieces, cut_ranges, locate
from gpureg.ops.cuda.warps import LANES, lane_index, launch_warps, warp_index
from gpureg.ops.portable.leaves import Groups
from gpureg.typing import Array


def add_to_rows(totals: Array, groups: Groups, values: Array) -> Array:
    pieces = cut_ranges(groups.start, groups.stop, len(groups.rows))
    launch_warps(_add_to_rows, pieces.bound, totals, groups.rows, pieces, values)
    return totals


@kernel
def _add_to_rows(totals: Array, rows: Array, pieces: Pieces, values: Array) -> None:
    leaf, begin, end = locate(pieces, warp_index())
    for position in range(begin + lane_index(), end, LANES):
        for k in range(len(totals)):
            totals[k, rows[position]] += values[leaf, k]
