"""The nearest-neighbour ops: they choose between walking and scanning, and share out the work."""

import math

import numpy as np

from gpureg.ops.cpu.compiler import kernel
from gpureg.ops.cpu.heaps import offer, sort_heap
from gpureg.ops.cpu.panel_search import Method, exact_distance, search_batch
from gpureg.ops.cpu.panels import WIDTH, Index, build_index
from gpureg.ops.portable.nearest import (
    NO_ROW,
    Neighbors,
    Rows,
    merge,
    norm_share,
    nothing_yet,
    safe_gap,
)
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

_MOST_PROBES = 8
_QUERIES_PER_PROBE = 512
# Rows measured for each neighbour found.
_MANY_TIES = 10
# In nanoseconds. A task must not keep Ctrl-C waiting.
_LONGEST_TASK = 1e8
# Raising each gap to a general power takes about this many times as long.
_POWER_COST = 10
# Unindexed rows are laid out this many values at a time, which then stay in the cache.
_CHUNK_VALUES, _LEAST_CHUNK_ROWS = 1 << 19, 2048
# Only for these orders are the coarse bounds tight.
_PLAIN_ORDERS = (1, 2, math.inf)


def index_rows(points: Array, rows: Rows) -> Index:
    return build_index(rows)


def index_pays(like: Array, shape: tuple[int, int], calls: int, queries: int) -> bool:
    rows, features = shape
    layout = 5e4 + rows * features
    sorting = 1e5 + rows * (6 * math.log2(1 + rows / WIDTH) + 2 * features)
    return calls * layout + queries * rows / WIDTH * _panel_cost(features) > layout + sorting


def copy_rows(X: Array, numbers: Array | None) -> Array:
    copy = np.empty((len(X if numbers is None else numbers), X.shape[1]), X.dtype)

    def fill(part: tuple[int, int]) -> None:
        rows = slice(*part)
        if numbers is None:
            copy[rows] = X[rows]
        else:  # In its default mode, `take` writes to a buffer first.
            X.take(numbers[rows], 0, copy[rows], "clip")

    parallel_map(fill, even_ranges(len(copy), thread_count(copy.size / 4)))
    return copy


