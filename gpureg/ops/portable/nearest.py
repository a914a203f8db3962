"""The exact nearest-neighbour search: coarse float32 distances shortlist, float64 ones decide.

A row is passed over only if a lower bound on its distance, which allows for every rounding error,
is above the k-th best distance so far. So the answer does not depend on tiles, batches or order.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import device

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.boxes import box_order
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.ops.primitives import to_float
from gpureg.typing import Array

# Coarse coordinates are clipped to this. Clipping only brings points closer, so bounds stay bounds.
COARSE_LIMIT = 2.0**40
# This much of a coarse total covers all that float32 can lose to underflow.
UNDERFLOW = 2.0**-100
EPS32 = 2.0**-23
NO_ROW = 2**62
FEW_FEATURES = 8


class Rows(NamedTuple):
    """The rows to search. A point's coarse coordinates are float32((point - centre) × scale)."""

    points: Array  # (n, d), in box order if boxes are to be skipped
    numbers: Array  # (n,) int64, the row numbers to report and to break ties by
    centre: Array  # (d,) float64
    scale: float  # a power of two


class Neighbors(NamedTuple):
    """Each query's nearest rows, nearest first."""

    distances: Array  # (queries, k) float64
    numbers: Array  # (queries, k) int64


def safe_gap(p: float) -> float:
    """Return how far from 1 the largest gap can be before its p-th power nears float64's limits."""
    return math.inf if p in (1, math.inf) else 2.0 ** (900 / p)


def norm_share(features: int) -> float:
    """Return s for which s|q|² + s|x|² - 2 q·x, computed in float32, is at most |q - x|².

    Let S = |q|² + |x|² and u = EPS32 / 2. Rounding the coordinates moves |q - x|² by at most 4uS.
    Summed in any order, the two norms err by at most duS together. The product errs by at most
    duS, or 2duS if its sum starts from a norm. The last steps add under 8uS. That makes
    (3d + 12)uS, and the (4d + 24)u taken here leaves room for the terms in u². With both norms as
    terms of the product, summed in any order and fused or not, their 4uS replaces the last steps'.
    """
    return max(0.0, 1 - 2 * (features + 6) * EPS32)


@dispatched
def index_pays(like: Array, shape: tuple[int, int], calls: int, queries: int) -> bool:
    """Tell whether indexing rows of this shape costs less than so much of `search_unindexed`."""
    return True


@dispatched
def copy_rows(X: Array, numbers: Array | None) -> Array:
    """Return a copy of some rows, or of all."""
    xp = namespace(X)
    return xp.asarray(X, copy=True) if numbers is None else xp.take(X, numbers, axis=0)


@dispatched
def search_unindexed(queries: Array, rows: Rows, k: int, p: float) -> Neighbors:
    """Do as `nearest_rows` does, for rows that will not be searched often."""
    return nearest_rows(queries, index_rows(rows.points, rows), k, p, False)


@dispatched
def index_rows(points: Array, rows: Rows) -> Any:
    """Lay the rows out for `nearest_rows` on the device of `points`, which are `rows.points`."""
    return rows


