"""The search kernel.

A query either walks down the boxes from the root, nearest first, or scans every panel together with
other queries. Either way, a row whose coarse total is within the query's limit gets its exact
distance and is offered to a heap of the k best.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cpu import lanes, products
from gpureg.ops.cpu.compiler import inline, kernel, subroutine, use_rules
from gpureg.ops.cpu.heaps import offer, sort_heap
from gpureg.ops.cpu.intrinsics import pointer, prefetch
from gpureg.ops.cpu.lanes import any_within, filled, find, load, lowest, store, with_lane
from gpureg.ops.cpu.panels import WIDTH, Index, to_coarse
from gpureg.ops.cpu.quickselect import quickselect
from gpureg.ops.portable.nearest import EPS32, NO_ROW, UNDERFLOW, Neighbors
from gpureg.ops.primitives import maximum
from gpureg.typing import Array

use_rules(rules)

_NO_LIMIT = float(np.finfo(np.float32).max)
# Higher powers leave float32's range too soon. The largest gap bounds their distances well.
_HIGHEST_COARSE_ORDER = 12
_CELLS_PER_NEIGHBOR = 4
# If a product lets more rows of a panel through, the sharper bound from gaps is worth its time.
_FEW_ROWS = 2
# A scan fetches exact rows up to this wide in case they are needed, and others once they are.
_NARROW_ROW = 64


class Method(NamedTuple):
    """How to search."""

    p: float
    safe_gap: float
    norm_share: float
    walk: bool
    sampled_panels: int  # how many panels a scan looks at to make its guesses
    folds: bool = False  # whether a scan adds to the heaps it is given, and leaves them unsorted
    caution: float = 1.002  # a scan multiplies its guesses by this


class Batch(NamedTuple):
    """One task's queries and their progress."""

    method: Method
    queries: Array  # (m, features) float64
    distances: Array  # (m, k) heaps
    numbers: Array
    coarse: Array  # (m, features) float32
    slack: Array  # (m,) how much rounding the coordinates can lengthen a distance
    norms: Array  # (m,) float32: `norm_share` of the squared length
    limits: Array  # (m,) float32: the largest coarse total that a neighbour can have
    guesses: Array  # (m,) float32: the limits before any row is measured
    pairs: Array  # (m, features / 2) int32, in a scan at p = 2: the queries as integers
    units: Array  # (m,) float32: their units
    panel_pairs: Array  # (features / 2 × WIDTH,) int32: the panel being scanned, likewise
    minima: Array  # (m, cells) float32, in a scan: the lowest total that fell in each cell
    cell_order: Array  # (cells,) scratch
    path: Array  # (levels,) in a walk, the panel of boxes being visited at each level
    pending: Array  # (levels × WIDTH,) their totals, or infinity once done. A scan keeps 4 here.
    work: Array  # (2,) the panels opened and the exact distances measured so far


