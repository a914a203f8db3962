"""Each library's counterpart of a gpureg model, with the same parameters and its best settings.

A contender is named `library` or `library:variant`. Parameters are given in gpureg's names.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.data import Rows
from benchmarks.recipes import IndexRegressor, LeaveOneOut, OutOfBagImportance

MODULES = {
    "gpureg": "gpureg",
    "sklearn": "sklearn",
    "intelex": "sklearnex",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
    "faiss": "faiss",
    "scipy": "scipy",
    "quantile-forest": "quantile_forest",
}
CLASSES = {
    "tree": ("tree", "DecisionTreeRegressor"),
    "forest": ("ensemble", "RandomForestRegressor"),
    "extra": ("ensemble", "ExtraTreesRegressor"),
    "boosting": ("ensemble", "GradientBoostingRegressor"),
    "knn": ("neighbors", "KNeighborsRegressor"),
    "knn-cv": ("neighbors", "KNeighborsRegressorCV"),
    "svr": ("svm", "SVR"),
}
FOREST = {"n_estimators": 100, "max_features": 1 / 3, "random_state": 0}
DEFAULTS = {
    "tree": {"random_state": 0},
    "forest": FOREST,
    "extra": FOREST,
    "boosting": {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "random_state": 0},
    "knn": {"n_neighbors": 10},
    "knn-cv": {"n_neighbors": 30},
    "svr": {},
}


def _user_loss(y: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return raw - y, np.ones_like(raw)


# A loss's name in XGBoost, LightGBM and CatBoost.
LOSSES = {
    "squared_error": ("reg:squarederror", "l2", "RMSE"),
    "absolute_error": ("reg:absoluteerror", "l1", "MAE"),
    "huber": (None, "huber", None),
    "quantile": ("reg:quantileerror", "quantile", None),
    "poisson": ("count:poisson", "poisson", None),
    "gamma": ("reg:gamma", "gamma", None),
    "tweedie": ("reg:tweedie", "tweedie", None),
    "user": (_user_loss, None, None),
}


def library_of(name: str) -> str:
    return name.partition(":")[0]


def is_installed(name: str) -> bool:
    return find_spec(MODULES[library_of(name)]) is not None


class Contender:
    """One library's model behind a common `fit` and `predict`, on every core."""

    def __init__(self, name: str, model: str, parameters: dict[str, Any], train: Rows) -> None:
        self.library, self.model = library_of(name), model
        parameters = DEFAULTS[model] | parameters
        self.quantile = (
            parameters.pop("quantile") if model == "forest" and "quantile" in parameters else None
        )
        self.estimator = _build(name, model, parameters, train)
        self.intercept = 0.0

    def adapt(self, rows: Rows) -> Rows:
        """Give ordinal codes to a library that cannot split a category column. Not timed."""
        if self.library not in ("sklearn", "intelex") or not isinstance(rows.X, pd.DataFrame):
            return rows
        most_levels = 255 if self.model == "boosting" else 0
        codes = {
            name: column.cat.codes.where(column.notna())
            for name, column in rows.X.select_dtypes("category").items()
            if len(column.cat.categories) > most_levels
        }
        return rows._replace(X=rows.X.assign(**codes))

    def fit(self, rows: Rows) -> None:
        if rows.offset is not None:
            self.intercept = np.log(rows.y.sum() / np.exp(rows.offset).sum())
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}
        self.estimator.fit(rows.X, rows.y, **weights, **self._offset(rows))

    def predict(self, rows: Rows) -> np.ndarray:
        if self.quantile is not None:
            method = "predict_quantiles" if self.library == "gpureg" else "predict"
            return getattr(self.estimator, method)(rows.X, quantiles=self.quantile)
        return self.estimator.predict(rows.X, **self._offset(rows))

    def _offset(self, rows: Rows) -> dict[str, np.ndarray]:
        if rows.offset is None:
            return {}
        # XGBoost's margin replaces its intercept, where an offset adds to it.
        if self.library == "xgboost":
            return {"base_margin": rows.offset + self.intercept}
        return {"offset": rows.offset}


