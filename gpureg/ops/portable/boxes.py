"""Sorting rows so that each run of them fills a small box."""

from array_api_compat import device

from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.typing import Array

SAMPLED_ROWS = 16


@dispatched
def box_order(X: Array, box_rows: int) -> Array:
    """Return the order of rows that an implicit k-d tree gives.

    Each aligned run of 2^h rows, from the whole down to twice `box_rows` (a power of two), is
    halved along the feature in which a sample of it spreads most. The order affects only speed.
    """
    xp, place = namespace(X), device(X)
    count, features = X.shape
    cells = xp.reshape(X, (-1,))
    order = xp.arange(count, device=place)
    size = 1 << (count - 1).bit_length()
    while size > box_rows:
        starts = xp.arange(0, count, size, device=place)[:, None]
        steps = xp.arange(SAMPLED_ROWS, device=place)
        sampled = starts + xp.minimum(count - starts, size) * steps // SAMPLED_ROWS
        sample = xp.take(X, xp.take(order, xp.reshape(sampled, (-1,))), axis=0)
        sample = xp.reshape(sample, (-1, SAMPLED_ROWS, features)) / (2 * SAMPLED_ROWS)
        widest = xp.argmax(xp.sum(xp.abs(sample[:, 1:, :] - sample[:, :-1, :]), axis=1), axis=1)

        feature = xp.take(widest, xp.arange(count, device=place) // size)
        keys = xp.take(cells, order * features + feature)
        padding = xp.full(-count % size, xp.inf, dtype=X.dtype, device=place)
        ranks = xp.argsort(xp.reshape(xp.concat([keys, padding]), (-1, size)), axis=1)
        order = xp.take(order, xp.reshape(ranks + starts, (-1,))[:count])
        size //= 2
    return order
