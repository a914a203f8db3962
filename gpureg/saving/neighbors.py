"""KNN. The file holds the training rows in their own order, and loading indexes them again."""

from typing import Any

import numpy as np

from gpureg.estimators.neighbors import KNeighborsRegressor
from gpureg.ops.devices import to_numpy
from gpureg.pairwise.search import MinkowskiSearch
from gpureg.saving.fields import INT32_MAX, Document, Field
from gpureg.typing import Array

_METRICS = (
    *("euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "infinity", "minkowski"),
    *("cosine", "precomputed"),
)


def write_knn(model: Any) -> Document:
    points, numbers = map(to_numpy, model._search.stored.arrays[:2])
    places = np.empty_like(numbers)
    places[numbers] = np.arange(len(numbers))
    labels = model._labels.arrays
    return {
        "metric": str.__str__(model.effective_metric_),
        "p": model.effective_metric_params_.get("p"),
        "rows": points.take(places, axis=0),
        "targets": {"count": labels.targets.shape[1], "is_vector": not model._target_shape},
        "y": labels.targets,
        "weights": labels.weights,
    }


def read_knn(model: Any, document: Field) -> None:
    metric = document["metric"].choice(_METRICS)
    p = document["p"].number(1) if metric == "minkowski" else 2
    if metric == "cosine":
        rows = _read_unit_rows(document["rows"], model.n_features_in_)
    else:
        rows = document["rows"].array("float32 float64", None, model.n_features_in_)
    is_vector = document["targets"]["is_vector"].flag()
    n_targets = document["targets"]["count"].integer(1, 1 if is_vector else INT32_MAX)
    y = document["y"].finite(len(rows), n_targets)
    weights = None if document["weights"].is_null else document["weights"].finite(len(rows))

    # The index comes from `fit` itself, which also checks the rows and the weights.
    box_rows = document["parameters"]["leaf_size"]
    fresh = KNeighborsRegressor(metric=metric, p=p, algorithm=model.algorithm, n_jobs=model.n_jobs)
    if not box_rows.is_null:
        fresh.leaf_size = min(box_rows.integer(1), len(rows))
    unfitted = set(vars(fresh))
    with np.errstate(over="ignore"):  # Weights may sum to infinity.
        fresh.fit(rows[:, : model.n_features_in_], y[:, 0] if is_vector else y, weights)
    if metric == "cosine":
        # Scaling the rows to length 1 for a second time has moved their last bits.
        search: Any = fresh._search
        MinkowskiSearch.__init__(search, rows, weights, 2.0, search.skip, fresh.leaf_size)
    for name in vars(fresh).keys() - unfitted - vars(model).keys():
        setattr(model, name, getattr(fresh, name))


def write_knn_cv(model: Any) -> Document:
    return write_knn(model) | {
        "k": model.n_neighbors_,
        "candidates": to_numpy(model.candidates_).astype(np.int64),
        "candidate_errors": model.loo_mse_,
    }


def read_knn_cv(model: Any, document: Field) -> None:
    read_knn(model, document)
    largest = model.n_samples_fit_ - 1
    model.candidates_ = document["candidates"].integers("int64", 1, largest, None)
    model.loo_mse_ = document["candidate_errors"].array("float64", len(model.candidates_))
    model.n_neighbors_ = document["k"].integer(1, largest)
    document["k"].require(model.n_neighbors_ in model.candidates_, "is not among the candidates")


def _read_unit_rows(field: Field, n_features: int) -> Array:
    rows = field.finite(None, n_features + 1)
    field.require(np.abs(rows).max(initial=0) <= 2, "must have length 1")
    return rows
