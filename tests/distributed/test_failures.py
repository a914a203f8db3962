"""Lost workers, clusters of other sizes, and fits that are cut short."""

import os
import signal
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Worker, get_worker
from sklearn.base import clone

from gpureg import (
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    KNeighborsRegressor,
    RandomForestRegressor,
)
from gpureg.distributed.cluster import Session
from gpureg.distributed.team import Team
from tests.distributed.clusters import (
    assert_same_trees,
    cut,
    eventually,
    leftovers,
    local_client,
    rows,
)

X, Y = rows()
BOOSTER = GradientBoostingRegressor(n_estimators=4, max_depth=3, max_bins=31, random_state=0)


@pytest.fixture(autouse=True)
def little_patience():
    with dask.config.set({"gpureg.worker-timeout": "0.3s"}):
        yield


def close_a_worker(client):
    """Close one without handing over its data."""
    before = len(client.nthreads())
    worker = next(w for w in client.cluster.workers.values() if w.address in client.nthreads())
    client.sync(worker.close, executor_wait=False)
    eventually(lambda: len(client.nthreads()) < before)


def at_round(number, action):
    def callback(report):
        if report.number == number:
            action()

    return callback


def test_a_killed_worker_changes_nothing():
    with local_client(2, processes=True) as client:
        pids = client.run(os.getpid)
        kill = partial(os.kill, min(pids.values()), signal.SIGKILL)
        found = clone(BOOSTER).fit(cut(X), cut(Y), callback=at_round(2, kill))
        assert not client.nthreads().keys() >= pids.keys()
        assert_same_trees(found, clone(BOOSTER).fit(X, Y))
        assert eventually(lambda: leftovers(client) == 0)


def test_a_fit_outlives_all_workers_but_one():
    model = clone(BOOSTER).set_params(subsample=0.7, n_iter_no_change=9, loss="absolute_error")
    weights = np.arange(len(Y)) % 3
    with local_client(4) as client:
        persisted = cut(X).persist()
        found = clone(model).fit(
            persisted, cut(Y), weights, callback=lambda r: r.number < 4 and close_a_worker(client)
        )
        assert len(client.nthreads()) == 1
    assert_same_trees(found, model.fit(X, Y, weights))


@pytest.mark.parametrize("call", [2, 3, 4, 5])
def test_a_worker_lost_during_each_pass_over_the_blocks(monkeypatch, call):
    calls, gather = [], Session.gather

    def lose_one(session, futures, tied_to=()):
        calls.append(len(futures) > 1)
        if sum(calls) == call and calls[-1]:
            close_a_worker(session.client)
        return gather(session, futures, tied_to)

    monkeypatch.setattr(Session, "gather", lose_one)
    with local_client(2) as client:
        found = clone(BOOSTER).fit(cut(X), cut(Y))
        assert len(client.nthreads()) == 1
    assert_same_trees(found, clone(BOOSTER).fit(X, Y))


def test_a_worker_lost_before_nodes_are_gathered(monkeypatch):
    model, relay = RandomForestRegressor(1, max_depth=6, random_state=0), Team.relay
    with local_client(3) as client, dask.config.set({"gpureg.worker-memory": "400 kB"}):
        monkeypatch.setattr(Team, "relay", lambda *args: close_a_worker(client) or relay(*args))
        found = clone(model).fit(cut(X), cut(Y))
        assert len(client.nthreads()) == 2
    assert_same_trees(found, model.fit(X, Y))


def test_knn_makes_lost_rows_again():
    clean = np.nan_to_num(X)
    with local_client(2) as client:
        model = KNeighborsRegressor().fit(cut(clean), cut(Y))
        close_a_worker(client)
        found = model.predict(clean[:50])
    np.testing.assert_array_equal(found, KNeighborsRegressor().fit(clean, Y).predict(clean[:50]))
    with pytest.raises(RuntimeError, match="client that held the training rows has closed"):
        model.predict(clean[:50])


def test_a_worker_that_comes_back_at_the_same_address():
    with local_client(1) as client, dask.config.set({"gpureg.worker-timeout": "1s"}):
        (address,) = client.nthreads()

        async def start():
            port = int(address.rpartition(":")[2])
            options = {"host": "127.0.0.1", "port": port, "dashboard_address": "127.0.0.1:0"}
            started.append(await Worker(client.scheduler.address, nthreads=1, **options))

        def replace():
            close_a_worker(client)
            client.sync(start)

        started = []
        found = clone(BOOSTER).fit(cut(X), cut(Y), callback=at_round(2, replace))
        client.sync(started[0].close, executor_wait=False)
    assert_same_trees(found, clone(BOOSTER).fit(X, Y))


def test_scattered_rows_have_no_lineage():
    with local_client(2) as client:
        first = next(iter(client.cluster.workers.values())).address
        scattered = da.from_delayed(client.scatter(X, workers=[first]), X.shape, X.dtype)
        with pytest.raises(RuntimeError, match="Blocks that were scattered are lost"):
            clone(BOOSTER).fit(scattered, Y, callback=at_round(1, partial(close_a_worker, client)))


def test_no_workers_is_an_error():
    model = clone(BOOSTER)
    with local_client(1) as client:
        with pytest.raises(RuntimeError, match=r"has had no workers for 0\.3 s"):
            model.fit(cut(X), cut(Y), callback=at_round(1, partial(close_a_worker, client)))
        assert not hasattr(model, "n_features_in_")
        with pytest.raises(RuntimeError, match="has had no workers"):
            DecisionTreeRegressor().fit(cut(X), cut(Y))
        assert eventually(lambda: leftovers(client) == 0)


def test_workers_that_are_paused_for_good_are_an_error():
    settings = {"distributed.worker.memory.spill": False, "distributed.worker.memory.target": False}
    with dask.config.set(settings), local_client(1, memory_limit="1 MB") as client:
        workers = lambda: client.scheduler_info()["workers"].values()  # noqa: E731
        eventually(lambda: all(worker["status"] == "paused" for worker in workers()))
        with pytest.raises(MemoryError, match=r"paused for 0\.3 s"):
            clone(BOOSTER).fit(cut(X), cut(Y))


def test_a_cancelled_fit_leaves_nothing_on_the_workers():
    with local_client(2) as client:

        def interrupt():
            assert leftovers(client)
            signal.raise_signal(signal.SIGINT)

        # The traceback keeps every frame of the fit, as a notebook's does.
        with pytest.raises(KeyboardInterrupt) as kept:
            clone(BOOSTER).fit(cut(X), cut(Y), callback=at_round(2, interrupt))
        assert eventually(lambda: leftovers(client) == 0)
        assert kept.traceback
        clone(BOOSTER).fit(cut(X), cut(Y))
        assert eventually(lambda: leftovers(client) == 0)


def test_a_fit_inside_a_task_of_the_only_thread():
    def fit():
        assert get_worker().state.nthreads == 1
        return clone(BOOSTER).fit(cut(X), cut(Y))

    with local_client(1) as client:
        assert_same_trees(client.submit(fit).result(), clone(BOOSTER).fit(X, Y))
