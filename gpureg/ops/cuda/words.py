"""What one row adds to its node."""

import numpy as np

from gpureg.ops import rules
from gpureg.ops.cuda.compiler import inline
from gpureg.ops.structures import Nodes, Problem, Search
from gpureg.typing import Array


@inline
def weight_of(problem: Problem, row: int) -> float:
    return problem.weights[row] if len(problem.weights) > 0 else 1.0


@inline
def factor_of(problem: Problem, row: int) -> float:
    """Return what multiplies a row's target."""
    return 1.0 if problem.newton else weight_of(problem, row)


@inline
def copies_of(problem: Problem, tree: int, row: int) -> Array:
    if len(problem.copies) == 0:
        return 1
    return np.int64(problem.copies[np.int64(tree) if len(problem.copies) > 1 else 0, row])


@inline
def tally_of(problem: Problem, copies: int) -> int:
    return copies if problem.packing.tally_copies else 1


@inline
def word_of(problem: Problem, nodes: Nodes, node: int, row: int, word: int) -> int:
    """Return one of a row's words, at its node's scales."""
    copies = copies_of(problem, nodes.tree[node], row)
    bits = 0
    if word < len(problem.targets):
        deviation = problem.targets[word, row] - nodes.centre[node, word]
        bits = rules.fixed(deviation * factor_of(problem, row), nodes.scale[node], copies)
        bits <<= problem.packing.shift
    if word == problem.packing.tally_word:
        bits += tally_of(problem, copies)
    elif word == problem.packing.weight_word:
        bits = rules.fixed_weight(weight_of(problem, row), nodes.weight_scale[node], copies)
    return bits


@inline
def feature_at(search: Search, slot: int, position: int) -> Array:
    """Return a feature of the search's node number `slot`."""
    return np.int64(search.features[slot if len(search.features) > 1 else 0, position])
