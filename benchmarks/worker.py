"""A process for one library, so that thread pools never meet and a slow run can be stopped."""

import contextlib
import os
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.contenders import Contender
from benchmarks.data import load
from benchmarks.scores import held_out_error

WARM_UP_ROWS = 1_000
# A call shorter than this is repeated, and its median taken.
SHORTEST_SAMPLE = 0.1


class Trial:
    """One contender on one case. It lives in the worker."""

    def __init__(self, name: str, case: Case) -> None:
        train, test = load(case.data)
        self.case, self.contender = case, Contender(name, case.model, case.parameters, train)
        self.train, self.test = self.contender.adapt(train), self.contender.adapt(test)
        self.queries = self.test.select(slice(1)) if case.timed == "one-row" else self.test
        self.predicted = None

    def warm_up(self) -> float:
        """Return the time of a first small fit and predict, which includes any compiling."""
        start = time.perf_counter()
        # A matrix of distances or kernel values has a column for each training row.
        rows = slice(None if self.case.data.pairs else WARM_UP_ROWS)
        self.contender.fit(self.train.select(rows))
        self.contender.predict(self.test.select(rows))
        seconds = time.perf_counter() - start
        if self.case.timed in ("predict", "one-row"):
            self.contender.fit(self.train)
        return seconds

    def measure(self) -> float:
        times: list[float] = []
        while sum(times) < SHORTEST_SAMPLE:
            start = time.perf_counter()
            if self.case.timed in ("fit", "both"):
                self.contender.fit(self.train)
            if self.case.timed != "fit":
                self.predicted = self.contender.predict(self.queries)
            times.append(time.perf_counter() - start)
        time.sleep(0.05)  # Lets spinning threads go idle before the next contender starts.
        return statistics.median(times)

    def score(self) -> tuple[float, np.ndarray]:
        if self.case.timed in ("fit", "one-row"):
            self.predicted = self.contender.predict(self.test)
        return held_out_error(self.test.y, self.predicted, self.case.parameters), self.predicted


_trials: dict[str, Trial] = {}


def start_trial(name: str, case: Case) -> None:
    _trials[name] = Trial(name, case)


def call_trial(name: str, method: str) -> Any:
    return getattr(_trials[name], method)()


def drop_trials() -> None:
    _trials.clear()


class Worker:
    """Runs calls in its process, and ends the process if one outlasts its limit."""

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(1, mp_context=get_context("spawn"))
        self._pid = self._pool.submit(os.getpid).result()
        self.peak_bytes, self.alive = 0, True

    def call(self, limit: float, function: Callable, *arguments: Any, watch: bool = False) -> Any:
        """Return the call's result. With `watch`, track the peak memory while it runs."""
        future, deadline = self._pool.submit(function, *arguments), time.monotonic() + limit
        while not wait([future], 0.01 if watch else min(limit, 1)).done:
            if watch:
                self.peak_bytes = max(self.peak_bytes, self.resident_bytes())
            if time.monotonic() > deadline:
                self.close()
                raise TimeoutError
        return future.result()

    def resident_bytes(self) -> int:
        """Return the memory in use, or 0 where there is no /proc to say."""
        with contextlib.suppress(OSError):
            pages = Path(f"/proc/{self._pid}/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGE_SIZE")
        return 0

    def close(self) -> None:
        if self.alive:
            self.alive = False
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)
            self._pool.shutdown()
