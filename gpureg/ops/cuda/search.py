"""Each node's best split, from its histograms or from its rows."""

from gpureg.ops.cuda.bin_search import search_bins
from gpureg.ops.cuda.large_nodes import Sample, search_large_nodes
from gpureg.ops.cuda.small_nodes import MAX_SMALL_ROWS, search_small_nodes
from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.structures import Nodes, Problem, Search, Splits
from gpureg.typing import Array

search_histograms = search_bins


def search_rows(
    X: Array, rows: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    xp = namespace(X)
    sizes = xp.take(nodes.stop - nodes.start, search.which)
    is_large = sizes > MAX_SMALL_ROWS
    reached = xp.cumulative_sum(is_large, dtype=xp.int64)
    # The one wait comes first, so that the search itself overlaps the host's next steps.
    n_large, n_rows = to_numpy(xp.stack([reached[-1], xp.sum(sizes * is_large)])).tolist()
    if n_large < len(search.which):
        splits = search_small_nodes(X, rows, nodes, search, problem, splits)
    if n_large == 0:
        return splits
    slots = xp.searchsorted(reached, xp.arange(1, n_large + 1, dtype=xp.int64))
    features = search.features
    if len(features) > 1:
        features = xp.take(features, slots, axis=0)
    large = search._replace(which=xp.take(search.which, slots), features=features)
    return search_large_nodes(Sample(X, rows, nodes, large, problem, n_rows), splits)
