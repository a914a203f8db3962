"""Growing independent trees: a forest, extra trees, or just one."""

from typing import NamedTuple

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import budget, map_tasks
from gpureg.ops.portable.flat import grown_leaves
from gpureg.ops.portable.sampling import bootstrap
from gpureg.ops.portable.scatter import arange
from gpureg.ops.portable.walk import add_trees
from gpureg.ops.primitives import to_int
from gpureg.ops.structures import Features, Limits, Trees
from gpureg.ops.threads import even_ranges
from gpureg.progress import SILENT, Bar
from gpureg.trees.grove import Grove
from gpureg.trees.grower import Growth, grow
from gpureg.trees.levels import count_trees, flatten, stack
from gpureg.trees.weighting import Weighting, pose, top_nodes, tree_keys
from gpureg.typing import Array


class Bag(NamedTuple):
    """Which rows each tree gets."""

    weighting: Weighting
    seed: int
    n_draws: int | None  # None: every tree gets every row, with its weight

    def copies(self, keys: Array) -> Array:
        """Return how often the trees with these keys draw each row, in proportion to its weight."""
        assert self.n_draws is not None
        cumulative = namespace(keys).cumulative_sum(self.weighting.integers)
        return bootstrap(keys, self.weighting.n_rows, self.n_draws, cumulative)


class Grown(NamedTuple):
    trees: Trees
    leaves: Array | None  # (trees, n): each training row's, in the narrowest dtype that holds them


def tree_batches(like: Array, n_rows: int, first: int, last: int) -> list[tuple[int, int]]:
    """Cut trees `first` to `last - 1` into batches that suit the device."""
    sizes = budget(like)
    rounds = -(-(last - first) * n_rows // (sizes.batch_rows * sizes.min_batches))
    spans = even_ranges(last - first, rounds * sizes.min_batches)
    return [(first + begin, first + end) for begin, end in spans]


def grow_trees(
    features: Features,
    targets: Array,
    bag: Bag,
    limits: Limits,
    growth: Growth,
    numbers: range,
    bar: Bar = SILENT,
    *,
    keep_leaves: bool = False,
) -> Grown:
    """Grow the trees with these numbers, in batches."""
    xp, X, weighting = namespace(targets), features.X, bag.weighting
    n_rows, pool = X.shape[0], arange(X.shape[1], X, namespace(X).int32)
    grove = Grove(numbers)

    def grow_batch(span: tuple[int, int]) -> Array | None:
        keys, n_trees = tree_keys(bag.seed, *span, X), span[1] - span[0]
        if bag.n_draws is None:
            weights = (weighting.fractional, weighting.copies, weighting.tally)
            cells = arange(n_trees * n_rows, X)
        else:
            weights = (weighting.fractional[:0], bag.copies(keys), bag.n_draws)
            cells = xp.nonzero(xp.reshape(weights[1], (-1,)) > 0)[0]
        edges = to_int(xp.searchsorted(cells, arange(n_trees + 1, X) * n_rows))
        rows = xp.astype(cells % n_rows if n_trees > 1 else cells, xp.int32)
        problem = pose(targets, *weights, limits, features.traits, newton=False)
        roots = top_nodes(edges[:-1], edges[1:], keys, targets.shape[0])
        levels, rows = grow(features, problem, growth, pool, rows, roots)
        nodes = stack(levels)
        trees = flatten(nodes, n_trees, features.traits.categorical)
        leaves = _narrowed(grown_leaves(X, trees, nodes, rows), trees) if keep_leaves else None
        grove.add(span[0], trees)
        bar.advance(n_trees)
        return leaves

    leaves = map_tasks(X, grow_batch, tree_batches(X, n_rows, numbers.start, numbers.stop))
    return Grown(grove.trees(), xp.concat(leaves) if keep_leaves else None)


def _narrowed(leaves: Array, trees: Trees) -> Array:
    xp = namespace(leaves)
    largest = int(xp.max(trees.offsets[1:] - trees.offsets[:-1]))
    dtype = xp.uint8 if largest <= 2**8 else xp.uint16 if largest <= 2**16 else xp.int32
    return xp.astype(leaves, dtype, copy=False)


def tree_values(X: Array, trees: Trees, first: int, last: int) -> Array:
    """Return the (K, n) sum of the predictions of trees `first` to `last - 1`."""
    xp = namespace(X)
    zeros = xp.zeros((trees.value.shape[1], X.shape[0]), dtype=xp.float64, device=X.device)
    return add_trees(X, trees, first, last, zeros)


def average(X: Array, trees: Trees, lowest: Array, highest: Array) -> Array:
    """Return the (K, n) mean of the trees, which rounding may not push past the targets' range."""
    xp, n_trees = namespace(X), count_trees(trees)
    return xp.minimum(xp.maximum(tree_values(X, trees, 0, n_trees) / n_trees, lowest), highest)
