"""Cuts between raw values, from the sums of the rows on each side."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.candidates import Cells, offer_cells
from gpureg.ops.portable.histograms import build_histograms
from gpureg.ops.portable.nodes import entry_words
from gpureg.ops.portable.scatter import arange, cells_at
from gpureg.ops.portable.search import merge_cells, narrow
from gpureg.ops.portable.tiles import spans
from gpureg.ops.primitives import to_float
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.rows import OwnRows, SpreadRows
from gpureg.ops.spread.shard import posed
from gpureg.ops.structures import MAX_LEVELS, Nodes, Problem, Search, Splits
from gpureg.typing import Array


def search_rows(
    X: Spread, rows: SpreadRows, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    if search.random_cuts:
        return _search_random_cuts(X, rows, nodes, search, problem, splits)
    # Only a large node that no cut between bins can split comes here. Its distinct values travel,
    # a feature at a time, unless it is too light to be split at all.
    is_heavy = nodes.weight[search.which] >= 2 * problem.limits.min_weight * (1 - 1e-6)
    for slot in np.flatnonzero(is_heavy):
        one = narrow(search, np.array([slot]))
        for j in range(one.features.shape[1]):
            part = one._replace(features=one.features[:, j : j + 1])
            answers = rows.team.ask(_sum_by_value, X, rows, nodes, part, problem)
            value, words = map(np.concatenate, zip(*filter(None, answers), strict=True))
            present = np.flatnonzero(~np.isnan(value))
            if len(present):
                run, totals = np.zeros_like(present), words.sum(axis=0, keepdims=True)
                cells = merge_cells(run, value[present], words[present], nodes, part, problem)
                splits = offer_cells(cells, totals, nodes, part, problem, splits)
    return splits


def _sum_by_value(
    X: Array, own: OwnRows, nodes: Nodes, search: Search, problem: Problem
) -> tuple[Array, Array] | None:
    """Return one feature's distinct values in one node, NaN too, and the words of each."""
    xp, nodes = namespace(X), own.localise(nodes)
    owner, row, words = entry_words(own.rows, nodes, search.which, problem)
    if row.shape[0] == 0:
        return None
    value = to_float(cells_at(X, row, xp.take(search.features[0, :], owner))) + 0.0
    # X holds no infinity, which unlike NaN equals itself.
    value = xp.where(xp.isnan(value), xp.inf, value)
    cells = merge_cells(owner, value, words, nodes, search, problem)
    return xp.where(xp.isinf(cells.cut), xp.nan, cells.cut), cells.words


def _search_random_cuts(
    X: Spread, rows: SpreadRows, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Find each feature's range, draw its threshold, and take a histogram of the two sides."""
    features = np.broadcast_to(search.features, (len(search.which), search.features.shape[1]))
    whole = search._replace(features=np.ascontiguousarray(features))
    ranges = np.stack(rows.team.ask(_ranges, X, rows, nodes, whole))
    low, high = ranges[:, :, 0].min(axis=0), ranges[:, :, 1].max(axis=0)
    low, high = (np.where(low <= high, end, 0.0) for end in (low, high))
    key = nodes.key[search.which, None]
    thresholds = rules.random_threshold(key, features.astype(np.int64), low, high)

    histograms: Array = sum(rows.team.ask(_sum_sides, X, rows, nodes, whole, problem, thresholds))
    words = np.moveaxis(histograms, 1, -1).reshape(features.size, MAX_LEVELS + 1, -1)
    run, code = np.nonzero(words[:, :-1, problem.packing.tally_word])
    is_level = problem.traits.categorical[features.ravel()[run]]
    value = np.where(is_level, code, thresholds.ravel()[run])
    cells = Cells(run, value, value, value, words[run, code])
    return offer_cells(cells, histograms[:, :, 0].sum(axis=2), nodes, search, problem, splits)


def _pieces(X: Array, own: OwnRows, nodes: Nodes, search: Search) -> list[tuple[int, int, int]]:
    """Cut the searched nodes into (slot, start, stop), of bounded size."""
    xp, step, pieces = namespace(X), max(1, budget(X).entries // X.shape[1]), []
    start, stop = (own.place(xp.take(end, search.which)) for end in (nodes.start, nodes.stop))
    for slot in range(search.which.shape[0]):
        first, size = int(start[slot]), int(stop[slot] - start[slot])
        pieces += [(slot, first + a, first + b) for a, b in spans(size, step) if b > a]
    return pieces


def _values(X: Array, rows: Array, features: Array) -> Array:
    xp = namespace(X)
    values = xp.take(X, rows, axis=0)
    return values if features.shape[0] == X.shape[1] else xp.take(values, features, axis=1)


def _ranges(X: Array, own: OwnRows, nodes: Nodes, search: Search) -> Array:
    """Return (nodes, 2, features): the lowest and highest values."""
    xp = namespace(X)
    low = xp.full(search.features.shape, xp.inf, dtype=xp.float64, device=X.device)
    high = -low
    for slot, start, stop in _pieces(X, own, nodes, search):
        values = _values(X, own.rows[start:stop], search.features[slot, :])
        missing = xp.isnan(values)
        least = to_float(xp.min(xp.where(missing, xp.inf, values), axis=0))
        most = to_float(xp.max(xp.where(missing, -xp.inf, values), axis=0))
        low[slot, :] = xp.minimum(low[slot, :], least)
        high[slot, :] = xp.maximum(high[slot, :], most)
    return xp.stack([low, high], axis=1) + 0.0


def _sum_sides(
    X: Array, own: OwnRows, nodes: Nodes, search: Search, problem: Problem, thresholds: Array
) -> Array:
    """Return histograms whose codes are the side of the threshold, or the category."""
    xp, (size, width) = namespace(X), search.features.shape
    shape = (size, problem.packing.n_words, width, MAX_LEVELS + 1)
    histograms = xp.zeros(shape, dtype=xp.int64, device=X.device)
    every = arange(width, X, xp.int32)[None, :]
    for slot, start, stop in _pieces(X, own, nodes, search):
        rows, features = own.rows[start:stop], search.features[slot, :]
        values = _values(X, rows, features)
        missing = xp.isnan(values)
        codes = xp.astype(values > thresholds[slot, :], xp.uint8)
        if problem.limits.has_categories:
            is_level = xp.take(problem.traits.categorical, features)
            levels = xp.where(is_level & ~missing, values, 0.0)
            codes = xp.where(is_level, xp.astype(levels, xp.uint8), codes)
        codes = xp.where(missing, MAX_LEVELS, codes)
        # The piece is posed as a table of its own, in which the node has every row.
        piece = nodes._replace(start=nodes.start * 0, stop=nodes.stop * 0 + (stop - start))
        one = Search(search.which[slot : slot + 1], every, False, False)
        order, apart = arange(stop - start, X, xp.int32), problem_of_rows(problem, rows)
        found = build_histograms(codes, order, piece, one, apart, MAX_LEVELS + 1)
        histograms[slot, ...] = histograms[slot, ...] + found[0, ...]
    return histograms


def problem_of_rows(problem: Problem, rows: Array) -> Problem:
    """Return the problem of a table that has only these rows."""
    xp = namespace(rows)
    targets, weights, copies = (
        xp.take(values, rows, axis=values.ndim - 1) if values.shape[0] else values
        for values in (problem.targets, problem.weights, problem.copies)
    )
    return posed(problem._replace(targets=targets, weights=weights, copies=copies))
