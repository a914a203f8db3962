"""Random draws of rows and features."""

from array_api_compat import device

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import add_at, arange
from gpureg.typing import Array


@dispatched
def draw_features(keys: Array, pool: Array, count: int) -> Array:
    """Return (nodes, count) int32: the features that each node draws from `pool`, in its order."""
    xp = namespace(keys)
    size = pool.shape[0]
    wanted = xp.full_like(keys, count)
    taken = []
    for position in range(size):
        taken.append(rules.feature_ticket(keys, position, size) < wanted)
        wanted = wanted - xp.astype(taken[-1], xp.int64)
    positions = xp.nonzero(xp.stack(taken, axis=1))[1]
    return xp.reshape(xp.take(pool, positions), (keys.shape[0], count))


@dispatched
def bootstrap(keys: Array, n_rows: int, n_draws: int, cumulative: Array) -> Array:
    """Return (trees, n_rows) int32: how often each tree draws each row, with replacement.

    `cumulative` is the running sum of the rows' integer weights, under 2**52, or empty if they
    are equally likely.
    """
    xp = namespace(keys)
    draws = arange(n_draws, keys)[None, :]
    if cumulative.shape[0] == 0:
        rows = rules.draw_point(keys[:, None], draws, float(n_rows))
    else:
        points = rules.draw_point(keys[:, None], draws, xp.astype(cumulative[-1], xp.float64))
        rows = xp.searchsorted(cumulative, xp.reshape(points, (-1,)), side="right")
        rows = xp.reshape(rows, points.shape)
    cells = xp.reshape(rows + arange(keys.shape[0], keys)[:, None] * n_rows, (-1,))
    ones = xp.ones(cells.shape, dtype=xp.int64, device=device(keys))
    copies = add_at(cells, ones, keys.shape[0] * n_rows)
    return xp.reshape(xp.astype(copies, xp.int32), (-1, n_rows))


@dispatched
def sample_rows(key: Array, n_rows: int, fraction: float) -> Array:
    """Return the int32 rows, ascending, that a key of shape (1,) keeps with this probability."""
    xp = namespace(key)
    kept = rules.keeps_row(key, arange(n_rows, key), fraction)
    return xp.astype(xp.nonzero(kept)[0], xp.int32)
