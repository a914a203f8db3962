"""The numeric matrix that exported models take, and how to build it without gpureg."""

import json
from typing import Any

import numpy as np

from gpureg.estimators.base import predicting
from gpureg.estimators.tree_model import TreeModel
from gpureg.export.ensemble import level_codes, require_trees
from gpureg.inputs import parameters
from gpureg.inputs.tables import check_table
from gpureg.ops.devices import to_numpy
from gpureg.trees.pooling import apply_pools
from gpureg.typing import Array


def to_matrix(model: Any, X: Any) -> Array:
    """Turn any X that `model.predict` takes into the float64 NumPy matrix that its exports take.

    Categories become codes, dates and durations become seconds, and gaps and unseen categories
    become NaN.
    """
    require_trees(model, "to_matrix")
    return np.array(to_numpy(_read(model, X)), np.float64, order="C")


@predicting
def _read(model: TreeModel, X: Any) -> Array:
    X = check_table(model, X, reset=False)
    return apply_pools(X, model._pools.beside(X))


def describe_columns(model: Any) -> list[dict[str, Any]]:
    """Say what `to_matrix` puts in each column, in plain values that JSON can hold.

    Each entry has the column's "name" and what it "holds". A categorical one also has its
    "categories" and their "codes". Several may share a code, and any other value is NaN.
    """
    require_trees(model, "describe_columns")
    columns: list[dict[str, Any]] = []
    for j, codes in enumerate(level_codes(model)):
        name = j if model._column_names is None else model._column_names[j]
        name = name if isinstance(name, int) else str(name)
        columns.append({"name": name, "holds": model._special_columns.get(j, "numbers")})
        if codes is not None:
            columns[j]["categories"] = model.categories_[j][codes >= 0].tolist()
            columns[j]["codes"] = codes[codes >= 0].tolist()
    return columns


def require_coded(model: TreeModel, caller: str, coded: Any) -> None:
    """Refuse a model whose raw rows an export would take for its matrix, and so misread."""
    if parameters.flag("coded", coded):
        return
    names = [column["name"] for column in describe_columns(model) if _passes_for_codes(column)]
    if names:
        raise ValueError(
            f"The categories of columns {names} are numbers, and the export would misread them as "
            f"its own codes. Call {caller}(model, coded=True), and give the result "
            "gpureg.export.to_matrix(model, X), never X itself."
        )


def _passes_for_codes(column: dict[str, Any]) -> bool:
    if column["holds"] not in ("numbers", "text"):
        return False
    try:  # NumPy, and so SHAP, also reads text such as "0150" as a number.
        return [*map(float, column.get("categories", []))] != column.get("codes", [])
    except ValueError:
        return False


def columns_as_json(model: TreeModel) -> str:
    """Return what an exported file says of its input."""
    return json.dumps({"columns": describe_columns(model)})
