"""Growing small nodes to the bottom, a pack at a time.

Nodes wait in a queue for their size until a pack is full, whatever their depth or tree. A node
that none of its drawn features can split waits again, in a twin queue, for a search of them all.
"""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import advance, fast_min, lowest_bit, pointer
from gpureg.ops.cpu.lanes import aligned_empty
from gpureg.ops.cpu.moments import moments
from gpureg.ops.cpu.pack_search import ROWS, SPACING, Batch, Winner, is_categorical, search_pack
from gpureg.ops.cpu.packs import PACK, gather, lane_bits, packs, singles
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
)
from gpureg.ops.cpu.words import Sample, make_words, sum_up_to
from gpureg.ops.primitives import select, to_float, to_int
from gpureg.ops.structures import SET_BYTES, Problem, Stops
from gpureg.typing import Array

use_rules(rules)

# Sizes are exact up to 8, and then in four steps to each doubling.
_SIZES = np.array([*range(1, 9), *(n << shift for shift in range(1, 5) for n in range(5, 9))])
_QUEUE_OF_SIZE = 2 * np.searchsorted(_SIZES, np.arange(ROWS + 1)) + 1
_N_QUEUES = 2 * len(_SIZES)
# The smallest full queue goes first. So two twins hold under a pack each before a larger one adds
# its two packs of children, and they only ever replace their own nodes one for one.
_RING = 4 * PACK
_START, _SIZE, _KEY, _DEPTH, _TREE, _RECORD = _FIELDS = range(6)
_N_FIELDS = len(_FIELDS)
# The entries of `PackSpace.state` after each queue's head and tail.
_FULL, _WAITING = 2 * _N_QUEUES, 2 * _N_QUEUES + 1


class PackSpace(NamedTuple):
    state: Array
    queues: Array  # (queues, fields, ring)
    integers: Array  # (columns, SPACING, PACK)
    floats: Array