# These two allocate, since doing that from Python would take longer than searching for one query.
@functools.partial(kernel, _nrt=True)
def search_batch(index: Index, queries: Array, method: Method, found: Neighbors) -> tuple[int, int]:
    """Fill in `found`, and return the panels opened and the exact distances measured."""
    (count, features), levels = queries.shape, len(index.level_starts) - 1
    cells = -(-_CELLS_PER_NEIGHBOR * found.numbers.shape[1] // WIDTH) * WIDTH
    cells, halves = cells if method.sampled_panels else 0, (features + 1) // 2
    batch = Batch(
        method=method,
        queries=queries,
        distances=found.distances,
        numbers=found.numbers,
        coarse=np.empty((count, features), np.float32),
        slack=np.empty(count),
        norms=np.empty(count, np.float32),
        limits=np.empty(count, np.float32),
        guesses=np.empty(count, np.float32),
        pairs=np.empty((count, halves), np.int32),
        units=np.empty(count, np.float32),
        panel_pairs=_aligned(np.empty((halves + 1) * WIDTH, np.int32)),
        minima=np.empty((count, cells), np.float32),
        cell_order=np.empty(cells, np.int64),
        path=np.empty(levels, np.int64),
        pending=_aligned(np.empty((levels + 4) * WIDTH, np.float32)),
        work=np.empty(2, np.int64),
    )
    return _search(index, batch)


@functools.partial(subroutine, _nrt=True)
def _aligned(roomy: Array) -> Array:
    """Drop the start of an array of 4-byte items, up to the first cache line."""
    return roomy[-np.int64(roomy.ctypes.data) % 64 // 4 :]


@subroutine
def _search(index: Index, batch: Batch) -> tuple[int, int]:
    p, walk = batch.method.p, batch.method.walk
    batch.work[0] = batch.work[1] = 0
    # A constant order gives the common cases loops of their own, which LLVM does not do unasked.
    if p == 2:
        _visit(index, batch, walk, 2.0)
    elif p == 1:
        _visit(index, batch, walk, 1.0)
    else:
        _visit(index, batch, walk, p if p <= _HIGHEST_COARSE_ORDER else np.inf)
    for query in range(0 if batch.method.folds else len(batch.queries)):
        sort_heap(batch.distances[query], batch.numbers[query])
    return batch.work[0], batch.work[1]


@inline
def _visit(index: Index, batch: Batch, walk: bool, p: float) -> None:
    if not walk:
        for query in range(len(batch.queries)):
            norm = _begin(index, batch, query, batch.method.folds)
            batch.limits[query] = _limit(index, batch, query, p)
            if p == 2:
                batch.units[query] = products.round_row(
                    batch.coarse[query], norm, batch.pairs[query]
                )
        if batch.method.sampled_panels and len(batch.queries) >= 4:
            _guess_limits(index, batch, p)
        _scan(index, batch, p)
    for query in range(len(batch.queries)):
        # A guess is not trusted: it must have been no tighter than the limit now proven.
        if walk or _limit(index, batch, query, p) > batch.guesses[query]:
            _begin(index, batch, query, False)
            _walk(index, batch, query, p)


@inline
def _begin(index: Index, batch: Batch, query: int, keeps_heap: bool) -> float:
    """Set the query's coarse coordinates, and return their squared length."""
    length = norm = 0.0
    for feature in range(batch.queries.shape[1]):
        value = batch.queries[query, feature]
        batch.coarse[query, feature] = to_coarse(value, index.centre[feature], index.scale)
        length += abs(batch.coarse[query, feature])
        norm += np.float64(batch.coarse[query, feature]) ** 2
    batch.norms[query] = norm * batch.method.norm_share
    batch.slack[query] = 2 * EPS32 * length + UNDERFLOW
    batch.limits[query] = batch.guesses[query] = _NO_LIMIT
    for place in range(0 if keeps_heap else batch.distances.shape[1]):
        batch.distances[query, place] = np.inf
        batch.numbers[query, place] = NO_ROW
    return norm


@inline
def _limit(index: Index, batch: Batch, query: int, p: float) -> float:
    """Return the largest coarse total of a row that is no farther than the k-th best.

    Let u = EPS32 / 2, and r be a row's true distance from q in coarse units. Rounding moves q by
    at most u|q| and the row by at most u(|q| + r), so their coarse distance is at most
    (1 + u)r + 2u|q|. Each gap and its power then add 2u, and the sum du. All of that is doubled.
    """
    margin = 1 + (batch.queries.shape[1] + 6) * EPS32
    radius = batch.distances[query, 0] * index.scale * margin + batch.slack[query]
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
def exact_distance(query: Array, point: Array, p: float, safe_gap: float) -> Array:
    """Return the distance that decides."""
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
def _open_panel(index: Index, batch: Batch, query: int, panel: int, totals: Any, p: float) -> None:
    """Offer the query every row of a panel whose total is within its limit, nearest first."""
    distances, numbers = batch.distances[query], batch.numbers[query]
    batch.work[0] += 1
    exact_p = batch.method.p if p == np.inf else p
    while any_within(totals, batch.limits[query]):
        lane = find(totals, lowest(totals))
        totals = with_lane(totals, lane, np.inf)
        row = panel * WIDTH + lane
        if row < len(index.numbers):
            batch.work[1] += 1
            number, point = index.numbers[row], index.points[row]
            if len(point) > _NARROW_ROW:
                for feature in range(0, len(point), 8):
                    prefetch(pointer(point), feature)
                    prefetch(pointer(batch.queries[query]), feature)
            distance = exact_distance(batch.queries[query], point, exact_p, batch.method.safe_gap)
            lowest_copy = index.lowest_copies[panel]
            if lowest_copy >= 0 and not rules.is_nearer(
                distance, lowest_copy, distances[0], numbers[0]
            ):
                return
            offer(distances, numbers, distance, number)
            batch.limits[query] = min(_limit(index, batch, query, p), batch.guesses[query])


@inline
def _walk(index: Index, batch: Batch, query: int, p: float) -> None:
    """Open the panels whose boxes are within the query's limit, nearest box first."""
    path, pending = batch.path, batch.pending
    level, child = len(path), 0
    while True:
        if level == 0:
            if child < len(index.panels):
                totals = _row_totals(index.panels, child, batch.coarse[query], p)
                _open_panel(index, batch, query, child, totals, p)
        elif child < index.level_starts[level] - index.level_starts[level - 1]:
            level -= 1
            path[level], panel = child, index.level_starts[level] + child
            totals = _box_totals(index.boxes, panel, batch.coarse[query], p)
            store(pending, level * WIDTH, totals)
        while not any_within(load(pending, level * WIDTH), batch.limits[query]):
            level += 1
            if level == len(path):
                return
        totals = load(pending, level * WIDTH)
        lane = find(totals, lowest(totals))
        store(pending, level * WIDTH, with_lane(totals, lane, np.inf))
        child = path[level] * WIDTH + lane


@inline
def _scan(index: Index, batch: Batch, p: float) -> None:
    count, panels = len(batch.queries), len(index.panels)
    stride = _scattering_stride(panels)
    for step in range(panels):
        panel, following = step * stride % panels, (step + 1) * stride % panels
        sizes = _prepare(index, batch, panel, p)
        for first in range(0, count, 4):
            if first < 4 * WIDTH:
                _fetch_ahead(index, panel, following, first // 4)
            near, is_whole = 15, first + 4 <= count
            if is_whole:
                a, b, c, d = four = _four_totals(index, batch, panel, sizes, first, p)
                near = _is_near(a, batch, first, p) + 2 * _is_near(b, batch, first + 1, p)
                near += 4 * _is_near(c, batch, first + 2, p) + 8 * _is_near(d, batch, first + 3, p)
                if not near:
                    continue
                for at, totals in enumerate(four):
                    store(batch.pending, at * WIDTH, totals)
            for query in range(first, min(first + 4, count)):
                if near >> (query - first) & 1:
                    totals, is_sharp = load(batch.pending, (query - first) * WIDTH), is_whole
                    if p == 2 and is_whole:
                        totals = totals + batch.norms[query]
                        is_sharp = lanes.count_within(totals, batch.limits[query]) <= _FEW_ROWS
                    if not is_sharp:
                        totals = _row_totals(index.panels, panel, batch.coarse[query], p)
                    _open_panel(index, batch, query, panel, totals, p)


@inline
def _guess_limits(index: Index, batch: Batch, p: float) -> None:
    """Guess limits from a sample of panels, so that far fewer rows have to pass through the heaps.

    Each lane of each panel falls in one of a few times k cells, which keeps its lowest total. The
    cells hold different rows, so the k-th lowest cell has at least k rows within it.
    """
    count, cells, k = len(batch.queries) // 4 * 4, batch.minima.shape[1], batch.numbers.shape[1]
    panels = len(index.panels) - 1  # The last one repeats a row.
    stride = _scattering_stride(panels)
    for at in range(0, count * cells, WIDTH):
        store(batch.minima, at, filled(batch.minima, np.inf))
    for step in range(batch.method.sampled_panels):
        panel = step * stride % panels
        sizes = _prepare(index, batch, panel, p)
        for first in range(0, count, 4):
            at = first * cells + step * WIDTH % cells
            for totals in _four_totals(index, batch, panel, sizes, first, p):
                kept = load(batch.minima, at)
                store(batch.minima, at, lanes.where_greater(kept, totals, totals, kept))
                at += cells
    for query in range(count):
        minima = batch.minima[query]
        quickselect(minima, batch.cell_order, 0, cells, k)
        total = minima[0]
        for cell in range(k):
            total = max(total, minima[cell])
        # The padding is what the bounds' margins can come to, so a guess seldom falls short.
        if p == 2:
            rounding = products.allowance(batch.queries.shape[1]) / products.STEPS**2
            guess = total + batch.norms[query] * (9 - 8 * batch.method.norm_share + 4 * rounding)
        else:
            guess = total + 2 * batch.slack[query]
        guess = min(guess * batch.method.caution + 2 * UNDERFLOW, _NO_LIMIT)
        batch.limits[query] = batch.guesses[query] = guess


@inline
def _scattering_stride(panels: int) -> int:
    """Return a step that visits each panel once: in stored order, rows keep getting nearer."""
    stride = int(0.618 * panels) + 1
    while math.gcd(stride, panels) > 1:
        stride += 1
    return stride


@inline
def _fetch_ahead(index: Index, panel: int, following: int, lane: int) -> None:
    """Start loading one exact row of this panel, and as much of the next panel."""
    features = index.points.shape[1]
    prefetch(pointer(index.numbers), panel * WIDTH + lane)
    for cell in range(lane * features, (lane + 1) * features, 16):
        if features <= _NARROW_ROW:
            prefetch(pointer(index.points), panel * WIDTH * features + cell)
        prefetch(pointer(index.panels), following * WIDTH * features + cell)


@inline
def _prepare(index: Index, batch: Batch, panel: int, p: float) -> Any:
    """Round a panel for `_four_totals`, and return its rows' shrunk norms and doubled units."""
    norms = units = filled(index.panels, 0)
    if p == 2 and len(batch.queries) >= 4:
        norms, units = products.round_panel(index.panels, panel, batch.panel_pairs)
    return norms * batch.method.norm_share, units * 2.0


@inline
def _four_totals(index: Index, batch: Batch, panel: int, sizes: Any, first: int, p: float) -> Any:
    """Return the totals between a panel and four queries.

    For p = 2 this is a tile of the matrix product, which is far quicker than gaps: |x|² - 2 q·x is
    held against limit - |q|², with both norms shrunk to `norm_share`, and q·x bounded from above.
    """
    features = index.panels.shape[1]
    if p == 2:
        (norms, units), start = sizes, products.allowance(features)
        dots = products.four_products(batch.panel_pairs, batch.pairs[first:], start)
        return (
            norms - dots[0] * units * batch.units[first],
            norms - dots[1] * units * batch.units[first + 1],
            norms - dots[2] * units * batch.units[first + 2],
            norms - dots[3] * units * batch.units[first + 3],
        )
    coarse = batch.coarse[first:]
    a, b, c, d = coarse[0], coarse[1], coarse[2], coarse[3]
    to_a = to_b = to_c = to_d = filled(index.panels, 0)
    for feature in range(features):
        values = load(index.panels, (panel * features + feature) * WIDTH)
        to_a = _add_gaps(to_a, values - a[feature], p)
        to_b = _add_gaps(to_b, values - b[feature], p)
        to_c = _add_gaps(to_c, values - c[feature], p)
        to_d = _add_gaps(to_d, values - d[feature], p)
    return to_a, to_b, to_c, to_d


@inline
def _is_near(totals: Any, batch: Batch, query: int, p: float) -> Any:
    limit = batch.limits[query]
    return any_within(totals, limit - batch.norms[query] if p == 2 else limit)
