"""The search of large nodes' raw values, which many warps share.

Categories and random cuts become histograms. Exact cuts of numbers need the device's sort.
"""

from typing import NamedTuple

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.bin_search import offer_levels, search_bins, sum_bins
from gpureg.ops.cuda.candidates import (
    Contest,
    enter,
    new_contest,
    nominate,
    offer,
    place_cut,
    settle_finalists,
)
from gpureg.ops.cuda.compiler import grid_index, inline, kernel, launch_threads
from gpureg.ops.cuda.extremes import propose
from gpureg.ops.cuda.pieces import Pieces, cut_nodes, cut_ranges, first_above, locate
from gpureg.ops.cuda.scatter import running_sum
from gpureg.ops.cuda.sorting import with_nan_last
from gpureg.ops.cuda.warps import LANES, lane_index, launch_warps, warp_index
from gpureg.ops.cuda.words import feature_at, word_of
from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.scatter import sort_order
from gpureg.ops.structures import MAX_LEVELS, Bins, Nodes, Problem, Search, Splits
from gpureg.typing import Array

_THREAD_PIECE_ROWS = 128


class Sample(NamedTuple):
    """The searched nodes, and where their rows are."""

    X: Array
    rows: Array
    nodes: Nodes
    search: Search
    problem: Problem
    n_rows: int  # no fewer than those nodes have


class _Listing(NamedTuple):
    """The searched nodes' E rows end to end, for each of m features."""

    values: Array  # (m E,)
    runs: Array  # (m E,) int32: numbers each pair of a feature and a node
    words: Array  # (C, E) int64
    sums: Array  # (nodes, C, m, codes) uint64: the histograms of categorical features