@dispatched
def nearest_rows(queries: Array, index: Any, k: int, p: float, skip: bool | None) -> Neighbors:
    """Find each query's k nearest rows in the Minkowski distance of order p.

    `skip` says whether to look for far boxes to skip. None leaves that to the op.
    """
    xp = namespace(queries)
    count, features = index.points.shape
    skip = features <= FEW_FEATURES if skip is None else skip
    cells = tile_cells(queries)
    # Powers of two, so that tiles are boxes. Small ones skip more, large ones launch less.
    side = math.isqrt(cells) // 4 if skip else math.isqrt(cells) * 4
    row_tile = _power_of_two_within(min(side, cells // features))
    query_tile = _power_of_two_within(cells // max(min(row_tile, count), k, features))
    tiles = [
        index._replace(points=index.points[start:stop, :], numbers=index.numbers[start:stop])
        for start, stop in spans(count, row_tile)
    ]
    if not skip or len(tiles) == 1:
        batches = spans(queries.shape[0], query_tile)
        return join([_scan(queries[start:stop, :], tiles, k, p) for start, stop in batches])

    query_tile = min(query_tile, row_tile, _power_of_two_within(cells // len(tiles)))
    order = box_order(queries, query_tile)
    lows = xp.stack([xp.min(tile.points, axis=0) for tile in tiles])
    highs = xp.stack([xp.max(tile.points, axis=0) for tile in tiles])
    found = []
    for start, stop in spans(queries.shape[0], query_tile):
        batch = xp.take(queries, order[start:stop], axis=0)
        found.append(_visit_near_tiles(batch, tiles, _box_distances(batch, lows, highs, p), k, p))
    return Neighbors(*(xp.take(part, xp.argsort(order), axis=0) for part in join(found)))


@dispatched
def fold_tile(queries: Array, tile: Rows, best: Neighbors, p: float) -> Neighbors:
    """Return the best k of `best` and the rows of `tile`, for each query."""
    xp = namespace(queries)
    if p != 2:
        distances = pair_distances(queries, tile.points, None, p)
        return merge(best, distances, xp.broadcast_to(tile.numbers, distances.shape))

    def merge_rows(best: Neighbors, positions: Array) -> Neighbors:
        distances = pair_distances(queries, tile.points, positions, p)
        return merge(best, distances, gather(tile.numbers, positions))

    bounds = _squared_distance_bounds(queries, tile)
    ranked = xp.argsort(bounds, axis=1)
    seen = min(best.distances.shape[1], ranked.shape[1])
    best = merge_rows(best, ranked[:, :seen])
    radius = xp.minimum(best.distances[:, -1:], 2.0**100 / tile.scale) * tile.scale
    shortlisted = xp.astype(bounds, xp.float64) <= radius * radius + UNDERFLOW
    needed = int(xp.max(xp.count_nonzero(shortlisted, axis=1)))
    return merge_rows(best, ranked[:, seen:needed]) if needed > seen else best


@dispatched
def smallest_entries(distances: Array, k: int) -> Neighbors:
    """Return the k smallest entries in each row of a matrix, with their column numbers."""
    xp = namespace(distances)
    found = []
    for start, stop in spans(distances.shape[0], tile_cells(distances) // distances.shape[1]):
        tile = distances[start:stop, :]
        columns = xp.asarray(xp.argsort(tile, axis=1, stable=True)[:, :k], copy=True)
        values = xp.take_along_axis(tile, columns, axis=1)
        found.append(Neighbors(xp.astype(values, xp.float64), columns))
    return join(found)


@dispatched
def pair_distances(queries: Array, points: Array, positions: Array | None, p: float) -> Array:
    """Return each query's exact distances to all points, or to its own row of `positions`."""
    xp = namespace(queries)

    def gaps(feature: int) -> Array:
        column = points[:, feature] if positions is None else gather(points[:, feature], positions)
        return xp.abs(to_float(queries[:, feature, None]) - to_float(column))

    return _minkowski(gaps, queries.shape[1], p)


@dispatched
def unit_rows(X: Array) -> Array:
    """Scale rows to length 1 in float64, with one more column that is 1 for rows of zeros."""
    xp = namespace(X)
    origin = xp.zeros((1, X.shape[1]), dtype=X.dtype, device=device(X))
    lengths = pair_distances(X, origin, None, 2.0)
    directions = to_float(X) / xp.where(lengths > 0, lengths, 1.0)
    return xp.concat([directions, to_float(lengths == 0)], axis=1)


@dispatched
def mean_targets(targets: Array, numbers: Array, lowest: Array, highest: Array) -> Array:
    """Return the mean of each query's rows of `targets`, kept within each column's limits."""
    xp = namespace(targets)
    means = xp.sum(gather(targets, numbers), axis=1) / numbers.shape[1]
    return xp.minimum(xp.maximum(means, lowest), highest)


def join(parts: list[Neighbors]) -> Neighbors:
    """Stack the results for consecutive batches of queries."""
    xp = namespace(parts[0].distances)
    return parts[0] if len(parts) == 1 else Neighbors(*map(xp.concat, zip(*parts, strict=True)))


def gather(values: Array, positions: Array) -> Array:
    """Return `values[positions]`, for positions of any shape."""
    xp = namespace(values)
    taken = xp.take(values, xp.reshape(positions, (-1,)), axis=0)
    return xp.reshape(taken, (*positions.shape, *values.shape[1:]))


def _scan(queries: Array, tiles: list[Rows], k: int, p: float) -> Neighbors:
    best = nothing_yet(queries, k)
    for tile in tiles:
        best = fold_tile(queries, tile, best, p)
    return best


def _visit_near_tiles(
    queries: Array, tiles: list[Rows], bounds: Array, k: int, p: float
) -> Neighbors:
    """Fold in the tiles that can still hold a neighbour of some query, nearest first."""
    xp = namespace(queries)
    best = nothing_yet(queries, k)
    pending = to_numpy(xp.argsort(xp.min(bounds, axis=0)))
    while pending.size:
        best = fold_tile(queries, tiles[pending[0]], best, p)
        within_reach = to_numpy(xp.any(bounds <= best.distances[:, -1:], axis=0))
        pending = pending[1:][within_reach[pending[1:]]]
    return best


def _box_distances(queries: Array, lows: Array, highs: Array, p: float) -> Array:
    """Bound from below each query's distance to any point of each box."""
    xp = namespace(queries)

    def gaps(feature: int) -> Array:
        value = to_float(queries[:, feature, None])
        outside = xp.maximum(
            to_float(lows[:, feature]) - value, value - to_float(highs[:, feature])
        )
        return xp.maximum(outside, 0.0)

    return _minkowski(gaps, queries.shape[1], p) * (1 - EPS32)


def _squared_distance_bounds(queries: Array, tile: Rows) -> Array:
    """Bound from below the squared distances, in coarse units, by one matrix product."""
    xp = namespace(queries)
    left, right = coarse(queries, tile), coarse(tile.points, tile)
    kept = norm_share(queries.shape[1])
    norms = (kept * xp.sum(left * left, axis=1))[:, None] + kept * xp.sum(right * right, axis=1)
    return norms - (2 * left) @ right.T


def coarse(points: Array, rows: Rows) -> Array:
    """Return the float32 coordinates that shortlisting works on."""
    xp = namespace(points)
    with np.errstate(over="ignore"):
        shifted = (to_float(points) - rows.centre) * rows.scale
    return xp.astype(xp.maximum(xp.minimum(shifted, COARSE_LIMIT), -COARSE_LIMIT), xp.float32)


def _minkowski(gaps: Callable[[int], Array], features: int, p: float) -> Array:
    largest = gaps(0)
    xp = namespace(largest)
    for feature in range(1, features):
        largest = xp.maximum(largest, gaps(feature))
    unit = xp.where(rules.needs_rescaling(largest, safe_gap(p)), largest, 1.0)
    total = xp.zeros_like(largest)
    for feature in range(features):
        total = rules.add_gap(total, gaps(feature) / unit, p)
    return rules.distance_from_total(total, p) * unit


def merge(best: Neighbors, distances: Array, numbers: Array) -> Neighbors:
    """Keep the nearest k of `best` and the others."""
    xp = namespace(distances)
    distances = xp.concat([best.distances, distances], axis=1)
    numbers = xp.concat([best.numbers, numbers], axis=1)
    order = nearest_first(distances, numbers, best.numbers.shape[1])
    return Neighbors(*(xp.take_along_axis(part, order, axis=1) for part in (distances, numbers)))


def nearest_first(distances: Array, numbers: Array, k: int) -> Array:
    """Return the places of the first k in the order of `rules.is_nearer`, by two stable sorts."""
    xp = namespace(distances)
    order = xp.argsort(numbers, axis=1)
    ranks = xp.argsort(xp.take_along_axis(distances, order, axis=1), axis=1, stable=True)
    return xp.take_along_axis(order, ranks[:, : min(k, ranks.shape[1])], axis=1)


def nothing_yet(queries: Array, k: int) -> Neighbors:
    """Return lists that any row would enter."""
    xp, place, shape = namespace(queries), device(queries), (queries.shape[0], k)
    return Neighbors(
        xp.full(shape, math.inf, dtype=xp.float64, device=place),
        xp.full(shape, NO_ROW, dtype=xp.int64, device=place),
    )


def _power_of_two_within(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)
