"""Random draws of rows and features."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, kernel, use_rules
from gpureg.ops.cpu.team import in_parts, run_shared
from gpureg.ops.threads import stop_if_abandoned
from gpureg.typing import Array

use_rules(rules)

_DRAWS_AT_ONCE = 1024
_DRAWS_PER_CALL = 2**21


def draw_features(keys: Array, pool: Array, count: int) -> Array:
    features = np.empty((len(keys), count), np.int32)
    _draw_features(keys, pool, np.empty(len(pool), np.int64), features)
    return features


@kernel
def _draw_features(keys: Array, pool: Array, tickets: Array, features: Array) -> None:
    for node in range(len(keys)):
        draw_node_features(keys[node], pool, tickets, features[node])


@inline
def draw_node_features(key: int, pool: Array, tickets: Array, features: Array) -> None:
    """Fill `features` with one node's draw."""
    size, count = len(pool), len(features)
    for position in range(size):
        tickets[position] = rules.feature_ticket(key, position, size)
    taken = position = 0
    while taken < count:
        features[taken] = pool[position]
        taken += tickets[position] < count - taken
        position += 1


def bootstrap(keys: Array, n_rows: int, n_draws: int, cumulative: Array) -> Array:
    copies = np.zeros((len(keys), n_rows), np.int32)
    points, step = np.empty(_DRAWS_AT_ONCE, np.int64), max(1, _DRAWS_PER_CALL // len(keys))
    for first in range(0, n_draws, step):
        stop_if_abandoned()
        _bootstrap(keys, first, min(first + step, n_draws), cumulative, points, copies)
    return copies


@kernel
def _bootstrap(
    keys: Array, begin: int, end: int, cumulative: Array, points: Array, copies: Array
) -> None:
    bound = float(cumulative[-1] if len(cumulative) else copies.shape[1])
    for tree in range(len(keys)):
        key = keys[tree]
        for first in range(begin, end, len(points)):
            size = min(len(points), end - first)
            for i in range(size):
                points[i] = rules.draw_point(key, first + i, bound)
            for i in range(size):
                row, span = (0, len(cumulative)) if len(cumulative) else (points[i], 1)
                while span > 1:
                    row += span // 2 * (cumulative[row + span // 2 - 1] <= points[i])
                    span -= span // 2
                copies[tree, row] += 1


def sample_rows(key: Array, n_rows: int, fraction: float) -> Array:
    kept = np.empty(n_rows, np.bool_)
    run_shared(_mark_rows, n_rows // 2, key[0], fraction, kept)
    return np.flatnonzero(kept).astype(np.int32)


@in_parts
def _mark_rows(key: int, fraction: float, kept: Array, part: int, parts: int) -> None:
    first = len(kept) * part // parts
    mine = kept[first : len(kept) * (part + 1) // parts]
    for i in range(len(mine)):
        mine[i] = rules.keeps_row(key, first + i, fraction)
