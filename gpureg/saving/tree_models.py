"""The single tree, the forests and boosting."""

from typing import Any

import numpy as np

from gpureg.ops.devices import Resident
from gpureg.ops.structures import Trees
from gpureg.saving import values
from gpureg.saving.columns import read_pooled_encodings, write_pooled_encodings
from gpureg.saving.fields import INT32_MAX, Document, Field
from gpureg.saving.node_order import make_breadth_first
from gpureg.saving.nodes import read_nodes, write_nodes
from gpureg.trees.levels import count_trees
from gpureg.trees.quantiles import Residents
from gpureg.trees.rounds import Origin
from gpureg.typing import Array

_LARGEST_SEED = 2**32 - 1


def write_tree(model: Any) -> Document:
    return {
        "targets": {"count": model.n_outputs_, "is_vector": model._y_is_flat},
        "categorical_features": values.encode(model._categorical_choice),
        "encodings": write_pooled_encodings(model),
        "nodes": write_nodes(model._trees.arrays),
    }


def read_tree(model: Any, document: Field) -> None:
    trees, _ = _read_trees(model, document)
    document["nodes"]["starts"].require(count_trees(trees) == 1, "must mark exactly one tree")


def write_forest(model: Any) -> Document:
    lowest, highest = model._range.arrays
    fits = model._residents.arrays
    if sum(fit.leaves.shape[0] for fit in fits) < len(model._draws):
        fits = ()  # Quantiles need them for every tree.
    return write_tree(model) | {
        "lowest": lowest[:, 0],
        "highest": highest[:, 0],
        "seed": model._seed,
        "draws": np.array([draws or 0 for draws in model._draws], np.int64),
        "row_counts": sorted(model._row_counts),
        "fits": [
            {
                "targets": fit.targets,
                "weights": fit.weights if fit.weights.shape[0] else None,
                "leaves": fit.leaves,
            }
            for fit in fits
        ],
        "oob": _write_out_of_bag(model),
        "oob_importances": getattr(model, "oob_importances_", None),
    }


def read_forest(model: Any, document: Field) -> None:
    trees, renumbered = _read_trees(model, document)
    n_targets = model.n_outputs_
    bounds = [document[name].finite(n_targets)[:, None] for name in ("lowest", "highest")]
    model._range = Resident(tuple(bounds))
    model._seed = document["seed"].integer(0, _LARGEST_SEED)
    draws = document["draws"].integers("int64", 0, INT32_MAX, count_trees(trees))
    model._draws = tuple(count or None for count in draws.tolist())
    model._row_counts = frozenset(n.integer(1, INT32_MAX) for n in document["row_counts"].items())
    model._residents = Resident(_read_fits(document["fits"], trees, renumbered))

    if not (oob := document["oob"]).is_null:
        shape = (None,) if n_targets == 1 else (None, n_targets)
        model.oob_prediction_ = oob["prediction"].array("float64", *shape)
        model.oob_score_, model.oob_mse_ = oob["score"].value(), oob["mse"].value()
    if not (importances := document["oob_importances"]).is_null:
        model.oob_importances_ = importances.array("float64", model.n_features_in_)


def write_boosting(model: Any) -> Document:
    constant, unit = model._origin.arrays
    return write_tree(model) | {
        "baseline": constant[:, 0],
        "log_link_scale": None if unit is None else unit[:, 0],
        "needs_offset": model._has_offset,
        "seed": model._seed,
        "train_losses": model.train_score_,
        "validation_losses": model.eval_scores_,
    }


def read_boosting(model: Any, document: Field) -> None:
    trees, _ = _read_trees(model, document)
    model.n_estimators_ = count_trees(trees)
    scale, unit = document["log_link_scale"], None
    if not scale.is_null:
        unit = scale.finite(model.n_outputs_)[:, None]
        scale.require(np.all(unit > 0), "must be positive")
    model._origin = Resident(Origin(document["baseline"].finite(model.n_outputs_)[:, None], unit))
    model._has_offset = document["needs_offset"].flag()
    model._seed = document["seed"].integer(0, _LARGEST_SEED)
    model.train_score_ = document["train_losses"].array("float64", None)
    losses = document["validation_losses"].array("float64", None, len(model.train_score_))
    model.eval_scores_ = losses
    model.validation_score_ = losses[-1] if len(losses) else np.empty(0)


def _read_trees(model: Any, document: Field) -> tuple[Trees, dict[int, Array]]:
    """Set what all four share. Return the trees, and the new numbers of any nodes that moved."""
    targets = document["targets"]
    model._y_is_flat = targets["is_vector"].flag()
    model.n_outputs_ = targets["count"].integer(1, 1 if model._y_is_flat else INT32_MAX)
    model._categorical_choice = document["categorical_features"].value()
    read_pooled_encodings(model, document["encodings"])
    trees = read_nodes(document["nodes"], model.categories_, model.n_outputs_)
    renumbered = make_breadth_first(trees)
    model._trees = Resident(trees)
    return trees, renumbered


def _write_out_of_bag(model: Any) -> Document | None:
    if not hasattr(model, "oob_prediction_"):
        return None
    try:
        score = values.encode(model.oob_score_)
    except values.UnsupportedError as error:
        raise ValueError(f"oob_score_ is of type {error}. Set it to a number first.") from None
    return {
        "prediction": model.oob_prediction_,
        "score": score,
        "mse": values.encode(model.oob_mse_),
    }


def _read_fits(fits: Field, trees: Trees, renumbered: dict[int, Array]) -> tuple[Residents, ...]:
    found, tree = [], 0
    for fit in fits.items():
        targets = fit["targets"].finite(trees.value.shape[1], None)
        n_rows, weights = targets.shape[1], np.empty(0, np.int64)
        fit["targets"].require(n_rows, "is empty")
        if not fit["weights"].is_null:
            weights = fit["weights"].integers("int64", 1, 2**42, n_rows)
            fit["weights"].require(weights.sum(dtype=float) <= 2**42, "sum to over 2**42")
        field = fit["leaves"]
        leaves = field.integers("uint8 uint16 int32", 0, INT32_MAX, None, n_rows)
        field.require(0 < len(leaves) <= count_trees(trees) - tree, "has no trees, or too many")
        for own in leaves:
            left = trees.left[trees.offsets[tree] : trees.offsets[tree + 1]]
            is_within = int(own.max()) < len(left) <= np.iinfo(own.dtype).max + 1
            field.require(is_within, "points outside its tree")
            if tree in renumbered:
                own[:] = renumbered[tree][own]
            # A leaf with no rows would have no quantiles.
            has_rows = np.zeros(len(left), bool)
            has_rows[own.astype(np.intp)] = True
            is_leaf = left == np.arange(len(left), dtype=np.int32)
            field.require(np.array_equal(has_rows, is_leaf), "must fill every leaf, and only those")
            tree += 1
        found.append(Residents(targets, weights, leaves))
    fits.require(tree in (0, count_trees(trees)), "must cover every tree, or none")
    return tuple(found)
