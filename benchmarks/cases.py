"""What is timed. A case's name is `group/what`, and `--cases` matches it with wildcards."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.data import Data, read_manifest

K, M = 1_000, 1_000_000
PEERS = {
    "tree": "sklearn",
    "forest": "sklearn intelex",
    "extra": "sklearn intelex",
    "boosting": "sklearn xgboost lightgbm catboost",
    "knn": "sklearn intelex faiss",
    "svr": "sklearn intelex",
}
LOW_DIMENSIONS = "sklearn sklearn:kd_tree intelex intelex:kd_tree faiss scipy"
# CatBoost's trees are of another kind, so it is a peer for plain fits only.
BOOSTERS = "sklearn xgboost lightgbm"
TWENTY = {"n_estimators": 20}
# The two features that Friedman's function is linear in.
RISING = [0, 0, 0, 1, 1] + [0] * 27


class Case(NamedTuple):
    name: str
    model: str
    data: Data
    parameters: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    timed: str = "fit"  # Or "predict", "both" or "one-row".
    peers: str | None = None
    target: float | None = None  # The ratio aimed at.
    memory: bool = False

    def peer_names(self) -> list[str]:
        return (self.peers or PEERS[self.model]).split()

    def toy(self) -> "Case":
        """Return the same case on a few hundred rows."""
        return self._replace(data=self.data._replace(rows=300, queries=None))


def all_cases(folder: Path | None) -> list[Case]:
    cases = [*_headline(), *_small(), *_features(), *_predictions(), *_shapes(), *_knn(), *_svr()]
    cases += [*_large(), *(_tables(folder) if folder else [])]
    return cases + [_on_one_core(case) for case in cases if case.name.startswith("headline/")]


def _on_one_core(case: Case) -> Case:
    """Return the case whose ratio is gpureg's speed-up from one core to all."""
    name = case.name.replace("headline/", "cores/")
    return case._replace(name=name, peers="gpureg:one-core", target=None)


# fmt: off
def _headline() -> list[Case]:
    return [
        Case("headline/boosting-fit", "boosting", Data(M), target=2.5),
        Case("headline/forest-fit", "forest", Data(100 * K), TWENTY, target=4),
        Case("headline/extra-fit", "extra", Data(100 * K), TWENTY, target=3),
        Case("headline/tree-fit", "tree", Data(100 * K), target=4),
        Case("headline/boosting-predict", "boosting", Data(M), {}, "predict", BOOSTERS, 2),
        Case("headline/forest-predict", "forest", Data(100 * K), TWENTY, "predict", target=2),
        Case("headline/knn", "knn", Data(100 * K), {}, "both", target=2.5),
        Case("headline/knn-3d", "knn", Data(M, 3, 100 * K), {}, "both",
             "sklearn:kd_tree intelex:kd_tree scipy", 2),
        Case("headline/knn-manhattan", "knn", Data(50 * K), {"p": 1}, "both", target=2),
        Case("headline/svr-fit", "svr", Data(20 * K, scaled=True), {"C": 10}, target=3),
        Case("headline/svr-predict", "svr", Data(20 * K, scaled=True), {}, "predict", target=2),
    ]


def _large() -> list[Case]:
    return [
        Case("large/knn", "knn", Data(M, queries=100 * K), {}, "both", memory=True),
        Case("large/svr-linear", "svr", Data(M, scaled=True), {"kernel": "linear"},
             peers="intelex sklearn:liblinear", memory=True),
        Case("large/boosting", "boosting", Data(10 * M, queries=250 * K), peers=BOOSTERS,
             memory=True),
        Case("large/forest", "forest", Data(M), TWENTY, memory=True),
        Case("large/extra", "extra", Data(M), TWENTY, memory=True),
        Case("large/tree", "tree", Data(M), memory=True),
    ]


