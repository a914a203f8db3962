"""`save` and `load`, and the part of the document that every model has."""

import functools
import os
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from gpureg.comparison.scaled import ScaledRegressor
from gpureg.estimators.base import Regressor
from gpureg.estimators.decision_tree import DecisionTreeRegressor
from gpureg.estimators.extra_trees import ExtraTreesRegressor
from gpureg.estimators.gradient_boosting import GradientBoostingRegressor
from gpureg.estimators.neighbors import KNeighborsRegressor, KNeighborsRegressorCV
from gpureg.estimators.random_forest import RandomForestRegressor
from gpureg.estimators.svr import SVR
from gpureg.saving import archive, columns, neighbors, scaled, svr, tree_models, values
from gpureg.saving.atomic import replacing
from gpureg.saving.fields import Document, Field

FORMAT, VERSION = "gpureg", 1


class _Kind(NamedTuple):
    estimator: type[Regressor]
    write: Callable[[Any], Document]
    read: Callable[[Any, Field], None]


_FOREST = tree_models.write_forest, tree_models.read_forest
# The keys are part of the format, and stay whatever the classes come to be called.
_KINDS = {
    "decision_tree": _Kind(DecisionTreeRegressor, tree_models.write_tree, tree_models.read_tree),
    "random_forest": _Kind(RandomForestRegressor, *_FOREST),
    "extra_trees": _Kind(ExtraTreesRegressor, *_FOREST),
    "gradient_boosting": _Kind(
        GradientBoostingRegressor, tree_models.write_boosting, tree_models.read_boosting
    ),
    "knn": _Kind(KNeighborsRegressor, neighbors.write_knn, neighbors.read_knn),
    "knn_cv": _Kind(KNeighborsRegressorCV, neighbors.write_knn_cv, neighbors.read_knn_cv),
    "svr": _Kind(SVR, svr.write_svr, svr.read_svr),
    "scaled": _Kind(
        ScaledRegressor,
        lambda model: scaled.write_scaled(model, _write_model),
        lambda model, document: scaled.read_scaled(model, document, _read_model),
    ),
}
_BY_JOBLIB = "joblib.dump(model, path), which makes a pickle"
# Functions that only `fit` calls, and what can stand in for them afterwards.
_STAND_INS = {"loss": "'squared_error'", "oob_score": "True"}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Do the work of `model.save(path)`."""
    path = os.fsdecode(path)
    document = {"format": FORMAT, "format_version": VERSION, "written_by": _release()}
    document |= _write_model(model)
    with replacing(path) as file:
        archive.write(file, document)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `model.save(path)` wrote, in this release or an earlier one.

    Loading runs no code from the file. The model's arrays are NumPy's, and `predict` copies them
    once to the device of its X. For a pipeline, use `joblib.dump` and `joblib.load`.

    Raises
    ------
    ValueError
        If the file is not a model, or is truncated, damaged, oversized or from a newer format.
    """
    path = os.fsdecode(path)
    try:
        with archive.opened(path) as file:
            return _read(Field(file.document(), file))
    except ValueError as error:
        raise ValueError(f"Cannot load {path!r}: {str(error).rstrip('.')}.") from None


def _read(document: Field) -> Regressor:
    document["format"].choice([FORMAT])
    version = document["format_version"].integer(1)
    if version > VERSION:
        raise _from_a_newer_release(f"format version {version}, and not {VERSION} or below")
    return _read_model(document)


def _write_model(model: Any) -> Document:
    unfitted = _write_unfitted(model)
    check_is_fitted(model)
    fitted = _KINDS[unfitted["model"]].write(model)
    return unfitted | {"columns": columns.write_columns(model)} | fitted


def _read_model(document: Field) -> Regressor:
    model = _read_unfitted(document)
    columns.read_columns(model, document["columns"])
    _KINDS[document["model"].choice(_KINDS)].read(model, document)
    return model


def _write_unfitted(model: Any) -> Document:
    name = _name_of_kind(model)
    given = model.get_params(deep=False).items()
    return {
        "model": name,
        "parameters": {key: _write_parameter(key, value) for key, value in given},
    }


def _read_unfitted(document: Field) -> Regressor:
    name = document["model"].value()
    if isinstance(name, str) and name not in _KINDS:
        raise _from_a_newer_release(f"the unknown model {name!r}")
    kind = _KINDS[document["model"].choice(_KINDS)]

    given = document["parameters"]
    inner = [_read_unfitted(given["estimator"])] if name == "scaled" else []
    model = kind.estimator(*inner)
    if unknown := set(given.names()) - set(model.get_params(deep=False)):
        raise _from_a_newer_release(f"the unknown parameters {sorted(unknown)}")
    for key in given.names():
        if key != "estimator":
            setattr(model, key, given[key].value())
    return model


def _from_a_newer_release(evidence: str) -> ValueError:
    return ValueError(f"it has {evidence}, so a newer release wrote it. Upgrade gpureg")


def _name_of_kind(model: Any) -> str:
    for name, kind in _KINDS.items():
        if type(model) is kind.estimator:
            return name
    what = "a subclass of one" if isinstance(model, Regressor) else "not one"
    raise TypeError(
        f"Only gpureg's own estimators can be saved, and {type(model).__name__} is {what}. "
        f"Use {_BY_JOBLIB}."
    )


def _write_parameter(name: str, value: Any) -> Any:
    if name == "estimator":
        return _write_unfitted(value)
    if callable(value):
        label = getattr(value, "__name__", type(value).__name__)
        way_out = f"Use {_BY_JOBLIB}."
        if name in _STAND_INS:
            way_out = (
                f"Predictions do not need it: call model.set_params({name}={_STAND_INS[name]}) "
                f"first, or else use {_BY_JOBLIB}."
            )
        raise ValueError(f"{name} is the callable {label!r}, and the file holds no code. {way_out}")
    # monotonic_cst reads a pandas Series by its labels.
    by_label = name == "monotonic_cst" and hasattr(value, "keys")
    try:
        return values.encode(dict(value) if by_label else value)
    except values.UnsupportedError as error:
        raise ValueError(
            f"{name} holds a value of type {error}, which the file cannot. Give it plain numbers, "
            f"strings or lists with model.set_params, or use {_BY_JOBLIB}."
        ) from None


@functools.cache
def _release() -> str | None:
    """Return this release's number, or None for a copy that is not installed."""
    return next((found.version for found in metadata.distributions(name="gpureg")), None)
