"""Time `save` and `load` beside scikit-learn's models through joblib."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from sklearn import ensemble, neighbors, svm, tree
from sklearn.base import clone

import gpureg
from benchmarks.report import machine
from gpureg.datasets import make_friedman


class Case(NamedTuple):
    ours: Any
    theirs: Any
    rows: int
    features: int = 8
    replaces: bool = False  # Each save is over the last one's file.


def _forests(n_trees: int) -> tuple[Any, Any]:
    # One feature a split makes full trees of the usual size, in the least time.
    settings = {"n_estimators": n_trees, "max_features": 1, "n_jobs": -1, "random_state": 0}
    return gpureg.RandomForestRegressor(**settings), ensemble.RandomForestRegressor(**settings)


def _boosters(n_trees: int) -> tuple[Any, Any]:
    theirs = ensemble.HistGradientBoostingRegressor(
        max_iter=n_trees, max_depth=6, max_leaf_nodes=None, min_samples_leaf=1, early_stopping=False
    )
    return gpureg.GradientBoostingRegressor(n_estimators=n_trees), theirs


CASES = {
    "tree-small": Case(gpureg.DecisionTreeRegressor(), tree.DecisionTreeRegressor(), 1000),
    "forest-small": Case(*_forests(100), 1000),
    "forest-large": Case(*_forests(100), 100_000),
    "forest-replaced": Case(*_forests(100), 100_000, replaces=True),
    "boosting-small": Case(*_boosters(100), 1000),
    "boosting-large": Case(*_boosters(2000), 10_000),
    "knn-small": Case(gpureg.KNeighborsRegressor(), neighbors.KNeighborsRegressor(), 1000),
    "knn-large": Case(gpureg.KNeighborsRegressor(), neighbors.KNeighborsRegressor(), 1_000_000),
    "knn-wide": Case(gpureg.KNeighborsRegressor(), neighbors.KNeighborsRegressor(), 200_000, 128),
    "svr-small": Case(gpureg.SVR(), svm.SVR(), 1000),
    "svr-large": Case(gpureg.SVR(), svm.SVR(), 10_000, 32),
}


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(case: Case, folder: Path, repeats: int) -> list[str]:
    """Return the median milliseconds to save and to load, and the megabytes: ours, then theirs."""
    X, y = make_friedman(case.rows, case.features)
    ours, theirs = (clone(model).fit(X, y) for model in (case.ours, case.theirs))
    paths = folder / "ours", folder / "theirs"
    ways = [(ours.save, gpureg.load), (partial(joblib.dump, theirs), joblib.load)]
    runs: list[list[tuple[float, ...]]] = [[], []]
    for _ in range(1 + repeats):
        for found, path, (save, load) in zip(runs, paths, ways, strict=True):
            seconds = _seconds(partial(save, path)), _seconds(partial(load, path))
            found.append((1e3 * seconds[0], 1e3 * seconds[1], path.stat().st_size / 1e6))
            if not case.replaces:
                path.unlink()
    for path in paths:
        path.unlink(missing_ok=True)
    medians = [map(statistics.median, zip(*found[1:], strict=True)) for found in runs]
    return [
        f"{figure:,.{2 if figure < 10 else 0}f}"
        for pair in zip(*medians, strict=True)
        for figure in pair
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.saving", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary one")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    print(machine())
    print("| Case | Rows × columns | Save, ms | joblib | Load, ms | joblib | MB | joblib |")
    print("|---|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for name in arguments.cases:
            case = CASES[name]
            figures = " | ".join(measure(case, Path(folder), arguments.repeats))
            print(f"| {name} | {case.rows:,} × {case.features} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
