"""Random draws of rows and features."""

import numpy as np
from cupyx import jit

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import grid_index, kernel, launch_threads
from gpureg.ops.cuda.pieces import first_above
from gpureg.ops.devices import namespace
from gpureg.typing import Array


def draw_features(keys: Array, pool: Array, count: int) -> Array:
    xp = namespace(keys)
    features = xp.empty((len(keys), count), dtype=xp.int32)
    launch_threads(_draw_features, len(keys), keys, pool, features)
    return features


@kernel
def _draw_features(keys: Array, pool: Array, features: Array) -> None:
    node, count = grid_index(), features.shape[1] + 0
    if node >= len(keys):
        return
    taken = 0
    for position in range(len(pool)):
        if rules.feature_ticket(keys[node], position, len(pool)) < count - taken:
            features[node, taken] = pool[position]
            taken += 1


def bootstrap(keys: Array, n_rows: int, n_draws: int, cumulative: Array) -> Array:
    xp = namespace(keys)
    copies = xp.zeros((len(keys), n_rows), dtype=xp.int32)
    launch_threads(_bootstrap, len(keys) * n_draws, keys, n_draws, cumulative, copies)
    return copies


@kernel
def _bootstrap(keys: Array, n_draws: int, cumulative: Array, copies: Array) -> None:
    tree, draw, n_rows = grid_index() // n_draws, grid_index() % n_draws, copies.shape[1] + 0
    if tree >= len(keys):
        return
    total = cumulative[n_rows - 1] if len(cumulative) > 0 else n_rows
    row = rules.draw_point(keys[tree], draw, np.float64(total))
    if len(cumulative) > 0:
        row = first_above(cumulative, 0, n_rows - 1, row)
    jit.atomic_add(copies, (tree, row), 1)


def sample_rows(key: Array, n_rows: int, fraction: float) -> Array:
    xp = namespace(key)
    kept = xp.empty(n_rows, dtype=xp.bool)
    launch_threads(_mark_rows, n_rows, key, fraction, kept)
    return xp.astype(xp.nonzero(kept)[0], xp.int32)


@kernel
def _mark_rows(key: Array, fraction: float, kept: Array) -> None:
    row = grid_index()
    if row < len(kept):
        kept[row] = rules.keeps_row(key[0], row, fraction)
