"""Choosing each feature's bins, from all its values and whatever their order."""

from functools import partial

from array_api_compat import device

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import map_tasks
from gpureg.ops.portable.outlines import Outline, outline_columns
from gpureg.ops.portable.scatter import arange, ends_run
from gpureg.ops.primitives import round_to_int, to_float, to_int
from gpureg.ops.structures import MAX_LEVELS, Bins
from gpureg.trees.weighting import Weighting
from gpureg.typing import Array

_SLICES_PER_BIN = 8


def find_bins(X: Array, weighting: Weighting, max_bins: int, categorical: list[bool]) -> Bins:
    """Give each distinct value, or category, a bin of its own if there are enough."""
    xp, n_features = namespace(X), X.shape[1]
    shape = (n_features, max(max_bins, MAX_LEVELS) + 1)
    low, high = (xp.full(shape, xp.inf, dtype=xp.float64, device=device(X)) for _ in range(2))
    counts: list[int] = []

    def bin_ranges(outline: Outline) -> tuple[Array, Array]:
        if categorical[outline.feature]:
            levels = arange(MAX_LEVELS, X, xp.float64)
            return levels, levels
        return _bin_ranges(outline.values, outline.weights, max_bins)

    probes = partial(_probes, _SLICES_PER_BIN * max_bins)
    for outlines in outline_columns(X, weighting.integers, max_bins + 1, probes):
        for j, (lows, highs) in enumerate(map_tasks(X, bin_ranges, outlines), len(counts)):
            counts.append(lows.shape[0])
            # Adding zero makes -0.0 and 0.0, which a sort leaves in any order, the same.
            low[j, : counts[-1]], high[j, : counts[-1]] = (
                to_float(lows) + 0.0,
                to_float(highs) + 0.0,
            )
    return Bins(low, high, xp.asarray(counts, dtype=xp.int32, device=device(X)))


def _bin_ranges(column: Array, weights: Array, max_bins: int) -> tuple[Array, Array]:
    """Return the smallest and largest value in each bin."""
    xp = namespace(column)
    present = column.shape[0] - int(xp.count_nonzero(xp.isnan(column)))
    if present == 0:
        return column[:0], column[:0]
    # NaN sorts last.
    if weights.shape[0]:
        order = xp.argsort(column, stable=False)[:present]
        values, running = xp.take(column, order), xp.cumulative_sum(xp.take(weights, order))
    else:
        values, running = xp.sort(column, stable=False)[:present], None
    is_last = ends_run(values)
    if int(xp.count_nonzero(is_last)) <= max_bins:
        distinct = values[is_last]
        return distinct, distinct
    if running is None and present < _SLICES_PER_BIN * max_bins:
        stop = xp.nonzero(is_last)[0] + 1  # The probes would find every value.
    else:
        stop = _slice_ends(values, running, _SLICES_PER_BIN * max_bins)
    if stop.shape[0] > max_bins:
        reached = stop if running is None else xp.take(running, stop - 1)
        stop = stop[ends_run(_bin_of_slice(values, stop, reached, max_bins))]
    return xp.take(values, _previous(stop)), xp.take(values, stop - 1)


def _slice_ends(values: Array, running: Array | None, size: int) -> Array:
    """Cut sorted values finely, by weight and by range, so that later steps need not see them all.

    Both ends of each value found are cuts, which gives a frequent value a slice of its own.
    """
    xp = namespace(values)
    total = values.shape[0] if running is None else to_float(running[-1])
    by_weight, grid = _probes(size, total, values[0], values[-1])
    if running is not None:
        by_weight = xp.searchsorted(running, by_weight, side="right")
    by_range = xp.minimum(xp.searchsorted(values, grid), values.shape[0] - 1)
    found = xp.concat([xp.take(values, xp.concat([by_weight, by_range])), values[-1:]])
    found = xp.sort(found, stable=False)
    found = found[ends_run(found)]
    stop = xp.concat([xp.searchsorted(values, found, side=side) for side in ("left", "right")])
    stop = xp.sort(stop, stable=False)
    return stop[ends_run(stop) & (stop > 0)]


def _probes(size: int, total: Array, lowest: Array, highest: Array) -> tuple[Array, Array]:
    """Return evenly spaced ranks, from 0, and evenly spaced values."""
    steps = (to_float(arange(size, lowest)) + 0.5) / size
    grid = to_float(lowest) * (1 - steps) + to_float(highest) * steps
    return to_int(steps * total), namespace(steps).astype(grid, lowest.dtype)


def _bin_of_slice(values: Array, stop: Array, reached: Array, max_bins: int) -> Array:
    """Place slices on a ruler that measures weight and range alike, and cut it into equal bins.

    By weight alone, a long tail would share one bin; by range alone, the bulk would.
    """
    xp = namespace(values)
    weight = _shares(to_float(reached - _previous(reached)), max_bins)
    centres = (
        to_float(xp.take(values, _previous(stop))) / 4 + to_float(xp.take(values, stop - 1)) / 4
    )
    gaps = _shares(centres - xp.concat([centres[:1], centres[:-1]]), max_bins)
    ruler = xp.cumulative_sum(weight + gaps)
    return (ruler - weight // 2) * max_bins // (ruler[-1] + 1)


def _shares(sizes: Array, max_bins: int) -> Array:
    """Share out 2**40 by size, but no more than a few bins' worth to one outlier or one value."""
    xp = namespace(sizes)
    slots = min(max(1, max_bins // 4), sizes.shape[0] - 1)
    descending = xp.sort(sizes, stable=False)[::-1]
    # Integer sums are the same on any device, and this limit keeps them in range.
    limit = xp.maximum(descending[slots - 1], descending[0] * 2.0**-900) * slots + 2.0**-1000
    units, descending = (
        round_to_int(xp.minimum(a / limit, float(sizes.shape[0])) * 2.0**22) + 1
        for a in (sizes, descending)
    )
    rest = xp.sum(descending) - _previous(xp.cumulative_sum(descending[:slots]))
    capped = xp.minimum(units, xp.min(rest // (slots - arange(slots, sizes))))
    return round_to_int(to_float(capped) / to_float(xp.sum(capped)) * 2.0**40)


def _previous(running: Array) -> Array:
    xp = namespace(running)
    return xp.concat([xp.zeros_like(running[:1]), running[:-1]])
