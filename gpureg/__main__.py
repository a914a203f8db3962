"""`python -m gpureg` fits the six models on one table and prints their errors and times."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import gpureg
from gpureg.datasets import make_friedman
from gpureg.metrics import mean_squared_error, r2_score
from gpureg.typing import Array, Namespace

# Each model's parameters, and whether it needs X and y on a common scale.
MODELS: dict[str, tuple[dict[str, Any], bool]] = {
    "DecisionTreeRegressor": ({"min_samples_leaf": 20, "random_state": 0}, False),
    "RandomForestRegressor": ({"random_state": 0}, False),
    "ExtraTreesRegressor": ({"random_state": 0}, False),
    "GradientBoostingRegressor": ({"random_state": 0}, False),
    "KNeighborsRegressor": ({"n_neighbors": 10}, True),
    "SVR": ({}, True),
}
# SVR's time grows with the square of the rows.
SVR_ROWS = {"numpy": 20_000, "cupy": 200_000}
WARM_UP_ROWS = 20_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the demonstration."""
    parser = argparse.ArgumentParser(prog="python -m gpureg", description=__doc__)
    parser.add_argument("--rows", type=int, help="use this many generated rows, not diabetes data")
    parser.add_argument("--backend", choices=["numpy", "cupy"], default="numpy")
    options = parser.parse_args(arguments)
    if options.rows is not None and options.rows < 20:
        parser.error(f"--rows must be at least 20, got {options.rows}")
    xp, wait = _open_gpu() if options.backend == "cupy" else (np, lambda: None)

    if options.rows is None:
        title, (X, y) = "scikit-learn's diabetes data", load_diabetes(return_X_y=True)
    else:
        title, (X, y) = "Generated data", make_friedman(options.rows)
    split = [xp.asarray(part) for part in train_test_split(X, y, test_size=0.2, random_state=0)]
    print(f"{title}: {len(X):,} rows, {X.shape[1]} features, 20% held out, on {options.backend}.")
    print("Times follow a warm-up fit, which compiles the kernels the first time it ever runs.\n")
    print(f"{'Model':<26}{'RMSE':>10}{'R²':>8}{'Fit (s)':>10}{'Predict (s)':>13}", flush=True)
    for name in MODELS:
        rows = SVR_ROWS[options.backend] if name == "SVR" else len(X)
        note = f"  fitted on the first {rows:,} rows" if rows < len(split[0]) else ""
        print(f"{name:<26}{_evaluate(name, split, rows, wait)}{note}", flush=True)


def _evaluate(name: str, split: list[Array], rows: int, wait: Callable[[], None]) -> str:
    parameters, needs_scaling = MODELS[name]
    X, X_test, y, y_test = split
    X, y = X[:rows], y[:rows]
    centre, spread = (y.mean(), y.std()) if needs_scaling else (0, 1)
    if needs_scaling:
        X, X_test = ((part - X.mean(axis=0)) / X.std(axis=0) for part in (X, X_test))
        y = (y - centre) / spread

    model = getattr(gpureg, name)(**parameters)
    model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS]).predict(X_test[:WARM_UP_ROWS])
    wait()
    start = time.perf_counter()
    model.fit(X, y)
    wait()
    fitted = time.perf_counter()
    predicted = model.predict(X_test)
    wait()
    done = time.perf_counter()

    predicted = predicted * spread + centre
    rmse, r2 = math.sqrt(mean_squared_error(y_test, predicted)), r2_score(y_test, predicted)
    return f"{rmse:>10.3f}{r2:>8.3f}{fitted - start:>10.4f}{done - fitted:>13.4f}"


def _open_gpu() -> tuple[Namespace, Callable[[], None]]:
    """Return CuPy, and a function that waits for the GPU to finish its work."""
    try:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
    except (ImportError, RuntimeError) as error:
        cause = "CuPy cannot be imported" if isinstance(error, ImportError) else "no GPU was found"
        raise SystemExit(
            f"--backend cupy: {cause}. It needs an NVIDIA GPU with its driver, and "
            "`pip install cupy-cuda13x` (or cupy-cuda12x for CUDA 12)."
        ) from None
    return cupy, cupy.cuda.runtime.deviceSynchronize


if __name__ == "__main__":
    main()
