"""The nearest-neighbour ops: they choose between walking and scanning, and share out the work."""

import math
from typing import Any

import numpy as np

from gpureg.ops.cpu import lanes
from gpureg.ops.cpu.compiler import kernel
from gpureg.ops.cpu.heaps import offer, sort_heap
from gpureg.ops.cpu.panel_search import Batch, exact_distance, search_batch
from gpureg.ops.cpu.panels import WIDTH, Index, build_index
from gpureg.ops.portable.nearest import NO_ROW, Neighbors, Rows, norm_share, safe_gap
from gpureg.ops.portable.tiles import spans
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

# Higher powers leave float32's range too soon. The largest gap bounds their distances well.
_HIGHEST_COARSE_ORDER = 12
_MOST_PROBES = 8
_CELLS_PER_NEIGHBOR = 4
# In nanoseconds. A task must not keep Ctrl-C waiting.
_LONGEST_TASK = 1e8
# Raising each gap to a general power takes about this many times as long.
_POWER_COST = 10


def index_rows(points: Array, rows: Rows) -> Index:
    return build_index(rows)


def nearest_rows(queries: Array, index: Index, k: int, p: float, skip: bool | None) -> Neighbors:
    count, features = queries.shape
    found = Neighbors(np.empty((count, k)), np.empty((count, k), np.int64))
    coarse_p = p if p <= _HIGHEST_COARSE_ORDER else math.inf
    levels = len(index.level_starts) - 1

    sampled_panels = _panels_to_sample(index, k, p)

    def search(rows: slice, walk: bool) -> Any:
        batch = np.array(queries[rows], np.float64)
        cells = 0 if walk else WIDTH * math.ceil(_CELLS_PER_NEIGHBOR * k / WIDTH)
        state = Batch(
            queries=batch,
            coarse=np.empty(batch.shape, np.float32),
            slack=np.empty(len(batch)),
            norms=np.empty(len(batch), np.float32),
            limits=np.empty(len(batch), np.float32),
            guesses=np.empty(len(batch), np.float32),
            minima=np.full((len(batch), cells), np.inf, np.float32),
            cell_order=np.empty(cells, np.int64),
            distances=found.distances[rows],
            numbers=found.numbers[rows],
            path=np.empty(levels, np.int64),
            pending=lanes.aligned_empty((levels, WIDTH), np.float32),
            work=np.zeros(2, np.int64),
            sampled_panels=sampled_panels,
            p=p,
            coarse_p=coarse_p,
            safe_gap=safe_gap(p),
            norm_share=norm_share(features),
        )
        search_batch(index, state, walk)
        return state.work

    # A few walks show how much work a query is on this data.
    probes = min(_MOST_PROBES, 1 + count // 64)
    opened, measured = search(slice(0, probes), skip is not False) / probes
    if probes == count:
        return found
    walk_cost, scan_cost = _costs(index, k, opened, measured, sampled_panels)
    walk = walk_cost < scan_cost if skip is None else skip
    cost = (walk_cost if walk else scan_cost) * (1 if p in (1, 2, math.inf) else _POWER_COST)
    # Scanned queries share each panel while it is in the cache, so a scan wants few tasks.
    threads = thread_count(cost * (count - probes))
    size = min(count / (4 * threads - 3), 4096) if walk else min(count / threads, 256)
    batches = spans(count - probes, 4 * math.ceil(min(size, _LONGEST_TASK / cost) / 4))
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
    # Other orders have bounds too loose to guess from.
    return sampled if p in (1, 2, math.inf) and sampled * WIDTH >= 2 * k else 0


def _panel_cost(features: int) -> float:
    return 2 + features / 2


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
