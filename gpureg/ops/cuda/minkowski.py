"""Exact distances, rounded step by step as they are on a CPU."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cuda.compiler import inline
from gpureg.typing import Array


class Queries(NamedTuple):
    points: Array  # (queries, features) float64
    p: float
    safe_gap: float


@inline
def _add_unfused(total: float, gap: float, p: float) -> float:
    if p == 2:
        # Fused into the sum, the square would skip a rounding, and near ties could swap places.
        return rules.add_gap(total, np.fmax(rules.add_gap(0.0, gap, p), 0.0), 1.0)
    return rules.add_gap(total, gap, p)


@inline
def _gap(value: float, low: float, high: float, is_box: bool) -> float:
    if is_box:
        return max(np.float64(low) - value, value - np.float64(high), 0.0)
    return abs(value - np.float64(low))


@inline
def distance_to(
    queries: Queries, query: int, lows: Array, highs: Array, at: int, is_box: bool
) -> float:
    """Return the distance to the box between columns `at` of `lows` and `highs`, or to a point."""
    total, largest = 0.0, 0.0
    for feature in range(len(lows)):
        gap = _gap(queries.points[query, feature], lows[feature, at], highs[feature, at], is_box)
        total, largest = _add_unfused(total, gap, queries.p), np.fmax(largest, gap)
    if not rules.needs_rescaling(largest, queries.safe_gap):
        return rules.distance_from_total(total, queries.p)
    total = 0.0
    for feature in range(len(lows)):
        gap = _gap(queries.points[query, feature], lows[feature, at], highs[feature, at], is_box)
        total = _add_unfused(total, gap / largest, queries.p)
    return rules.distance_from_total(total, queries.p) * largest