def _build(name: str, model: str, parameters: dict[str, Any], train: Rows) -> Any:
    library, _, variant = name.partition(":")
    package, class_name = CLASSES[model]
    if library == "gpureg":
        if parameters.get("loss") == "user":
            parameters = parameters | {"loss": _user_loss}
        if variant == "one-core":
            threadpool_limits(1)  # Each contender has a process of its own.
            parameters = parameters | {"n_jobs": 1}
        return getattr(import_module("gpureg"), class_name)(**parameters)
    if model == "knn-cv":
        one_more = parameters | {"n_neighbors": parameters["n_neighbors"] + 1}
        return LeaveOneOut(_build(name, "knn", one_more, train))
    if parameters.get("oob_importance"):
        rest = {key: value for key, value in parameters.items() if key != "oob_importance"}
        return OutOfBagImportance(_build(name, model, rest, train))
    if library == "quantile-forest":
        forest = import_module(MODULES[library]).RandomForestQuantileRegressor
        return forest(**parameters, n_jobs=cpu_count())
    if library in ("faiss", "scipy"):
        return IndexRegressor(library, **parameters)
    if model == "boosting" and variant != "classic":
        return _build_booster(library, parameters, train)
    if variant == "liblinear":
        return import_module("sklearn.svm").LinearSVR(C=parameters.get("C", 1.0), epsilon=0.1)
    best = {
        "forest": {"n_jobs": cpu_count()},
        "extra": {"n_jobs": cpu_count()},
        "knn": {"n_jobs": cpu_count(), "algorithm": variant or "brute"},
        "svr": {"cache_size": 2000},
    }
    module = import_module(f"{MODULES[library]}.{package}")
    return getattr(module, class_name)(**parameters, **best.get(model, {}))


def _build_booster(library: str, parameters: dict[str, Any], train: Rows) -> Any:
    module, threads = import_module(MODULES[library]), cpu_count()
    rest = dict(parameters)
    loss = rest.pop("loss", "squared_error")
    several_targets = train.y.ndim == 2

    def renamed(**names: str) -> dict[str, Any]:
        return {names.get(key, key): value for key, value in rest.items()}

    if library == "sklearn":
        return import_module("sklearn.ensemble").HistGradientBoostingRegressor(
            **renamed(n_estimators="max_iter"),
            loss=loss,
            l2_regularization=1.0,
            max_leaf_nodes=None,
            min_samples_leaf=1,
            early_stopping="n_iter_no_change" in rest,
        )
    if library == "xgboost":
        return module.XGBRegressor(
            **renamed(quantile="quantile_alpha", tweedie_power="tweedie_variance_power"),
            objective=LOSSES[loss][0],
            multi_strategy="multi_output_tree" if several_targets else "one_output_per_tree",
            enable_categorical=True,
            max_bin=255,
            n_jobs=threads,
        )
    if library == "lightgbm":
        return module.LGBMRegressor(
            **renamed(quantile="alpha", tweedie_power="tweedie_variance_power"),
            objective=LOSSES[loss][1],
            num_leaves=2 ** rest["max_depth"],
            reg_lambda=1.0,
            min_child_samples=1,
            min_child_weight=1.0,
            subsample_freq=int("subsample" in rest),
            n_jobs=threads,
            verbose=-1,
        )
    is_frame = isinstance(train.X, pd.DataFrame)
    return module.CatBoostRegressor(
        **rest,
        loss_function="MultiRMSE" if several_targets else LOSSES[loss][2],
        cat_features=list(train.X.select_dtypes("category")) if is_frame else None,
        reg_lambda=1.0,
        bootstrap_type="No",
        thread_count=threads,
        verbose=False,
        allow_writing_files=False,
    )
