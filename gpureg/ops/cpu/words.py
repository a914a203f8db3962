"""The fixed-point words of a node's rows, made as they are needed."""

from gpureg.ops import rules
from gpureg.ops.cpu.compiler import inline, use_rules
from gpureg.ops.cpu.intrinsics import advance, pointer, prefetch
from gpureg.ops.structures import Problem
from gpureg.typing import Array

use_rules(rules)

AHEAD = 32
"""How many rows ahead to prefetch."""


@inline
def copies_of(copies: Array, tree: int) -> Array:
    """Return a pointer to a tree's copies of each row."""
    return advance(pointer(copies), tree * copies.shape[1] if len(copies) > 1 else 0)


@inline
def load_words(
    rows: Array,
    problem: Problem,
    tree: int,
    centre: Array,
    scale: float,
    weight_scale: float,
    words: Array,
) -> None:
    """Write the words of these rows of one node to `words[:, :len(rows)]`."""
    packing, size = problem.packing, len(rows)
    weights, copies = pointer(problem.weights), copies_of(problem.copies, tree)
    has_weights, has_copies = len(problem.weights) > 0, len(problem.copies) > 0
    weighs_targets = has_weights and not problem.newton
    if packing.n_words == 1:
        targets, out, origin = pointer(problem.targets), pointer(words), centre[0]
        for i in range(size):
            prefetch(targets, rows[min(i + AHEAD, size - 1)])
            count = copies[rows[i]] if has_copies else 1
            out[i] = (rules.fixed(targets[rows[i]] - origin, scale, count) << packing.shift) + count
        return
    for word in range(packing.n_words):
        is_target = word < len(centre)
        source = pointer(problem.targets[word]) if is_target else weights
        out, origin = pointer(words[word]), centre[word] if is_target else 0.0
        holds_tally = word == packing.tally_word
        for i in range(size):
            row = rows[i]
            prefetch(source, rows[min(i + AHEAD, size - 1)])
            count = copies[row] if has_copies else 1
            value = (count if packing.tally_copies else 1) if holds_tally else 0
            if is_target:
                deviation = (source[row] - origin) * (weights[row] if weighs_targets else 1.0)
                value += rules.fixed(deviation, scale, count) << packing.shift
            elif not holds_tally:
                value = rules.fixed_weight(source[row] if has_weights else 1.0, weight_scale, count)
            out[i] = value