def _features() -> list[Case]:
    boosting = [
        ("dataframe", "dataframe", {}, BOOSTERS),
        ("float64", "float64", {}, BOOSTERS),
        ("fortran", "fortran", {}, BOOSTERS),
        ("categories", "categories", {}, BOOSTERS),
        ("missing", "missing", {}, BOOSTERS),
        ("weights", "weights", {}, BOOSTERS),
        ("targets", "targets", {}, "xgboost catboost"),
        ("subsample", None, {"subsample": 0.5, "colsample_bytree": 0.5}, "xgboost lightgbm"),
        ("absolute", None, {"loss": "absolute_error"}, BOOSTERS),
        ("huber", None, {"loss": "huber"}, "lightgbm sklearn:classic"),
        ("quantile", None, {"loss": "quantile", "quantile": 0.9}, BOOSTERS),
        ("poisson", "counts", {"loss": "poisson"}, BOOSTERS),
        ("gamma", "amounts", {"loss": "gamma"}, BOOSTERS),
        ("tweedie", "counts", {"loss": "tweedie", "tweedie_power": 1.5}, "xgboost lightgbm"),
        ("offset", "exposure", {"loss": "poisson"}, "xgboost"),
        ("user-loss", None, {"loss": "user"}, "xgboost"),
        ("reg_alpha", None, {"reg_alpha": 10.0}, "xgboost lightgbm"),
        ("max_features", None, {"max_features": 0.5}, "sklearn"),
        ("monotonic", None, {"monotonic_cst": RISING}, "sklearn"),
        ("early-stopping", None, {"n_iter_no_change": 10}, "sklearn"),
    ]
    forests = {"max_leaf_nodes": 256, "max_samples": 0.5, "monotonic_cst": RISING}
    return [
        *(Case(f"feature/boosting-{name}", "boosting", Data(200 * K, twist=twist), parameters,
               peers=peers) for name, twist, parameters, peers in boosting),
        *(Case(f"feature/forest-{twist}", "forest", Data(50 * K, twist=twist), TWENTY)
          for twist in ("dataframe", "float64", "fortran", "categories", "missing", "weights",
                        "targets")),
        *(Case(f"feature/forest-{name}", "forest", Data(50 * K), TWENTY | {name: value})
          for name, value in forests.items()),
        Case("feature/tree-ccp_alpha", "tree", Data(50 * K), {"ccp_alpha": 0.01}),
        Case("feature/forest-oob", "forest", Data(50 * K), {"n_estimators": 40, "oob_score": True}),
        Case("feature/forest-oob_importance", "forest", Data(30 * K),
             TWENTY | {"oob_importance": True}, peers="sklearn"),
        Case("feature/forest-quantiles", "forest", Data(20 * K), TWENTY | {"quantile": 0.9}, "both",
             "quantile-forest"),
    ]


def _predictions() -> list[Case]:
    data = Data(30 * K, queries=250 * K)
    twisted = {twist: (data._replace(twist=twist), {})
               for twist in ("float64", "fortran", "dataframe", "missing", "categories")}
    boosting = twisted | {
        "depth-3": (data, {"max_depth": 3}),
        "depth-10": (data, {"max_depth": 10}),
        "3-features": (data._replace(features=3), {}),
        "1000-features": (Data(3 * K, K, 25 * K), {}),
    }
    return [
        *(Case(f"predict/boosting-{name}", "boosting", data, parameters, "predict", BOOSTERS)
          for name, (data, parameters) in boosting.items()),
        Case("predict/boosting-targets", "boosting", data._replace(twist="targets"), {}, "predict",
             "xgboost"),
        Case("predict/tree", "tree", data, {}, "predict"),
        Case("predict/forest-depth-8", "forest", data, TWENTY | {"max_depth": 8}, "predict"),
        Case("predict/forest-quantiles", "forest", data._replace(queries=25 * K),
             TWENTY | {"quantile": 0.9}, "predict", "quantile-forest"),
    ]


