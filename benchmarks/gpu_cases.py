"""What `python -m benchmarks gpu` runs. The group in a case's name is a part to run by itself."""

from typing import Any, NamedTuple

from benchmarks.cases import K, M
from benchmarks.contenders import DEFAULTS
from benchmarks.data import Data

PEERS = {
    "tree": [],
    "forest": ["cuml"],
    "extra": ["cuml"],
    "boosting": ["xgboost"],
    "knn": ["torch", "cuml"],
    "svr": ["cuml"],
}
TOY_ROWS = 160


class GpuCase(NamedTuple):
    name: str
    model: str
    data: Data
    parameters: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    timed: str | None = "fit"  # Or "predict" or "both". None compares with the CPU instead.
    target: str = ""

    def toy(self) -> "GpuCase":
        """Return the same case at a size that an emulator can run."""
        data = self.data._replace(rows=TOY_ROWS, features=min(self.data.features, 9), queries=20)
        few = {"n_estimators": 2} if "n_estimators" in DEFAULTS[self.model] else {}
        return self._replace(data=data, parameters=self.parameters | few)


def all_cases() -> list[GpuCase]:
    return [*_agreement(), *_timed()]


# fmt: off
def _agreement() -> list[GpuCase]:
    rows, trees = Data(50 * K, queries=5 * K), {"n_estimators": 10}
    return [
        GpuCase("agreement/tree", "tree", rows, {}, None),
        GpuCase("agreement/forest", "forest", rows, trees, None),
        GpuCase("agreement/extra", "extra", rows, trees, None),
        GpuCase("agreement/boosting", "boosting", rows, {}, None),
        GpuCase("agreement/knn", "knn", rows, {}, None),
        GpuCase("agreement/knn-3d", "knn", rows._replace(features=3), {}, None),
        GpuCase("agreement/knn-manhattan", "knn", rows, {"p": 1}, None),
        GpuCase("agreement/svr", "svr", rows._replace(rows=10 * K, scaled=True), {}, None),
    ]


def _timed() -> list[GpuCase]:
    huge, large = Data(10 * M, queries=250 * K), Data(M, queries=100 * K)
    return [
        GpuCase("boosting/fit", "boosting", huge, target="2×, 0.5 s"),
        GpuCase("boosting/fit-depth-10", "boosting", huge, {"max_depth": 10}, target="2×"),
        GpuCase("boosting/predict", "boosting", Data(M, queries=10 * M), {}, "predict", "2×"),
        GpuCase("trees/tree-fit", "tree", large),
        GpuCase("trees/forest-fit", "forest", large, target="2×, 3 s"),
        GpuCase("trees/extra-fit", "extra", large, target="2×, 3 s"),
        GpuCase("knn/euclidean", "knn", large, {}, "both", "2×"),
        GpuCase("knn/3d", "knn", large._replace(features=3), {}, "both"),
        GpuCase("knn/manhattan", "knn", Data(200 * K, queries=20 * K), {"p": 1}, "both"),
        GpuCase("svr/fit", "svr", Data(200 * K, scaled=True), target="2×, 5 s"),
        GpuCase("svr/predict", "svr", Data(50 * K, queries=M, scaled=True), {}, "predict"),
    ]
# fmt: on
