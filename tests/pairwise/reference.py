"""Plain NumPy answers to compare with, and data that is awkward for fast arithmetic."""

import tracemalloc

import numpy as np


def distances(queries, points, p=2):
    gaps = np.abs(queries.astype(np.float64)[:, None] - points.astype(np.float64))
    if p == np.inf:
        return gaps.max(axis=2)
    # A running sum adds the features in order, as the definition does.
    return np.cumsum(gaps**p, axis=2)[:, :, -1] ** (1 / p)


def nearest(matrix, k):
    numbers = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, numbers, axis=1), numbers


def awkward(kind, rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    if kind == "offset":
        return X + 1e6
    if kind == "clustered":
        return X * 1e-3 + 1e4 * rng.integers(-1, 2, size=(rows, 1))
    if kind == "duplicated":
        return rng.integers(0, 3, size=X.shape).astype(float)
    if kind == "mixed scales":
        return X * np.logspace(-6, 6, features)
    if kind == "outliers":
        return X * np.where(rng.random((rows, 1)) < 0.1, 1e25, 1e-12)
    return X


AWKWARD = ["plain", "offset", "clustered", "duplicated", "mixed scales", "outliers"]


def regression(rows, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] / 2 + 0.2 * rng.normal(size=rows)


def kkt_violation(K, y, beta, bound, epsilon):
    """LIBSVM's m - M, over its 2n variables alpha and alpha*."""
    alpha = np.concatenate([np.maximum(beta, 0), np.maximum(-beta, 0)])
    signs, bounds = np.repeat([1, -1], len(y)), np.tile(np.broadcast_to(bound, y.shape), 2)
    gradient = np.concatenate([K @ beta + epsilon - y, epsilon + y - K @ beta])
    up = np.where(signs > 0, alpha < bounds, alpha > 0)
    low = np.where(signs > 0, alpha > 0, alpha < bounds)
    return (-signs * gradient)[up].max() - (-signs * gradient)[low].min()


def dual_objective(K, y, beta, epsilon):
    return beta @ K @ beta / 2 + epsilon * np.abs(beta).sum() - y @ beta


def peak_bytes(action):
    action()  # Compiling allocates too.
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
