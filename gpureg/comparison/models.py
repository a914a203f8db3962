"""The models to compare, under their names, each ready for a raw table."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from gpureg.comparison.scaled import ScaledRegressor
from gpureg.estimators.decision_tree import DecisionTreeRegressor
from gpureg.estimators.extra_trees import ExtraTreesRegressor
from gpureg.estimators.gradient_boosting import GradientBoostingRegressor
from gpureg.estimators.neighbors import KNeighborsRegressor, KNeighborsRegressorCV
from gpureg.estimators.random_forest import RandomForestRegressor
from gpureg.estimators.svr import SVR
from gpureg.inputs import parameters
from gpureg.metrics import column_means
from gpureg.ops.devices import namespace
from gpureg.typing import Array

BASELINE = "Baseline (mean)"
# Their time grows with the square of the rows. Beyond these it would outweigh all the others'.
_MOST_ROWS = {SVR: 20_000, KNeighborsRegressor: 200_000, KNeighborsRegressorCV: 200_000}


class Mean(BaseEstimator):
    """The baseline. scikit-learn's `DummyRegressor` takes no device arrays."""

    def fit(self, X: Any, y: Array, sample_weight: Array | None = None) -> Self:
        xp = namespace(y)
        self.mean_ = column_means(xp.reshape(y, (y.shape[0], -1)), sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        return namespace(self.mean_).broadcast_to(self.mean_, (X.shape[0], self.mean_.shape[0]))


def prepare_models(models: Any, max_rows: Any, seed: int | None) -> dict[str, Any]:
    """Return unfitted copies of the models by name, or the six defaults."""
    if max_rows not in ("auto", None):
        parameters.integer("max_rows, unless 'auto' or None,", max_rows, 1)
    prepared: dict[str, Any] = {}
    for given, model in _named(_defaults(seed) if models is None else models):
        name, copies = given, 1
        while name in prepared or name == BASELINE:
            copies += 1
            name = f"{given} {copies}"
        prepared[name] = _for_raw_tables(_checked(name, model), max_rows, seed)
    if not prepared:
        raise ValueError("models is empty. Leave it out to compare gpureg's six models.")
    return prepared


def weight_keyword(model: Any) -> str | None:
    """Return the keyword by which `fit` takes sample weights, or None if it takes none."""
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        keyword = weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    if has_fit_parameter(model, "sample_weight") and not isinstance(model, ScaledRegressor):
        return "sample_weight"
    # Searches and target transformers hand their keywords on.
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    is_open = isinstance(model, ScaledRegressor) or any(
        has_fit_parameter(model, rest) for rest in ("params", "fit_params")
    )
    return weight_keyword(inner) if is_open and inner is not None else None


def _defaults(seed: int | None) -> list[Any]:
    return [
        DecisionTreeRegressor(min_samples_leaf=20, random_state=seed),
        RandomForestRegressor(random_state=seed),
        ExtraTreesRegressor(random_state=seed),
        GradientBoostingRegressor(random_state=seed),
        KNeighborsRegressor(10),
        SVR(),
    ]


def _named(models: Any) -> list[tuple[str, Any]]:
    if isinstance(models, Mapping):
        models = models.items()
    elif hasattr(models, "fit") or isinstance(models, str) or not isinstance(models, Iterable):
        models = [models]
    pairs = [item if isinstance(item, tuple) else (_name_of(item), item) for item in models]
    return [(str(name), model) for name, model in pairs]


def _name_of(model: Any) -> str:
    if isinstance(model, ScaledRegressor):
        return _name_of(model.estimator)
    return _name_of(model.steps[-1][1]) if hasattr(model, "steps") else type(model).__name__


def _checked(name: str, model: Any) -> Any:
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise TypeError(f"models must hold regressors, such as gpureg.SVR(), got {model!r}.")
    if isinstance(model, BaseEstimator) and get_tags(model).input_tags.pairwise:
        raise ValueError(f"{name} takes a precomputed matrix, but compare gives rows of features.")
    return clone(model)


def _for_raw_tables(model: Any, max_rows: Any, seed: int | None) -> Any:
    for kind, most in _MOST_ROWS.items():
        if isinstance(model, kind):
            limit = most if max_rows == "auto" else max_rows
            return ScaledRegressor(model, max_rows=limit, random_state=seed)
    return model
