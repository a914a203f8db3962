"""Growing whole subtrees depth first, so that a node's rows are still cached for its children.

The steps are those of the ops that work on a level, taken for one node at a time.
"""

from itertools import pairwise
from threading import get_ident
from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.candidates import CellSpace, frame_of, no_splits, unsplit_score
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.histograms import subtract, sum_rows, sum_space
from gpureg.ops.cpu.intrinsics import pointer
from gpureg.ops.cpu.moments import MeasureSpace, measure_node, measure_space
from gpureg.ops.cpu.nodes import branch_node, new_nodes
from gpureg.ops.cpu.pack_search import ROWS
from gpureg.ops.cpu.partition import part_rows, part_space
from gpureg.ops.cpu.pieces import count_rows
from gpureg.ops.cpu.records import (
    FEATURE,
    GAIN,
    IMPURITY,
    LEFT,
    MISSING_LEFT,
    START,
    STOP,
    THRESHOLD,
    VALUE,
    WEIGHT,
    Records,
    new_records,
    to_levels,
)
from gpureg.ops.cpu.sampling import draw_node_features
from gpureg.ops.cpu.search import RowSpace, bin_space, row_space, search_node_bins, search_node_rows
from gpureg.ops.cpu.small_nodes import PackSpace, drain, enqueue, pack_space
from gpureg.ops.cpu.sorting import SortSpace
from gpureg.ops.structures import Bins, Features, Level, Nodes, Problem, Search, Splits, Stops
from gpureg.ops.threads import parallel_map, stop_if_abandoned, thread_count
from gpureg.typing import Array

use_rules(rules)

# The kernel returns this often, which lets Ctrl-C through. No one node may cost more.
_VISITS_PER_CALL = _MOST_NODE_VISITS = 2**24
_HISTOGRAM_BYTES = 2**27
_NEXT_ROOT, _LAST_ROOT, _PENDING, _N_RECORDS = range(4)
_DEPTH, _RECORD, _HAS_HISTOGRAM, _ORDER = range(4)


class _Stack(NamedTuple):
    """The nodes that wait, each in a slot. The smaller child goes first, so they are few."""

    nodes: Nodes
    splits: Splits
    notes: Array  # (4, slots): _DEPTH to _HAS_HISTOGRAM; _ORDER lists waiting slots, then free ones
    state: Array  # _NEXT_ROOT to _N_RECORDS
    tickets: Array
    drawn: Array
    measuring: MeasureSpace
    parting: tuple[Array, Array]


class _Binned(NamedTuple):
    """What searching histograms needs."""

    codes: Array
    columns: Array
    bins: Bins
    histograms: Array  # of the drawn features: one a slot if nodes subtract, or else one in all
    of_pool: Array  # for a node's second search
    summing: tuple[Array, Array]
    searching: tuple[CellSpace, SortSpace]


class _Raw(NamedTuple):
    """What searching raw values needs."""

    X: Array
    searching: RowSpace
    packs: PackSpace


def finish_subtrees(
    rows: Array, nodes: Nodes, features: Features, pool: Array, problem: Problem, stops: Stops
) -> list[Level] | None:
    n_roots, (X, _, bins, codes) = len(nodes.start), features
    total, largest = count_rows(nodes.start, nodes.stop, np.arange(n_roots))
    threads = thread_count(total * stops.n_drawn // 8)
    n_words, n_slots = problem.packing.n_words, min(stops.levels_left, largest.bit_length()) + 4
    n_codes = 0 if bins is None else bins.high.shape[1]
    shape = (n_slots if _subtracts(stops, pool) else 1, n_words, stops.n_drawn, n_codes)
    if (
        largest * stops.n_drawn > _MOST_NODE_VISITS
        or (threads > 1 and 2 * largest * threads > total)
        or 8 * np.prod(shape) > _HISTOGRAM_BYTES
        or len(rows) >= 2**30
    ):
        return None

    sizes = nodes.stop - nodes.start
    room = n_roots + np.cumulative_sum(
        2 * np.minimum(sizes, 2 ** min(stops.levels_left, 31)), include_initial=True
    )
    records = new_records(room[-1], problem)

    def work(span: tuple[int, int]) -> int:
        stack = _Stack(
            new_nodes(rows, n_slots, len(problem.targets)),
            no_splits(rows, n_slots, problem),
            np.arange(4 * n_slots).reshape(4, n_slots) % n_slots,
            np.array([*span, 0, room[span[0]]]),
            np.empty(len(pool), np.int64),
            np.empty((1, stops.n_drawn), np.int32),
            measure_space(len(problem.targets), largest),
            part_space(largest, n_codes),
        )
        binned = raw = None
        if bins is not None and codes is not None:
            columns = codes.by_column if len(codes.by_column) else codes.by_row.T
            whole = (n_words, len(pool), n_codes)
            histograms = np.empty(shape, np.int64), np.empty(whole, np.int64)
            spaces = sum_space(*whole), bin_space(get_ident(), n_words, n_codes)
            binned = _Binned(codes.by_row, columns, bins, *histograms, *spaces)
        if stops.binned_above:
            searching = row_space(n_words, largest, stops.random_cuts)
            raw = _Raw(X, searching, pack_space(problem, len(pool)))
        while _grow(rows, nodes, pool, problem, stops, stack, records, binned, raw):
            stop_if_abandoned()
        return stack.state[_N_RECORDS] - room[span[0]]

    spans = [(0, n_roots)]
    if threads > 1:
        # Short tasks even out the threads.
        shares = np.cumsum(sizes) * (4 * threads) // (total + 1)
        edges = [0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), n_roots]
        spans = list(pairwise(edges))
    size = n_roots + sum(parallel_map(work, spans))
    stacked, ends = to_levels(records, nodes, size, stops.levels_left)
    return [Level._make([field[a:b] for field in stacked]) for a, b in pairwise([0, *ends])]


