"""Each node's best split, from its histograms or from its rows."""

from gpureg.ops.cuda.bin_search import search_bins
from gpureg.ops.cuda.large_nodes import Sample, search_large_nodes
from gpureg.ops.cuda.small_nodes import MAX_SMALL_ROWS, search_small_nodes
from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.portable.scatter import list_marked
from gpureg.ops.portable.search import narrow
from gpureg.ops.structures import Nodes, Problem, Search, Splits
from gpureg.typing import Array

search_histograms = search_bins
search_few_rows = search_small_nodes


def search_many_rows(
    X: Array,
    rows: Array,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    splits: Splits,
    n_rows: int,
) -> Splits:
    return search_large_nodes(Sample(X, rows, nodes, search, problem, n_rows), splits)


def search_rows(
    X: Array, rows: Array, nodes: Nodes, search: Search, problem: Problem, splits: Splits
) -> Splits:
    xp = namespace(X)
    sizes = xp.take(nodes.stop - nodes.start, search.which)
    is_large = sizes > MAX_SMALL_ROWS
    # The one wait comes first, so that the search itself overlaps the host's next steps.
    counts = xp.stack([xp.count_nonzero(is_large), xp.sum(sizes * is_large)])
    n_large, n_rows = to_numpy(counts).tolist()
    if n_large < len(search.which):
        splits = search_small_nodes(X, rows, nodes, search, problem, splits)
    if n_large == 0:
        return splits
    large = narrow(search, list_marked(is_large, n_large))
    return search_many_rows(X, rows, nodes, large, problem, splits, n_rows)