def search_large_nodes(sample: Sample, splits: Splits) -> Splits:
    search, problem, sizes = sample.search, sample.problem, budget(sample.X)
    n_words, (layers, width) = problem.packing.n_words, search.features.shape
    n_codes = MAX_LEVELS + 1 if problem.limits.has_categories else 3 * search.random_cuts
    n_histograms = sizes.histogram_bytes // (8 * n_words * max(n_codes, 1))
    if search.random_cuts:
        step = max(1, n_histograms // width)
        for first in range(0, len(search.which), step):
            features = search.features[first : first + step, :] if layers > 1 else search.features
            part = search._replace(which=search.which[first : first + step], features=features)
            splits = _search_cells(sample._replace(search=part), n_codes, splits)
        return splits
    step = min(sizes.entries // (sample.n_rows * n_words), n_histograms // len(search.which)) or 1
    for first in range(0, width, step):
        part = search._replace(features=contiguous(search.features[:, first : first + step]))
        splits = _search_sorted(sample._replace(search=part), n_codes, splits)
    return splits


def _search_cells(sample: Sample, n_codes: int, splits: Splits) -> Splits:
    X, _, nodes, search, problem, n_rows = sample
    xp, size, width = namespace(X), len(search.which), search.features.shape[1]
    pieces = cut_nodes(nodes, search.which, n_rows, _THREAD_PIECE_ROWS)
    extremes = xp.full(2 * size * width, -1, dtype=xp.int32)
    launch_threads(_find_ranges, pieces.bound * width, sample, pieces, extremes)
    histograms = xp.zeros((size, problem.packing.n_words, width, n_codes), dtype=xp.int64)
    drawn, sums = xp.empty((size, width), dtype=xp.float64), histograms.view(xp.uint64)
    launch_threads(_sum_cells, pieces.bound * width, sample, pieces, extremes, drawn, sums)
    return search_bins(histograms, Bins(drawn[:0, :], drawn, None), nodes, search, problem, splits)


@kernel
def _find_ranges(sample: Sample, pieces: Pieces, extremes: Array) -> None:
    """Find the rows of the lowest and highest values. A thread takes one feature of one piece."""
    width = sample.search.features.shape[1] + 0
    slot, begin, end = locate(pieces, grid_index() // width)
    if slot < 0:
        return
    position = grid_index() % width
    feature = feature_at(sample.search, slot, position)
    low, high, lowest, highest = np.inf, -np.inf, -1, -1
    for i in range(begin, end):
        value = np.float64(sample.X[sample.rows[i], feature])
        if value <= low:
            low, lowest = value, i
        if value >= high:
            high, highest = value, i
    if lowest >= 0:
        cell = 2 * (slot * width + position)
        propose(extremes, cell, sample.X, sample.rows[lowest], feature, -1.0)
        propose(extremes, cell + 1, sample.X, sample.rows[highest], feature, 1.0)


@kernel
def _sum_cells(sample: Sample, pieces: Pieces, extremes: Array, drawn: Array, sums: Array) -> None:
    """Sum the words by category, or by side of the drawn threshold."""
    width = sample.search.features.shape[1] + 0
    slot, begin, end = locate(pieces, grid_index() // width)
    if slot < 0:
        return
    node, position = sample.search.which[slot], grid_index() % width
    feature, cell = feature_at(sample.search, slot, position), 2 * (slot * width + position)
    categorical = sample.problem.traits.categorical[feature]
    threshold = 0.0
    if not categorical:
        if extremes[cell] < 0:
            return
        low = np.float64(sample.X[extremes[cell], feature])
        high = np.float64(sample.X[extremes[cell + 1], feature])
        threshold = rules.random_threshold(sample.nodes.key[node], feature, low, high)
        if begin == pieces.start[slot]:
            drawn[slot, position] = threshold

    for word in range(sample.problem.packing.n_words):
        below, above, missing = np.uint64(0), np.uint64(0), np.uint64(0)
        for i in range(begin, end):
            row = sample.rows[i]
            value = np.float64(sample.X[row, feature])
            bits = np.uint64(word_of(sample.problem, sample.nodes, node, row, word))
            if np.isnan(value):
                missing += bits
            elif categorical:
                jit.atomic_add(sums, (slot, word, position, rules.level_of(value, False)), bits)
            elif value > threshold:
                above += bits
            else:
                below += bits
        jit.atomic_add(sums, (slot, word, position, 0), below)
        jit.atomic_add(sums, (slot, word, position, 1), above)
        jit.atomic_add(sums, (slot, word, position, sums.shape[3] - 1), missing)


def _search_sorted(sample: Sample, n_codes: int, splits: Splits) -> Splits:
    """List the nodes' rows end to end, and sort each feature's values within each node."""
    X, _, nodes, search, problem, n_rows = sample
    xp, width, n_words = namespace(X), search.features.shape[1], problem.packing.n_words
    sizes = xp.take(nodes.stop - nodes.start, search.which)
    stop = running_sum(sizes)
    values = xp.empty(width * n_rows, dtype=X.dtype)
    runs, words = xp.empty_like(values, dtype=xp.int32), xp.empty((n_words, n_rows), dtype=xp.int64)
    histograms = xp.zeros((len(stop), n_words, width, n_codes), dtype=xp.int64)
    listing = _Listing(values, runs, words, histograms.view(xp.uint64))
    launch_threads(_list_rows, n_rows, sample, stop, listing)

    order = sort_order(runs, with_nan_last(values))
    # One flat sum is the fastest kind, and differences of it are exact even if it wraps.
    running = running_sum(xp.take(words, order % n_rows, axis=1))
    pieces = cut_ranges(stop - sizes, stop, n_rows)
    contest = new_contest(nodes, search, problem, splits, pieces.bound)
    columns = xp.reshape(xp.take(values, order), (width, n_rows))
    launch_warps(_offer_sorted, pieces.bound, contest, pieces, columns, running, histograms)
    return settle_finalists(contest, pieces.ends, splits)


@kernel
def _list_rows(sample: Sample, stop: Array, listing: _Listing) -> None:
    entry = grid_index()
    if entry >= sample.n_rows:
        return
    # Surplus entries repeat a row, in a run of their own that follows the nodes'.
    run = first_above(stop, 0, len(stop), entry)
    slot = min(run, len(stop) - 1)
    node = sample.search.which[slot]
    row = sample.rows[sample.nodes.stop[node] - max(stop[slot] - entry, 1)]
    for word in range(len(listing.words)):
        listing.words[word, entry] = word_of(sample.problem, sample.nodes, node, row, word)
    for position in range(sample.search.features.shape[1] + 0):
        place, feature = position * sample.n_rows + entry, feature_at(sample.search, slot, position)
        listing.values[place] = sample.X[row, feature]
        listing.runs[place] = position * (len(stop) + 1) + run
        if sample.problem.traits.categorical[feature] and run == slot:
            value = np.float64(sample.X[row, feature])
            level = rules.level_of(value, np.isnan(value))
            for word in range(len(listing.words)):
                bits = np.uint64(listing.words[word, entry])
                jit.atomic_add(listing.sums, (slot, word, position, level), bits)


@kernel
def _offer_sorted(
    contest: Contest, pieces: Pieces, columns: Array, running: Array, histograms: Array
) -> None:
    slot, begin, end = locate(pieces, warp_index())
    if slot < 0:
        return
    thread, node, n_rows = grid_index(), contest.search.which[slot], columns.shape[1] + 0
    start, stop = pieces.start[slot], pieces.stop[slot]
    enter(contest)
    for position in range(len(columns)):
        feature = feature_at(contest.search, slot, position)
        if contest.problem.traits.categorical[feature]:
            if begin == start:
                sum_bins(contest, histograms, slot, position)
                offer_levels(contest, histograms, slot, position, node, feature)
            continue
        present = _end_of_numbers(columns, position, start, stop)
        for i in range(begin + lane_index(), min(end, present), LANES):
            value = np.float64(columns[position, i])
            above = np.float64(columns[position, i + 1]) if i + 1 < present else np.nan
            if value == above:
                continue
            for word in range(contest.problem.packing.n_words):
                before = (word * len(columns) + position) * n_rows - 1
                base = running[before + start] if before + start >= 0 else 0
                contest.left[thread, word] = running[before + i + 1] - base
                contest.total[thread, word] = running[before + stop] - base
                contest.missing[thread, word] = running[before + stop] - running[before + present]
            if offer(contest, node, feature, 0):
                place_cut(contest, value, value, above)
    nominate(contest, node)


@inline
def _end_of_numbers(columns: Array, position: int, start: int, stop: int) -> int:
    """Return where the NaNs, which sort last, begin."""
    if not np.isnan(columns[position, stop - 1]):
        return stop
    while start < stop:
        middle = (start + stop) >> 1
        if np.isnan(columns[position, middle]):
            stop = middle
        else:
            start = middle + 1
    return start
