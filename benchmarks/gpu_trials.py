"""One library on one GPU case, with its data already on the device. This runs in a worker."""

import time
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.contenders import CLASSES, DEFAULTS, Contender
from benchmarks.data import Rows, load
from benchmarks.gpu_cards import Card, StandIn, kernel_shares
from benchmarks.gpu_cases import GpuCase
from benchmarks.scores import held_out_error
from gpureg.ops.devices import to_numpy

# Two SVRs that each meet `tol` in the dual can differ by a few times that in their predictions.
SVR_SLACK = 10
# cuML limits depth unless told otherwise. No tree in these cases gets this deep.
FULL_DEPTH = 100
TORCH_TILE = 1 << 28


class GpuTrial:
    def __init__(self, library: str, case: GpuCase, card: Card | StandIn) -> None:
        self.case, self.card = case, card
        self.train, self.test = load(case.data)
        # Peers cannot read the stand-in's arrays, so in a dry run they stay on the CPU.
        xp = card.xp if card.is_real or library == "gpureg" else np
        self.X, self.y, self.queries = map(xp.asarray, (self.train.X, self.train.y, self.test.X))
        self.estimator = _build(library, case, self.train, "cuda" if card.is_real else "cpu")

    def agreement(self) -> dict[str, Any]:
        """Compare with a CPU fit: trees to the bit, KNN's neighbours, and SVR's predictions."""
        on_cpu = _build("gpureg", self.case, self.train, "cpu").fit(self.train.X, self.train.y)
        self.estimator.fit(self.X, self.y)
        method = "kneighbors" if self.case.model == "knn" else "predict"
        expected = np.asarray(getattr(on_cpu, method)(self.test.X))
        found = getattr(self.estimator, method)(self.queries)
        found = np.stack(list(map(to_numpy, found))) if method == "kneighbors" else to_numpy(found)
        difference = float(np.abs(found - expected).max())
        allowed = SVR_SLACK * on_cpu.tol if self.case.model == "svr" else 0.0
        return {"difference": difference, "allowed": allowed, "agrees": difference <= allowed}

    def warm_up(self) -> float:
        """Time a first fit and predict. At full size, they compile every kernel that is timed."""
        return self._time(fit=True, predict=True)

    def measure(self) -> float:
        return self._time(fit=self.case.timed != "predict", predict=self.case.timed != "fit")

    def profile(self) -> dict[str, float]:
        with kernel_shares(self.card) as shares:
            self.measure()
        return shares

    def score(self) -> float:
        predicted = to_numpy(self.estimator.predict(self.queries))
        return held_out_error(self.test.y, predicted, self.case.parameters)

    def _time(self, *, fit: bool, predict: bool) -> float:
        self.card.synchronize()
        start = time.perf_counter()
        if fit:
            self.estimator.fit(self.X, self.y)
        if predict:
            self.estimator.predict(self.queries)
        self.card.synchronize()
        return time.perf_counter() - start


_trials: dict[str, GpuTrial] = {}


def start_trial(library: str, case: GpuCase, dry_run: bool) -> None:
    _trials[library] = GpuTrial(library, case, StandIn() if dry_run else Card())


def call_trial(library: str, method: str) -> Any:
    return getattr(_trials[library], method)()


def drop_trial(library: str) -> None:
    if library in _trials:
        card = _trials.pop(library).card
        card.release_memory()


def _build(library: str, case: GpuCase, train: Rows, device: str) -> Any:
    parameters = DEFAULTS[case.model] | case.parameters
    if library == "torch":
        return TorchNeighbors(**parameters)
    if library == "cuml":
        return _build_cuml(case.model, parameters)
    estimator = Contender(library, case.model, case.parameters, train).estimator
    return (
        InPlaceBooster(estimator.set_params(device=device)) if library == "xgboost" else estimator
    )


def _build_cuml(model: str, parameters: dict[str, Any]) -> Any:
    # Its random forest stands in for extra trees.
    package, name = CLASSES["forest" if model == "extra" else model]
    forest = {"max_depth": FULL_DEPTH, "n_bins": 256}
    best = {"forest": forest, "extra": forest, "svr": {"cache_size": 8192}}
    return getattr(import_module(f"cuml.{package}"), name)(**parameters, **best.get(model, {}))


class InPlaceBooster:
    """XGBoost, predicting through its booster so that the result stays on the device."""

    def __init__(self, estimator: Any) -> None:
        self.fit, self._estimator = estimator.fit, estimator

    def predict(self, X: Any) -> Any:
        return self._estimator.get_booster().inplace_predict(X)


class TorchNeighbors:
    """KNN regression by `cdist` and `topk`, on as many queries at a time as fill a tile."""

    def __init__(self, n_neighbors: int, p: float = 2) -> None:
        self.k, self.p, self.torch = n_neighbors, p, import_module("torch")

    def fit(self, X: Any, y: Any) -> None:
        self.X, self.y = self.torch.from_dlpack(X), self.torch.from_dlpack(y)

    def predict(self, X: Any) -> Any:
        torch, means = self.torch, []
        for batch in torch.from_dlpack(X).split(max(1, TORCH_TILE // len(self.X))):
            nearest = torch.cdist(batch, self.X, p=float(self.p)).topk(self.k, largest=False)
            means.append(self.y[nearest.indices].mean(dim=1))
        on_host = isinstance(X, np.ndarray)
        return (np if on_host else import_module("cupy")).from_dlpack(torch.cat(means))
