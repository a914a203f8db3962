"""The nearest-neighbour search on SIMD lanes.

Coarse rows are stored in panels of shape (features, WIDTH): one row a lane. The boxes around WIDTH
panels form a panel of their own, and so on up to a single root:

    level 1    [ box of panels 0..63 | box of panels 64..127 | ... ]
    level 0    [ box of panel 0 | box of panel 1 | ... ]  [ box of panel 64 | ... ]
    panels     [ row 0 | row 1 | ... | row 63 ]  [ row 64 | ... ]

A query either walks down from the root, nearest box first, or scans every panel together with
other queries. Either way, a row whose coarse total is within the query's limit gets its exact
distance and is offered to a heap of the k best.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cpu import lanes
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.heaps import offer, sort_heap
from gpureg.ops.cpu.intrinsics import pointer, prefetch
from gpureg.ops.cpu.lanes import any_within, filled, find, load, lowest, store, with_lane
from gpureg.ops.portable.nearest import (
    COARSE_LIMIT,
    EPS32,
    NO_ROW,
    UNDERFLOW,
    Neighbors,
    Rows,
    norm_share,
    safe_gap,
)
from gpureg.ops.portable.tiles import spans
from gpureg.ops.primitives import maximum
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)

WIDTH = lanes.BYTES // 4
_NO_LIMIT = float(np.finfo(np.float32).max)
# Higher powers leave float32's range too soon. The largest gap bounds their distances well.
_HIGHEST_COARSE_ORDER = 12
_PROBES = 8
# A walk pays more for each panel than a scan, which shares it among many queries.
_MOST_PANELS_WALKED = 0.3


class _Index(NamedTuple):
    points: Array
    numbers: Array
    centre: Array
    scale: float
    panels: Array  # (panels, features, WIDTH) float32
    boxes: Array  # (panels of boxes, 2, features, WIDTH) float32: lows and highs, level by level
    level_starts: Array  # where each level begins in `boxes`, then where the last one ends


class _Search(NamedTuple):
    """One task's queries and their progress."""

    queries: Array  # (m, features) float64
    coarse: Array  # (m, features) float32
    slack: Array  # (m,) how much rounding the coordinates can lengthen a distance
    norms: Array  # (m,) float32: `norm_share` of the squared length
    limits: Array  # (m,) float32: the largest coarse total that a neighbour can have
    distances: Array  # (m, k) heaps
    numbers: Array
    path: Array  # (levels,) in a walk, the panel of boxes being visited at each level
    pending: Array  # (levels, WIDTH) their totals, with infinity for boxes that are done
    p: float
    coarse_p: float
    safe_gap: float
    norm_share: float


