"""A warp's running list of the k nearest rows, kept in order. Every lane must make each call."""

from typing import Any

import numpy as np
from cupyx import jit

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cuda.compiler import inline
from gpureg.ops.cuda.warps import LANES, from_lane, from_partner, lane_index, warp_sum
from gpureg.ops.portable.nearest import NO_ROW, Neighbors


@inline
def warp_any(flag: bool) -> bool:
    return warp_sum(np.int32(flag), LANES) > 0


@inline
def warp_least(key: float, number: Any) -> Any:
    """Give every lane the least key, and the lowest number that has that key."""
    for level in jit.range(5, unroll=True):
        other_key, other_number = from_partner(key, 1 << level), from_partner(number, 1 << level)
        if rules.is_nearer(other_key, other_number, key, number):
            key, number = other_key, other_number
    return key, number


@inline
def radius_of(best: Neighbors, query: int) -> float:
    """Return the k-th best distance so far."""
    return best.distances[query, best.distances.shape[1] - 1]


@inline
def _precedes(distance: float, number: int, best: Neighbors, query: int, place: int) -> bool:
    held_distance, held_number = best.distances[query, place], best.numbers[query, place]
    return rules.is_nearer(distance, number, held_distance, held_number)


@inline
def _insert(best: Neighbors, query: int, distance: float, number: int) -> None:
    """Put one row in its place, moving the farther ones back, 32 at a time from the end."""
    stop = best.numbers.shape[1] + 0
    while stop > 0:
        place = stop - 1 - lane_index()
        changes = place >= 0 and _precedes(distance, number, best, query, place)
        new_distance, new_number = distance, number
        if place > 0 and _precedes(distance, number, best, query, place - 1):
            new_distance = best.distances[query, place - 1]
            new_number = best.numbers[query, place - 1]
        jit.syncwarp()
        if changes:
            best.distances[query, place] = new_distance
            best.numbers[query, place] = new_number
        stop = stop - LANES if from_lane(np.int32(changes), LANES - 1) > 0 else 0
    jit.syncwarp()


@inline
def offer(best: Neighbors, query: int, distance: float, number: int) -> None:
    """Take in each lane's row if it is among the best. A lane with none offers (inf, NO_ROW)."""
    while warp_any(_precedes(distance, number, best, query, best.numbers.shape[1] - 1)):
        least, winner = warp_least(distance, number)
        _insert(best, query, least, winner)
        if number == winner:
            distance, number = rules.INFINITY, NO_ROW