def search_unindexed(queries: Array, rows: Rows, k: int, p: float) -> Neighbors:
    count, features = rows.points.shape
    step = max(_CHUNK_VALUES // features, _LEAST_CHUNK_ROWS)
    if count <= step or p not in _PLAIN_ORDERS:
        return nearest_rows(queries, build_index(rows), k, p, False)
    queries = np.array(queries, np.float64, order="C")

    def search(part: tuple[int, int]) -> Neighbors:
        heaps = nothing_yet(queries, k)
        for start in range(*part, step):
            chunk = slice(start, min(start + step, part[1]))
            index = build_index(
                rows._replace(points=rows.points[chunk], numbers=rows.numbers[chunk])
            )
            # A query whose guess fails starts again, so only the first chunk may guess.
            sampled = _panels_to_sample(index, k, p) if start == part[0] else 0
            method = Method(p, safe_gap(p), norm_share(features), False, sampled, folds=True)
            search_batch(index, queries, method, heaps)
        return heaps

    found = parallel_map(search, even_ranges(count, thread_count(rows.points.size)))
    distances, numbers = (np.concat(parts, axis=1) for parts in zip(*found, strict=True))
    return merge(nothing_yet(queries, k), distances, numbers)


def nearest_rows(queries: Array, index: Index, k: int, p: float, skip: bool | None) -> Neighbors:
    count, features = queries.shape
    found = Neighbors(np.empty((count, k)), np.empty((count, k), np.int64))
    sampled_panels = _panels_to_sample(index, k, p) if count >= 4 else 0

    def search(rows: slice, walk: bool) -> tuple[int, int]:
        method = Method(p, safe_gap(p), norm_share(features), walk, 0 if walk else sampled_panels)
        part = found if count == 1 else Neighbors(found.distances[rows], found.numbers[rows])
        return search_batch(index, np.array(queries[rows], np.float64, order="C"), method, part)

    # A few queries show how much work one is on this data. Scanned queries go four at a time.
    probes = min(_MOST_PROBES, 1 + count // _QUERIES_PER_PROBE)
    if skip is False:
        # Even if it measured every row, a short search would not keep Ctrl-C waiting.
        is_short = count * index.points.size < _LONGEST_TASK * 4 and p in _PLAIN_ORDERS
        probes = 0 if is_short and count > 4 else min(4, count)
    opened, measured = 0.0, float(k)
    if probes:
        work = search(slice(0, probes), skip is not False)
        if probes == count:
            return found
        opened, measured = work[0] / probes, work[1] / probes
    # Many rows tie where the features are discrete, and then the queries often repeat too.
    if measured > _MANY_TIES * k:
        whole = np.ascontiguousarray(queries).view(f"V{features * queries.itemsize}")[:, 0]
        _, distinct, copies = np.unique(whole, return_index=True, return_inverse=True)
        if len(distinct) < count:
            found = nearest_rows(queries[distinct], index, k, p, skip)
            return Neighbors(found.distances[copies], found.numbers[copies])
    walk_cost, scan_cost = _costs(index, k, opened, measured, sampled_panels)
    walk = walk_cost < scan_cost if skip is None else skip
    cost = (walk_cost if walk else scan_cost) * (1 if p in _PLAIN_ORDERS else _POWER_COST)
    # Scanned queries share each panel while it is in the cache, so a scan wants few tasks.
    threads = thread_count(cost * (count - probes))
    size = min(count / (4 * threads - 3), 4096) if walk else min(count / threads, 1024)
    size = min(size, _LONGEST_TASK / cost, tile_cells(queries) / features)
    batches = spans(count - probes, 4 * math.ceil(size / 4))
    tasks = [slice(probes + start, probes + stop) for start, stop in batches]
    parallel_map(lambda rows: search(rows, walk), tasks)
    return found


# The cost model is in nanoseconds a query. It is rough, and can change only the speed.


def _costs(
    index: Index, k: int, opened: float, measured: float, sampled: int
) -> tuple[float, float]:
    """Return the costs of a walk and of a scan, from a walk's panels and exact distances."""
    panels, features, _ = index.panels.shape
    # A walk fetches each panel for one query, and slows once the panels outgrow a core's cache.
    per_panel = 20 + features * (1.5 if index.panels.nbytes < 1 << 20 else 3)
    walk = opened * per_panel + measured * _row_cost(features, k)
    # A scan's heap takes in k rows, or all that tie, for each e-fold in the rows seen.
    seen = sampled * WIDTH or k
    offered = max(k, measured - 4 * k) * (1 + math.log(len(index.points) / seen))
    return walk, (panels + sampled) * _panel_cost(features) + offered * _row_cost(features, k)


def _panels_to_sample(index: Index, k: int, p: float) -> int:
    """Return the size of sample at which one more panel costs what it saves in heap work."""
    panels, features, _ = index.panels.shape
    sampled = min(int(k * _row_cost(features, k) / _panel_cost(features)), panels - 1)
    return sampled if p in _PLAIN_ORDERS and sampled * WIDTH >= 2 * k else 0


def _panel_cost(features: int) -> float:
    return 2.5 + features / 3


def _row_cost(features: int, k: int) -> float:
    return 30 + 1.5 * features + 5 * math.log2(k)


def unit_rows(X: Array) -> Array:
    directions, origin = np.empty((len(X), X.shape[1] + 1)), np.zeros(X.shape[1])
    tasks = [slice(*part) for part in even_ranges(len(X), thread_count(X.size))]
    parallel_map(lambda rows: _normalise(X[rows], origin, safe_gap(2), directions[rows]), tasks)
    return directions


def smallest_entries(distances: Array, k: int) -> Neighbors:
    shape = (len(distances), k)
    found = Neighbors(np.full(shape, np.inf), np.full(shape, NO_ROW))
    tasks = [slice(*span) for span in spans(shape[0], (1 << 20) // distances.shape[1])]
    parallel_map(lambda rows: _smallest(distances[rows], *(part[rows] for part in found)), tasks)
    return found


def mean_targets(targets: Array, numbers: Array, lowest: Array, highest: Array) -> Array:
    means = np.empty((len(numbers), targets.shape[1]))
    _average(targets, np.ascontiguousarray(numbers), lowest, highest, means)
    return means


@kernel
def _average(targets: Array, numbers: Array, lowest: Array, highest: Array, means: Array) -> None:
    for query in range(len(numbers)):
        for column in range(len(lowest)):
            total = 0.0
            for place in range(numbers.shape[1]):
                total += targets[np.uint64(numbers[query, place]), column]
            mean = total / numbers.shape[1]
            means[query, column] = min(max(mean, lowest[column]), highest[column])


@kernel
def _normalise(X: Array, origin: Array, safe_gap: float, directions: Array) -> None:
    for row in range(len(X)):
        length = exact_distance(origin, X[row], 2.0, safe_gap)
        for feature in range(len(origin)):
            directions[row, feature] = X[row, feature] / (length if length > 0 else 1.0)
        directions[row, len(origin)] = length == 0


@kernel
def _smallest(matrix: Array, distances: Array, numbers: Array) -> None:
    for query in range(len(matrix)):
        for column in range(matrix.shape[1]):
            offer(distances[query], numbers[query], np.float64(matrix[query, column]), column)
        sort_heap(distances[query], numbers[query])
