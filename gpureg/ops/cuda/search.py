"""Each node's best split, from its histograms or from its rows."""

from gpureg.ops.cuda.bin_search import search_bins
from gpureg.ops.cuda.large_nodes import Sample, search_large_nodes
from gpureg.ops.cuda.small_nodes import search_small_nodes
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
