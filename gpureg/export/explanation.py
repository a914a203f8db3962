"""SHAP values of a raw table, labelled for SHAP's plots."""

from typing import Any

import numpy as np

from gpureg.estimators.base import predicting
from gpureg.estimators.tree_model import TreeModel
from gpureg.export.ensemble import require_trees
from gpureg.export.matrix import describe_columns, to_matrix
from gpureg.export.shap_model import MAX_NODES, to_shap
from gpureg.inputs.tables import check_table
from gpureg.ops.devices import to_numpy
from gpureg.typing import Array


def explain(model: Any, X: Any, *, max_nodes: int = MAX_NODES) -> Any:
    """Return the `shap.Explanation` of a tree model's predictions for any X that `predict` takes.

    Each row's values and base value sum to its raw prediction, before any link or offset. SHAP's
    plots then show the columns' names and the categories' labels. `max_nodes` is `to_shap`'s.
    """
    require_trees(model, "explain")
    import shap

    matrix = to_matrix(model, X)
    names = [column["name"] for column in describe_columns(model)]
    names = [f"feature_{name}" if isinstance(name, int) else name for name in names]
    trees = to_shap(model, max_nodes=max_nodes, coded=True)
    explanation = shap.TreeExplainer(trees, feature_names=names)(matrix)
    explanation.display_data = _labelled(model, X)
    return explanation


@predicting
def _labelled(model: TreeModel, X: Any) -> Array:
    """Return X as numbers, but for its categories, which are text."""
    values = to_numpy(check_table(model, X, reset=False))
    shown = values.astype(object)
    for j in np.flatnonzero(model.is_categorical_):
        labels = np.array([*map(str, model.categories_[j]), "missing"], object)
        shown[:, j] = labels[np.nan_to_num(values[:, j], nan=-1).astype(np.intp)]
    return shown
