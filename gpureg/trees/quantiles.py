"""Meinshausen's quantile regression forests.

Each tree spreads a weight of one over the training rows in a query's leaf. The quantiles are those
of the training targets under the trees' mean weights.
"""

from collections.abc import Callable, Sequence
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
# One probe of a leaf takes about as long as listing and sorting this many members.
_PROBE_COST = 3


class Residents(NamedTuple):
    """Where the training rows of one call to `fit` fall, in the trees that it grew."""

    targets: Array  # (K, n) float64
    weights: Array  # (n,) int64, or empty for all 1
    leaves: Array  # (trees, n), in the narrowest dtype that holds them


class Census(NamedTuple):
    """The training rows of every leaf of a forest."""

    members: Array  # rows, by node
    edges: Array  # (nodes + 1,): where each node's members start
    weights: Array  # (n,) int64
    node_weights: Array  # (nodes,) int64
    ranks: Array  # (K, n): each row's place among the sorted targets
    sorted_targets: Array  # (K, n)
    crowd: float  # the members that a query meets, if it falls where the training rows do


class Ladder(NamedTuple):
    """The members of every leaf, in the order of one target."""

    keys: Array  # node * n + rank, ascending
    running: Array  # the weight before each, and then that of all


Ladders = tuple[Ladder, ...]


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
        xp.concat(weights),
        node_weights,
        xp.argsort(order, axis=1, stable=False),
        xp.take_along_axis(targets, order, axis=1),
        float(xp.sum(to_float(counts) ** 2)) / members.shape[0] * len(tasks),
    )


def predict_quantiles(
    X: Array, trees: Trees, census: Census, quantiles: Array, get_ladders: Callable[[], Ladders]
) -> Array:
    """Return (K, n, quantiles): the smallest targets whose cumulative weight reaches each."""
    xp, n_trees, (n_targets, n_rows) = namespace(X), count_trees(trees), census.ranks.shape
    by_bisection = _PROBE_COST * n_rows.bit_length() * quantiles.shape[0] * n_trees
    ladders = get_ladders() if by_bisection < census.crowd else None
    cost = census.crowd if ladders is None else quantiles.shape[0] * n_trees
    step = int(min(_MAX_QUERIES, max(1, budget(X).entries // (4 * cost))))

    def answer(span: tuple[int, int]) -> Array:
        leaves = find_leaves(X[span[0] : span[1], :], trees, 0, n_trees)
        nodes = (trees.offsets[:-1, None] + to_int(leaves)).T
        if ladders is None:
            ranks = _ranks_by_sorting(nodes, census, quantiles)
        else:
            ranks = [_ranks_by_bisection(nodes, census, ladder, quantiles) for ladder in ladders]
        values = [_look_up(census.sorted_targets[k, :], ranks[k]) for k in range(n_targets)]
        return xp.stack(values)

    spans = even_ranges(X.shape[0], -(-X.shape[0] // step))
    return xp.concat(map_tasks(X, answer, spans), axis=1)


def build_ladders(census: Census) -> Ladders:
    """Order each leaf's members by each target."""
    xp, (n_targets, n_rows) = namespace(census.edges), census.ranks.shape
    node = expand_ranges(census.edges[:-1], census.edges[1:])[0]
    weights, ladders = xp.take(census.weights, census.members), []
    for k in range(n_targets):
        keys = node * n_rows + xp.take(census.ranks[k, :], census.members)
        order = xp.argsort(keys, stable=False)
        running = xp.cumulative_sum(xp.take(weights, order), include_initial=True)
        ladders.append(Ladder(xp.take(keys, order), running))
    return tuple(ladders)


def _ranks_by_sorting(nodes: Array, census: Census, quantiles: Array) -> list[Array]:
    """List and sort the members of each query's leaves, `nodes` (queries, trees)."""
    xp, (n_queries, n_trees) = namespace(nodes), nodes.shape
    node = xp.reshape(nodes, (-1,))
    owner, position = expand_ranges(xp.take(census.edges, node), xp.take(census.edges, node + 1))
    row, query = xp.take(census.members, position), owner // n_trees
    leaf_weights = xp.take(xp.take(census.node_weights, node), owner)
    share = _shares(xp.take(census.weights, row), leaf_weights, n_trees)
    edges = xp.searchsorted(query, arange(n_queries + 1, nodes))
    results = []
    for k in range(census.ranks.shape[0]):
        rank = xp.take(census.ranks[k, :], row)
        order = xp.argsort(query * census.ranks.shape[1] + rank, stable=False)
        running = xp.cumulative_sum(xp.take(share, order), include_initial=True)
        before, after = xp.take(running, edges[:-1]), xp.take(running, edges[1:])
        goal = _goals((after - before)[:, None], (edges[1:] - edges[:-1])[:, None], quantiles)
        found = xp.searchsorted(running, xp.reshape(before[:, None] + goal, (-1,))) - 1
        results.append(xp.reshape(xp.take(rank, xp.take(order, found)), goal.shape))
    return results


def _ranks_by_bisection(nodes: Array, census: Census, ladder: Ladder, quantiles: Array) -> Array:
    """Find each rank a bit at a time, at a cost that hardly grows with the size of the leaves."""
    xp, n_trees, n_rows = namespace(nodes), nodes.shape[1], census.ranks.shape[1]
    # Arrays here are (queries, trees, quantiles).
    nodes = nodes[:, :, None]
    before = _look_up(ladder.running, _look_up(census.edges, nodes))
    leaf_weights = _look_up(census.node_weights, nodes)
    total = xp.sum(_shares(leaf_weights, leaf_weights, n_trees), axis=1, keepdims=True)
    goal = _goals(total, n_trees, quantiles)
    rank = xp.zeros_like(goal)
    for bit in reversed(range(n_rows.bit_length())):
        trial = xp.minimum(rank + 2**bit, n_rows)
        keys = nodes * n_rows + trial
        position = xp.reshape(xp.searchsorted(ladder.keys, xp.reshape(keys, (-1,))), keys.shape)
        below = _shares(_look_up(ladder.running, position) - before, leaf_weights, n_trees)
        rank = xp.where(xp.sum(below, axis=1, keepdims=True) < goal, trial, rank)
    return rank[:, 0, :]


def _shares(weights: Array, leaf_weights: Array, n_trees: int) -> Array:
    """Return shares of a query's weight in fixed point, where a positive one stays positive."""
    share = round_to_int(to_float(weights) / to_float(leaf_weights) * (_UNIT / n_trees))
    return share + to_int(weights > 0)


def _goals(total: Array, n_terms: Array, quantiles: Array) -> Array:
    """Return the weight that each quantile needs, less what rounding its terms could lose."""
    return namespace(total).maximum(to_int(to_float(total) * quantiles) - 2 * n_terms, 1)


def _look_up(table: Array, index: Array) -> Array:
    xp = namespace(table)
    return xp.reshape(xp.take(table, xp.reshape(index, (-1,))), index.shape)
