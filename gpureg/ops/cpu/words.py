"""What the problem holds for a node's rows, gathered side by side, and their fixed-point words."""

from typing import NamedTuple

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, subroutine, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer, prefetch
from gpureg.ops.primitives import to_float, to_int
from gpureg.ops.structures import Nodes, Problem
from gpureg.typing import Array

use_rules(rules)

AHEAD = 32
"""How many rows ahead to prefetch."""


class Sample(NamedTuple):
    """Pointers to one node's rows, or to a pack's. Those that the problem lacks are not read."""

    targets: Array
    spacing: int  # from one target's rows to the next's
    weights: Array
    copies: Array
    has_copies: bool
    size: int


class SampleSpace(NamedTuple):
    targets: Array  # (K, rows)
    weights: Array
    copies: Array
    sums: Array  # (2 K,), for measuring


Source = tuple[SampleSpace, bool]
"""Where words come from, and whether that already holds all the node's rows."""


def sample_space(n_targets: int, n_rows: int) -> SampleSpace:
    gathered = np.empty((n_targets, n_rows)), np.empty(n_rows), np.empty(n_rows, np.int32)
    return SampleSpace(*gathered, np.empty(2 * n_targets, np.int64))


@inline
def copies_of(copies: Array, tree: int) -> Array:
    """Return a pointer to a tree's copies of each row."""
    return advance(pointer(copies), tree * copies.shape[1] if len(copies) > 1 else 0)


@subroutine
def gather_sample(rows: Array, problem: Problem, tree: int, space: SampleSpace) -> None:
    for k in range(len(problem.targets)):
        _gather(pointer(problem.targets[k]), rows, pointer(space.targets[k]))
    if len(problem.weights):
        _gather(pointer(problem.weights), rows, pointer(space.weights))
    if len(problem.copies):
        _gather(copies_of(problem.copies, tree), rows, pointer(space.copies))


@inline
def _gather(values: Array, rows: Array, out: Array) -> None:
    row, whole = pointer(rows), len(rows) - len(rows) % 8
    for first in range(0, whole, 8):
        # This also keeps LLVM from using gather instructions, which are slower than plain loads.
        prefetch(row, first + 4 * AHEAD)
        for i in range(8):
            out[first + i] = values[row[first + i]]
    for i in range(whole, len(rows)):
        out[i] = values[row[i]]


@inline
def sample_in(space: SampleSpace, problem: Problem, first: int, size: int) -> Sample:
    """Point at `size` of the gathered rows, from `first` on."""
    targets, spacing = advance(pointer(space.targets), first), space.targets.shape[1]
    weights, copies = advance(pointer(space.weights), first), advance(pointer(space.copies), first)
    return Sample(targets, spacing, weights, copies, len(problem.copies) > 0, size)


@inline
def load_words(
    rows: Array, first: int, source: Source, nodes: Nodes, node: int, problem: Problem, words: Array
) -> None:
    """Write to `words[:, :len(rows)]` the words of these rows: a node's, from `first` on."""
    space, is_gathered = source
    if not is_gathered:
        gather_sample(rows, problem, nodes.tree[node], space)
    sample = sample_in(space, problem, first * is_gathered, len(rows))
    frame = (pointer(nodes.centre[node]), nodes.scale[node], nodes.weight_scale[node])
    make_words(sample, frame, problem, pointer(words), words.shape[1])


@inline
def make_words(
    sample: Sample, frame: tuple[Array, Array, Array], problem: Problem, out: Array, spacing: int
) -> None:
    """Write a column for each word. `frame` has a pointer to the centres, and the two scales."""
    (centre, scale, weight_scale), packing = frame, problem.packing
    copies, weights, has_copies = sample.copies, sample.weights, sample.has_copies
    one, has_weights = to_int(scale > 0.0), len(problem.weights) > 0
    weighs_targets = has_weights and not problem.newton
    for word in range(packing.n_words):
        words, holds_tally = advance(out, word * spacing), to_int(word == packing.tally_word)
        most = holds_tally * (2**62 if packing.tally_copies else 1)
        if word < len(problem.targets):
            targets, origin = advance(sample.targets, word * sample.spacing), centre[word]
            for i in range(sample.size):
                count, deviation = to_int(copies[i]) if has_copies else one, targets[i] - origin
                deviation = deviation * weights[i] if weighs_targets else deviation
                fixed = rules.fixed(deviation, scale, count)
                words[i] = (fixed << packing.shift) + rules.smaller(count, most)
            continue
        for i in range(sample.size):
            count = to_int(copies[i]) if has_copies else one
            weight = weights[i] if has_weights else to_float(one)
            fixed = rules.fixed_weight(weight, weight_scale, count)
            words[i] = rules.smaller(count, most) if holds_tally else fixed


@inline
def sum_up_to(words: Array, size: int) -> Array:
    total = words[0] * 0
    for i in range(size):
        total += words[i]
    return total
