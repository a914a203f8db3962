"""Time `compare` beside the same work glued together from scikit-learn's parts."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, neighbors, svm, tree
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import gpureg
from benchmarks.report import machine
from gpureg.datasets import make_friedman

SCORINGS = ["neg_root_mean_squared_error", "neg_mean_absolute_error", "r2"]


def raw_table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return eight numeric columns, one with gaps, and two of text, of 5 and 20 levels."""
    X, y = make_friedman(rows, 10)
    frame = pd.DataFrame(X.astype(float)).add_prefix("x")
    frame["x0"] = frame["x0"].mask(np.arange(rows) % 20 == 0)
    for name, levels in (("x3", 5), ("x4", 20)):
        frame[name] = "level " + (frame[name] * levels).astype(int).astype(str)
    return frame, y


def their_models() -> list[Any]:
    """Return the nearest of scikit-learn's models to the six defaults, and the baseline."""
    text = make_column_selector(dtype_exclude="number")
    codes = make_column_transformer((OrdinalEncoder(), text), remainder="passthrough")
    scores = make_column_transformer(
        (OneHotEncoder(sparse_output=False), text),
        remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
    )
    forest = {"max_features": 1 / 3, "n_jobs": -1}
    trees = [
        tree.DecisionTreeRegressor(min_samples_leaf=20),
        ensemble.RandomForestRegressor(**forest),
        ensemble.ExtraTreesRegressor(**forest),
        ensemble.HistGradientBoostingRegressor(
            max_depth=6, max_leaf_nodes=None, min_samples_leaf=1, early_stopping=False
        ),
    ]
    pairwise = [
        neighbors.KNeighborsRegressor(10, n_jobs=-1),
        TransformedTargetRegressor(svm.SVR(), transformer=StandardScaler()),
    ]
    return [
        *(make_pipeline(codes, model) for model in trees),
        *(make_pipeline(scores, model) for model in pairwise),
        DummyRegressor(),
    ]


def _glue(X: pd.DataFrame, y: np.ndarray, folds: list[Any]) -> None:
    for model in their_models():
        cross_validate(model, X, y, cv=folds, scoring=SCORINGS, error_score="raise")


def _median_seconds(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[500, 5000, 50_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-rows", type=int, default=25_000, help="the most for scikit-learn")
    arguments = parser.parse_args()
    print(machine())
    gpureg.compare(*raw_table(5000), cv=2, verbose=False)  # Loads the kernels.
    print("| Rows | `compare`, s | scikit-learn, s | Slowest model, and its share |")
    print("|--:|--:|--:|---|")
    for rows in arguments.rows:
        X, y = raw_table(rows)
        ours = partial(gpureg.compare, X, y, refit=False, verbose=False)
        seconds, result = _median_seconds(ours, arguments.repeats)
        theirs = "Not measured"
        if rows <= arguments.peer_rows:
            glue = partial(_glue, X, y, result.folds)
            theirs = f"{_median_seconds(glue, arguments.repeats)[0]:.2f}"
        spent = {name: row.fit_time + row.predict_time for name, row in result.scores.items()}
        slowest = max(spent, key=spent.__getitem__)
        share = spent[slowest] / sum(spent.values())
        print(f"| {rows:,} | {seconds:.2f} | {theirs} | {slowest}, {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
