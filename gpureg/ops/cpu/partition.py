"""Moving each split node's rows to its children."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.intrinsics import DEAL_LANES, advance, deal, pointer, prefetch
from gpureg.ops.cpu.pieces import count_rows, piece
from gpureg.ops.cpu.team import in_parts, part_count, run_parts
from gpureg.ops.structures import MAX_LEVELS, Nodes, Splits, Traits
from gpureg.typing import Array

use_rules(rules)

_AHEAD = 48
_CHUNK = 1024
# A column of this many codes stays in the cache, so prefetching it is wasted work.
_CACHED_ROWS = 2**17


def partition(
    columns: Array,
    missing_code: int,
    rows: Array,
    parents: Array,
    nodes: Nodes,
    splits: Splits,
    traits: Traits,
) -> tuple[Array, Array]:
    total, largest = count_rows(nodes.start, nodes.stop, parents)
    parts = part_count(total)
    middle = np.empty(len(parents), np.int64)
    # (parent, start, middle) of a piece that a part takes from within a node.
    joins = np.empty((parts, 3), np.int64)
    spare = part_space(min(largest, total // parts + 1), missing_code, parts)
    test = (columns, missing_code, splits, traits.categorical)
    ranges = (nodes.start, nodes.stop, parents, total)
    run_parts(_partition, parts, test, rows, ranges, spare, middle, joins)
    if parts > 1:
        _join(rows, middle, joins)
    return rows, middle


def part_space(largest: int, missing_code: int, *parts: int) -> tuple[Array, Array]:
    """Allocate what `part_rows` needs, once or for each of some parts."""
    right = np.empty((*parts, largest + 2 * DEAL_LANES), np.int32)
    return right, np.empty((*parts, _CHUNK + missing_code + 65), np.uint8)


@in_parts
def _partition(
    test: tuple[Array, int, Splits, Array],
    all_rows: Array,
    ranges: tuple[Array, Array, Array, int],
    spare: tuple[Array, Array],
    middle: Array,
    joins: Array,
    part: int,
    parts: int,
) -> None:
    start, stop, parents, total = ranges
    before, joins[part, 0] = 0, -1
    for slot in range(len(parents)):
        node = parents[slot]
        begin, end = 0, stop[node] - start[node]
        if parts > 1:
            before += end
            begin, end = piece(before - end, end, total, part, parts)
            if begin == end:
                continue
        rows = all_rows[start[node] + begin : start[node] + end]
        n_left = part_rows(test, node, rows, (spare[0][part], spare[1][part]))
        if begin == 0:
            middle[slot] = start[node] + n_left
        else:
            joins[part, 0], joins[part, 1] = slot, start[node] + begin
            joins[part, 2] = start[node] + begin + n_left


@inline
def part_rows(
    test: tuple[Array, int, Splits, Array], node: int, own: Array, spare: tuple[Array, Array]
) -> int:
    """Put those of a node's rows that go left first, and count them."""
    columns, missing_code, splits, categorical = test
    feature_step = columns.strides[0] // columns.itemsize
    row_step = columns.strides[1] // columns.itemsize
    rows, size, right, sides = pointer(own), len(own), pointer(spare[0]), pointer(spare[1])
    code_sides = advance(sides, _CHUNK)
    column = advance(pointer(columns), splits.feature[node] * feature_step)
    limit = splits.threshold[node] if missing_code < 0 else splits.cut[node]
    missing_left, by_set = splits.missing_left[node], categorical[splits.feature[node]]
    test_node = (limit, missing_code, missing_left, by_set, pointer(splits.left_levels[node]))
    # With more rows than codes, deciding once for each code is cheaper.
    by_code = 0 <= missing_code < size
    for code in range((missing_code + 1) * by_code):
        code_sides[code] = _goes_left(code, test_node)
    n_left = 0
    for first in range(0, size, _CHUNK):
        # Deciding apart from moving keeps the loads from waiting for the stores.
        chunk, count, last = advance(rows, first), min(_CHUNK, size - first), size - 1 - first
        if by_code and columns.shape[1] * row_step <= _CACHED_ROWS:
            for i in range(count):
                sides[i] = code_sides[np.int64(column[chunk[i] * row_step])]
        elif by_code:
            for i in range(count):
                prefetch(column, chunk[min(i + _AHEAD, last)] * row_step)
                sides[i] = code_sides[np.int64(column[chunk[i] * row_step])]
        else:
            for i in range(count):
                prefetch(column, chunk[min(i + _AHEAD, last)] * row_step)
                sides[i] = _goes_left(column[chunk[i] * row_step], test_node)
        whole = count - count % DEAL_LANES
        for i in range(0, whole, DEAL_LANES):
            ends = advance(rows, n_left), advance(right, first + i - n_left)
            n_left += deal(advance(chunk, i), advance(sides, i), ends[0], ends[1])
        for i in range(whole, count):
            rows[n_left] = right[first + i - n_left] = chunk[i]
            n_left += sides[i]
    _copy(right, advance(rows, n_left), size - n_left)
    return n_left


@inline
def _goes_left(value: float, test: tuple[float, int, bool, bool, Array]) -> bool:
    limit, missing_code, missing_left, by_set, levels = test
    is_missing = value != value if missing_code < 0 else value == missing_code
    if by_set:
        level = rules.level_of(np.float64(value), is_missing | (value > MAX_LEVELS))
        return rules.has_level(levels[level >> 3], level)
    return rules.goes_left(value, limit, is_missing, missing_left)


@inline
def _copy(source: Array, target: Array, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel
def _join(rows: Array, middle: Array, joins: Array) -> None:
    """Turn left, right, left, right into left, right by swapping the ends of the middle two."""
    for part in range(len(joins)):
        slot, begin, split = joins[part, 0], joins[part, 1], joins[part, 2]
        if slot >= 0:
            size = min(begin - middle[slot], split - begin)
            early, late = rows[middle[slot] :], rows[split - size :]
            for i in range(size):
                early[i], late[i] = late[i], early[i]
            middle[slot] += split - begin
