"""Small KNN and SVR fits that launch every pairwise CUDA kernel, with each dtype that it takes."""

from functools import partial

import numpy as np

from gpureg import SVR, KNeighborsRegressor
from tests.pairwise import reference

N_ROWS = 120


def fit_neighbors(xp, dtype, features, **parameters):
    X, y = reference.regression(N_ROWS, features)
    if parameters.get("metric") == "precomputed":
        X = reference.distances(X, X)
    X = xp.asarray(X.astype(dtype))
    model = KNeighborsRegressor(**parameters).fit(X, xp.asarray(y))
    return model.kneighbors(X[:9, :])


def fit_svr(xp, dtype, **parameters):
    X, y = reference.regression(N_ROWS)
    X = xp.asarray((X @ X.T if parameters.get("kernel") == "precomputed" else X).astype(dtype))
    return [SVR(C=0.1, **parameters).fit(X, xp.asarray(y)).predict(X)]


PAIRWISE_WORKLOADS = {
    f"{name}, {dtype}": partial(workload, dtype=dtype)
    for name, workload in {
        "KNN by boxes": partial(fit_neighbors, features=3),
        "KNN by products": partial(fit_neighbors, features=12),
        "Manhattan KNN": partial(fit_neighbors, features=12, p=1),
        "cosine KNN": partial(fit_neighbors, features=12, metric="cosine"),
        "precomputed KNN": partial(fit_neighbors, features=3, metric="precomputed"),
        "RBF SVR": fit_svr,
        "precomputed SVR": partial(fit_svr, kernel="precomputed"),
    }.items()
    for dtype in ("float32", "float64")
}
PAIRWISE_WORKLOADS["linear SVR"] = partial(fit_svr, dtype=np.float32, kernel="linear")
