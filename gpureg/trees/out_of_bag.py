"""What the rows that a tree never drew say about a forest."""

from collections.abc import Iterator, Sequence

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.portable.budget import map_tasks
from gpureg.ops.portable.scatter import put
from gpureg.ops.primitives import to_float
from gpureg.ops.structures import Trees
from gpureg.trees.bagging import Bag, tree_values
from gpureg.trees.weighting import tree_keys
from gpureg.typing import Array


def out_of_bag_means(X: Array, trees: Trees, bags: Sequence[Bag]) -> Array:
    """Return (K, n): each row's mean over the trees that never drew it, or NaN. One bag a tree."""
    xp = namespace(X)
    sums = xp.zeros((X.shape[0], trees.value.shape[1]), dtype=xp.float64, device=X.device)
    counts = xp.zeros(X.shape[0], dtype=xp.int64, device=X.device)
    for tree, _, rows in _left_out(X, bags):
        values = tree_values(xp.take(X, rows, axis=0), trees, tree, tree + 1).T
        sums = put(sums, rows, xp.take(sums, rows, axis=0) + values)
        counts = put(counts, rows, xp.take(counts, rows) + 1)
    return sums.T / xp.where(counts > 0, to_float(counts), xp.nan)


def permutation_losses(X: Array, targets: Array, trees: Trees, bags: Sequence[Bag]) -> Array:
    """Return (F,): how much shuffling a feature raises a tree's out-of-bag squared error."""
    xp = namespace(X)

    def rises(task: tuple[int, Array, Array]) -> Array:
        tree, key, rows = task
        held_out, truth = xp.take(X, rows, axis=0), xp.take(targets, rows, axis=1)
        weights = bags[tree].weighting.integers
        share = to_float(xp.take(weights, rows) if weights.shape[0] else xp.ones_like(rows))
        share = share / (xp.sum(share) * targets.shape[0])
        shuffle = xp.argsort(rules.draw(key, rules.SHUFFLE_STREAM, rows), stable=True)

        def error() -> Array:
            return xp.sum((tree_values(held_out, trees, tree, tree + 1) - truth) ** 2 * share)

        errors, intact = [], error()
        for feature in range(X.shape[1]):
            column = xp.asarray(held_out[:, feature], copy=True)
            held_out[:, feature] = xp.take(column, shuffle)
            errors.append(error())
            held_out[:, feature] = column
        return xp.stack(errors) - intact

    def of_tree(tree: int) -> list[Array]:
        return [rises(task) for task in _left_out(X, bags, [tree])]

    by_tree = [rise for found in map_tasks(X, of_tree, range(len(bags))) for rise in found]
    if not by_tree:
        return xp.full(X.shape[1], xp.nan, dtype=xp.float64, device=X.device)
    return xp.mean(xp.stack(by_tree), axis=0)


def _left_out(
    X: Array, bags: Sequence[Bag], trees: Sequence[int] | None = None
) -> Iterator[tuple[int, Array, Array]]:
    """Yield (tree, its key, the rows that it never drew) for each tree that left some out."""
    for tree in range(len(bags)) if trees is None else trees:
        key = tree_keys(bags[tree].seed, tree, tree + 1, X)
        rows = namespace(X).nonzero(bags[tree].copies(key)[0, :] == 0)[0]
        if rows.shape[0]:
            yield tree, key, rows
