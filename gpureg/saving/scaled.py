"""`ScaledRegressor`: how it prepares a table, and the models inside it."""

from collections.abc import Callable
from typing import Any

from gpureg.comparison.encoding import Encoding, Scale
from gpureg.ops.devices import Resident
from gpureg.saving.columns import read_encodings, write_encodings
from gpureg.saving.fields import Document, Field


def write_scaled(model: Any, write_model: Callable[[Any], Document]) -> Document:
    encoding, target_scale = model._encoding.arrays
    return {
        "encodings": write_encodings(model),
        "scaled_columns": encoding.numeric,
        "column_scale": _write_scale(encoding.scale),
        "marked_columns": encoding.marked,
        "marked_codes": encoding.codes,
        "target_scale": _write_scale(target_scale),
        "training_rows": model.n_samples_fit_,
        "estimators": list(map(write_model, model.estimators_)),
    }


def read_scaled(model: Any, document: Field, read_model: Callable[[Field], Any]) -> None:
    read_encodings(model, document["encodings"])
    numeric, marked = (
        document[name].integers("int64", 0, model.n_features_in_ - 1, None)
        for name in ("scaled_columns", "marked_columns")
    )
    scale = _read_scale(document["column_scale"], len(numeric))
    encoding = Encoding(
        numeric, scale, marked, document["marked_codes"].array("float64", len(marked))
    )
    target_scale = _read_scale(document["target_scale"], None)
    model._encoding = Resident((encoding, target_scale))
    model.n_samples_fit_ = document["training_rows"].integer(1)

    field, width = document["estimators"], max(len(numeric) + len(marked), 1)
    model.estimators_ = list(map(read_model, field.items()))
    n_targets = len(target_scale.centre)
    is_whole = n_targets and len(model.estimators_) in (1, n_targets)
    field.require(is_whole, "must be one, or one for each target")
    fits = all(inner.n_features_in_ == width for inner in model.estimators_)
    field.require(fits, f"must take the {width} prepared columns")


def _write_scale(scale: Scale) -> Document:
    return {"means": scale.centre, "deviations": scale.spread}


def _read_scale(field: Field, size: int | None) -> Scale:
    means = field["means"].array("float64", size)
    return Scale(means, field["deviations"].array("float64", len(means)))
