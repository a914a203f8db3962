"""The nodes of a model's trees. Kernels follow them with no bounds checks."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpureg.ops.structures import SET_BYTES, Trees
from gpureg.saving.fields import INT32_MAX, Document, Field
from gpureg.typing import Array

# The checks make several passes over this many nodes, which then stay in the cache.
_BATCH_NODES = 2**15


class Batch(NamedTuple):
    """Some whole trees."""

    trees: range
    nodes: slice
    roots: Array  # (trees,): counted within the batch
    is_leaf: Array  # (nodes,)


def write_nodes(trees: Trees) -> Document:
    has_categories = trees.level_set.shape[0] > 0
    return {
        "starts": trees.offsets,
        "left_child": trees.left,
        "column": trees.feature,
        "threshold": trees.threshold,
        "missing_goes_left": trees.missing_left,
        "category_set": trees.level_set if has_categories else None,
        "category_sets": trees.left_levels if has_categories else None,
        "value": trees.value,
        "gain": trees.gain,
        "impurity": trees.impurity,
        "weight": trees.weight,
        "rows": trees.count,
    }


def read_nodes(nodes: Field, categories: Sequence[Any], n_targets: int) -> Trees:
    """Return trees in which every walk stays in its tree, and ends at a leaf."""
    left = nodes["left_child"].array("int32", None)
    size = len(left)
    starts = nodes["starts"].integers("int64", 0, size, None)
    is_whole = len(starts) > 1 and starts[0] == 0 and starts[-1] == size
    nodes["starts"].require(
        is_whole and np.all(starts[:-1] < starts[1:]), "must rise from 0 to the number of nodes"
    )
    has_levels = np.array([levels is not None and len(levels) > 0 for levels in categories])
    chosen_set, sets = np.empty(0, np.int32), np.empty((0, 0), np.uint8)
    if has_levels.any():
        sets = nodes["category_sets"].array("uint8", None, SET_BYTES)
        # Kernels find a set's bytes by 32-bit arithmetic.
        nodes["category_sets"].require(sets.size <= INT32_MAX, "are too many")
        chosen_set = nodes["category_set"].integers("int32", -1, len(sets) - 1, size)
    else:
        nodes["category_set"].require(nodes["category_set"].is_null, "needs categorical columns")
    trees = Trees(
        offsets=starts,
        left=left,
        feature=nodes["column"].integers("int32", 0, len(categories) - 1, size),
        threshold=nodes["threshold"].array("float64", size),
        missing_left=nodes["missing_goes_left"].array("bool", size),
        level_set=chosen_set,
        left_levels=sets,
        value=nodes["value"].finite(size, n_targets),
        gain=nodes["gain"].array("float64", size),
        impurity=nodes["impurity"].array("float64", size),
        weight=nodes["weight"].array("float64", size),
        count=nodes["rows"].integers("int32", 1, INT32_MAX, size),
    )
    for batch in batches(trees):
        _check_links(nodes["left_child"], trees, batch)
        _check_tests(nodes, trees, batch, has_levels)
    return trees


def batches(trees: Trees) -> Iterator[Batch]:
    """Cut the trees into batches that are worth a NumPy call."""
    starts = trees.offsets
    edges = np.searchsorted(starts, np.arange(0, starts[-1], _BATCH_NODES))
    edges = np.unique(np.append(edges, len(starts) - 1)).tolist()
    for first, last in itertools.pairwise(edges):
        nodes, roots = slice(starts[first], starts[last]), starts[first:last] - starts[first]
        own = np.arange(nodes.stop - nodes.start, dtype=np.int32)
        if last - first > 1:
            own -= np.repeat(roots.astype(np.int32), np.diff(starts[first : last + 1]))
        yield Batch(range(first, last), nodes, roots, trees.left[nodes] == own)


def _check_links(field: Field, trees: Trees, batch: Batch) -> None:
    """Require that every node but a root is the child of one node, which comes before it."""
    sizes = np.diff(batch.roots, append=len(batch.is_leaf))
    splits = np.flatnonzero(~batch.is_leaf)
    counts = np.diff(np.searchsorted(splits, batch.roots), append=len(splits))
    field.require(np.array_equal(sizes, 2 * counts + 1), "leaves nodes out of their tree")
    children = trees.left[batch.nodes].take(splits) + np.repeat(batch.roots, counts)
    field.require(np.all(children > splits), "puts a child before its parent, as a cycle would")
    field.require(
        np.all(children + 1 < np.repeat(batch.roots + sizes, counts)), "points outside its tree"
    )
    # There are as many links as nodes that need one, so none is used twice if all are reached.
    reached = np.zeros_like(batch.is_leaf)
    reached[children] = True
    reached[1:] |= reached[:-1]
    reached[batch.roots] = True
    field.require(reached.all(), "gives a node two parents")


def _check_tests(nodes: Field, trees: Trees, batch: Batch, has_levels: Array) -> None:
    span = batch.nodes
    goes_left = (trees.threshold[span] == np.inf) & trees.missing_left[span]
    has_test = ~np.isnan(trees.threshold[span])
    if len(trees.level_set):
        by_set = trees.level_set[span] >= 0
        goes_left &= ~by_set
        has_test |= by_set
        # A set is indexed by the column's value, which only a categorical column keeps in range.
        is_coded = has_levels.take(trees.feature[span])
        nodes["category_set"].require(np.all(is_coded | ~by_set), "splits a numeric column")
    nodes.require(np.all(goes_left | ~batch.is_leaf), "has a leaf that does not send all rows left")
    nodes["threshold"].require(has_test.all(), "holds NaN")
    nodes["gain"].require(trees.gain[span].min() >= 0, "holds a negative number or NaN")
