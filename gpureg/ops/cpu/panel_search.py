"""The search kernel.

A query either walks down the boxes from the root, nearest first, or scans every panel together with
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
from gpureg.ops.cpu.panels import WIDTH, Index, to_coarse
from gpureg.ops.cpu.quickselect import quickselect
from gpureg.ops.portable.nearest import EPS32, NO_ROW, UNDERFLOW
from gpureg.ops.primitives import maximum
from gpureg.typing import Array

use_rules(rules)

_NO_LIMIT = float(np.finfo(np.float32).max)


class Batch(NamedTuple):
    """One task's queries and their progress."""

    queries: Array  # (m, features) float64
    coarse: Array  # (m, features) float32
    slack: Array  # (m,) how much rounding the coordinates can lengthen a distance
    norms: Array  # (m,) float32: `norm_share` of the squared length
    limits: Array  # (m,) float32: the largest coarse total that a neighbour can have
    guesses: Array  # (m,) float32: the limits before any row is measured
    minima: Array  # (m, cells) float32, in a scan: the lowest total that fell in each cell
    cell_order: Array  # (cells,) scratch
    distances: Array  # (m, k) heaps
    numbers: Array
    path: Array  # (levels,) in a walk, the panel of boxes being visited at each level
    pending: Array  # (levels, WIDTH) their totals, with infinity for boxes that are done
    work: Array  # (2,) the panels opened and the exact distances measured so far
    sampled_panels: int  # how many panels a scan looks at to make its guesses
    p: float
    coarse_p: float
    safe_gap: float
    norm_share: float


@kernel
def search_batch(index: Index, batch: Batch, walk: bool) -> None:
    """Fill the batch's heaps and sort them."""
    # A constant order gives the common cases loops of their own, which LLVM does not do unasked.
    if batch.coarse_p == 2:
        _visit(index, batch, walk, 2.0)
    elif batch.coarse_p == 1:
        _visit(index, batch, walk, 1.0)
    else:
        _visit(index, batch, walk, batch.coarse_p)
    for query in range(len(batch.queries)):
        sort_heap(batch.distances[query], batch.numbers[query])


@inline
def _visit(index: Index, batch: Batch, walk: bool, p: float) -> None:
    if not walk:
        for query in range(len(batch.queries)):
            _begin(index, batch, query)
        if batch.sampled_panels:
            _guess_limits(index, batch, p)
        _scan(index, batch, p)
    for query in range(len(batch.queries)):
        # A guess is not trusted: it must have been no tighter than the limit now proven.
        if walk or _limit(index, batch, query, p) > batch.guesses[query]:
            _begin(index, batch, query)
            _walk(index, batch, query, p)


@inline
def _begin(index: Index, batch: Batch, query: int) -> None:
    length = norm = 0.0
    for feature in range(batch.queries.shape[1]):
        batch.coarse[query, feature] = to_coarse(index, batch.queries[query, feature], feature)
        length += abs(batch.coarse[query, feature])
        norm += np.float64(batch.coarse[query, feature]) ** 2
    batch.norms[query] = norm * batch.norm_share
    batch.slack[query] = 2 * EPS32 * length + UNDERFLOW
    batch.limits[query] = batch.guesses[query] = _NO_LIMIT
    for place in range(batch.distances.shape[1]):
        batch.distances[query, place] = np.inf
        batch.numbers[query, place] = NO_ROW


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
def _open_panel(index: Index, batch: Batch, query: int, panel: int, p: float) -> None:
    """Offer the query every row of a panel that is within its limit, nearest first."""
    totals = _row_totals(index.panels, panel, batch.coarse[query], p)
    distances, numbers = batch.distances[query], batch.numbers[query]
    batch.work[0] += 1
    exact_p = batch.p if p == np.inf else p
    while any_within(totals, batch.limits[query]):
        lane = find(totals, lowest(totals))
        totals = with_lane(totals, lane, np.inf)
        row = panel * WIDTH + lane
        if row < len(index.numbers):
            batch.work[1] += 1
            number, point = index.numbers[row], index.points[row]
            distance = exact_distance(batch.queries[query], point, exact_p, batch.safe_gap)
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
                _open_panel(index, batch, query, child, p)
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
        norms = _half_norms(index.panels, panel) * batch.norm_share
        for first in range(0, count, 4):
            _fetch_ahead(index, panel, following, first // 4 % WIDTH)
            near = 15
            if first + 4 <= count:
                a, b, c, d = _four_totals(index.panels, panel, norms, batch.coarse[first:], p)
                near = _is_near(a, batch, first, p) + 2 * _is_near(b, batch, first + 1, p)
                near += 4 * _is_near(c, batch, first + 2, p) + 8 * _is_near(d, batch, first + 3, p)
            if near:
                for query in range(first, min(first + 4, count)):
                    if near >> (query - first) & 1:
                        _open_panel(index, batch, query, panel, p)


@inline
def _guess_limits(index: Index, batch: Batch, p: float) -> None:
    """Guess limits from a sample of panels, so that far fewer rows have to pass through the heaps.

    Each lane of each panel falls in one of a few times k cells, which keeps its lowest total. The
    cells hold different rows, so the k-th lowest cell has at least k rows within it.
    """
    count, cells, k = len(batch.queries) // 4 * 4, batch.minima.shape[1], batch.numbers.shape[1]
    panels = len(index.panels) - 1  # The last one repeats a row.
    stride = _scattering_stride(panels)
    for step in range(batch.sampled_panels):
        panel = step * stride % panels
        norms = _half_norms(index.panels, panel) * batch.norm_share
        for first in range(0, count, 4):
            at = first * cells + step * WIDTH % cells
            for totals in _four_totals(index.panels, panel, norms, batch.coarse[first:], p):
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
            guess = 2 * total + batch.norms[query] * (1 + 8 * (1 - batch.norm_share))
        else:
            guess = total + 2 * batch.slack[query]
        guess = min(guess * 1.002 + 2 * UNDERFLOW, _NO_LIMIT)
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
def _four_totals(panels: Array, panel: int, norms: Any, coarse: Array, p: float) -> Any:
    """Return the totals between a panel and the first four queries in `coarse`.

    For p = 2 this is a tile of the matrix product, which takes half the steps that gaps take:
    |x|²/2 - q·x is held against (limit - |q|²)/2, with both norms shrunk to `norm_share`.
    """
    features, a, b, c, d = panels.shape[1], coarse[0], coarse[1], coarse[2], coarse[3]
    to_a = to_b = to_c = to_d = norms if p == 2 else filled(panels, 0)
    for feature in range(features):
        values = load(panels, (panel * features + feature) * WIDTH)
        to_a = _scan_feature(to_a, values, a[feature], p)
        to_b = _scan_feature(to_b, values, b[feature], p)
        to_c = _scan_feature(to_c, values, c[feature], p)
        to_d = _scan_feature(to_d, values, d[feature], p)
    return to_a, to_b, to_c, to_d


@inline
def _scan_feature(totals: Any, values: Any, value: float, p: float) -> Any:
    return totals - values * value if p == 2 else _add_gaps(totals, values - value, p)


@inline
def _is_near(totals: Any, batch: Batch, query: int, p: float) -> Any:
    limit = batch.limits[query]
    return any_within(totals, (limit - batch.norms[query]) * np.float32(0.5) if p == 2 else limit)
