"""Histograms summed over the shards."""

import numpy as np

from gpureg.ops.devices import namespace
from gpureg.ops.portable import histograms as local
from gpureg.ops.portable.search import narrow
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.rows import OwnRows, SpreadRows, combine, occupied
from gpureg.ops.structures import Nodes, Problem, Search
from gpureg.typing import Array


def build_histograms(
    codes: Spread,
    rows: SpreadRows,
    nodes: Nodes,
    search: Search,
    problem: Problem,
    n_codes: int,
    inherited: local.Inherited | None = None,
) -> Array:
    if inherited is not None:
        # Subtracting here, and not on the shards, also halves what they send.
        sizes = nodes.stop - nodes.start
        smaller = np.arange(0, len(sizes), 2) + (sizes[1::2] < sizes[::2])
        built = build_histograms(codes, rows, nodes, narrow(search, smaller), problem, n_codes)
        histograms = np.empty((len(sizes), *built.shape[1:]), np.int64)
        histograms[smaller] = built
        histograms[smaller ^ 1] = inherited.histograms[inherited.parents] - built
        return histograms
    answers = rows.team.ask(_build, codes, rows, nodes, search, problem, n_codes)
    return combine(list(filter(None, answers)), len(search.which))


def _build(
    codes: Array, own: OwnRows, nodes: Nodes, search: Search, problem: Problem, n_codes: int
) -> tuple[Array, Array] | None:
    xp, nodes = namespace(codes), own.localise(nodes)
    slots = occupied(xp.take(nodes.start, search.which), xp.take(nodes.stop, search.which))
    if slots.shape[0] == 0:
        return None
    search = narrow(search, slots)
    return slots, local.build_histograms(codes, own.rows, nodes, search, problem, n_codes)
