"""Meinshausen's quantile regression forests.

Each tree spreads a weight of one over the training rows in a query's leaf. The quantiles are those
of the training targets under the trees' mean weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import budget, map_tasks
from gpureg.ops.portable.scatter import add_at, arange, expand_ranges
from gpureg.ops.portable.walk import find_leaves
from gpureg.ops.primitives import round_to_int, to_float, to_int
from gpureg.ops.structures import Trees
from gpureg.ops.threads import even_ranges
from gpureg.trees.levels import count_trees
from gpureg.typing import Array

# A query's weights sum to this, so that a whole batch's running sum fits int64.
_UNIT = 2.0**46
_MAX_QUERIES = 2**16


class Residents(NamedTuple):
    """Where the training rows of one call to `fit` fall, in the trees that it grew."""

    targets: Array  # (K, n) float64
    weights: Array  # (n,) int64, or empty for all 1
    leaves: Array  # (trees, n), in the narrowest dtype that holds them


class Census(NamedTuple):
    """The training rows of every leaf of a forest."""

    members: Array  # rows, by node
    edges: Array  # (nodes + 1,): where each node's members start
    weights: Array  # (n,) float64
    node_weights: Array  # (nodes,) float64
    ranks: Array  # (K, n): each row's place among the sorted targets
    sorted_targets: Array  # (K, n)


def find_residents(X: Array, targets: Array, weights: Array, batches: Sequence[Trees]) -> Residents:
    """Drop every training row down every tree."""
    xp = namespace(X)
    largest = max(int(xp.max(batch.offsets[1:] - batch.offsets[:-1])) for batch in batches)
    dtype = xp.uint8 if largest <= 2**8 else xp.uint16 if largest <= 2**16 else xp.int32

    def leaves_of(batch: Trees) -> Array:
        return xp.astype(find_leaves(X, batch, 0, count_trees(batch)), dtype, copy=False)

    leaves = xp.concat(map_tasks(X, leaves_of, batches))
    return Residents(xp.asarray(targets, copy=True), weights, leaves)


def take_census(trees: Trees, fits: Sequence[Residents]) -> Census:
    """Index the residents by leaf."""
    xp, first_row = namespace(trees.left), 0
    tasks, weights = [], []
    for fit in fits:
        size = fit.targets.shape[1]
        weights.append(
            fit.weights if fit.weights.shape[0] else xp.ones_like(arange(size, fit.leaves))
        )
        tasks += [(fit.leaves[i, :], weights[-1], first_row) for i in range(fit.leaves.shape[0])]
        first_row += size

    def index_tree(tree: int) -> tuple[Array, Array, Array]:
        leaf, weight, first_row = tasks[tree]
        leaf, n_nodes = to_int(leaf), int(trees.offsets[tree + 1] - trees.offsets[tree])
        members = xp.astype(xp.argsort(leaf, stable=False) + first_row, xp.int32)
        return members, add_at(leaf, xp.ones_like(leaf), n_nodes), add_at(leaf, weight, n_nodes)

    by_tree = map_tasks(trees.left, index_tree, range(len(tasks)))
    members, counts, node_weights = map(xp.concat, zip(*by_tree, strict=True))
    targets = xp.concat([fit.targets for fit in fits], axis=1)
    order = xp.argsort(targets, axis=1, stable=True)
    return Census(
        members,
        xp.cumulative_sum(counts, include_initial=True),
        to_float(xp.concat(weights)),
        to_float(node_weights),
        xp.argsort(order, axis=1, stable=False),
        xp.take_along_axis(targets, order, axis=1),
    )


def predict_quantiles(X: Array, trees: Trees, census: Census, quantiles: Array) -> Array:
    """Return (K, n, quantiles): the smallest targets whose cumulative weight reaches each."""
    xp, n_trees = namespace(X), count_trees(trees)
    crowd = to_float(census.edges[1:] - census.edges[:-1])
    # The members that a query meets if it falls where the training rows do.
    expected = float(xp.sum(crowd * crowd)) / census.members.shape[0] * n_trees
    step = int(min(_MAX_QUERIES, max(1, budget(X).entries // (4 * expected))))

    def answer(span: tuple[int, int]) -> Array:
        leaves = find_leaves(X[span[0] : span[1], :], trees, 0, n_trees)
        node = xp.reshape((trees.offsets[:-1, None] + to_int(leaves)).T, (-1,))
        owner, position = expand_ranges(
            xp.take(census.edges, node), xp.take(census.edges, node + 1)
        )
        row, query = xp.take(census.members, position), owner // n_trees
        share = xp.take(census.weights, row) / xp.take(xp.take(census.node_weights, node), owner)
        share = round_to_int(share * (_UNIT / n_trees)) + 1
        edges = xp.searchsorted(query, arange(span[1] - span[0] + 1, X))
        results = []
        for k in range(census.ranks.shape[0]):
            rank = xp.take(census.ranks[k, :], row)
            order = xp.argsort(query * census.ranks.shape[1] + rank, stable=False)
            running = xp.cumulative_sum(xp.take(share, order), include_initial=True)
            before, after = xp.take(running, edges[:-1]), xp.take(running, edges[1:])
            # Rounding must not turn a weight that just reaches a quantile into one that does not.
            slack = 2 * (edges[1:] - edges[:-1])
            goal = to_int(to_float(after - before)[:, None] * quantiles) - slack[:, None]
            goal = xp.reshape(before[:, None] + xp.maximum(goal, 1), (-1,))
            found = xp.take(rank, xp.take(order, xp.searchsorted(running, goal) - 1))
            results.append(
                xp.reshape(xp.take(census.sorted_targets[k, :], found), (-1, quantiles.shape[0]))
            )
        return xp.stack(results)

    spans = even_ranges(X.shape[0], -(-X.shape[0] // step))
    return xp.concat(map_tasks(X, answer, spans), axis=1)