def index_rows(points: Array, rows: Rows) -> _Index:
    features = points.shape[1]
    counts = [-(-len(points) // WIDTH)]
    while len(counts) == 1 or counts[-1] > 1:
        counts.append(-(-counts[-1] // WIDTH))
    starts = np.cumsum([0, *counts[1:]])
    panels = lanes.aligned_empty((counts[0], features, WIDTH), np.float32)
    boxes = lanes.aligned_empty((starts[-1], 2, features, WIDTH), np.float32)
    # Spare lanes hold inside-out boxes, which are far from everything and widen no parent.
    boxes[:, 0], boxes[:, 1] = 2 * COARSE_LIMIT, -2 * COARSE_LIMIT
    index = _Index(*rows, panels, boxes, starts)
    parts = even_ranges(counts[0], thread_count(points.size))
    parallel_map(lambda part: _fill_panels(index, *part), parts)
    for level in range(1, len(starts) - 1):
        below, children = boxes[starts[level - 1] : starts[level]], np.arange(counts[level])
        parents, lane = starts[level] + children // WIDTH, children % WIDTH
        boxes[parents, 0, :, lane] = below[:, 0].min(axis=2)
        boxes[parents, 1, :, lane] = below[:, 1].max(axis=2)
    return index


def nearest_rows(queries: Array, index: _Index, k: int, p: float, skip: bool | None) -> Neighbors:
    count, features = queries.shape
    found = Neighbors(np.empty((count, k)), np.empty((count, k), np.int64))
    coarse_p = p if p <= _HIGHEST_COARSE_ORDER else math.inf
    levels = len(index.level_starts) - 1

    def search(rows: slice, walk: bool) -> Any:
        batch = np.array(queries[rows], np.float64)
        state = _Search(
            queries=batch,
            coarse=np.empty(batch.shape, np.float32),
            slack=np.empty(len(batch)),
            norms=np.empty(len(batch), np.float32),
            limits=np.empty(len(batch), np.float32),
            distances=found.distances[rows],
            numbers=found.numbers[rows],
            path=np.empty(levels, np.int64),
            pending=lanes.aligned_empty((levels, WIDTH), np.float32),
            p=p,
            coarse_p=coarse_p,
            safe_gap=safe_gap(p),
            norm_share=norm_share(features),
        )
        return _search(index, state, walk)

    # A few walks show how many panels a query opens on this data.
    probes = min(count, _PROBES)
    opened = search(slice(0, probes), skip is not False) / probes
    walk = opened <= _MOST_PANELS_WALKED * len(index.panels) if skip is None else skip
    steps = 4 * features * (opened if walk else len(index.panels)) + 100 * k
    # Scanned queries share each panel while it is in the cache; no task may outlast a Ctrl-C.
    threads = thread_count(steps * (count - probes))
    batch = min(4096 if walk else 256, 2e8 / steps, count / (4 * threads - 3))
    tasks = [
        slice(probes + a, probes + b) for a, b in spans(count - probes, int(batch // 4 + 1) * 4)
    ]
    parallel_map(lambda rows: search(rows, walk), tasks)
    return found


def smallest_entries(distances: Array, k: int) -> Neighbors:
    shape = (len(distances), k)
    found = Neighbors(np.full(shape, np.inf), np.full(shape, NO_ROW))
    tasks = [slice(*span) for span in spans(shape[0], (1 << 20) // distances.shape[1])]
    parallel_map(lambda rows: _smallest(distances[rows], *(part[rows] for part in found)), tasks)
    return found


@kernel
def _smallest(matrix: Array, distances: Array, numbers: Array) -> None:
    for query in range(len(matrix)):
        for column in range(matrix.shape[1]):
            offer(distances[query], numbers[query], np.float64(matrix[query, column]), column)
        sort_heap(distances[query], numbers[query])


@inline
def _coarse(index: _Index, value: float, feature: int) -> Array:
    shifted = (value - index.centre[feature]) * index.scale
    return np.float32(max(min(shifted, COARSE_LIMIT), -COARSE_LIMIT))


@kernel
def _fill_panels(index: _Index, start: int, stop: int) -> None:
    count, features = index.points.shape
    for panel in range(start, stop):
        for lane in range(WIDTH):
            # Spare lanes repeat the last row, which leaves the box as it is.
            point = index.points[min(panel * WIDTH + lane, count - 1)]
            for feature in range(features):
                index.panels[panel, feature, lane] = _coarse(index, point[feature], feature)
        for feature in range(features):
            values = load(index.panels, (panel * features + feature) * WIDTH)
            index.boxes[panel // WIDTH, 0, feature, panel % WIDTH] = lowest(values)
            index.boxes[panel // WIDTH, 1, feature, panel % WIDTH] = lanes.highest(values)


@kernel
def _search(index: _Index, search: _Search, walk: bool) -> int:
    """Fill the search's heaps and sort them. Return the number of panels opened."""
    count = len(search.queries)
    for query in range(count):
        _begin(index, search, query)
    # A constant order gives the common cases loops of their own, which LLVM does not do unasked.
    if search.coarse_p == 2:
        opened = _visit(index, search, walk, 2.0)
    elif search.coarse_p == 1:
        opened = _visit(index, search, walk, 1.0)
    else:
        opened = _visit(index, search, walk, search.coarse_p)
    for query in range(count):
        sort_heap(search.distances[query], search.numbers[query])
    return opened


@inline
def _visit(index: _Index, search: _Search, walk: bool, p: float) -> int:
    if not walk:
        _scan(index, search, p)
        return len(search.queries) * len(index.panels)
    opened = 0
    for query in range(len(search.queries)):
        opened += _walk(index, search, query, p)
    return opened


@inline
def _begin(index: _Index, search: _Search, query: int) -> None:
    length = norm = 0.0
    for feature in range(search.queries.shape[1]):
        search.coarse[query, feature] = _coarse(index, search.queries[query, feature], feature)
        length += abs(search.coarse[query, feature])
        norm += np.float64(search.coarse[query, feature]) ** 2
    search.norms[query] = norm * search.norm_share
    search.slack[query] = 2 * EPS32 * length + UNDERFLOW
    search.limits[query] = _NO_LIMIT
    for place in range(search.distances.shape[1]):
        search.distances[query, place] = np.inf
        search.numbers[query, place] = NO_ROW


@inline
def _limit(index: _Index, search: _Search, query: int, p: float) -> float:
    """Return the largest coarse total of a row that is no farther than the k-th best.

    Let u = EPS32 / 2, and r be a row's true distance from q in coarse units. Rounding moves q by
    at most u|q| and the row by at most u(|q| + r), so their coarse distance is at most
    (1 + u)r + 2u|q|. Each gap and its power then add 2u, and the sum du. All of that is doubled.
    """
    margin = 1 + (search.queries.shape[1] + 6) * EPS32
    radius = search.distances[query, 0] * index.scale * margin + search.slack[query]
    return min(rules.add_gap(0.0, radius, p) + UNDERFLOW, _NO_LIMIT)


@inline
def _add_gaps(totals: Any, gaps: Any, p: float) -> Any:
    """Add signed gaps to coarse totals, as `rules.add_gap` would, or a little less."""
    if p == 2:
        return totals + gaps * gaps
    if p == 1:
        return totals + abs(gaps)
    if p == np.inf:
        return maximum(totals, abs(gaps))
    return totals + lanes.power_from_below(abs(gaps), p)


@inline
def _row_totals(panels: Array, panel: int, query: Array, p: float) -> Any:
    # Two running totals, so that each addition need not wait for the one before.
    totals = others = filled(panels, 0)
    for feature in range(len(query)):
        values = load(panels, (panel * len(query) + feature) * WIDTH)
        totals, others = others, _add_gaps(totals, values - query[feature], p)
    return maximum(totals, others) if p == np.inf else totals + others


@inline
def _box_totals(boxes: Array, panel: int, query: Array, p: float) -> Any:
    totals = filled(boxes, 0)
    for feature in range(len(query)):
        lows = load(boxes, (2 * panel * len(query) + feature) * WIDTH)
        highs = load(boxes, ((2 * panel + 1) * len(query) + feature) * WIDTH)
        outside = maximum(lows - query[feature], query[feature] - highs)
        totals = _add_gaps(totals, maximum(outside, 0), p)
    return totals


@inline
def _exact_distance(query: Array, point: Array, p: float, safe_gap: float) -> Array:
    total = 0.0
    for feature in range(len(query)):
        total = rules.add_gap(total, abs(query[feature] - point[feature]), p)
    distance = rules.distance_from_total(total, p)
    # The largest gap lies between distance / features and the distance, so it is seldom needed.
    if 2 * len(query) < distance * safe_gap and 2 * distance < safe_gap:
        return distance
    largest = total = 0.0
    for feature in range(len(query)):
        largest = max(largest, abs(query[feature] - point[feature]))
    if not rules.needs_rescaling(largest, safe_gap):
        return distance
    for feature in range(len(query)):
        total = rules.add_gap(total, abs(query[feature] - point[feature]) / largest, p)
    return rules.distance_from_total(total, p) * largest


@inline
def _open_panel(index: _Index, search: _Search, query: int, panel: int, p: float) -> None:
    """Offer the query every row of a panel that is within its limit, nearest first."""
    totals = _row_totals(index.panels, panel, search.coarse[query], p)
    distances, numbers = search.distances[query], search.numbers[query]
    exact_p = search.p if p == np.inf else p
    while any_within(totals, search.limits[query]):
        lane = find(totals, lowest(totals))
        totals = with_lane(totals, lane, np.inf)
        row = panel * WIDTH + lane
        # Among many copies of the query, the row number alone rules most of them out.
        if row < len(index.numbers) and (distances[0] > 0 or index.numbers[row] < numbers[0]):
            number, point = index.numbers[row], index.points[row]
            distance = _exact_distance(search.queries[query], point, exact_p, search.safe_gap)
            offer(distances, numbers, distance, number)
            search.limits[query] = _limit(index, search, query, p)


@inline
def _walk(index: _Index, search: _Search, query: int, p: float) -> int:
    """Open the panels whose boxes are within the query's limit, and return how many there were."""
    path, pending = search.path, search.pending
    level, child, opened = len(path), 0, 0
    while True:
        if level == 0:
            if child < len(index.panels):
                _open_panel(index, search, query, child, p)
                opened += 1
        elif child < index.level_starts[level] - index.level_starts[level - 1]:
            level -= 1
            path[level], panel = child, index.level_starts[level] + child
            totals = _box_totals(index.boxes, panel, search.coarse[query], p)
            store(pending, level * WIDTH, totals)
        while not any_within(load(pending, level * WIDTH), search.limits[query]):
            level += 1
            if level == len(path):
                return opened
        totals = load(pending, level * WIDTH)
        lane = find(totals, lowest(totals))
        store(pending, level * WIDTH, with_lane(totals, lane, np.inf))
        child = path[level] * WIDTH + lane


@inline
def _scan(index: _Index, search: _Search, p: float) -> None:
    count, panels = len(search.queries), len(index.panels)
    # In stored order the rows would keep getting nearer, and each would enter the heap.
    stride = int(0.618 * panels) + 1
    while math.gcd(stride, panels) > 1:
        stride += 1
    for step in range(panels):
        panel, following = step * stride % panels, (step + 1) * stride % panels
        norms = _half_norms(index.panels, panel) * search.norm_share
        for first in range(0, count, 4):
            _fetch_ahead(index, panel, following, first // 4 % WIDTH)
            near = 15
            if first + 4 <= count:
                near = _near_four(index.panels, panel, norms, search, first, p)
            if near:
                for query in range(first, min(first + 4, count)):
                    if near >> (query - first) & 1:
                        _open_panel(index, search, query, panel, p)


@inline
def _fetch_ahead(index: _Index, panel: int, following: int, lane: int) -> None:
    """Start loading one exact row of this panel, and as much of the next panel."""
    features = index.points.shape[1]
    prefetch(pointer(index.numbers), panel * WIDTH + lane)
    for cell in range(lane * features, (lane + 1) * features, 16):
        prefetch(pointer(index.points), panel * WIDTH * features + cell)
        prefetch(pointer(index.panels), following * WIDTH * features + cell)


@inline
def _half_norms(panels: Array, panel: int) -> Any:
    norms = filled(panels, 0)
    for feature in range(panels.shape[1]):
        values = load(panels, (panel * panels.shape[1] + feature) * WIDTH)
        norms = norms + values * values
    return norms * 0.5


@inline
def _near_four(panels: Array, panel: int, norms: Any, search: _Search, first: int, p: float) -> Any:
    """Return a bit for each of four queries that may have a row of the panel within its limit.

    For p = 2 this is a tile of the matrix product, which takes half the steps that gaps take:
    |x|²/2 - q·x is held against (limit - |q|²)/2, with both norms shrunk to `norm_share`.
    """
    features, coarse = panels.shape[1], search.coarse
    a, b, c, d = coarse[first], coarse[first + 1], coarse[first + 2], coarse[first + 3]
    to_a = to_b = to_c = to_d = norms if p == 2 else filled(panels, 0)
    for feature in range(features):
        values = load(panels, (panel * features + feature) * WIDTH)
        to_a = _scan_feature(to_a, values, a[feature], p)
        to_b = _scan_feature(to_b, values, b[feature], p)
        to_c = _scan_feature(to_c, values, c[feature], p)
        to_d = _scan_feature(to_d, values, d[feature], p)
    near = _is_near(to_a, search, first, p) + 2 * _is_near(to_b, search, first + 1, p)
    return (
        near + 4 * _is_near(to_c, search, first + 2, p) + 8 * _is_near(to_d, search, first + 3, p)
    )


@inline
def _scan_feature(totals: Any, values: Any, value: float, p: float) -> Any:
    return totals - values * value if p == 2 else _add_gaps(totals, values - value, p)


@inline
def _is_near(totals: Any, search: _Search, query: int, p: float) -> Any:
    limit = search.limits[query]
    return any_within(totals, (limit - search.norms[query]) * np.float32(0.5) if p == 2 else limit)
