"""A level's nodes: their fixed-point words, their statistics and their children."""

from typing import NamedTuple

from array_api_compat import device

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import (
    add_at,
    cells_at,
    expand_ranges,
    interleave,
    max_at,
)
from gpureg.ops.primitives import to_float, to_int
from gpureg.ops.structures import Nodes, Problem, Splits
from gpureg.typing import Array


class Entries(NamedTuple):
    """The rows of some nodes, listed node after node."""

    owner: Array  # (E,) position of the node among those listed
    row: Array  # (E,)
    targets: Array  # (E, K)
    weight: Array  # (E,)
    factor: Array  # (E,) what multiplies the target
    copies: Array  # (E,)
    tally: Array  # (E,)


class Extent(NamedTuple):
    """What each node's rows range over."""

    low: Array  # (N, K)
    high: Array  # (N, K)
    heaviest: Array  # (N,)
    copies: Array  # (N,) int64
    tally: Array  # (N,) int64


class Scales(NamedTuple):
    """The fixed point of each node's moments."""

    centre: Array  # (N, K)
    reach: Array  # (N,) the largest deviation from the centre
    span: Array  # (N,) the power of two above that
    fine: Array  # (N,)
    weight_scale: Array  # (N,)


class Moments(NamedTuple):
    """The int64 sums over each node's rows."""

    sums: Array  # (N, K)
    absolute: Array  # (N, K)
    squares: Array  # (N, K)
    faint: Array  # (N, K)
    weight: Array  # (N,)


@dispatched
def new_nodes(like: Array, size: int, n_targets: int) -> Nodes:
    """Allocate nodes without filling them."""
    xp, where = namespace(like), device(like)

    def each(dtype: object, *rest: int) -> Array:
        return xp.empty((size, *rest), dtype=dtype, device=where)

    return Nodes(
        start=each(xp.int64),
        stop=each(xp.int64),
        tree=each(xp.int32),
        key=each(xp.int64),
        floor=each(xp.float64, n_targets),
        ceiling=each(xp.float64, n_targets),
        centre=each(xp.float64, n_targets),
        scale=each(xp.float64),
        weight_scale=each(xp.float64),
        noise=each(xp.float64),
        lead=each(xp.int32),
        tally=each(xp.int64),
        weight=each(xp.float64),
        value=each(xp.float64, n_targets),
        impurity=each(xp.float64),
        varies=each(xp.bool),
    )


def list_entries(rows: Array, start: Array, stop: Array, tree: Array, problem: Problem) -> Entries:
    """Gather what the problem holds for each row of each node."""
    xp = namespace(rows)
    owner, position = expand_ranges(start, stop)
    row = to_int(xp.take(rows, position))
    ones = xp.ones_like(row)
    weight = xp.take(problem.weights, row) if problem.weights.shape[0] else to_float(ones)
    copies = ones
    if problem.copies.shape[0]:
        layer = xp.take(tree, owner) % problem.copies.shape[0]
        copies = to_int(cells_at(problem.copies, layer, row))
    return Entries(
        owner,
        row,
        xp.take(problem.targets, row, axis=1).T,
        weight,
        to_float(ones) if problem.newton else weight,
        copies,
        copies if problem.packing.tally_copies else ones,
    )


def entry_words(
    rows: Array, nodes: Nodes, which: Array, problem: Problem
) -> tuple[Array, Array, Array]:
    """Return (position in `which`, row, words) for each row of the nodes in `which`."""
    xp, packing = namespace(rows), problem.packing
    start, stop, tree = (xp.take(field, which) for field in (nodes.start, nodes.stop, nodes.tree))
    entries = list_entries(rows, start, stop, tree, problem)
    node = xp.take(which, entries.owner)
    deviation = (entries.targets - xp.take(nodes.centre, node, axis=0)) * entries.factor[:, None]
    sums = rules.fixed(deviation, xp.take(nodes.scale, node)[:, None], entries.copies[:, None])
    words = [sums[:, k] << packing.shift for k in range(sums.shape[1])]
    words += [xp.zeros_like(node)] * (packing.n_words - len(words))
    words[packing.tally_word] = words[packing.tally_word] + entries.tally
    if packing.weight_word != packing.tally_word:
        scale = xp.take(nodes.weight_scale, node)
        words[packing.weight_word] = rules.fixed_weight(entries.weight, scale, entries.copies)
    return entries.owner, entries.row, xp.stack(words, axis=1)


@dispatched
def measure(rows: Array, nodes: Nodes, problem: Problem) -> tuple[Nodes, Array]:
    """Fill in every field of `nodes` from `centre` on, from the rows. `nodes` may be overwritten.

    Also returns each node's tally of faint rows: those that its largest target would blur.
    """
    entries = list_entries(rows, nodes.start, nodes.stop, nodes.tree, problem)
    extent = extent_of(entries, nodes.start.shape[0])
    scales = scales_for(extent, problem)
    return from_moments(nodes, problem, extent, scales, moments_of(entries, scales))


def extent_of(entries: Entries, size: int) -> Extent:
    """Take the first pass of `measure` over the rows of `size` nodes."""
    xp, owner, n_targets = namespace(entries.owner), entries.owner, entries.targets.shape[1]

    def extremes(sign: float) -> Array:
        columns = [max_at(owner, sign * entries.targets[:, k], size) for k in range(n_targets)]
        return sign * xp.stack(columns, axis=1)

    copies, tally = add_at(owner, entries.copies, size), add_at(owner, entries.tally, size)
    return Extent(extremes(-1.0), extremes(1.0), max_at(owner, entries.weight, size), copies, tally)