def pack_space(problem: Problem, n_features: int) -> PackSpace:
    """Allocate empty queues, and what splitting a pack needs."""
    n_targets, n_words = len(problem.targets), problem.packing.n_words
    loose = -(-(n_features + 4 * n_words) // SPACING)
    return PackSpace(
        np.zeros(_WAITING + 1, np.int64),
        aligned_empty((_N_QUEUES, _N_FIELDS, _RING), np.int64),
        aligned_empty((4 + 2 * n_words + loose, SPACING, PACK), np.int64),
        aligned_empty((6 + n_targets + loose, SPACING, PACK), np.float64),
    )


@inline
def enqueue(space: PackSpace, node: tuple[int, ...], retry: bool) -> None:
    """Make a node wait: (start, size, key, depth, tree, record)."""
    queue, state = _QUEUE_OF_SIZE[np.uint64(node[_SIZE])] - retry, pointer(space.state)
    tail = state[2 * queue + 1]
    place = advance(pointer(space.queues), queue * _N_FIELDS * _RING + (tail & (_RING - 1)))
    for field in range(_N_FIELDS):
        place[field * _RING] = node[field]
    state[2 * queue + 1] = tail + 1
    state[_FULL] |= np.int64(tail + 1 - state[2 * queue] >= PACK) << queue


@subroutine
def drain(
    X: Array,
    rows: Array,
    pool: Array,
    problem: Problem,
    stops: Stops,
    output: tuple[Records, int],
    space: PackSpace,
    to_the_end: bool,
) -> int:
    """Split full packs, or else all nodes. `output` has the next free record, as has the result."""
    (records, n_records), state, highest = output, pointer(space.state), _N_QUEUES - 1
    while True:
        queue = highest
        if state[_FULL]:
            queue = lowest_bit(state[_FULL])
        elif not to_the_end or highest < 0:
            return n_records
        elif state[2 * queue] == state[2 * queue + 1]:
            # A second search can send a child back to the queue above.
            is_refilled = queue % 2 == 0 and state[2 * queue + 2] < state[2 * queue + 3]
            highest += 1 if is_refilled else -1
            continue
        head, tail = state[2 * queue], state[2 * queue + 1]
        entries = advance(pointer(space.queues[queue]), head & (_RING - 1))
        n_nodes = min(PACK, tail - head)
        for lane in range(n_nodes, PACK):
            for field in range(_N_FIELDS):
                entries[field * _RING + lane] = entries[field * _RING]
        state[2 * queue], state[2 * queue + 1] = head + PACK, max(tail, head + PACK)
        state[_FULL] &= ~(np.int64(tail - head < 2 * PACK) << queue)
        pack = (advance(packs(space.queues[queue]), (head & (_RING - 1)) // PACK), n_nodes, queue)
        n_records = _split_pack(X, rows, pool, problem, stops, (records, n_records), space, pack)


@inline
def _split_pack(
    X: Array,
    all_rows: Array,
    pool: Array,
    problem: Problem,
    stops: Stops,
    output: tuple[Records, int],
    space: PackSpace,
    pack: tuple[Array, int, int],
) -> int:
    (entries, n_nodes, queue), (records, n_records) = pack, output
    n_targets, n_words, step = len(problem.targets), problem.packing.n_words, _RING // PACK
    start, n_rows, key = entries[_START * step], entries[_SIZE * step], entries[_KEY * step]
    depth, tree, record = entries[_DEPTH * step], entries[_TREE * step], entries[_RECORD * step]
    size, is_retry = 0, queue % 2 == 0
    for lane in range(PACK):
        size = max(size, singles(entries)[_SIZE * _RING + lane])

    integers, floats = packs(space.integers), packs(space.floats)
    spare, rows, offsets = integers, advance(integers, SPACING), advance(integers, 2 * SPACING)
    copies, words = advance(integers, 3 * SPACING), advance(integers, 4 * SPACING)
    left = advance(words, n_words * SPACING)
    total = advance(left, n_words * SPACING)
    missing, sums = advance(total, n_words), advance(total, 2 * n_words)
    features = advance(total, 4 * n_words)
    results, values, levels = floats, advance(floats, SPACING), advance(floats, 3 * SPACING)
    weights, targets = advance(floats, 5 * SPACING), advance(floats, 6 * SPACING)
    centre = advance(targets, n_targets * SPACING)
    value = advance(centre, n_targets)

    for i in range(size):
        spare[i] = rules.smaller(n_rows - 1, i)
    for i in range(size):
        rows[i] = row = gather(pointer(all_rows), start, advance(spare, i))
        offsets[i] = row * X.shape[1]
    sample = Sample(targets, SPACING, weights, copies, True, size)
    _load_sample(rows, n_rows, tree, problem, sample)
    found = moments(sample, n_rows, problem, centre, value, sums)
    is_open = found.varies & (n_rows >= stops.min_rows_to_split) & (depth < stops.levels_left)

    # What each lane reports, as a pack a field.
    spare[0], spare[1], spare[2] = start, n_rows, record
    results[0], results[1] = found.weight, found.impurity
    for lane in range(n_nodes):
        own, told = singles(spare)[2 * PACK + lane], advance(singles(spare), lane)
        whole, real = pointer(records.integers[own]), pointer(records.floats[own])
        whole[START], whole[STOP], whole[LEFT], whole[FEATURE] = told[0], told[0] + told[PACK], 0, 0
        whole[MISSING_LEFT], real[THRESHOLD], real[GAIN] = 0, 0.0, 0.0
        real[WEIGHT], real[IMPURITY] = singles(results)[lane], singles(results)[PACK + lane]
        for k in range(n_targets):
            real[VALUE + k] = singles(value)[k * PACK + lane]
    in_use = (1 << n_nodes) - 1
    if not lane_bits(is_open) & in_use:
        return n_records

    draws = stops.n_drawn < len(pool) and not is_retry
    n_features = stops.n_drawn if draws else len(pool)
    batch = Batch(size, key, offsets, words, total, features, values, left, missing, levels)
    make_words(sample, (centre, found.scale, found.weight_scale), problem, words, SPACING)
    for word in range(n_words):
        total[word] = sum_up_to(advance(words, word * SPACING), size)
    _list_features(key, pool, n_features, features, spare)
    best = search_pack(X, batch, found, n_features, problem, (stops.random_cuts, is_retry))

    unsplit, has_split, by_set = _unsplit_score(total, problem), best.feature >= 0, key < 0
    if problem.limits.has_categories:
        spare[0] = rules.larger(best.feature, 0)
        by_set = is_categorical(problem, spare)
        has_split &= ~(by_set & rules.is_chance(best.merit, unsplit) & draws)
    gain = rules.gain(best.score, unsplit, found.scale, found.weight_scale)
    is_split = is_open & has_split & (gain >= stops.min_gain)
    n_left, above, missing_left = _weigh_sides(batch, best, n_rows, problem)
    threshold = best.cut if stops.random_cuts else rules.midpoint(best.cut, above)
    _move_rows(all_rows, (start, n_rows, n_left), rows, batch, best, is_split)

    spare[0], spare[1], spare[2], spare[3], spare[4] = start, n_rows, key, depth, tree
    spare[5], spare[6], spare[7], spare[8] = record, n_left, best.feature, to_int(missing_left)
    spare[9] = rules.draw(key, rules.CHILD_STREAM, 0)
    spare[10] = rules.draw(key, rules.CHILD_STREAM, 1)
    results[0] = select((above < np.inf) & ~by_set, threshold, np.inf)
    results[1], results[2] = gain, best.cut
    lanes = lane_bits(is_open & ~has_split) & in_use if draws else 0
    while lanes:
        t, lanes = advance(singles(spare), lowest_bit(lanes)), lanes & (lanes - 1)
        enqueue(space, (t[0], t[PACK], t[2 * PACK], t[3 * PACK], t[4 * PACK], t[5 * PACK]), True)
    lanes = lane_bits(is_split & by_set) & in_use
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        t = advance(singles(spare), lane)
        split = (t[7 * PACK], singles(results)[2 * PACK + lane], t[8 * PACK] != 0)
        _name_levels(X, batch, lane, split, pointer(records.left_levels[t[5 * PACK]]))
    lanes = lane_bits(is_split) & in_use
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        t = advance(singles(spare), lane)
        first, count, level, own_tree, cut = (
            t[0],
            t[PACK],
            t[3 * PACK] + 1,
            t[4 * PACK],
            t[6 * PACK],
        )
        whole, real = pointer(records.integers[t[5 * PACK]]), pointer(records.floats[t[5 * PACK]])
        whole[LEFT], whole[FEATURE], whole[MISSING_LEFT] = n_records, t[7 * PACK], t[8 * PACK]
        real[THRESHOLD], real[GAIN] = singles(results)[lane], singles(results)[PACK + lane]
        enqueue(space, (first, cut, t[9 * PACK], level, own_tree, n_records), False)
        enqueue(
            space, (first + cut, count - cut, t[10 * PACK], level, own_tree, n_records + 1), False
        )
        n_records += 2
    return n_records


@inline
def _load_sample(rows: Array, n_rows: Array, tree: Array, problem: Problem, out: Sample) -> None:
    n_all = problem.targets.shape[1]
    for k in range(len(problem.targets)):
        for i in range(out.size):
            out.targets[k * SPACING + i] = gather(
                pointer(problem.targets), k * n_all, advance(rows, i)
            )
    for i in range(out.size if len(problem.weights) else 0):
        out.weights[i] = gather(pointer(problem.weights), 0, advance(rows, i))
    layer = tree * (n_all if len(problem.copies) > 1 else 0)
    for i in range(out.size):
        count = tree * 0 + 1
        if len(problem.copies):
            count = gather(pointer(problem.copies), layer, advance(rows, i))
        out.copies[i] = select(n_rows > i, count, 0)


@inline
def _list_features(key: Array, pool: Array, count: int, out: Array, spare: Array) -> None:
    """Write `count` packs of features: each node's draw, or the whole pool."""
    if count == len(pool):
        for position in range(count):
            out[position] = key * 0 + np.int64(pool[position])
        return
    wanted = key * 0 + count
    for first in range(0, len(pool), 63):
        spare[0], taken = count - wanted, key * 0
        for position in range(first, min(first + 63, len(pool))):
            takes = to_int(rules.feature_ticket(key, position, len(pool)) < wanted)
            wanted, taken = wanted - takes, taken | (takes << (position - first))
        spare[1] = taken
        for lane in range(PACK):
            listed, bits = singles(spare)[lane], singles(spare)[PACK + lane]
            while bits:
                singles(out)[listed * PACK + lane] = pool[np.uint64(first + lowest_bit(bits))]
                listed, bits = listed + 1, bits & (bits - 1)


@inline
def _unsplit_score(total: Array, problem: Problem) -> Array:
    packing = problem.packing
    mass = to_float(total[packing.weight_word] & packing.weight_mask)
    score = mass * 0.0
    for k in range(len(problem.targets)):
        score += rules.side_score(to_float(total[k] >> packing.shift), mass)
    return score


@inline
def _weigh_sides(
    batch: Batch, best: Winner, n_rows: Array, problem: Problem
) -> tuple[Array, Array, Array]:
    """Return the rows that go left, the lowest value on the right, and where missing ones go."""
    packing, values = problem.packing, advance(batch.values, SPACING)
    words = advance(batch.words, packing.weight_word * SPACING)
    n_left = left = n_rows * 0
    above, gaps = to_float(left) + np.inf, left < 0
    for i in range(batch.size):
        value = values[i]
        goes_left = rules.goes_left(value, best.cut, value != value, best.sent_left)
        n_left = select(goes_left & (n_rows > i), n_left + 1, n_left)
        left, gaps = select(goes_left, left + words[i], left), gaps | (value != value)
        above = fast_min(above, select(value > best.cut, value, np.inf))
    left, weight = (
        left & packing.weight_mask,
        batch.total[packing.weight_word] & packing.weight_mask,
    )
    return n_left, above, rules.missing_goes_left(gaps, best.sent_left, left, weight - left)


@inline
def _move_rows(
    all_rows: Array,
    ranges: tuple[Array, Array, Array],
    rows: Array,
    batch: Batch,
    best: Winner,
    is_split: Array,
) -> None:
    """Put each split node's left rows first. A spare row lands on the one that it repeats."""
    (start, n_rows, n_left), values, places = ranges, advance(batch.values, SPACING), batch.left
    left, right = start - 1, start + n_left - 1
    for i in range(batch.size):
        value, is_real = values[i], to_int(n_rows > i)
        goes_left = ~is_split | rules.goes_left(value, best.cut, value != value, best.sent_left)
        left, right = (
            select(goes_left, left + is_real, left),
            select(goes_left, right, right + is_real),
        )
        places[i] = select(goes_left, left, right)
    for i in range(batch.size):
        for lane in range(PACK):
            pointer(all_rows)[singles(places)[i * PACK + lane]] = singles(rows)[i * PACK + lane]


@inline
def _name_levels(
    X: Array, batch: Batch, lane: int, split: tuple[int, float, bool], bits: Array
) -> None:
    """Write the set that goes left. Levels that the node lacks go with the missing values."""
    feature, cut, missing_left = split
    ranks, offsets = singles(advance(batch.values, SPACING)), singles(batch.offsets)
    for byte in range(SET_BYTES):
        bits[byte] = 255 if missing_left else 0
    for i in range(batch.size):
        rank = ranks[i * PACK + lane]
        level = rules.level_of(
            np.float64(pointer(X)[offsets[i * PACK + lane] + feature]), rank != rank
        )
        bit = rules.goes_left(rank, cut, rank != rank, missing_left)
        bits[level >> 3] = bits[level >> 3] & ~(1 << (level & 7)) | (np.int64(bit) << (level & 7))
