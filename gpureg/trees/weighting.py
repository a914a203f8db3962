"""Sample weights, in the forms that exact sums need, and the problems posed with them."""

import math
from typing import NamedTuple

from array_api_compat import device

from gpureg.ops import rules
from gpureg.ops.devices import namespace, read_only
from gpureg.ops.portable.nodes import measure, new_nodes
from gpureg.ops.portable.rows import all_rows
from gpureg.ops.portable.scatter import arange
from gpureg.ops.primitives import round_to_int, to_int
from gpureg.ops.structures import Limits, Nodes, Packing, Problem, Traits
from gpureg.typing import Array

# A tally wider than this would leave a target too few bits of a shared word.
MAX_SHARED_TALLY_BITS = 24


class Weighting(NamedTuple):
    """Positive row weights. An empty array stands for all ones."""

    copies: Array  # (1, n) int32: the weights if all are whole numbers, which act as copies of rows
    fractional: Array  # (n,) float64: the weights otherwise
    integers: Array  # (n,) int64: in proportion to the weights, for ranks and draws
    total: float
    n_rows: int

    @property
    def tally(self) -> int:
        """Count the rows, and their copies."""
        return int(self.total) if self.copies.shape[0] else self.n_rows


def weigh(weights: Array | None, X: Array) -> Weighting:
    """Prepare the positive weights of the rows of X."""
    xp, n_rows = namespace(X), X.shape[0]
    none = Weighting(
        xp.zeros((0, 0), dtype=xp.int32, device=device(X)),
        xp.zeros(0, dtype=xp.float64, device=device(X)),
        xp.zeros(0, dtype=xp.int64, device=device(X)),
        float(n_rows),
        n_rows,
    )
    if weights is None or xp.all(weights == 1):
        return none
    scale = scale_to(61, float(xp.max(weights)) * n_rows)
    total = int(xp.sum(round_to_int(weights * scale))) / scale
    if total < 2**31 and xp.all(weights == xp.round(weights)):
        copies = xp.astype(weights, xp.int32)[None, :]
        return none._replace(copies=copies, integers=to_int(weights), total=total)
    integers = round_to_int(xp.maximum(weights * scale_to(40, total), 1.0))
    return none._replace(fractional=weights, integers=integers, total=total)


def scale_to(bits: int, magnitude: float) -> float:
    """Return the power of two that brings `magnitude` just under `2**bits`."""
    return math.ldexp(1.0, bits - max(math.frexp(magnitude)[1], -900))


def pose(
    targets: Array,
    weights: Array,
    copies: Array,
    tally: int,
    limits: Limits,
    traits: Traits,
    *,
    newton: bool,
) -> Problem:
    """Pose a problem in the fewest words. `tally` bounds a tree's rows and their copies."""
    n_words, bits = targets.shape[0], tally.bit_length()
    # min_samples_leaf counts distinct rows, but a bound of one row is the same for copies.
    tally_copies = limits.min_tally == 1 or copies.shape[0] == 0
    shift, tally_word, tally_mask = bits, 0, 2**bits - 1
    if bits > MAX_SHARED_TALLY_BITS:
        shift, tally_word, tally_mask, n_words = 0, n_words, -1, n_words + 1
    weight_word, weight_mask = tally_word, tally_mask
    if weights.shape[0] or not tally_copies:
        weight_word, weight_mask, n_words = n_words, -1, n_words + 1
    packing = Packing(
        n_words, shift, tally_word, tally_mask, weight_word, weight_mask, tally_copies
    )
    return Problem(read_only(targets), read_only(weights), copies, newton, packing, limits, traits)


def plain_traits(like: Array, n_features: int) -> Traits:
    """Return the traits of numeric features without constraints."""
    xp, where = namespace(like), device(like)
    return Traits(
        xp.zeros(n_features, dtype=xp.int8, device=where),
        xp.zeros(n_features, dtype=xp.bool, device=where),
        xp.full(n_features, xp.inf, dtype=xp.float64, device=where),
    )


def top_nodes(start: Array, stop: Array, key: Array, n_targets: int) -> Nodes:
    """Return unmeasured nodes without parents, one a tree."""
    xp = namespace(start)
    nodes = new_nodes(start, start.shape[0], n_targets)
    nodes.floor[...], nodes.ceiling[...] = -xp.inf, xp.inf
    tree = arange(start.shape[0], start, xp.int32)
    return nodes._replace(start=start, stop=stop, key=key, tree=tree)


def tree_keys(seed: int, first: int, last: int, like: Array) -> Array:
    """Return the keys of the roots of trees `first` to `last - 1`."""
    keys = [rules.draw(seed, rules.CHILD_STREAM, tree) for tree in range(first, last)]
    return namespace(like).asarray(keys, dtype=namespace(like).int64, device=device(like))


def summarise(values: Array, weighting: Weighting) -> Nodes:
    """Measure `values` (K, n) as one node, whose mean depends on no order of summation."""
    n_rows = values.shape[1]
    edges = arange(2, values) * n_rows
    root = top_nodes(edges[:1], edges[1:], edges[:1], values.shape[0])
    weights = (weighting.fractional, weighting.copies, weighting.tally)
    problem = pose(values, *weights, Limits(), plain_traits(values, 0), newton=False)
    return measure(all_rows(values, n_rows), root, problem)[0]


def mean(values: Array, weighting: Weighting) -> Array:
    """Return the (K, 1) weighted means of `values` (K, n)."""
    return summarise(values, weighting).value[0, :][:, None]
