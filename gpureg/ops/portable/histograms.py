"""Histograms of a level's nodes."""

from typing import NamedTuple

from gpureg.ops.devices import contiguous, namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.nodes import entry_words
from gpureg.ops.portable.scatter import add_at, cells_at
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Nodes, Problem, Search
from gpureg.typing import Array


class Inherited(NamedTuple):
    """The last level's histograms, of the same features at the same scales."""

    histograms: Array
    parents: Array  # the histogram of each pair of siblings' parent


@dispatched
def build_histograms(
    codes: Array,
    rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    n_codes: int,
    inherited: Inherited | None = None,
) -> Array:
    """Return (searched nodes, C, searched features, n_codes) int64: the words summed by code.

    With `inherited`, every node is searched, and a fused op subtracts the smaller sibling from
    the parent. The sums are exact, so that changes nothing in the result.
    """
    xp = namespace(codes)
    size = search.which.shape[0]
    owner, row, words = entry_words(rows, nodes, search.which, problem)
    layer = owner % search.features.shape[0]
    by_feature = []
    for slot in range(search.features.shape[1]):
        code = cells_at(codes, row, xp.take(search.features[:, slot], layer))
        sums = add_at(owner * n_codes + to_int(code), words, size * n_codes)
        by_feature.append(xp.permute_dims(xp.reshape(sums, (size, n_codes, -1)), (0, 2, 1)))
    return contiguous(xp.stack(by_feature, axis=2))