def _subtracts(stops: Stops, pool: Array) -> bool:
    return not stops.rescale and stops.n_drawn == len(pool)


@kernel
def _grow(
    rows: Array,
    roots: Nodes,
    pool: Array,
    problem: Problem,
    stops: Stops,
    stack: _Stack,
    records: Records,
    binned: _Binned | None,
    raw: _Raw | None,
) -> bool:
    """Grow for a while, and tell whether work is left. A search that is None is not compiled."""
    nodes, splits, state = stack.nodes, stack.splits, stack.state
    depths, places = pointer(stack.notes[_DEPTH]), pointer(stack.notes[_RECORD])
    has_histogram, order = pointer(stack.notes[_HAS_HISTOGRAM]), pointer(stack.notes[_ORDER])
    draws, visits = stops.n_drawn < len(pool), 0
    subtracts = not (stops.rescale or draws)
    in_packs = not (problem.newton or problem.limits.constrained)
    while visits < _VISITS_PER_CALL:
        is_done = state[_PENDING] == 0 and state[_NEXT_ROOT] == state[_LAST_ROOT]
        if raw is not None:
            output = (records, state[_N_RECORDS])
            state[_N_RECORDS] = drain(raw.X, rows, pool, problem, stops, output, raw.packs, is_done)
        if is_done:
            return False
        if state[_PENDING] == 0:
            _copy_node(roots, state[_NEXT_ROOT], nodes, order[0])
            depths[order[0]], places[order[0]], has_histogram[order[0]] = 0, state[_NEXT_ROOT], 0
            state[_NEXT_ROOT], state[_PENDING] = state[_NEXT_ROOT] + 1, 1
        top = state[_PENDING] = state[_PENDING] - 1
        node = order[top]
        own, depth = rows[nodes.start[node] : nodes.stop[node]], depths[node]
        is_binned = binned is not None and nodes.tally[node] > stops.binned_above
        visits += len(own) * stops.n_drawn
        if raw is not None and len(own) <= ROWS and in_packs and not is_binned:
            tree = np.int64(nodes.tree[node])
            entry = (nodes.start[node], len(own), nodes.key[node], depth, tree, places[node])
            enqueue(raw.packs, entry, False)
            visits += 8 * len(own) * stops.n_drawn
            continue

        if depth and stops.rescale:
            measure_node(rows, nodes, node, problem, stack.measuring)
        elif depth and problem.limits.has_categories and depth < stops.levels_left:
            # What a set gains by chance depends on the node's own spread, not on the root's.
            apart = order[top + 1]
            _copy_node(nodes, node, nodes, apart)
            measure_node(rows, nodes, apart, problem, stack.measuring)
            nodes.noise[node], nodes.lead[node] = nodes.noise[apart], nodes.lead[apart]

        splits.feature[node], by_bins = -1, False
        is_open = nodes.varies[node] and len(own) >= stops.min_rows_to_split
        for attempt in range((1 + draws) * (is_open and depth < stops.levels_left)):
            features = pool
            if draws and attempt == 0:
                features = stack.drawn[0]
                draw_node_features(nodes.key[node], pool, stack.tickets, features)
            search, subject = Search(pool, pool, stops.random_cuts, attempt == 1), (node, features)
            if binned is not None and is_binned:
                histogram = binned.of_pool if attempt else binned.histograms[node * subtracts]
                if not has_histogram[node]:
                    sum_rows(
                        binned.codes, own, nodes, node, features, problem, binned.summing, histogram
                    )
                search_node_bins(
                    histogram,
                    binned.bins,
                    subject,
                    nodes,
                    search,
                    problem,
                    splits,
                    binned.searching,
                )
            by_bins = splits.feature[node] >= 0
            if raw is not None and not by_bins:
                search_node_rows(
                    raw.X, rows, subject, nodes, search, problem, splits, raw.searching
                )
            if draws and attempt == 0 and _is_chance_set(node, nodes, problem, splits):
                splits.feature[node] = -1
            if splits.feature[node] >= 0:
                break

        is_split = splits.feature[node] >= 0 and splits.gain[node] >= stops.min_gain
        _record(nodes, splits, node, records, places[node], state[_N_RECORDS] * is_split)
        if not is_split:
            continue
        n_left, categorical = 0, problem.traits.categorical
        if binned is not None and by_bins:
            test = (binned.columns, binned.histograms.shape[3] - 1, splits, categorical)
            n_left = part_rows(test, node, own, stack.parting)
        if raw is not None and not by_bins:
            n_left = part_rows((raw.X.T, -1, splits, categorical), node, own, stack.parting)

        larger, smaller = order[top + 1], order[top + 2]
        order[top], order[top + 1], order[top + 2] = larger, smaller, node
        children = (smaller, larger) if 2 * n_left < len(own) else (larger, smaller)
        branch_node(node, nodes.start[node] + n_left, nodes, splits, problem, nodes, children)
        inherits = subtracts and depth + 1 < stops.levels_left
        for side in range(2):
            child = children[side]
            depths[child], places[child] = depth + 1, state[_N_RECORDS] + side
            has_histogram[child] = inherits
        state[_PENDING], state[_N_RECORDS] = top + 2, state[_N_RECORDS] + 2
        if binned is not None and inherits:
            some, histograms = rows[nodes.start[smaller] : nodes.stop[smaller]], binned.histograms
            sum_rows(
                binned.codes,
                some,
                nodes,
                smaller,
                pool,
                problem,
                binned.summing,
                histograms[smaller],
            )
            subtract(histograms[node], histograms[smaller], histograms[larger])
    return True


