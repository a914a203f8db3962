"""A node's mean, variance and scales. One function serves a single node and a pack of them."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import advance, fast_max, fast_min, pointer
from gpureg.ops.cpu.packs import lane_bits
from gpureg.ops.cpu.words import Sample, SampleSpace, copies_of, gather_sample, sample_in
from gpureg.ops.primitives import select, to_float, to_int
from gpureg.ops.structures import Nodes, Problem
from gpureg.typing import Array

use_rules(rules)


class Moments(NamedTuple):
    """The fields of `Nodes` that have no entry for each target."""

    scale: Array
    weight_scale: Array
    noise: Array
    lead: Array
    tally: Array
    weight: Array
    impurity: Array
    varies: Array
    faint: Array


@subroutine
def measure_node(
    all_rows: Array, nodes: Nodes, node: int, problem: Problem, space: SampleSpace
) -> int:
    """Fill in a node's fields from `centre` on, and return its tally of faint rows.

    Unless the node has every row, `space` is left holding its own.
    """
    rows, n_all = all_rows[nodes.start[node] : nodes.stop[node]], problem.targets.shape[1]
    # A node that holds every row can read them in any order, so it skips the index.
    weights, copies = pointer(problem.weights), copies_of(problem.copies, nodes.tree[node])
    targets, has_copies = pointer(problem.targets), len(problem.copies) > 0
    sample = Sample(targets, n_all, weights, copies, has_copies, n_all)
    if len(rows) < n_all:
        gather_sample(rows, problem, nodes.tree[node], space)
        sample = sample_in(space, problem, 0, len(rows))
    centre, value = pointer(nodes.centre[node]), pointer(nodes.value[node])
    found = moments(sample, len(rows), problem, centre, value, pointer(space.sums))
    for k in range(len(problem.targets)):
        value[k] = rules.clip(value[k], nodes.floor[node, k], nodes.ceiling[node, k])
    nodes.scale[node], nodes.weight_scale[node] = found.scale, found.weight_scale
    nodes.noise[node], nodes.lead[node], nodes.tally[node] = found.noise, found.lead, found.tally
    nodes.weight[node], nodes.impurity[node] = found.weight, found.impurity
    nodes.varies[node] = found.varies
    return found.faint


@inline
def _extremes(values: Array, size: int) -> tuple[Array, Array]:
    low = high = values[0]
    for i in range(size):
        low, high = fast_min(low, values[i]), fast_max(high, values[i])
    return low, high


@inline
def moments(
    sample: Sample, n_rows: Array, problem: Problem, centre: Array, value: Array, sums: Array
) -> Moments:
    """Measure a sample, and write each target's centre and unbounded value.

    In a pack, a lane's spare rows repeat one of its `n_rows`, with no copies.
    """
    size, copies, weights, has_copies = (
        sample.size,
        sample.copies,
        sample.weights,
        sample.has_copies,
    )
    n_targets, limits, newton = len(problem.targets), problem.limits, problem.newton
    has_weights, tally_copies = len(problem.weights) > 0, problem.packing.tally_copies
    weighs_targets = has_weights and not newton
    zero = n_rows * 0
    all_copies, reach = n_rows, to_float(zero)
    if has_copies:
        all_copies = zero
        for i in range(size):
            all_copies += copies[i]
    for k in range(n_targets):
        # Until it is known, a value holds the highest target.
        low, value[k] = _extremes(advance(sample.targets, k * sample.spacing), size)
        centre[k] = select(newton, 0.0, low + 0.0)
        reach = fast_max(reach, fast_max(value[k] - centre[k], centre[k] - low))

    heaviest = weight_scale = to_float(zero + 1)
    fixed_weight = all_copies
    if has_weights:
        heaviest = _extremes(weights, size)[1]
        weight_scale, fixed_weight = rules.full_scale(heaviest, all_copies), zero
        for i in range(size):
            count = to_int(copies[i]) if has_copies else zero + 1
            fixed_weight += rules.fixed_weight(weights[i], weight_scale, count)
    weight = to_float(fixed_weight) / weight_scale
    fine = rules.full_scale(reach if newton else reach * heaviest, all_copies)
    span = rules.power_of_two_above(reach)
    per_span = 1.0 / span

    magnitude = faint = zero
    for k in range(n_targets):
        targets, origin = advance(sample.targets, k * sample.spacing), centre[k]
        term_sum = square_sum = absolute = n_faint = zero
        for i in range(size if lane_bits(reach > 0.0) else 0):
            count, deviation = to_int(copies[i]) if has_copies else zero + 1, targets[i] - origin
            weighted = deviation * weights[i] if weighs_targets else deviation
            term = rules.fixed(weighted, fine, count)
            term_sum, absolute = term_sum + term, absolute + abs(term)
            square_sum += rules.fixed(weighted * (deviation * per_span), fine, count)
            is_faint = to_int(rules.is_faint(abs(deviation), reach))
            n_faint += is_faint * count if tally_copies else is_faint
        sums[2 * k], sums[2 * k + 1] = term_sum, square_sum
        magnitude, faint = rules.larger(magnitude, absolute), rules.larger(faint, n_faint)

    spread, widest, lead = to_float(zero), to_float(zero - 1), zero
    for k in range(n_targets):
        scatter = rules.scatter(sums[2 * k + 1], sums[2 * k], weight, fine * span)
        lead = select(scatter > widest, k, lead)
        spread, widest = spread + scatter, fast_max(widest, scatter)
        pull = rules.shrink(to_float(sums[2 * k]) / fine, limits.reg_alpha)
        top = select(newton, np.inf, value[k])
        value[k] = rules.leaf_value(centre[k], pull, weight + limits.reg_lambda, -np.inf, top)
    spread = spread * (span / fine)
    tally = all_copies if tally_copies else n_rows
    return Moments(
        rules.packed_scale(fine, magnitude + all_copies, problem.packing.shift),
        weight_scale,
        rules.noise_level(spread, weight, tally, newton),
        lead,
        tally,
        weight,
        select(newton, np.nan, spread / weight / n_targets),
        reach > 0.0,
        faint,
    )