def _shapes() -> list[Case]:
    cases = []
    for model, rows, parameters in [("tree", 50 * K, {}), ("forest", 30 * K, TWENTY),
                                    ("extra", 50 * K, TWENTY), ("boosting", 200 * K, {})]:
        shapes = {
            "3-features": Data(4 * rows, 3),
            "1000-features": Data(rows // 25, K),
            "skewed": Data(rows, twist="skewed"),
            "discrete": Data(rows, twist="discrete"),
        }
        cases += [Case(f"shape/{model}-{name}", model, data, parameters)
                  for name, data in shapes.items()]
    return cases


def _knn() -> list[Case]:
    data, trees = Data(50 * K), "sklearn:kd_tree intelex:kd_tree scipy"
    variants = [
        ("chebyshev", Data(30 * K), {"p": math.inf}, None),
        ("p-3", Data(5 * K), {"p": 3}, None),
        ("cosine", data, {"metric": "cosine"}, "intelex faiss"),
        ("precomputed", Data(8 * K, queries=8 * K, pairs="distances"), {"metric": "precomputed"},
         "sklearn"),
        ("distance-weights", data, {"weights": "distance"}, None),
        ("sample-weights", data._replace(twist="light-weights"), {}, "faiss"),
        ("k-1", data, {"n_neighbors": 1}, None),
        ("k-200", data, {"n_neighbors": 200}, None),
        *((twist, data._replace(twist=twist), {}, None)
          for twist in ("targets", "float64", "fortran", "dataframe", "skewed", "discrete")),
        ("3-features-discrete", Data(50 * K, 3, twist="discrete"), {}, trees),
        ("8-features", Data(100 * K, 8), {}, f"{trees} intelex"),
        ("256-features", Data(30 * K, 256), {}, None),
        ("1000-features", Data(20 * K, K, 4 * K), {}, None),
        ("10-queries", Data(500 * K, queries=10), {}, None),
        ("10-queries-3-features", Data(M, 3, 10), {}, LOW_DIMENSIONS),
        ("300-queries", Data(500 * K, queries=300), {}, None),
    ]
    return [
        *(Case(f"knn/{name}", "knn", data, parameters, "both", peers)
          for name, data, parameters, peers in variants),
        Case("knn/cv", "knn-cv", Data(25 * K), peers=PEERS["knn"]),
    ]


def _svr() -> list[Case]:
    data = Data(8 * K, scaled=True)
    variants = [
        *((kernel, data, {"kernel": kernel}) for kernel in ("poly", "sigmoid")),
        ("linear", data._replace(rows=4 * K), {"kernel": "linear"}),
        ("precomputed", data._replace(rows=5 * K, pairs="rbf"), {"kernel": "precomputed"}),
        *((twist, data._replace(twist=twist), {})
          for twist in ("weights", "float64", "skewed", "discrete")),
        ("dataframe", Data(8 * K, twist="dataframe"), {}),
        ("3-features", data._replace(features=3), {}),
        ("256-features", data._replace(rows=5 * K, features=256), {}),
        ("1000-features", data._replace(rows=3 * K, features=K), {}),
    ]
    return [Case(f"svr/{name}-{timed}", "svr", data, parameters, timed)
            for name, data, parameters in variants for timed in ("fit", "predict")]
# fmt: on


def _small() -> list[Case]:
    cases = []
    for model in PEERS:
        data = Data(K, scaled=model == "svr")
        timed, peers = "both" if model == "knn" else "fit", {"boosting": BOOSTERS}.get(model)
        cases.append(Case(f"small/{model}", model, data, {}, timed, target=1))
        cases.append(Case(f"one-row/{model}", model, data, {}, "one-row", peers, target=1))
    return cases


def _tables(folder: Path) -> list[Case]:
    cases = []
    for name, entry in read_manifest(folder).items():
        if entry["rows"] < 10 * K:
            continue
        data = Data(table=folder / f"{name}.parquet")
        scaled, raw = data._replace(scaled=True), data._replace(raw=True)
        svr = scaled._replace(rows=25 * K)  # Four fifths of them are fitted.
        cases += [
            Case(f"table/{name}-tree", "tree", data, target=2),
            Case(f"table/{name}-forest", "forest", data, TWENTY, target=2),
            Case(f"table/{name}-extra", "extra", data, TWENTY, target=2),
            Case(f"table/{name}-boosting", "boosting", data, target=2),
            Case(f"table/{name}-knn", "knn", scaled, {}, "both", LOW_DIMENSIONS, 2),
            Case(f"table/{name}-svr", "svr", svr, target=2),
            Case(f"raw/{name}-forest", "forest", raw, TWENTY, target=2),
            Case(f"raw/{name}-boosting", "boosting", raw, peers=BOOSTERS, target=2),
        ]
        if name == "protein_casp":
            for C in (1, 30):
                cases.append(Case(f"headline/svr-casp-C{C}", "svr", svr, {"C": C}, target=3))
        if name == "nyc_flights":
            cases.append(Case("large/svr-rbf", "svr", svr._replace(rows=125 * K), memory=True))
    return cases
