"""The scratch memory of a thread that grows subtrees."""

from typing import NamedTuple

import numpy as np

from gpureg.ops.cpu.candidates import CellSpace, no_splits
from gpureg.ops.cpu.histograms import SumSpace, sum_space
from gpureg.ops.cpu.nodes import new_nodes
from gpureg.ops.cpu.partition import part_space
from gpureg.ops.cpu.search import RowSpace, bin_space, row_space
from gpureg.ops.cpu.small_nodes import PackSpace, pack_space
from gpureg.ops.cpu.sorting import SortSpace
from gpureg.ops.cpu.words import SampleSpace, sample_space
from gpureg.ops.structures import Nodes, Problem, Splits
from gpureg.ops.threads import kept_scratch
from gpureg.typing import Array

NEXT_ROOT, LAST_ROOT, PENDING, N_RECORDS = range(4)
DEPTH, RECORD, HAS_HISTOGRAM, ORDER = range(4)


class Stack(NamedTuple):
    """The nodes that wait, each in a slot. The smaller child goes first, so they are few."""

    nodes: Nodes
    splits: Splits
    notes: Array  # (4, slots): DEPTH to HAS_HISTOGRAM; ORDER lists waiting slots, then free ones
    state: Array  # NEXT_ROOT to N_RECORDS
    tickets: Array
    drawn: Array
    sample: SampleSpace
    parting: tuple[Array, Array]


class Binning(NamedTuple):
    """What searching histograms needs."""

    histograms: Array  # of the drawn features: one a slot if nodes subtract, or else one in all
    of_pool: Array  # for a node's second search
    summing: SumSpace
    searching: tuple[CellSpace, SortSpace]


class Sizes(NamedTuple):
    row_bits: int  # a node has at most 2 ** row_bits rows
    n_slots: int
    n_histograms: int
    n_drawn: int
    n_features: int
    n_codes: int  # 0 without bins
    searches_rows: bool
    random_cuts: bool

    def cells(self, n_words: int) -> int:
        return n_words * self.n_codes * (self.n_histograms * self.n_drawn + self.n_features)


Space = tuple[Stack, Binning | None, tuple[RowSpace, PackSpace] | None]


def subtree_space(problem: Problem, sizes: Sizes) -> Space:
    """Return scratch, in which only the stack's `state` is left to set."""
    key = (sizes, len(problem.targets), problem.packing.n_words, problem.limits.has_categories)
    return kept_scratch("subtrees", key, lambda: _allocate(problem, sizes))


def _allocate(problem: Problem, sizes: Sizes) -> Space:
    n_rows, n_slots, n_codes = 2**sizes.row_bits, sizes.n_slots, sizes.n_codes
    n_words, n_targets = problem.packing.n_words, len(problem.targets)
    stack = Stack(
        new_nodes(problem.targets, n_slots, n_targets),
        no_splits(problem.targets, n_slots, problem),
        np.tile(np.arange(n_slots), (4, 1)),
        np.empty(4, np.int64),
        np.empty(sizes.n_features, np.int64),
        np.empty((1, sizes.n_drawn), np.int32),
        sample_space(n_targets, n_rows),
        part_space(n_rows, n_codes),
    )
    binning = raw = None
    if n_codes:
        binning = Binning(
            np.empty((sizes.n_histograms, n_words, sizes.n_drawn, n_codes), np.int64),
            np.empty((n_words, sizes.n_features, n_codes), np.int64),
            sum_space(n_words, sizes.n_features, n_codes),
            bin_space(n_words, n_codes),
        )
    if sizes.searches_rows:
        raw = row_space(n_words, n_rows, sizes.random_cuts), pack_space(problem, sizes.n_features)
    return stack, binning, raw
