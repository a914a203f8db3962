"""Held-out error on real tables, as a mean over splits, beside a peer with the same parameters."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Memory

from benchmarks.cases import Case
from benchmarks.contenders import CLASSES, DEFAULTS, Contender, is_installed
from benchmarks.data import Data, load, read_manifest
from benchmarks.report import versions
from benchmarks.scores import held_out_error

EXPOSURES = {"insurance_bemtpl97": "expo"}
INTERVAL_TABLES = ("california_housing", "diamonds", "protein_casp")
QUANTILES = [0.05, 0.95]
# Below this many rows, a model's own seed matters as much as the split.
FEW_ROWS = 1_000
# Above this many, forests get fewer trees, or the peer would take most of an hour.
MANY_ROWS = 100_000


def all_cases(folder: Path) -> list[Case]:
    cases = []
    for name, entry in read_manifest(folder).items():
        table = folder / f"{name}.parquet"
        raw = Data(table=table, raw=True)
        for model in CLASSES:
            peer = "xgboost" if model == "boosting" else "sklearn"
            numeric = Data(20_000, table=table, scaled=model in ("knn", "svr"))
            cases.append(Case(f"numeric/{name}-{model}", model, numeric, peers=peer))
            if model in ("forest", "extra", "boosting"):
                is_slow = entry["rows"] > MANY_ROWS and model != "boosting"
                fewer = {"n_estimators": 25} if is_slow else {}
                cases.append(Case(f"raw/{name}-{model}", model, raw, fewer, peers=peer))
        if name in EXPOSURES:
            data, loss = raw._replace(exposure=EXPOSURES[name]), {"loss": "poisson"}
            cases.append(Case(f"poisson/{name}", "boosting", data, loss, peers="xgboost"))
        if name in INTERVAL_TABLES:
            cases.append(Case(f"interval/{name}", "forest", raw))
    return sorted(cases, key=lambda case: (case.name.partition("/")[0], case.model))


def run_cases(
    cases: list[Case], libraries: list[str], splits: int, cache: Path | None
) -> Iterator[dict[str, Any]]:
    """Yield one record a case. Peers' errors are kept in the folder `cache`."""
    peer_error = Memory(cache, verbose=0).cache(_error)
    installed = versions()
    for case in cases:
        table = case.data.table
        datasets = [case.data._replace(seed=seed) for seed in range(splits)]
        parameters = DEFAULTS[case.model] | case.parameters
        record = {"name": case.name, "parameters": parameters, "splits": splits}
        if case.name.startswith("interval/"):
            coverage, width = np.mean([_interval(data, parameters) for data in datasets], axis=0)
            yield record | {"coverage": float(coverage), "relative_width": float(width)}
            continue
        seeds = [{}]
        if (
            "random_state" in parameters
            and read_manifest(table.parent)[table.stem]["rows"] < FEW_ROWS
        ):
            seeds = [{"random_state": seed} for seed in range(splits)]
        runs = [(case.model, parameters | seed, data) for data in datasets for seed in seeds]
        record["error"] = float(np.mean([_error("gpureg", *run) for run in runs]))
        if case.peers in libraries and is_installed(case.peers):
            stamp = (installed[case.peers], table.stat().st_mtime_ns)
            theirs = float(np.mean([peer_error(case.peers, *run, stamp) for run in runs]))
            record |= {"peer": case.peers, "peer_error": theirs}
            record["excess"] = record["error"] / theirs - 1
        yield record


def _error(
    name: str, model: str, parameters: dict[str, Any], data: Data, stamp: Any = None
) -> float:
    """Fit and score once. `stamp` is there to expire a cached score when its inputs change."""
    train, test = load(data)
    contender = Contender(name, model, parameters, train)
    contender.fit(contender.adapt(train))
    return held_out_error(test.y, contender.predict(contender.adapt(test)), parameters)


def _interval(data: Data, parameters: dict[str, Any]) -> tuple[float, float]:
    """Return the share of rows covered, and the mean width over that of a constant interval."""
    train, test = load(data)
    forest = Contender("gpureg", "forest", parameters, train)
    forest.fit(train)
    low, high = forest.estimator.predict_quantiles(test.X, QUANTILES).T
    covered = (low <= test.y) & (test.y <= high)
    return covered.mean(), np.mean(high - low) / np.ptp(np.quantile(train.y, QUANTILES))


def table_row(record: dict[str, Any]) -> dict[str, str]:
    """Return a record's cells, by heading."""
    if "coverage" in record:
        return {
            "Case": record["name"],
            "Coverage of 5% to 95%": f"{record['coverage']:.1%}",
            "Width, of the constant interval's": f"{record['relative_width']:.1%}",
        }
    compared = "peer" in record
    return {
        "Case": record["name"],
        "gpureg's error": f"{record['error']:.5g}",
        "Peer's error": f"{record['peer']} {record['peer_error']:.5g}" if compared else "",
        "Difference": f"{record['excess']:+.2%}" if compared else "",
    }


def mean_differences(records: list[dict[str, Any]]) -> Iterator[dict[str, str]]:
    """Yield a table row for each group and model, over all its tables."""
    groups: dict[str, list[float]] = {}
    for record in records:
        group, _, rest = record["name"].partition("/")
        if "excess" in record and group != "poisson":
            groups.setdefault(f"{group}/*-{rest.rpartition('-')[2]}", []).append(record["excess"])
    for name, each in groups.items():
        yield {
            "Cases": name,
            "Mean difference": f"{np.mean(each):+.2%}",
            "Worst": f"{max(each):+.2%}",
        }
