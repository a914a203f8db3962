"""Writes through an index, which the array API lacks, and the segment tools built on them."""

from array_api_compat import device

from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.typing import Array


@dispatched
def add_at(index: Array, values: Array, size: int) -> Array:
    """Return `size` int64 sums along the first axis, with `values[i]` added to sum `index[i]`."""
    xp = namespace(index)
    order = xp.argsort(index)
    edges = xp.searchsorted(xp.take(index, order), arange(size + 1, index, index.dtype))
    return range_sums(xp.take(values, order, axis=0), edges[:-1], edges[1:])


@dispatched
def max_at(index: Array, values: Array, size: int) -> Array:
    """Return `size` float64 maxima of the values with each index, and -inf where there are none."""
    xp = namespace(index)
    order = sort_order(index, values)
    last = order[ends_run(xp.take(index, order))]
    nothing = xp.full(size, -xp.inf, dtype=xp.float64, device=device(index))
    return put(nothing, xp.take(index, last), xp.take(values, last))


@dispatched
def put(target: Array, index: Array, values: Array) -> Array:
    """Return `target`, maybe overwritten, with `values` at distinct indices of its first axis."""
    xp = namespace(target)
    if index.shape[0] == 0:
        return target
    source = add_at(index, arange(index.shape[0], index) + 1, target.shape[0])
    is_written = xp.reshape(source > 0, (-1,) + (1,) * (target.ndim - 1))
    return xp.where(is_written, xp.take(values, xp.maximum(source - 1, 0), axis=0), target)


def arange(size: int, like: Array, dtype: object = None) -> Array:
    """Return 0, 1, ..., size - 1 beside `like`, as int64 unless told otherwise."""
    xp = namespace(like)
    return xp.arange(size, dtype=xp.int64 if dtype is None else dtype, device=like.device)


@dispatched
def list_marked(mask: Array, count: int) -> Array:
    """Return where `mask` is set. Being told how often, a GPU need not be waited for."""
    return namespace(mask).nonzero(mask)[0]


def range_sums(values: Array, start: Array, stop: Array) -> Array:
    """Sum `values[start[i]:stop[i]]` for each i. Exact for int64, even if the total wraps."""
    xp = namespace(values)
    running = xp.cumulative_sum(values, axis=0, dtype=xp.int64, include_initial=True)
    return xp.take(running, stop, axis=0) - xp.take(running, start, axis=0)


def expand_ranges(start: Array, stop: Array) -> tuple[Array, Array]:
    """List every position in every range, as (which range, position)."""
    xp = namespace(start)
    ends = xp.cumulative_sum(stop - start, include_initial=True)
    counter = arange(int(ends[-1]), start)
    owner = xp.searchsorted(ends[1:], counter, side="right")
    return owner, counter + xp.take(start - ends[:-1], owner)


def sort_order(major: Array, minor: Array) -> Array:
    """Return the stable order by `major`, and within that by `minor`."""
    xp = namespace(major)
    order = xp.argsort(minor, stable=True)
    return xp.take(order, xp.argsort(xp.take(major, order), stable=True))


def ends_run(values: Array) -> Array:
    """Mark the last of each run of equal values."""
    xp = namespace(values)
    if values.shape[0] == 0:
        return xp.zeros_like(values, dtype=xp.bool)
    return xp.concat([values[:-1] != values[1:], xp.ones_like(values[:1], dtype=xp.bool)])


def interleave(even: Array, odd: Array) -> Array:
    """Alternate two arrays along their first axis."""
    xp = namespace(even)
    return xp.reshape(xp.stack([even, odd], axis=1), (2 * even.shape[0], *even.shape[1:]))


def cells_at(matrix: Array, row: Array, column: Array) -> Array:
    """Return `matrix[row[i], column[i]]` for each i."""
    xp = namespace(matrix)
    return matrix[xp.astype(row, xp.int64, copy=False), xp.astype(column, xp.int64, copy=False)]
