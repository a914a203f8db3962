"""Growing whole subtrees depth first, so that a node's rows are still cached for its children.

The steps are those of the ops that work on a level, taken for one node at a time.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.candidates import frame_of, unsplit_score
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.histograms import subtract, sum_rows
from gpureg.ops.cpu.intrinsics import pointer
from gpureg.ops.cpu.moments import measure_node
from gpureg.ops.cpu.nodes import branch_node
from gpureg.ops.cpu.pack_search import ROWS
from gpureg.ops.cpu.partition import part_rows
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
from gpureg.ops.cpu.search import RowSpace, search_node_bins, search_node_rows
from gpureg.ops.cpu.small_nodes import PackSpace, drain, enqueue
from gpureg.ops.cpu.subtree_space import (
    DEPTH,
    HAS_HISTOGRAM,
    LAST_ROOT,
    N_RECORDS,
    NEXT_ROOT,
    ORDER,
    PENDING,
    RECORD,
    Binning,
    Sizes,
    Stack,
    subtree_space,
)
from gpureg.ops.structures import (
    Bins,
    Features,
    Levels,
    Nodes,
    Problem,
    Search,
    Splits,
    Stops,
)
from gpureg.ops.threads import parallel_map, stop_if_abandoned, thread_count
from gpureg.typing import Array

use_rules(rules)

# The kernel returns this often, which lets Ctrl-C through. No one node may cost more.
_VISITS_PER_CALL = _MOST_NODE_VISITS = 2**24
# Threads share a few last levels more cheaply than they start on subtrees.
_FEWEST_LEVELS = 5
_HISTOGRAM_BYTES = 2**27


class _Binned(NamedTuple):
    codes: Array
    columns: Array
    bins: Bins
    space: Binning


class _Raw(NamedTuple):
    X: Array
    searching: RowSpace
    packs: PackSpace


def finish_subtrees(
    rows: Array, nodes: Nodes, features: Features, pool: Array, problem: Problem, stops: Stops
) -> Levels | None:
    (X, _, bins, codes), counts = features, (nodes.stop - nodes.start).tolist()
    n_roots, total, largest = len(counts), sum(counts), max(counts)
    threads, row_bits = thread_count(total * stops.n_drawn * 2 // 5), largest.bit_length()
    n_slots = min(stops.levels_left, row_bits) + 4
    sizes = Sizes(
        row_bits,
        n_slots,
        n_slots if not stops.rescale and stops.n_drawn == len(pool) else 1,
        stops.n_drawn,
        len(pool),
        0 if bins is None else bins.high.shape[1],
        stops.binned_above > 0,
        stops.random_cuts,
    )
    if (
        largest * stops.n_drawn > _MOST_NODE_VISITS
        or (threads > 1 and (2 * largest * threads > total or stops.levels_left < _FEWEST_LEVELS))
        or 8 * sizes.cells(problem.packing.n_words) > _HISTOGRAM_BYTES
        or len(rows) >= 2**30
    ):
        return None

    most_leaves = 2 ** min(stops.levels_left, row_bits)
    room = list(accumulate((2 * min(count, most_leaves) for count in counts), initial=n_roots))
    records = new_records(room[-1], problem)

    def work(span: tuple[int, int]) -> int:
        stack, binning, searching = subtree_space(problem, sizes)
        stack.state[:] = *span, 0, room[span[0]]
        binned, raw = None, None if searching is None else _Raw(X, *searching)
        if bins is not None and codes is not None and binning is not None:
            columns = codes.by_column if len(codes.by_column) else codes.by_row.T
            binned = _Binned(codes.by_row, columns, bins, binning)
        while _grow(rows, nodes, pool, problem, stops, stack, records, binned, raw):
            stop_if_abandoned()
        return stack.state[N_RECORDS] - room[span[0]]

    spans = [(0, n_roots)]
    if threads > 1:
        # Short tasks even out the threads.
        shares = np.cumsum(counts) * (4 * threads) // (total + 1)
        spans = list(pairwise([0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), n_roots]))
    return to_levels(records, nodes, n_roots + sum(parallel_map(work, spans)), stops.levels_left)


@kernel
def _grow(
    rows: Array,
    roots: Nodes,
    pool: Array,
    problem: Problem,
    stops: Stops,
    stack: Stack,
    records: Records,
    binned: _Binned | None,
    raw: _Raw | None,
) -> bool:
    """Grow for a while, and tell whether work is left. A search that is None is not compiled."""
    nodes, splits, state = stack.nodes, stack.splits, stack.state
    depths, places = pointer(stack.notes[DEPTH]), pointer(stack.notes[RECORD])
    has_histogram, order = pointer(stack.notes[HAS_HISTOGRAM]), pointer(stack.notes[ORDER])
    draws, visits = stops.n_drawn < len(pool), 0
    subtracts = not (stops.rescale or draws)
    in_packs = not (problem.newton or problem.limits.constrained)
    while visits < _VISITS_PER_CALL:
        is_done = state[PENDING] == 0 and state[NEXT_ROOT] == state[LAST_ROOT]
        if raw is not None:
            output = (records, state[N_RECORDS])
            state[N_RECORDS] = drain(raw.X, rows, pool, problem, stops, output, raw.packs, is_done)
        if is_done:
            return False
        if state[PENDING] == 0:
            _copy_node(roots, state[NEXT_ROOT], nodes, order[0])
            depths[order[0]], places[order[0]], has_histogram[order[0]] = 0, state[NEXT_ROOT], 0
            state[NEXT_ROOT], state[PENDING] = state[NEXT_ROOT] + 1, 1
        top = state[PENDING] = state[PENDING] - 1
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
            measure_node(rows, nodes, node, problem, stack.sample)
        elif depth and problem.limits.has_categories and depth < stops.levels_left:
            # What a set gains by chance depends on the node's own spread, not on the root's.
            apart = order[top + 1]
            _copy_node(nodes, node, nodes, apart)
            measure_node(rows, nodes, apart, problem, stack.sample)
            nodes.noise[node], nodes.lead[node] = nodes.noise[apart], nodes.lead[apart]

        splits.feature[node], by_bins = -1, False
        is_open = nodes.varies[node] and len(own) >= stops.min_rows_to_split
        for attempt in range((1 + draws) * (is_open and depth < stops.levels_left)):
            features = pool
            if draws and attempt == 0:
                features = stack.drawn[0]
                draw_node_features(nodes.key[node], pool, stack.tickets, features)
            search, subject = Search(pool, pool, stops.random_cuts, attempt == 1), (node, features)
            source = (stack.sample, depth > 0 and stops.rescale)
            if binned is not None and is_binned:
                codes, _, bins, (histograms, of_pool, summing, searching) = binned
                sums = of_pool if attempt else histograms[node * subtracts]
                if not has_histogram[node]:
                    sum_rows(codes, own, subject, nodes, problem, (summing, source), sums)
                search_node_bins(sums, bins, subject, nodes, search, problem, splits, searching)
            by_bins = splits.feature[node] >= 0
            if raw is not None and not by_bins:
                spaces = (raw.searching, source)
                search_node_rows(raw.X, rows, subject, nodes, search, problem, splits, spaces)
            if draws and attempt == 0 and _is_chance_set(node, nodes, problem, splits):
                splits.feature[node] = -1
            if splits.feature[node] >= 0:
                break

        is_split = splits.feature[node] >= 0 and splits.gain[node] >= stops.min_gain
        _record(nodes, splits, node, records, places[node], state[N_RECORDS] * is_split)
        if not is_split:
            continue
        n_left, categorical = 0, problem.traits.categorical
        if binned is not None and by_bins:
            test = (binned.columns, binned.space.histograms.shape[3] - 1, splits, categorical)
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
            depths[child], places[child] = depth + 1, state[N_RECORDS] + side
            has_histogram[child] = inherits
        state[PENDING], state[N_RECORDS] = top + 2, state[N_RECORDS] + 2
        if binned is not None and inherits:
            codes, _, _, (histograms, _, summing, _) = binned
            some, sums = rows[nodes.start[smaller] : nodes.stop[smaller]], histograms[smaller]
            afresh = (summing, (stack.sample, not inherits))
            sum_rows(codes, some, (smaller, pool), nodes, problem, afresh, sums)
            subtract(histograms[node], sums, histograms[larger])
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
