"""Boosting on a local Dask cluster: beside its peers, and on files that outgrow the workers."""

import argparse
import logging
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, wait

from benchmarks.report import save
from gpureg import GradientBoostingRegressor
from gpureg.datasets import make_friedman
from gpureg.metrics import root_mean_squared_error

RESULTS = Path(__file__).parent / "results" / "distributed.json"
SETTINGS = {"max_depth": 6, "learning_rate": 0.1, "reg_lambda": 1.0, "random_state": 0}
HOST = "127.0.0.1"
BLOCK_ROWS, TEST_ROWS, WARM_UP_ROWS = 250_000, 100_000, 200_000


@contextmanager
def local_client(workers: int, memory_limit: str | None = None) -> Iterator[Client]:
    """Start worker processes of one thread each, on the loopback interface."""
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host=HOST,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{HOST}:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        yield client


def build(library: str, rounds: int) -> Any:
    """Return each library's estimator for Dask, with the same trees asked of all."""
    if library == "xgboost":
        import xgboost.dask
        from xgboost.collective import Config

        tracker = Config(tracker_host_ip=HOST)
        return xgboost.dask.DaskXGBRegressor(
            n_estimators=rounds, max_bin=255, coll_cfg=tracker, **SETTINGS
        )
    if library == "lightgbm":
        import lightgbm

        leaves = {"num_leaves": 64, "min_child_samples": 1, "min_child_weight": 1.0}
        return lightgbm.DaskLGBMRegressor(n_estimators=rounds, verbose=-1, **leaves, **SETTINGS)
    return GradientBoostingRegressor(n_estimators=rounds, **SETTINGS)


def scattered(client: Client, array: np.ndarray, block_rows: int) -> da.Array:
    """Deal an array's blocks out to the workers in turn."""
    workers, blocks = sorted(client.nthreads()), []
    for i, first in enumerate(range(0, len(array), block_rows)):
        part = array[first : first + block_rows]
        future = client.scatter(part, workers=[workers[i % len(workers)]], hash=False)
        blocks.append(da.from_delayed(future, part.shape, part.dtype))
    joined = da.concatenate(blocks).persist()
    wait(joined)
    return joined


def timed(call: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def beside_peers(arguments: argparse.Namespace) -> dict[str, Any]:
    """Time fits on rows that are on the workers already. A small fit first warms each library."""
    X, y = make_friedman(arguments.rows + TEST_ROWS)
    (X, X_test), (y, y_test) = (np.split(array, [arguments.rows]) for array in (X, y))
    names, rounds = [*arguments.libraries, "one process"], arguments.rounds
    seconds: dict[str, list[float]] = {name: [] for name in names}
    with local_client(arguments.workers) as client:
        small = [scattered(client, array[:WARM_UP_ROWS], WARM_UP_ROWS // 4) for array in (X, y)]
        spread, tests = [scattered(client, array, BLOCK_ROWS) for array in (X, y)], {}
        for name in names:
            build(name, 2).fit(
                *((X[:WARM_UP_ROWS], y[:WARM_UP_ROWS]) if name == names[-1] else small)
            )
        for _ in range(arguments.repeats):
            for name in names:
                model = build(name, rounds)
                seconds[name].append(timed(model.fit, *((X, y) if name == names[-1] else spread)))
                tests[name] = model.predict(da.from_array(X_test, (25_000, -1))).compute()
                print(f"{name}: {seconds[name][-1]:.2f} s", flush=True)
    return {
        "seconds": seconds,
        "median": {name: statistics.median(times) for name, times in seconds.items()},
        "rmse": {name: root_mean_squared_error(y_test, found) for name, found in tests.items()},
        "same_as_one_process": np.array_equal(tests["gpureg"], tests["one process"]),
    }


def across_partitions(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return how far each library's predictions move when the same rows are cut otherwise."""
    X, y = make_friedman(arguments.rows)
    moves = {}
    with local_client(arguments.workers) as client:
        cuts = [[scattered(client, a, len(y) // count + 1) for a in (X, y)] for count in (2, 7)]
        for name in arguments.libraries:
            models = [build(name, arguments.rounds).fit(*rows) for rows in cuts]
            first, second = (model.predict(cuts[0][0]).compute() for model in models)
            moves[name] = float(np.abs(first - second).max())
    return {"largest_change": moves}


def write_part(folder: Path, number: int, features: int) -> int:
    """Write one file of float64 rows, and return their bytes in memory."""
    random = np.random.default_rng(number)
    X = random.random((BLOCK_ROWS // 5, features))
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(features)])
    signal = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    frame = frame.assign(y=signal + random.standard_normal(len(X)))
    frame.to_parquet(folder / f"{number:05}.parquet", index=False, use_dictionary=False)
    return int(frame.memory_usage(index=False).sum())


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def beyond_memory(arguments: argparse.Namespace) -> dict[str, Any]:
    """Boost Parquet files that the workers wrote, and could not hold."""
    limit, n_files = arguments.memory_limit, arguments.rows // (BLOCK_ROWS // 5)
    with tempfile.TemporaryDirectory() as folder, local_client(arguments.workers, limit) as client:
        parts = [
            dask.delayed(write_part)(Path(folder), i, arguments.features) for i in range(n_files)
        ]
        raw_bytes, processes = sum(dask.compute(*parts)), client.run(os.getpid)
        frame = dd.read_parquet(folder)
        X, y, model = frame.drop(columns="y"), frame["y"], build("gpureg", arguments.rounds)
        build("gpureg", 2).fit(X.partitions[:2], y.partitions[:2])
        seconds = timed(model.fit, X, y)
        record = {
            "features": arguments.features,
            "raw_bytes": raw_bytes,
            "file_bytes": sum(path.stat().st_size for path in Path(folder).iterdir()),
            "combined_memory_limit": parse_bytes(limit) * arguments.workers,
            "seconds": seconds,
            "training_r2": model.score(X, y),
            "worker_peak_bytes": sorted(client.run(peak_bytes).values()),
            "client_peak_bytes": peak_bytes(),
            "a_worker_restarted": client.run(os.getpid) != processes,
        }
    return record


CASES = {
    "peers": (beside_peers, 5_000_000),
    "partitions": (across_partitions, 500_000),
    "parquet": (beyond_memory, 5_000_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--libraries", nargs="+", default=["gpureg", "xgboost", "lightgbm"])
    parser.add_argument("--features", type=int, default=64, help="of the Parquet files")
    parser.add_argument("--memory-limit", default="1GB", help="of each worker, for those files")
    parser.add_argument("--save", action="store_true", help=f"record the result in {RESULTS.name}")
    arguments = parser.parse_args()
    run, default_rows = CASES[arguments.case]
    arguments.rows = arguments.rows or default_rows
    record = {name: getattr(arguments, name) for name in ("rows", "rounds", "workers")}
    record |= {"name": arguments.case, "dask": version("dask")} | run(arguments)
    print(*(f"{name}: {value}" for name, value in record.items()), sep="\n")
    if arguments.save:
        save(RESULTS, record)


if __name__ == "__main__":
    main()
