"""Moving each split node's rows to its children.

A warp counts its piece's left rows, and reserves room for them from the node's start upwards, and
for the others from its stop downwards. The two cursors meet at the first right row.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import inline, kernel
from gpureg.ops.cuda.pieces import Pieces, cut_nodes, locate
from gpureg.ops.cuda.warps import (
    LANES,
    from_lane,
    lane_index,
    launch_warps,
    warp_index,
    warp_scan,
    warp_sum,
)
from gpureg.ops.devices import namespace
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Nodes, Splits, Traits
from gpureg.typing import Array


class _Router(NamedTuple):
    columns: Array
    missing_code: int
    splits: Splits
    traits: Traits


def partition(
    columns: Array,
    missing_code: int,
    rows: Array,
    parents: Array,
    nodes: Nodes,
    splits: Splits,
    traits: Traits,
) -> tuple[Array, Array]:
    xp, pieces = namespace(rows), cut_nodes(nodes, parents, len(rows))
    moved, cursors = rows.copy(), xp.stack([pieces.start, pieces.stop])
    router = _Router(columns, missing_code, splits, traits)
    launch_warps(
        _partition, pieces.bound, router, parents, pieces, rows, moved, cursors.view(xp.uint64)
    )
    return moved, cursors[0, :]


@inline
def _goes_left(router: _Router, node: int, row: int) -> bool:
    feature, is_raw = router.splits.feature[node], router.missing_code < 0
    value = np.float64(router.columns[feature, row])
    is_missing = np.isnan(value) if is_raw else value == router.missing_code
    if router.traits.categorical[feature]:
        level = rules.level_of(value, is_missing)
        return rules.has_level(router.splits.left_levels[node, level >> 3], level)
    limit = router.splits.threshold[node] if is_raw else router.splits.cut[node]
    return rules.goes_left(value, limit, is_missing, router.splits.missing_left[node])


@kernel
def _partition(
    router: _Router, parents: Array, pieces: Pieces, rows: Array, moved: Array, cursors: Array
) -> None:
    slot, begin, end = locate(pieces, warp_index())
    if slot < 0:
        return
    # A lane has fewer than 64 rows, and keeps a bit for each.
    lane, sides, n_left = lane_index(), 0, 0
    for position in range(begin + lane, end, LANES):
        if _goes_left(router, parents[slot], rows[position]):
            sides |= 1 << ((position - begin) >> 5)
            n_left += 1
    n_left = warp_sum(n_left, end - begin)

    left, right = 0, 0
    if lane == 0:
        n_right = end - begin - n_left
        left = to_int(jit.atomic_add(cursors, (0, slot), np.uint64(n_left)))
        right = to_int(jit.atomic_add(cursors, (1, slot), np.uint64(-n_right))) - n_right
    left, right = from_lane(left, 0), from_lane(right, 0)

    for first in range(begin, end, LANES):
        is_left = (sides >> ((first - begin) >> 5)) & 1
        reached = warp_scan(np.int32(is_left))
        if first + lane < end:
            moved[left + reached - 1 if is_left else right + lane - reached] = rows[first + lane]
        n_left = from_lane(reached, LANES - 1)
        left += n_left
        right += LANES - n_left
