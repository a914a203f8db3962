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
BLOCK_ROWS, FILE_ROWS, TEST_ROWS, WARM_UP_ROWS = 250_000, 20_000, 100_000, 200_000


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
        queries = scattered(client, X_test, TEST_ROWS // 2)
        for name in names:
            build(name, 2).fit(
                *((X[:WARM_UP_ROWS], y[:WARM_UP_ROWS]) if name == names[-1] else small)
            )
        for _ in range(arguments.repeats):
            for name in names:
                model = build(name, rounds)
                seconds[name].append(timed(model.fit, *((X, y) if name == names[-1] else spread)))
                tests[name] = model.predict(queries).compute()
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


def write_part(path: Path, number: int, features: int) -> None:
    """Write one file of float64 rows."""
    random = np.random.default_rng(number)
    X = random.random((FILE_ROWS, features))
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(features)])
    signal = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    frame = frame.assign(y=signal + random.standard_normal(len(X)))
    frame.to_parquet(path, index=False, use_dictionary=False)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def beyond_memory(arguments: argparse.Namespace) -> dict[str, Any]:
    """Boost Parquet files that the workers wrote, and could not hold."""
    limit, n_files = arguments.memory_limit, arguments.rows // FILE_ROWS
    with tempfile.TemporaryDirectory() as scratch, local_client(arguments.workers, limit) as client:
        folder, processes = Path(arguments.folder or scratch), client.run(os.getpid)
        paths = {i: folder / f"{i:05}.parquet" for i in range(n_files)}
        write = dask.delayed(write_part)
        dask.compute([write(p, i, arguments.features) for i, p in paths.items() if not p.exists()])
        frame = dd.read_parquet(list(map(str, paths.values())))
        X, y, model = frame.drop(columns="y"), frame["y"], build("gpureg", arguments.rounds)
        seconds = timed(model.fit, X, y)
        record = {
            "features": arguments.features,
            "raw_bytes": n_files * FILE_ROWS * sum(dtype.itemsize for dtype in frame.dtypes),
            "file_bytes": sum(path.stat().st_size for path in paths.values()),
            "combined_memory_limit": parse_bytes(limit) * arguments.workers,
            "seconds": seconds,
            "r2_of_the_first_file": model.score(X.partitions[0], y.partitions[0]),
            "worker_peak_bytes": sorted(client.run(peak_bytes).values()),
            "client_peak_bytes": peak_bytes(),
            "a_worker_restarted": client.run(os.getpid) != processes,
        }
    return record


CASES = {
    "peers": (beside_peers, 5_000_000),
    "partitions": (across_partitions, 500_000),
    "parquet": (beyond_memory, 2_000_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--libraries", nargs="+", default=["gpureg", "xgboost", "lightgbm"])
    parser.add_argument("--features", type=int, default=128, help="of the Parquet files")
    parser.add_argument("--memory-limit", default="1GB", help="of each worker, for those files")
    parser.add_argument("--folder", help="where to keep those files, for the next run")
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
