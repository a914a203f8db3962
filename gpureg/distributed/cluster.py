"""One call's use of a cluster: its workers, waits that cannot hang, and clearing up."""

import asyncio
import concurrent.futures
import math
import time
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import dask
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, Future, get_client, get_worker, worker_client

_SECONDS_BETWEEN_CHECKS = 0.25
# Dask pauses a worker at 0.8 of its limit, and the libraries that it loads take some of that.
_USABLE_SHARE, _LEAST_SHARE, _LIBRARY_BYTES = 0.7, 0.1, 384 * 2**20

_current: ContextVar["Session"] = ContextVar("session")


class Worker(NamedTuple):
    address: str
    threads: int
    room: float  # the bytes that a fit may take


class WorkerLostError(Exception):
    """A worker that some work was tied to has left the cluster."""


class Session:
    """Runs tasks on a client's cluster, and on closing lets go of all that it put there."""

    def __init__(self, client: Client, n_jobs: int | None) -> None:
        self.client, self.n_jobs = client, n_jobs
        self.timeout = float(parse_timedelta(dask.config.get("gpureg.worker-timeout", "30s")))
        self.cleanup = ExitStack()

    def workers(self) -> list[Worker]:
        """Return the workers, once there is one."""
        deadline = time.monotonic() + self.timeout
        while not (found := self._look()):
            self._require_before(deadline, found)
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        return [Worker(at, found[at]["nthreads"], _room(found[at])) for at in sorted(found)]

    def start(self, tasks: Sequence[Delayed], *, outlive: bool = False) -> list[Future[Any]]:
        """Start tasks, whose results the workers keep for the session, or so as to `outlive` it."""
        graph = HighLevelGraph.merge(*(task.dask for task in tasks))
        futures = self.client.get(graph, [task.key for task in tasks], sync=False)
        if not outlive:
            self.cleanup.callback(release, futures)
        return futures

    def compute(self, tasks: Sequence[Delayed], tied_to: Collection[str] = ()) -> list[Any]:
        """Return the results of tasks, some of which can run only on the workers `tied_to`."""
        futures = self.start(tasks, outlive=True)
        try:
            return self.gather(futures, tied_to)
        finally:
            release(futures)

    def gather(self, futures: list[Future[Any]], tied_to: Collection[str] = ()) -> list[Any]:
        """Wait for results and fetch them."""
        # Cancelled, Dask's gather would log an error for each future. It ends once they are freed.
        fetch = partial(self.client.gather, futures, asynchronous=True)
        return self.watch(lambda: asyncio.shield(fetch()), tied_to)

    def watch(
        self, begin: Callable[[], Awaitable[Any]], tied_to: Collection[str], *, pauses: bool = True
    ) -> Any:
        """Await something on the client's loop, but not if the workers can never deliver it.

        `pauses` says whether a worker that is short of memory would put the work off.
        """

        async def outcome() -> Any:
            try:
                return await begin()
            except concurrent.futures.CancelledError as error:
                raise RuntimeError(
                    "Dask cancelled data that this call needs. Blocks that were scattered are lost "
                    f"with their worker, unlike those read from files. {error}"
                ) from None

        loop: Any = self.client.loop
        waiting = asyncio.run_coroutine_threadsafe(outcome(), loop.asyncio_loop)
        deadline = math.inf
        try:
            while not concurrent.futures.wait([waiting], _SECONDS_BETWEEN_CHECKS).done:
                found = self._look()
                if not found.keys() >= set(tied_to):
                    raise WorkerLostError
                is_stuck = {at: pauses and _is_stuck(worker) for at, worker in found.items()}
                if all(is_stuck.values()) or any(is_stuck[at] for at in tied_to):
                    deadline = min(deadline, time.monotonic() + self.timeout)
                    self._require_before(deadline, found)
                else:
                    deadline = math.inf
            return waiting.result()
        finally:
            waiting.cancel()

    def _look(self) -> dict[str, Any]:
        if self.client.status != "running":
            raise RuntimeError("The Dask client has closed, or has lost its scheduler.")
        return self.client.scheduler_info(n_workers=-1)["workers"]

    def _require_before(self, deadline: float, workers: dict[str, Any]) -> None:
        if time.monotonic() < deadline:
            return
        setting = "Dask's setting 'gpureg.worker-timeout' says how long to wait."
        if workers:
            raise MemoryError(
                f"A Dask worker has been paused for {self.timeout:g} s, for want of memory. Add "
                f"workers or memory, or use smaller partitions. {setting}"
            )
        raise RuntimeError(
            f"The Dask cluster has had no workers for {self.timeout:g} s. Start some and call "
            f"again. {setting}"
        )


@contextmanager
def session(n_jobs: int | None, client: Client | None = None) -> Iterator[Session]:
    """Open the session that `current` returns, on the default client unless one is given."""
    with ExitStack() as stack:
        if client is None and _is_in_task():
            # This frees the task's thread, which the fit's own tasks may need.
            client = stack.enter_context(worker_client())
        if (client := client or default_client()) is None:
            raise RuntimeError(
                "Fitting on a Dask collection needs a dask.distributed client. Call Client() for "
                "a cluster on this machine, or Client(address) for another."
            )
        opened = Session(client, n_jobs)
        stack.callback(_current.reset, _current.set(opened))
        with opened.cleanup:
            yield opened


def current() -> Session:
    """Return the session of the fit in progress."""
    if (found := _current.get(None)) is None:
        raise ValueError("It is a Dask collection, but X is not. Compute it first.")
    return found


def default_client() -> Client | None:
    """Return the client that Dask collections compute on, if there is one."""
    with suppress(ValueError):
        return get_client()
    return None


def release(futures: Sequence[Future[Any]]) -> None:
    """Let go of results now, since a traceback may keep their futures for long."""
    for future in futures:
        future.release()


def placed(value: Any, client: Client | None = None) -> Any:
    """Return what stands for a large value in many tasks, so that it is sent only once."""
    if (client := client or default_client()) is None:
        return delayed(value, traverse=False)
    # Scattering would avoid the warning too, but what is scattered is lost with its worker.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_same, value, pure=False)


def own_threads(n_jobs: int | None) -> int:
    """Return the threads for a task that has its worker to itself."""
    return n_jobs or get_worker().state.nthreads


def _same(value: Any) -> Any:
    return value


def _is_in_task() -> bool:
    with suppress(ValueError):
        return get_worker() is not None
    return False


def _room(worker: dict[str, Any]) -> float:
    if (chosen := dask.config.get("gpureg.worker-memory", None)) is not None:
        return parse_bytes(chosen)
    limit = worker["memory_limit"] or math.inf
    return max(_USABLE_SHARE * limit - _LIBRARY_BYTES, _LEAST_SHARE * limit)


def _is_stuck(worker: dict[str, Any]) -> bool:
    running = worker["metrics"].get("task_counts", {}).get("executing", 0)
    return worker["status"] == "paused" and not running