@inline
def _is_chance_set(node: int, nodes: Nodes, problem: Problem, splits: Splits) -> bool:
    if splits.feature[node] < 0 or not problem.traits.categorical[splits.feature[node]]:
        return False
    frame = frame_of(problem.limits, nodes.scale[node], nodes.weight_scale[node])
    unsplit = unsplit_score(node, frame, nodes, problem.packing, splits)
    return rules.is_chance(splits.merit[node], unsplit)


@inline
def _copy_node(source: Nodes, node: int, target: Nodes, slot: int) -> None:
    a, b = np.uint64(node), np.uint64(slot)
    target.start[b], target.stop[b], target.key[b] = source.start[a], source.stop[a], source.key[a]
    target.tree[b], target.lead[b], target.tally[b] = (
        source.tree[a],
        source.lead[a],
        source.tally[a],
    )
    target.scale[b], target.weight_scale[b] = source.scale[a], source.weight_scale[a]
    target.noise[b], target.weight[b] = source.noise[a], source.weight[a]
    target.impurity[b], target.varies[b] = source.impurity[a], source.varies[a]
    for k in range(source.value.shape[1]):
        target.floor[b, k], target.ceiling[b, k] = source.floor[a, k], source.ceiling[a, k]
        target.centre[b, k], target.value[b, k] = source.centre[a, k], source.value[a, k]


@inline
def _record(
    nodes: Nodes, splits: Splits, slot: int, records: Records, place: int, left: int
) -> None:
    node = np.uint64(slot)
    whole, real = pointer(records.integers[place]), pointer(records.floats[place])
    whole[START], whole[STOP], whole[LEFT] = nodes.start[node], nodes.stop[node], left
    whole[FEATURE], whole[MISSING_LEFT] = splits.feature[node], splits.missing_left[node]
    real[THRESHOLD], real[GAIN] = splits.threshold[node], splits.gain[node]
    real[WEIGHT], real[IMPURITY] = nodes.weight[node], nodes.impurity[node]
    for k in range(nodes.value.shape[1]):
        real[VALUE + k] = nodes.value[node, k]
    for byte in range(records.left_levels.shape[1]):
        pointer(records.left_levels[place])[byte] = splits.left_levels[node, byte]
