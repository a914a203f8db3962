"""Each node's best split, from its histograms or from its rows."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.candidates import CellSpace, accumulate, cell_space, frame_of, offer, settle
from gpureg.ops.cpu.compiler import inline, kernel, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer
from gpureg.ops.cpu.pieces import count_rows, schedule
from gpureg.ops.cpu.random_cuts import CutSpace, cut_cells, cut_space, draw_cuts
from gpureg.ops.cpu.sorting import PADDING, SortSpace, sort, sort_space
from gpureg.ops.cpu.team import in_parts, own_part, part_count, run_parts, scratch_for
from gpureg.ops.cpu.words import Source, load_words, sample_space, sum_up_to
from gpureg.ops.portable.candidates import keep_better, no_splits
from gpureg.ops.structures import MAX_LEVELS, Bins, Nodes, Problem, Search, Splits
from gpureg.ops.threads import even_ranges, parallel_map, thread_count
from gpureg.typing import Array

use_rules(rules)

_LEVEL_ROOM = MAX_LEVELS + 1 + PADDING
# A node's values are gathered a few features at a time, and no more than this many values.
_GATHER_FEATURES, _GATHER_VALUES = 16, 2**21
_GATHER_ROWS = 64
_LEVEL_HISTOGRAM_ROWS = 32
_VISITS_PER_TASK = 2**23


def search_histograms(
    histograms: Array, bins: Bins, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    parts = part_count(histograms.size)
    scratch = scratch_for(parts, bin_space, histograms.shape[1], histograms.shape[3])
    run_parts(_search_histograms, parts, histograms, bins, nodes, search, problem, splits, scratch)
    return splits


def bin_space(n_words: int, n_codes: int) -> tuple[CellSpace, SortSpace]:
    return cell_space(n_words, n_codes), sort_space(_LEVEL_ROOM)


@in_parts
def _search_histograms(
    histograms: Array,
    bins: Bins,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
    scratch: tuple[CellSpace, SortSpace],
    part: int,
    parts: int,
) -> None:
    space = own_part(scratch, part)
    for slot in range(len(histograms) * part // parts, len(histograms) * (part + 1) // parts):
        subject = (search.which[slot], search.features[slot % len(search.features)])
        search_node_bins(histograms[slot], bins, subject, nodes, search, problem, splits, space)


@subroutine
def search_node_bins(
    histogram: Array,
    bins: Bins,
    subject: tuple[int, Array],
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
    space: tuple[CellSpace, SortSpace],
) -> None:
    """Search the histogram of `subject`: one node, and its features."""
    node, features, packing = np.uint64(subject[0]), subject[1], problem.packing
    cells, sorting = space
    frame = frame_of(problem.limits, nodes.scale[node], nodes.weight_scale[node])
    for word in range(packing.n_words):
        cells.total[word] = sum_up_to(pointer(histogram[word]), histogram.shape[2])
    for position in range(len(features)):
        feature = np.int64(features[position])
        count = accumulate(histogram, position, bins.count[feature], packing.tally_word, cells)
        cell = offer(cells, count, sorting, node, feature, frame, nodes, search, problem, splits)
        if cell >= 0:
            below, above = np.int64(cells.cut[cell]), np.int64(cells.cut[cell + 1])
            threshold = rules.midpoint(bins.high[feature, below], bins.low[feature, above])
            splits.threshold[node], splits.cut[node] = threshold, below
    if splits.feature[node] >= 0:
        settle(cells, node, frame, nodes, packing, splits)


class RowSpace(NamedTuple):
    words: Array  # (C, rows)
    columns: Array  # the gathered values, a padded column after another
    levels: Array  # (C, 1, levels): a categorical feature's histogram
    cells: CellSpace
    sorting: SortSpace
    cuts: CutSpace


def row_space(n_words: int, largest: int, random_cuts: bool) -> RowSpace:
    """Allocate what searching nodes of up to `largest` rows needs."""
    column = largest + PADDING
    gathered = 0 if random_cuts else min(_GATHER_VALUES, column * _GATHER_FEATURES)
    columns, cuts = np.empty(max(column, gathered)), cut_space(n_words, _GATHER_FEATURES)
    levels = np.empty((n_words, 1, MAX_LEVELS + 1), np.int64)
    size = max(0 if random_cuts else column, _LEVEL_ROOM)
    words = np.empty((n_words, largest), np.int64)
    return RowSpace(words, columns, levels, cell_space(n_words, size), sort_space(size), cuts)


def search_rows(
    X: Array, rows: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    total, largest = count_rows(nodes.start, nodes.stop, search.which)
    n_words, width = problem.packing.n_words, search.features.shape[1]
    threads = thread_count(total * width * (1 if search.random_cuts else 4))

    def work(search: Search, splits: Splits, slots: Array) -> Splits:
        space = row_space(n_words, largest, search.random_cuts)
        source = (sample_space(len(problem.targets), largest), False)
        _search_rows(X, rows, nodes, search, problem, splits, (space, source), slots)
        return splits

    # Short tasks even out the threads, and let Ctrl-C through.
    parts = max(1 if threads == 1 else 2 * threads, total * width // _VISITS_PER_TASK)
    if largest * parts <= total or parts == 1:
        shares = schedule(nodes.start, nodes.stop, search.which, total, parts)
        parallel_map(lambda slots: work(search, splits, slots), shares)
        return splits

    def work_on_features(span: tuple[int, int]) -> Splits:
        some = search._replace(features=np.ascontiguousarray(search.features[:, slice(*span)]))
        return work(some, no_splits(X, len(nodes.start), problem), np.arange(len(search.which)))

    parts = max(threads, total * width // _VISITS_PER_TASK)
    for found in parallel_map(work_on_features, even_ranges(width, parts)):
        rivals = Splits._make(field[search.which] for field in found)
        splits = keep_better(splits, nodes, search.which, rivals)
    return splits


@kernel
def _search_rows(
    X: Array,
    all_rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
    spaces: tuple[RowSpace, Source],
    slots: Array,
) -> None:
    for slot in slots:
        subject = (search.which[slot], search.features[slot % len(search.features)])
        search_node_rows(X, all_rows, subject, nodes, search, problem, splits, spaces)


@subroutine
def search_node_rows(
    X: Array,
    all_rows: Array,
    subject: tuple[int, Array],
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
    spaces: tuple[RowSpace, Source],
) -> None:
    """Search the rows of `subject`: one node, and its features."""
    node, all_features, packing = np.uint64(subject[0]), subject[1], problem.packing
    space, source = spaces
    words, cells, sorting = space.words, space.cells, space.sorting
    rows = all_rows[nodes.start[node] : nodes.stop[node]]
    size, key = len(rows), nodes.key[node]
    scale, weight_scale = nodes.scale[node], nodes.weight_scale[node]
    frame = frame_of(problem.limits, scale, weight_scale)
    load_words(rows, 0, source, nodes, node, problem, words)
    for word in range(packing.n_words):
        cells.total[word] = sum_up_to(pointer(words[word]), size)

    block = min(_GATHER_FEATURES, len(space.columns) // (size + PADDING))
    block = _GATHER_FEATURES if search.random_cuts else block
    for first in range(0, len(all_features), block):
        features = all_features[first : first + block]
        if search.random_cuts:
            draw_cuts(X, rows, words, key, features, space.cuts)
        else:
            _gather(X, rows, features, pointer(space.columns))
        for position in range(len(features)):
            feature, best = np.int64(features[position]), splits.feature[node]
            if search.any_feature and not rules.beats(key, 0.0, feature, 0.0, best):
                continue
            column = advance(pointer(space.columns), position * (size + PADDING))
            categorical = problem.traits.categorical[feature]
            if categorical and search.random_cuts:
                column = pointer(space.columns)
                _gather(X, rows, features[position : position + 1], column)
            if categorical and size > _LEVEL_HISTOGRAM_ROWS:
                count = _level_cells(column, size, space, packing.tally_word, cells)
            elif search.random_cuts and not categorical:
                count = cut_cells(position, space.cuts, cells)
            else:
                count = _sorted_cells(sort(column, size, sorting), sorting, words, cells)
            cell = offer(
                cells, count, sorting, node, feature, frame, nodes, search, problem, splits
            )
            if cell >= 0:
                splits.threshold[node] = rules.midpoint(cells.cut[cell], cells.cut[cell + 1])
                splits.cut[node] = cells.cut[cell] + 0.0
    if splits.feature[node] >= 0:
        settle(cells, node, frame, nodes, packing, splits)


@inline
def _gather(X: Array, rows: Array, features: Array, columns: Array) -> None:
    """Copy these rows and features into padded columns."""
    data, stride, size, spacing = pointer(X), X.shape[1], len(rows), len(rows) + PADDING
    for position in range(len(features)):
        for i in range(PADDING):
            columns[position * spacing + size + i] = np.nan
    # A few rows at a time stay in L1 from one feature to the next.
    for first in range(0, size, _GATHER_ROWS):
        some = rows[first : first + _GATHER_ROWS]
        for position in range(len(features)):
            source = advance(data, features[position])
            column = advance(columns, position * spacing + first)
            for i in range(len(some)):
                column[i] = source[some[i] * stride]


@inline
def _sorted_cells(present: int, sorting: SortSpace, words: Array, cells: CellSpace) -> int:
    values, order, cut = pointer(sorting.values), pointer(sorting.order), pointer(cells.cut)
    values[present] = np.nan
    count = 0
    for word in range(len(words)):
        source, left = pointer(words[word]), pointer(cells.left[word])
        count = running = 0
        for i in range(present):
            running += source[order[i]]
            left[count], cut[count] = running, values[i]
            count += values[i] != values[i + 1]
    return count


@subroutine
def _level_cells(
    column: Array, size: int, space: RowSpace, tally_word: int, cells: CellSpace
) -> int:
    highest = 0
    for word in range(len(space.words)):
        source, sums = pointer(space.words[word]), pointer(space.levels[word])
        for level in range(MAX_LEVELS + 1):
            sums[level] = 0
        for i in range(size):
            level = rules.level_of(column[i], column[i] != column[i])
            sums[level] += source[i]
            highest = max(highest, level)
    return accumulate(space.levels, 0, min(highest + 1, MAX_LEVELS), tally_word, cells)