def scales_for(extent: Extent, problem: Problem) -> Scales:
    """Choose the fixed point in which each node's moments are summed."""
    xp, (low, high, heaviest, copies, _) = namespace(extent.low), extent
    centre = xp.zeros_like(low) if problem.newton else low + 0.0
    reach = xp.max(xp.maximum(high - centre, centre - low), axis=1)
    fine = rules.full_scale(reach if problem.newton else reach * heaviest, copies)
    weight_scale = xp.ones_like(fine)
    if problem.weights.shape[0]:
        weight_scale = rules.full_scale(heaviest, copies)
    return Scales(centre, reach, rules.power_of_two_above(reach), fine, weight_scale)


def moments_of(entries: Entries, scales: Scales) -> Moments:
    """Take the second pass of `measure`."""
    xp, owner, size = namespace(entries.owner), entries.owner, scales.fine.shape[0]
    copies = entries.copies[:, None]
    deviation = entries.targets - xp.take(scales.centre, owner, axis=0)
    weighted, fine = deviation * entries.factor[:, None], xp.take(scales.fine, owner)[:, None]
    terms = rules.fixed(weighted, fine, copies)
    relative = deviation / xp.take(scales.span, owner)[:, None]
    is_faint = rules.is_faint(xp.abs(deviation), xp.take(scales.reach, owner)[:, None])
    weight = rules.fixed_weight(entries.weight, xp.take(scales.weight_scale, owner), entries.copies)
    return Moments(
        add_at(owner, terms, size),
        add_at(owner, xp.abs(terms), size),
        add_at(owner, rules.fixed(weighted * relative, fine, copies), size),
        add_at(owner, to_int(is_faint) * entries.tally[:, None], size),
        add_at(owner, weight, size),
    )


def from_moments(
    nodes: Nodes, problem: Problem, extent: Extent, scales: Scales, moments: Moments
) -> tuple[Nodes, Array]:
    """Finish `measure`, with no more need of the rows."""
    xp, limits, n_targets = namespace(extent.low), problem.limits, extent.low.shape[1]
    (centre, reach, span, fine, weight_scale), tally = scales, extent.tally
    magnitude = xp.max(moments.absolute, axis=1) + extent.copies
    weight = to_float(moments.weight) / weight_scale
    scatters = rules.scatter(moments.squares, moments.sums, weight[:, None], (fine * span)[:, None])
    spread = scatters[:, 0]
    for k in range(1, n_targets):
        spread = spread + scatters[:, k]
    spread = spread * (span / fine)
    pull = rules.shrink(to_float(moments.sums) / fine[:, None], limits.reg_alpha)
    mass = weight[:, None] + limits.reg_lambda
    value = rules.leaf_value(centre, pull, mass, -xp.inf, xp.inf if problem.newton else extent.high)
    measured = nodes._replace(
        centre=centre,
        scale=rules.packed_scale(fine, magnitude, xp.full_like(tally, problem.packing.shift)),
        weight_scale=weight_scale,
        noise=rules.noise_level(spread, weight, tally, problem.newton),
        lead=xp.astype(xp.argmax(scatters, axis=1), xp.int32),
        tally=tally,
        weight=weight,
        value=rules.clip(value, nodes.floor, nodes.ceiling),
        impurity=xp.full_like(weight, xp.nan) if problem.newton else spread / weight / n_targets,
        varies=reach > 0,
    )
    return measured, xp.max(moments.faint, axis=1)


@dispatched
def branch(parents: Array, middle: Array, nodes: Nodes, splits: Splits, problem: Problem) -> Nodes:
    """Return the children of `parents`, whose rows part at `middle`.

    They keep their parent's scales, and take their statistics from its split's sums.
    """
    xp, packing, limits = namespace(parents), problem.packing, problem.limits
    twice = interleave(parents, parents)
    nodes = Nodes._make(xp.take(field, twice, axis=0) for field in nodes)
    side = interleave(xp.zeros_like(parents), xp.ones_like(parents))
    left, total = (xp.take(words, parents, axis=0) for words in (splits.left, splits.total))
    words = interleave(left, total - left)

    weight = to_float(words[:, packing.weight_word] & packing.weight_mask) / nodes.weight_scale
    sums = to_float(words[:, : nodes.value.shape[1]] >> packing.shift) / nodes.scale[:, None]
    pull, mass = rules.shrink(sums, limits.reg_alpha), weight[:, None] + limits.reg_lambda
    value = rules.leaf_value(nodes.centre, pull, mass, nodes.floor, nodes.ceiling)

    pair = [interleave(value[first::2, :], value[first::2, :]) for first in (0, 1)]
    monotone = to_int(xp.take(problem.traits.monotone, xp.take(splits.feature, twice)))
    slope = (monotone * (2 * side - 1))[:, None]
    return nodes._replace(
        start=interleave(nodes.start[::2], middle),
        stop=interleave(middle, nodes.stop[::2]),
        key=rules.draw(nodes.key, rules.CHILD_STREAM, side),
        floor=rules.child_bound(nodes.floor, pair[0], pair[1], slope > 0),
        ceiling=rules.child_bound(nodes.ceiling, pair[0], pair[1], slope < 0),
        tally=words[:, packing.tally_word] & packing.tally_mask,
        weight=weight,
        value=value,
    )
