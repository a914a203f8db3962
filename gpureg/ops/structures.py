"""The bundles of arrays that tree ops take and return.

Shapes use n rows, F features, K targets, T trees, N nodes and C words.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpureg.typing import Array

MAX_LEVELS = 255
"""Most codes of one categorical feature: with the missing code they fill a byte."""

SET_BYTES = 32
"""Bytes in a set of such codes."""


class Packing(NamedTuple):
    """Where a row's fixed-point numbers sit in its C int64 words.

    Sums of words are exact, so their order never matters. Word k holds target k, shifted left by
    `shift`. The tally (rows, or copies of rows) sits in the bits freed by that shift, or in a word
    of its own. The weight has a word of its own unless it equals the tally. With one unweighted
    target, all is in one word, and a histogram update is a single add:

        63                    shift           0
        | target, signed        | tally        |
    """

    n_words: int
    shift: int
    tally_word: int
    tally_mask: int
    weight_word: int
    weight_mask: int
    tally_copies: bool


class Limits(NamedTuple):
    """What a split must respect, and the penalties on it."""

    min_tally: int = 1
    min_weight: float = 0.0
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    category_penalty: float = 0.0
    constrained: bool = False
    has_categories: bool = False


class Traits(NamedTuple):
    """What is particular to each feature."""

    monotone: Array  # (F,) int8: -1, 0 or 1
    categorical: Array  # (F,) bool
    rows_per_pooled_level: Array  # (F,) float64: see rules.chance_gain


class Problem(NamedTuple):
    """What a batch of trees is fitted to.

    With `newton`, the targets are -g and the weights h, and a leaf is Σ target / (Σ weight + λ).
    Without, a leaf is the weighted mean of its targets.
    """

    targets: Array  # (K, n) float64
    weights: Array  # (n,) float64, or empty for all 1
    copies: Array  # (T, n) int32; (1, n) if the trees share them; empty for all 1
    newton: bool
    packing: Packing
    limits: Limits
    traits: Traits


class Bins(NamedTuple):
    """Each feature's bins. The last column belongs to the code of missing values."""

    low: Array  # (F, codes) float64: the smallest training value in the bin
    high: Array  # (F, codes) float64: the largest, and inf in unused bins
    count: Array  # (F,) int32: bins in use


class Codes(NamedTuple):
    """The same codes twice: histograms read rows, and a partition reads one column."""

    by_row: Array  # (n, F) uint8, or uint16 for over 256 codes
    by_column: Array  # (F, n), or empty if not asked for


class Features(NamedTuple):
    """The training rows, in the forms that the grower searches."""

    X: Array  # raw values, and the pooled codes of categories
    traits: Traits
    bins: Bins | None
    codes: Codes | None


class Nodes(NamedTuple):
    """One level of a batch of trees, in order of tree. Siblings are neighbours."""

    start: Array  # (N,) int64: the node owns rows[start:stop]
    stop: Array  # (N,) int64
    tree: Array  # (N,) int32, counted within the batch
    key: Array  # (N,) int64: a hash of the seed, the tree and the path from its root
    floor: Array  # (N, K) float64: bounds on the value, from monotonic constraints
    ceiling: Array  # (N, K) float64
    centre: Array  # (N, K) float64: a word holds (target - centre) * scale
    scale: Array  # (N,) float64, a power of two
    weight_scale: Array  # (N,) float64, a power of two
    noise: Array  # (N,) float64: the gain that one degree of freedom brings by chance
    lead: Array  # (N,) int32: the target that varies most, which orders categories
    tally: Array  # (N,) int64
    weight: Array  # (N,) float64
    value: Array  # (N, K) float64
    impurity: Array  # (N,) float64, NaN with `newton`
    varies: Array  # (N,) bool: False where no split can gain


class Search(NamedTuple):
    """Where to look for splits."""

    which: Array  # (W,) int64: nodes, ascending
    features: Array  # (W, m) int32, each row ascending; (1, m) if the nodes share them
    random_cuts: bool  # one random threshold a feature, as in extra trees
    any_feature: bool  # a random feature among those that can split wins, whatever it gains


class Stops(NamedTuple):
    """What decides whether, and among which features, a node is split."""

    levels_left: int  # splits still allowed on a path
    min_rows_to_split: int
    min_gain: float
    n_drawn: int
    random_cuts: bool
    binned_above: int  # the tally up to which a node's raw values are searched
    rescale: bool  # every node is measured, rather than keeping its root's scale


class Splits(NamedTuple):
    """The best split found so far for each node. Only `feature` is set where there is none."""

    feature: Array  # (N,) int32, or -1
    threshold: Array  # (N,) float64
    cut: Array  # (N,) float64: the threshold as a code, if a histogram gave the split
    missing_left: Array  # (N,) bool
    left_levels: Array  # (N, SET_BYTES) uint8; (N, 0) if no feature is categorical
    merit: Array  # (N,) float64: what features compete on
    gain: Array  # (N,) float64: the fall in Σ weight * squared error
    left: Array  # (N, C) int64: the words of the left child's rows, summed
    total: Array  # (N, C) int64: those of the node's rows


class Level(NamedTuple):
    """One entry a node. The next level holds the two children of each node that is split."""

    is_split: Array
    tree: Array
    start: Array
    stop: Array
    value: Array
    weight: Array
    impurity: Array
    feature: Array
    threshold: Array
    missing_left: Array
    left_levels: Array
    gain: Array


class Levels(Sequence[Level]):
    """Levels that already lie end to end, and are cut apart only if one is asked for."""

    def __init__(self, stacked: Level, ends: list[int]) -> None:
        self.stacked, self._edges = stacked, [0, *ends]

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: Any) -> Any:
        depth = range(len(self))[index]
        if isinstance(depth, range):
            return [self[each] for each in depth]
        start, stop = self._edges[depth : depth + 2]
        return Level._make([field[start:stop] for field in self.stacked])


class Trees(NamedTuple):
    """Fitted trees, one after another, each in breadth-first order.

    The right child follows the left one. A leaf sends every row left, to itself, so that a walk
    needs no branch.
    """

    offsets: Array  # (T + 1,) int64: where each tree's nodes start
    feature: Array  # (N,) int32
    threshold: Array  # (N,) float64
    left: Array  # (N,) int32, counted within the tree
    missing_left: Array  # (N,) bool
    level_set: (
        Array  # (N,) int32: a row of `left_levels`, or -1; empty if no feature is categorical
    )
    left_levels: Array  # (sets, SET_BYTES) uint8
    value: Array  # (N, K) float64
    gain: Array  # (N,) float64
    impurity: Array  # (N,) float64
    weight: Array  # (N,) float64
    count: Array  # (N,) int32: distinct training rows
