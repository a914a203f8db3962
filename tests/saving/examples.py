"""Small fitted models that between them use every field of the format, and what they answer.

`python -m tests.saving.examples FOLDER` writes them, for the tests of a new format version.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gpureg
from gpureg.estimators.tree_model import TreeModel
from gpureg.ops.devices import to_numpy


def numbers(rows):
    """Return three columns by arithmetic alone, so that no library's release changes them."""
    rows = np.asarray(rows)
    return np.c_[rows * 37 % 101, rows * 11 % 29, rows * 5 % 17] / [16, 8, 4] - 2


def table(rows):
    rows = np.asarray(rows)
    return pd.DataFrame(
        {
            "size": np.where(rows % 7 == 3, np.nan, numbers(rows)[:, 0]),
            "colour": np.array(["red", "grün", "blue", None], object)[rows % 4],
            "floor": pd.Categorical(rows % 3 * 10),
            "sold": np.datetime64("2020-01-01") + rows * 13 % 50,
            "shop": [f"s{row % 260}" for row in rows],
        }
    )


def targets(rows):
    rows = np.asarray(rows)
    y = numbers(rows)[:, 0] ** 2 + (rows % 4 == 1) * 9 + rows % 3 * 2 + rows % 260 % 5 * 3
    return np.c_[y, 30 - y / 2 + rows % 2]


@functools.cache
def fitted(name):
    """Return a model that the caller must not change."""
    few, many = np.arange(40), np.arange(520)
    X, (y, _), weights = numbers(few), targets(few).T, few % 5 * 0.75
    small = table(few).drop(columns="shop")
    match name:
        case "decision_tree":
            model = gpureg.DecisionTreeRegressor(max_depth=4, monotonic_cst={"sold": 1})
            return model.set_params(random_state=0).fit(table(many), targets(many)[:, 0])
        case "random_forest":
            model = gpureg.RandomForestRegressor(2, max_depth=3, warm_start=True, random_state=0)
            model.set_params(max_samples=12).fit(small, targets(few), weights)
            model.set_params(n_estimators=5, oob_score=True, oob_importance=True, max_samples=5)
            return model.fit(small, targets(few), weights)
        case "extra_trees":
            random = np.random.default_rng(0)
            return gpureg.ExtraTreesRegressor(3, max_depth=3, random_state=random).fit(X, y)
        case "gradient_boosting":
            model = gpureg.GradientBoostingRegressor(loss="poisson", n_estimators=4, max_depth=2)
            model.set_params(subsample=0.8, random_state=0)
            return model.fit(small, y, eval_set=(small[:9], y[:9]))
        case "knn":
            model = gpureg.KNeighborsRegressor(3, weights="distance", p=3)
            return model.fit(X.astype(np.float32), targets(few), weights)
        case "knn_cv":
            return gpureg.KNeighborsRegressorCV(range(1, 6), metric="cosine").fit(X, y)
        case "svr":
            return gpureg.SVR(C=10).fit(X, y, weights)
        case "svr_linear":
            return gpureg.SVR(kernel="linear").fit(pd.DataFrame(X, columns=[5, 6, 7]), y)
        case "scaled":
            return gpureg.ScaledRegressor(gpureg.SVR(C=3)).fit(small, targets(few))
    raise KeyError(name)


NAMES = (
    *("decision_tree", "random_forest", "extra_trees", "gradient_boosting"),
    *("knn", "knn_cv", "svr", "svr_linear", "scaled"),
)


def queries(name):
    rows = np.arange(1000, 1024)
    if name == "decision_tree":
        return table(rows)
    if name in ("random_forest", "gradient_boosting", "scaled"):
        return table(rows).drop(columns="shop")
    return pd.DataFrame(numbers(rows), columns=[5, 6, 7]) if name == "svr_linear" else numbers(rows)


def answers(model, X):
    """Call every method that reads a fitted model."""
    found = {"predict": model.predict(X)}
    if isinstance(model, TreeModel):
        found |= {"apply": model.apply(X), "importances": model.feature_importances_}
        for i, tree in enumerate(model.trees_):
            found[f"depth {i}"] = np.array(tree.max_depth)
            for node in np.flatnonzero(tree.is_categorical):
                found[f"categories {i} {node}"] = tree.left_categories(node)
    if hasattr(model, "decision_path"):
        found["paths"] = model.decision_path(X).toarray()
    if hasattr(model, "predict_trees"):
        found["trees"] = model.predict_trees(X)
        if model.keep_targets is True:
            found["quantiles"] = model.predict_quantiles(X, [0.1, 0.5, 0.9])
    if hasattr(model, "staged_predict"):
        found["first stage"] = next(model.staged_predict(X))
    if hasattr(model, "kneighbors"):
        found["distances"], found["neighbors"] = model.kneighbors(X)
        found["own neighbors"] = model.kneighbors(return_distance=False)
        found["left out"] = model.predict(None)
    return {name: to_numpy(answer) for name, answer in found.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name in NAMES:
        fitted(name).save(folder / f"{name}.gpureg")
        found = answers(fitted(name), queries(name))
        kept = {"predict", "importances", "quantiles", "neighbors"} & set(found)
        expected = {key: found[key].tolist() for key in sorted(kept)}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")
