"""The nearest-neighbour ops: they lay out the rows, and choose a kernel and its tiles."""

import itertools
import math
import os
from collections.abc import Callable
from inspect import unwrap

from gpureg.ops.cuda import neighbor_search, tiles
from gpureg.ops.cuda.compiler import grid_index, kernel, launch_threads
from gpureg.ops.cuda.minkowski import Queries, distance_to
from gpureg.ops.cuda.neighbor_search import Boxes, Index
from gpureg.ops.cuda.warps import LANES, launch_warps
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.portable import nearest as portable
from gpureg.ops.portable.nearest import Neighbors, Rows
from gpureg.ops.portable.tiles import spans
from gpureg.ops.primitives import to_float
from gpureg.typing import Array

# Keeping a list in order costs about k² a query. Beyond this, tiles are sorted instead.
LONGEST_LIST = 2048
# A warp for each of these fills a large GPU.
_QUERIES_A_TILE = 8192


def index_rows(points: Array, rows: Rows) -> Index:
    columns = contiguous(points.T)
    return Index(rows, columns, _factors(points, rows, of_queries=False), _boxes(columns))


def nearest_rows(queries: Array, index: Index, k: int, p: float, skip: bool | None) -> Neighbors:
    if k > LONGEST_LIST:
        return unwrap(portable.nearest_rows)(queries, index.rows, k, p, False)
    best = portable.nothing_yet(queries, k)
    skip = queries.shape[1] <= portable.FEW_FEATURES if skip is None else skip
    for start, stop in spans(len(queries), tiles.tile_cells(queries) // queries.shape[1]):
        batch, found = _as_queries(queries[start:stop], p), _some(best, start, stop)
        if skip:
            launch_warps(neighbor_search.walk_boxes, stop - start, batch, index, found)
        elif p == 2 and _products_keep_float32():
            _shortlist(batch, index, found)
        else:
            launch_warps(neighbor_search.scan_rows, stop - start, batch, index, found)
    return best


def fold_tile(queries: Array, tile: Rows, best: Neighbors, p: float) -> Neighbors:
    # Only very long lists come here, and a shortlist would spare them little.
    distances = pair_distances(queries, tile.points, None, p)
    numbers = namespace(queries).broadcast_to(tile.numbers, distances.shape)
    return portable.merge(best, distances, numbers)


def smallest_entries(distances: Array, k: int) -> Neighbors:
    if k > LONGEST_LIST:
        return unwrap(portable.smallest_entries)(distances, k)
    best = portable.nothing_yet(distances, k)
    launch_warps(neighbor_search.fold_entries, len(distances), distances, best)
    return best


def pair_distances(queries: Array, points: Array, positions: Array | None, p: float) -> Array:
    xp = namespace(queries)
    shape = (len(queries), len(points)) if positions is None else positions.shape
    chosen = xp.empty((0, 0), dtype=xp.int64) if positions is None else contiguous(positions)
    distances, columns = xp.empty(shape, dtype=xp.float64), contiguous(points.T)
    launch_threads(_measure, distances.size, _as_queries(queries, p), columns, chosen, distances)
    return distances


@kernel
def _measure(queries: Queries, columns: Array, positions: Array, distances: Array) -> None:
    width = distances.shape[1] + 0
    query, place = grid_index() // width, grid_index() % width
    if query < len(distances):
        row = positions[query, place] if len(positions) > 0 else place
        distances[query, place] = distance_to(queries, query, columns, columns, row, False)


def _products_keep_float32() -> bool:
    """CUPY_TF32 has cuBLAS round its operands to 11 bits, which `norm_share` does not allow for."""
    return os.environ.get("CUPY_TF32", "0") in ("", "0")


def _shortlist(queries: Queries, index: Index, best: Neighbors) -> None:
    """Search by tiles of lower bounds, each written once by cuBLAS and read once."""
    factors = _factors(queries.points, index.rows, of_queries=True)
    cells = tiles.product_cells(factors)
    height = min(len(factors), _QUERIES_A_TILE, math.isqrt(cells))
    width = max(1, cells // height // LANES) * LANES
    for start, stop in spans(len(factors), height):
        batch, found = queries._replace(points=queries.points[start:stop]), _some(best, start, stop)
        for first, last in spans(len(index.factors), width):
            bounds = factors[start:stop] @ index.factors[first:last].T
            launch_warps(
                neighbor_search.fold_bounds, len(bounds), batch, index, bounds, first, found
            )
            del bounds  # The pool hands the same memory to the next tile.


def _factors(points: Array, rows: Rows, *, of_queries: bool) -> Array:
    """Return (-2q, s|q|², 1) or (x, 1, s|x|²), whose product is the bound of `norm_share`."""
    xp, (count, features) = namespace(points), points.shape
    # Zeros fill each row to a multiple of 16 bytes, for cuBLAS's aligned kernels.
    factors = xp.zeros((count, (features + 5) // 4 * 4), dtype=xp.float32)
    norm, one = (features, features + 1) if of_queries else (features + 1, features)
    factors[:, one] = 1
    for start, stop in spans(count, tiles.tile_cells(points) // features):
        coarse = portable.coarse(points[start:stop], rows)
        factors[start:stop, :features] = -2 * coarse if of_queries else coarse
        factors[start:stop, norm] = portable.norm_share(features) * xp.sum(coarse * coarse, axis=1)
    return factors


def _boxes(columns: Array) -> Boxes:
    xp = namespace(columns)
    lows, highs = [_extremes(xp.min, columns)], [_extremes(xp.max, columns)]
    while lows[-1].shape[1] > LANES:
        lows.append(_extremes(xp.min, lows[-1]))
        highs.append(_extremes(xp.max, highs[-1]))
    starts = itertools.accumulate((level.shape[1] for level in lows), initial=0)
    level_starts = xp.asarray(list(starts), dtype=xp.int64)
    all_lows, all_highs = (contiguous(xp.concat(side, axis=1)) for side in (lows, highs))
    return Boxes(all_lows, all_highs, level_starts)


def _extremes(extreme: Callable[..., Array], columns: Array) -> Array:
    """Reduce each run of 32 columns to one."""
    xp, (features, count) = namespace(columns), columns.shape
    whole = count - count % LANES
    parts = [xp.reshape(columns[:, :whole], (features, whole // LANES, LANES))]
    parts.append(columns[:, None, whole:])
    return xp.concat([extreme(part, axis=2) for part in parts if part.size], axis=1)


def _as_queries(points: Array, p: float) -> Queries:
    return Queries(contiguous(to_float(points)), float(p), portable.safe_gap(p))


def _some(best: Neighbors, start: int, stop: int) -> Neighbors:
    return Neighbors(best.distances[start:stop], best.numbers[start:stop])
