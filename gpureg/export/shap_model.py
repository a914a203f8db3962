"""Export to the dictionary of trees that `shap.TreeExplainer` takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpureg.export.ensemble import Ensemble, Nodes, check_dtype
from gpureg.export.expansion import TooLarge, expand
from gpureg.export.matrix import describe_columns, require_coded
from gpureg.export.pieces import pieces
from gpureg.inputs import parameters
from gpureg.typing import Array

MAX_NODES = 50_000_000
_NODES_PER_BATCH = 2**14
# With background data, SHAP numbers a tree's nodes in 16 signed bits and does not check.
_NODES_PER_TREE = 2**15 - 1


def to_shap(
    model: Any, *, dtype: Any = np.float64, max_nodes: int = MAX_NODES, coded: bool = False
) -> dict[str, Any]:
    """Return a tree model as `shap.TreeExplainer` takes it. Explain `to_matrix(model, X)` with it.

    The SHAP values and the base value sum to the raw prediction, before any link or offset.

    Parameters
    ----------
    dtype : float64 or float32
        The rows to be explained. With background data SHAP keeps thresholds as float32, so it is
        exact only if this, the rows and the background are all float32.
    max_nodes : int
        SHAP takes no sets of categories, so these become thresholds, which copies subtrees. The
        model is refused if the number of trees times the nodes of the largest would grow past this.
    coded : bool
        Says that the rows will come from `to_matrix`. Without it, a model whose categories are
        numbers, other than their own codes, is refused. `explain` needs no such promise.
    """
    ensemble, dtype = Ensemble(model, "to_shap"), check_dtype(dtype)
    require_coded(model, "to_shap", coded)
    most_nodes = parameters.integer("max_nodes", max_nodes, 1) // ensemble.n_trees
    try:
        trees = [
            _tree(piece, ensemble.divisor, dtype)
            for batch in _batches(ensemble)
            for nodes in expand(batch, ensemble.n_codes, most_nodes)
            for piece in pieces(nodes, _NODES_PER_TREE)
        ]
    except TooLarge:
        names = [column["name"] for column in describe_columns(model) if "codes" in column]
        raise ValueError(
            f"SHAP takes no splits on sets of categories, and rewriting those on {names} as "
            f"thresholds needs more than max_nodes={max_nodes:,}. Raise it, at about 100 bytes a "
            "node; fit fewer or shallower trees; or pass those columns as numbers."
        ) from None
    return {
        "trees": trees,
        "base_offset": ensemble.base if ensemble.n_targets > 1 else float(ensemble.base[0]),
        "input_dtype": dtype.type,
        "internal_dtype": np.float64,
    }


class _ShapTree(dict[str, Array]):
    """One tree. Given background data, an explainer overwrites the weights that it gets."""

    def __getitem__(self, key: str) -> Array:
        values = super().__getitem__(key)
        return values.copy() if key == "node_sample_weight" else values


def _tree(nodes: Nodes, divisor: int, dtype: Any) -> _ShapTree:
    right = nodes.right
    return _ShapTree(
        children_left=nodes.left,
        children_right=right,
        children_default=right - (nodes.missing_left & (right >= 0)),
        features=nodes.feature.copy(),
        thresholds=_round_down(nodes.threshold) if dtype == np.float32 else nodes.threshold.copy(),
        values=nodes.value / divisor,
        node_sample_weight=nodes.weight.copy(),
    )


def _round_down(thresholds: Array) -> Array:
    """Return the float32 values that divide float32 rows as these thresholds do."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        below = np.nextafter(nearest, np.float32(-np.inf))
    return np.where(nearest > thresholds, below, nearest).astype(np.float64)


def _batches(ensemble: Ensemble) -> Iterator[list[Nodes]]:
    """Group small trees, so that each step of `expand` has enough to do."""
    batch, size = [], 0
    for nodes in ensemble:
        batch.append(nodes)
        size += len(nodes.left)
        if size >= _NODES_PER_BATCH:
            yield batch
            batch, size = [], 0
    yield batch
