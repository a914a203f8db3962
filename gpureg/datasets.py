"""Generated data for the demonstration and the benchmarks."""

import numpy as np

from gpureg.typing import Array


def make_friedman(rows: int, features: int = 32, seed: int = 0) -> tuple[Array, Array]:
    """Return float32 X and y: Friedman's first function, a linear term and unit noise.

    X is uniform on [0, 1). Friedman's function reads five columns, reusing some if there are
    fewer, and the linear term gives every column some effect.
    """
    random = np.random.default_rng(seed)
    slopes = random.standard_normal(features, np.float32)
    X = random.random((rows, features), np.float32)
    a, b, c, d, e = (X[:, j % features] for j in range(5))
    signal = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + X @ slopes
    return X, signal + random.standard_normal(rows, np.float32)
