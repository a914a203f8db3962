"""The CPU threads that kernels run on.

Kernels release the GIL and run on a plain pool. Numba's own `parallel=True` would abort when two
threads call it at once, and its OpenMP layer does not survive a fork.
"""

import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count

Task = TypeVar("Task")
Result = TypeVar("Result")

# Waking a thread takes about as long as this many simple loop steps.
STEPS_PER_THREAD = 150_000
MAPS_BEGUN = np.zeros(1, np.int64)
"""Counts the maps that woke threads, so that helpers that only wait can give up their cores."""

_limit: ContextVar[int | None] = ContextVar("limit", default=None)
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())
_scratch: ContextVar[dict[Any, Any] | None] = ContextVar("scratch", default=None)
_core_count = functools.cache(cpu_count)


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: a forked child inherits the parent's, but not its threads."""
    # Threads start on demand, so the bound only has to exceed any sensible n_jobs.
    return ThreadPoolExecutor(1024, thread_name_prefix="gpureg")


def start(function: Callable[..., None], *args: Any) -> Future[None]:
    """Begin a call on a thread of the pool. It may never run, so it can only help the caller."""
    try:
        return _pool(os.getpid()).submit(function, *args)
    except RuntimeError:  # The main thread has ended, and Python has closed every pool.
        skipped: Future[None] = Future()
        skipped.set_result(None)
        return skipped


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Let ops use `n_jobs` threads: None or -1 is every core, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs < 0:
        n_jobs = max(1, _core_count() + 1 + n_jobs)
    token, scratch = _limit.set(n_jobs), _scratch.set({})
    try:
        yield
    finally:
        _limit.reset(token)
        _scratch.reset(scratch)


def kept_scratch(use: str, sizes: Hashable, allocate: Callable[[], Result]) -> Result:
    """Return this thread's memory for some use, kept while `sizes` and the `thread_limit` last.

    Allocating it anew for every tree would be a tenth of a small one's cost.
    """
    kept, key = _scratch.get(), (use, threading.get_ident())
    if kept is None:
        return allocate()
    if key not in kept or kept[key][0] != sizes:
        kept[key] = sizes, allocate()
    return kept[key][1]


def thread_count(steps: float = float("inf")) -> int:
    """Return how many threads to use for work of about `steps` simple loop steps."""
    if steps < 2 * STEPS_PER_THREAD:
        return 1
    return int(min(_limit.get() or _core_count(), steps / STEPS_PER_THREAD))


def even_ranges(size: int, parts: int) -> list[tuple[int, int]]:
    """Cut `range(size)` into at most `parts` (start, stop) pairs of nearly equal length."""
    parts = max(1, min(parts, size))
    return [(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


def stop_if_abandoned() -> None:
    """End this task if another thread of a `parallel_map` above it has failed or met Ctrl-C."""
    for abandoned in _abandoned.get():
        if abandoned.is_set():
            raise CancelledError


def parallel_map(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Return `[function(task) for task in tasks]`, computed on the threads allowed.

    The caller works too. An error or Ctrl-C stops the other threads before their next task, or at
    their next nested call, so tasks that are short or call ops keep a fit interruptible.
    """
    stop_if_abandoned()
    if len(tasks) == 1:
        return [function(tasks[0])]
    allowed = thread_count()
    workers = min(allowed, len(tasks))
    if workers <= 1:
        return [function(task) for task in tasks]

    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    pending = iter(range(len(tasks)))
    abandoned = threading.Event()

    def work() -> None:
        _limit.set(allowed // workers)
        _abandoned.set((*_abandoned.get(), abandoned))
        try:
            for index in pending:
                if abandoned.is_set():
                    return
                results[index] = function(tasks[index])
        except BaseException as error:
            errors.append(error)
            abandoned.set()

    MAPS_BEGUN[0] += 1
    helpers = [start(copy_context().run, work) for _ in range(workers - 1)]
    try:
        copy_context().run(work)
        wait(helpers)
    finally:
        abandoned.set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(tasks))]
