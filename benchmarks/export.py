"""Time the exports of a large forest beside those of scikit-learn's."""

import argparse
import statistics
import timeit

import shap
import treelite
from sklearn.ensemble import RandomForestRegressor

import gpureg
from benchmarks.report import machine
from gpureg.datasets import make_friedman
from gpureg.export import to_onnx, to_shap, to_treelite


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export", description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--trees", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    X, y = make_friedman(arguments.rows, 8)
    # One feature a split makes full trees of the usual size, in the least time.
    settings = {"n_estimators": arguments.trees, "max_features": 1, "n_jobs": -1, "random_state": 0}
    ours = gpureg.RandomForestRegressor(**settings).fit(X, y)
    theirs = RandomForestRegressor(**settings).fit(X, y)
    calls = {
        "to_treelite": lambda: to_treelite(ours),
        "treelite.sklearn.import_model": lambda: treelite.sklearn.import_model(theirs),
        "shap.TreeExplainer of to_shap": lambda: shap.TreeExplainer(to_shap(ours)),
        "shap.TreeExplainer of scikit-learn's": lambda: shap.TreeExplainer(theirs),
        "to_onnx": lambda: to_onnx(ours),
    }
    print(machine())
    print(f"Nodes: {sum(tree.node_count for tree in ours.trees_):,} in gpureg's forest,", end=" ")
    print(f"{sum(each.tree_.node_count for each in theirs.estimators_):,} in scikit-learn's")
    for name, call in calls.items():
        seconds = timeit.repeat(call, number=1, repeat=1 + arguments.repeats)[1:]
        print(f"| {name} | {statistics.median(seconds):.3f} |", flush=True)


if __name__ == "__main__":
    main()
