"""Each node's best split, from its histograms or from its rows."""

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.budget import budget
from gpureg.ops.portable.candidates import Cells, feature_of_run, offer_cells
from gpureg.ops.portable.nodes import entry_words
from gpureg.ops.portable.scatter import (
    add_at,
    arange,
    cells_at,
    ends_run,
    max_at,
    range_sums,
    sort_order,
)
from gpureg.ops.primitives import to_float
from gpureg.ops.structures import Bins, Nodes, Problem, Search, Splits
from gpureg.typing import Array


@dispatched
def search_histograms(
    histograms: Array, bins: Bins, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Return `splits`, which may be overwritten, with the searched nodes' best cuts of bins."""
    xp = namespace(histograms)
    n_codes = histograms.shape[3]
    words = xp.reshape(
        xp.permute_dims(histograms, (0, 2, 3, 1)), (-1, n_codes, histograms.shape[1])
    )
    run, code = xp.nonzero(words[:, :-1, problem.packing.tally_word])
    feature = feature_of_run(search, run)
    cells = Cells(
        run,
        to_float(code),
        cells_at(bins.low, feature, code),
        cells_at(bins.high, feature, code),
        xp.take(xp.reshape(words, (-1, words.shape[2])), run * n_codes + code, axis=0),
    )
    totals = xp.sum(histograms[:, :, 0, :], axis=2)
    return offer_cells(cells, totals, nodes, search, problem, splits)


@dispatched
def search_rows(
    X: Array, rows: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Return `splits` with the best cut between raw values for each searched node.

    `splits` may be overwritten.
    """
    xp = namespace(X)
    owner, row, words = entry_words(rows, nodes, search.which, problem)
    totals = add_at(owner, words, search.which.shape[0])
    step = max(1, budget(X).entries // row.shape[0])
    for first in range(0, search.features.shape[1], step):
        features = search.features[:, first : min(first + step, search.features.shape[1])]
        part = search._replace(features=features)
        width = features.shape[1]
        entry = arange(row.shape[0] * width, X)
        run = xp.take(owner, entry // width) * width + entry % width
        value = to_float(cells_at(X, xp.take(row, entry // width), feature_of_run(part, run)))
        present = xp.nonzero(~xp.isnan(value))[0]
        if present.shape[0]:
            run, value = xp.take(run, present), xp.take(value, present) + 0.0
            row_words = xp.take(words, present // width, axis=0)
            cells = merge_cells(run, value, row_words, nodes, part, problem)
            splits = offer_cells(cells, totals, nodes, part, problem, splits)
    return splits


@dispatched
def search_few_rows(
    X: Array, rows: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    """Do `search_rows` on nodes of at most 256 rows, skipping each -1 in `search.which`."""
    slots = namespace(X).nonzero(search.which >= 0)[0]
    if slots.shape[0] == 0:
        return splits
    return search_rows(X, rows, nodes, narrow(search, slots), problem, splits)


@dispatched
def search_many_rows(
    X: Array,
    rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
    n_rows: int,
) -> Splits:
    """Do `search_rows` on large nodes, which are known to have at most `n_rows` in all."""
    return search_rows(X, rows, nodes, search, problem, splits)


def narrow(search: Search, slots: Array) -> Search:
    """Keep some of the searched nodes, with their features."""
    xp, features = namespace(slots), search.features
    if features.shape[0] > 1:
        features = xp.take(features, slots, axis=0)
    return search._replace(which=xp.take(search.which, slots), features=features)


def merge_cells(
    run: Array, value: Array, words: Array, nodes: Nodes, search: Search, problem: Problem
) -> Cells:
    """Merge the rows that share a value or, with random cuts, a side of the threshold."""
    xp = namespace(run)
    group = value
    if search.random_cuts:
        width = search.features.shape[1]
        n_runs = search.which.shape[0] * width
        low, high = (sign * xp.take(max_at(run, sign * value, n_runs), run) for sign in (-1, 1))
        feature = feature_of_run(search, run)
        key = xp.take(nodes.key, xp.take(search.which, run // width))
        threshold = rules.random_threshold(key, feature, low, high)
        categorical = xp.take(problem.traits.categorical, feature)
        group = xp.where(categorical, value, to_float(value > threshold))
        value = xp.where(categorical, value, threshold)
    order = sort_order(run, group)
    run, group = xp.take(run, order), xp.take(group, order)
    stop = xp.nonzero(ends_run(run) | ends_run(group))[0] + 1
    start = xp.concat([xp.zeros_like(stop[:1]), stop[:-1]])
    value = xp.take(value, xp.take(order, start))
    sums = range_sums(xp.take(words, order, axis=0), start, stop)
    return Cells(xp.take(run, start), value, value, value, sums)
