"""Peers for what no library offers as one call, put together as its users would."""

from importlib import import_module
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed


class IndexRegressor:
    """KNN regression on FAISS's exact index or SciPy's k-d tree. Weights only weight the mean."""

    def __init__(
        self, library: str, n_neighbors: int, p: float = 2, metric: str = "", weights: str = ""
    ) -> None:
        self.library, self.k, self.p = library, n_neighbors, p
        self.is_cosine, self.by_distance = metric == "cosine", weights == "distance"
        self.module = import_module("faiss" if library == "faiss" else "scipy.spatial")

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> None:
        self.y, self.weights = y, sample_weight
        if self.library == "scipy":
            self.index = self.module.cKDTree(self._points(X), balanced_tree=False)
        else:
            metric = {1: "L1", 2: "L2", np.inf: "Linf"}.get(self.p, "Lp")
            self.index = self.module.IndexFlat(X.shape[1], getattr(self.module, f"METRIC_{metric}"))
            self.index.metric_arg = self.p
            self.index.add(self._points(X))

    def kneighbors(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.library == "scipy":
            workers = min(cpu_count(), len(X))
            return self.index.query(self._points(X), self.k, p=self.p, workers=workers)
        return self.index.search(self._points(X), self.k)

    def predict(self, X: Any) -> np.ndarray:
        distances, rows = self.kneighbors(X)
        if self.by_distance:
            power = 1 / self.p if self.library == "faiss" else 1  # FAISS takes no root.
            return np.average(self.y[rows], axis=1, weights=distances**-power)
        if self.weights is not None:
            return np.average(self.y[rows], axis=1, weights=self.weights[rows])
        return self.y[rows].mean(axis=1)

    def _points(self, X: Any) -> Any:
        return X / np.linalg.norm(X, axis=1, keepdims=True) if self.is_cosine else X


class LeaveOneOut:
    """KNN that picks k from one search, by a peer that finds one more neighbour than the most."""

    def __init__(self, search: Any) -> None:
        self.search = search

    def fit(self, X: Any, y: np.ndarray) -> None:
        self.search.fit(X, y)
        sums = np.cumsum(y[self.search.kneighbors(X)[1][:, 1:]], axis=1)
        errors = np.square(sums / np.arange(1, sums.shape[1] + 1) - y[:, None]).mean(axis=0)
        self.y, self.k = y, errors.argmin() + 1

    def predict(self, X: Any) -> np.ndarray:
        return self.y[self.search.kneighbors(X)[1][:, : self.k]].mean(axis=1)


class OutOfBagImportance:
    """A scikit-learn forest that shuffles each feature among each tree's out-of-bag rows."""

    def __init__(self, forest: Any) -> None:
        self.forest, self.predict = forest, forest.predict

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        def rises(tree: Any, drawn: np.ndarray) -> np.ndarray:
            left_out = np.bincount(drawn, minlength=len(y)) == 0
            rows, truth, random = X[left_out], y[left_out], np.random.default_rng(0)

            def error() -> float:
                return np.square(tree.predict(rows, check_input=False) - truth).mean()

            errors = []
            for column in rows.T:
                kept = column.copy()
                random.shuffle(column)
                errors.append(error())
                column[:] = kept
            return np.array(errors) - error()

        pairs = zip(self.forest.fit(X, y).estimators_, self.forest.estimators_samples_, strict=True)
        found = Parallel(cpu_count(), prefer="threads")(delayed(rises)(*pair) for pair in pairs)
        self.importances = np.mean(found, axis=0)
