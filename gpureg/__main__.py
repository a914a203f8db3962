"""`python -m gpureg` cross-validates the six models on one table, and prints errors and times."""

import argparse
from collections.abc import Sequence

import numpy as np
from sklearn.datasets import load_diabetes

import gpureg
from gpureg.datasets import make_friedman
from gpureg.typing import Namespace

MAX_ROWS: dict[str, int | str] = {"numpy": "auto", "cupy": 200_000}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the demonstration."""
    parser = argparse.ArgumentParser(prog="python -m gpureg", description=__doc__)
    parser.add_argument("--rows", type=int, help="use this many generated rows, not diabetes data")
    parser.add_argument("--folds", type=int, default=5, help="cross-validate on this many folds")
    parser.add_argument("--backend", choices=["numpy", "cupy"], default="numpy")
    options = parser.parse_args(arguments)
    if options.rows is not None and options.rows < 20:
        parser.error(f"--rows must be at least 20, got {options.rows}")
    if not 2 <= options.folds <= 10:
        parser.error(f"--folds must be from 2 to 10, got {options.folds}")
    xp = _open_gpu() if options.backend == "cupy" else np

    if options.rows is None:
        title, (X, y) = "scikit-learn's diabetes data", load_diabetes(return_X_y=True)
    else:
        title, (X, y) = "Generated data", make_friedman(options.rows)
    print(f"{title}: {len(X):,} rows, {X.shape[1]} features, on {options.backend}.")
    print("The first run compiles each model's kernels. The times leave that out.\n", flush=True)
    X, y, limit = xp.asarray(X), xp.asarray(y), MAX_ROWS[options.backend]
    print(gpureg.compare(X, y, cv=options.folds, max_rows=limit, refit=False))


def _open_gpu() -> Namespace:
    """Return CuPy, once a GPU has answered."""
    try:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
    except (ImportError, RuntimeError) as error:
        cause = "CuPy cannot be imported" if isinstance(error, ImportError) else "no GPU was found"
        raise SystemExit(
            f"--backend cupy: {cause}. It needs an NVIDIA GPU with its driver, and "
            "`pip install cupy-cuda13x` (or cupy-cuda12x for CUDA 12)."
        ) from None
    return cupy


if __name__ == "__main__":
    main()
