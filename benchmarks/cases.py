"""What is timed. A case's name is `group/what`, and `--cases` matches it with wildcards."""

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
    return [*_headline(), *_small(), *_features(), *_large(), *(_tables(folder) if folder else [])]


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
          for twist in ("dataframe", "categories", "missing", "weights", "targets")),
        *(Case(f"feature/forest-{name}", "forest", Data(50 * K), TWENTY | {name: value})
          for name, value in forests.items()),
        Case("feature/tree-ccp_alpha", "tree", Data(50 * K), {"ccp_alpha": 0.01}),
        Case("feature/forest-oob", "forest", Data(50 * K), {"n_estimators": 40, "oob_score": True}),
    ]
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
