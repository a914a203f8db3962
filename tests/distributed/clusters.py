"""Local clusters, Dask collections cut where a test says, and comparing fitted models."""

import gc
import logging
import time
from contextlib import contextmanager
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

from gpureg.distributed import team
from gpureg.ops.devices import to_numpy

N_ROWS = 3000
UNEVEN = (0, 1, 1, 700, 701, 701, 1900, 2900, N_ROWS, N_ROWS)


@contextmanager
def local_client(n_workers, *, processes=False, **options):
    """Threads share the compiled kernels. Messages still go through sockets, and are pickled."""
    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.dashboard.prometheus": None,
    }
    cluster = {"host": "127.0.0.1", "protocol": "tcp://", "memory_limit": None} | options
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=processes,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            **cluster,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def rows(seed=0, n_rows=N_ROWS, n_features=5, dtype=np.float32):
    """Columns that are smooth, long-tailed, tied and gappy."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + 0.1 * rng.normal(size=n_rows)
    X[:, 1], X[:, 2] = np.exp(3 * X[:, 1]), np.round(2 * X[:, 2])
    X[rng.random(n_rows) < 0.1, 3] = np.nan
    return X.astype(dtype), y


def cut(data, edges=UNEVEN):
    """Return an array, a dataframe or a series as a Dask collection with these partitions."""
    if data is None:
        return None
    if not hasattr(data, "iloc"):
        return da.from_array(data, (tuple(np.diff(edges).tolist()), *data.shape[1:]))
    parts = [dask.delayed(data.iloc[start:stop]) for start, stop in pairwise(edges)]
    return dd.from_delayed(parts, meta=data.iloc[:0])


def assert_same_trees(found, expected):
    mine, theirs = found._trees.arrays, expected._trees.arrays
    for name, a, b in zip(mine._fields, mine, theirs, strict=True):
        np.testing.assert_array_equal(to_numpy(a), b, err_msg=name, strict=True)


def _shards_here():
    gc.collect()
    return len(team._hosts)


def leftovers(client):
    """Count the scheduler's tasks, and the workers' results, actors and shards."""

    def held(dask_worker):
        return len(dask_worker.data) + len(dask_worker.state.actors) + _shards_here()

    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return tasks + sum(client.run(held).values())


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return True
