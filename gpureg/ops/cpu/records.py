"""The nodes of subtrees in the order that they were grown, and their way back into levels."""

from typing import NamedTuple

import numpy as np

from gpureg.ops.cpu.compiler import kernel
from gpureg.ops.cpu.intrinsics import pointer, prefetch
from gpureg.ops.cpu.lanes import aligned_empty
from gpureg.ops.structures import SET_BYTES, Level, Levels, Nodes, Problem
from gpureg.typing import Array

# A record's fields. They share a cache line, which is all that reading one out of order costs.
START, STOP, LEFT, FEATURE, MISSING_LEFT = range(5)
THRESHOLD, GAIN, WEIGHT, IMPURITY, VALUE = range(3, 8)
_AHEAD = 16


class Records(NamedTuple):
    """LEFT is the record of the left child, which that of the right one follows, or 0 in a leaf."""

    integers: Array  # int32: START to MISSING_LEFT
    floats: Array  # the same memory as float64: THRESHOLD on, with a VALUE for each target
    left_levels: Array


def new_records(size: int, problem: Problem) -> Records:
    floats = aligned_empty((size, VALUE + len(problem.targets)), np.float64)
    left_levels = np.empty((size, SET_BYTES if problem.limits.has_categories else 0), np.uint8)
    return Records(floats.view(np.int32), floats, left_levels)


def to_levels(records: Records, roots: Nodes, size: int, depth: int) -> Levels:
    """Put `size` nodes in breadth-first order. The first records are the roots'."""
    stacked = Level(
        np.empty(size, np.bool_),
        np.empty(size, np.int32),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty((size, roots.value.shape[1])),
        np.empty(size),
        np.empty(size),
        np.empty(size, np.int32),
        np.empty(size),
        np.empty(size, np.bool_),
        np.empty((size, records.left_levels.shape[1]), np.uint8),
        np.empty(size),
    )
    ends = np.empty(min(depth, size) + 1, np.int64)
    n_levels = _to_levels(records, roots.tree, stacked, np.empty(size + 2 + _AHEAD, np.int64), ends)
    return Levels(stacked, ends[:n_levels].tolist())


@kernel
def _to_levels(records: Records, tree: Array, out: Level, queue: Array, ends: Array) -> int:
    # An entry of the queue holds a record in its low half, and its tree in the high one.
    for root in range(len(tree)):
        queue[root] = root + (np.int64(tree[root]) << 32)
    done, listed, n_levels = 0, len(tree), 0
    while done < listed:
        ends[n_levels] = end = listed
        for turn in range(done, end):
            node, entry = np.uint64(turn), queue[np.uint64(turn)]
            ahead = queue[np.uint64(turn + _AHEAD)] & 0xFFFFFFFF
            prefetch(pointer(records.floats), ahead * records.floats.shape[1])
            record = np.uint64(entry & 0xFFFFFFFF)
            integers, floats = pointer(records.integers[record]), pointer(records.floats[record])
            left = queue[np.uint64(listed)] = entry - np.int64(record) + integers[LEFT]
            queue[np.uint64(listed + 1)] = left + 1
            listed += 2 * (integers[LEFT] != 0)
            out.is_split[node], out.tree[node] = integers[LEFT] != 0, entry >> 32
            out.start[node], out.stop[node] = integers[START], integers[STOP]
            out.feature[node], out.missing_left[node] = integers[FEATURE], integers[MISSING_LEFT]
            out.threshold[node], out.gain[node] = floats[THRESHOLD], floats[GAIN]
            out.weight[node], out.impurity[node] = floats[WEIGHT], floats[IMPURITY]
            for k in range(out.value.shape[1]):
                out.value[node, k] = floats[VALUE + k]
            # A set's threshold is infinite. No other node's set is ever read.
            if out.left_levels.shape[1] and floats[THRESHOLD] == np.inf:
                source, target = (
                    pointer(records.left_levels[record]),
                    pointer(out.left_levels[node]),
                )
                for byte in range(SET_BYTES):
                    target[byte] = source[byte]
        done, n_levels = end, n_levels + 1
    return n_levels
