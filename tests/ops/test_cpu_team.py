"""Every part of a shared kernel runs once, whoever takes it."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from gpureg.ops import threads
from gpureg.ops.cpu.leaves import _add_by_label
from gpureg.ops.cpu.team import run_parts


def add_often(seed, n_calls=3000):
    """Add to totals in a random number of parts, and check each call as soon as it returns."""
    random, totals = np.random.default_rng(seed), np.zeros((1, 2000))
    labels, expected = np.zeros(2000, np.uint8), 0
    with threads.thread_limit(4):
        for value, parts in random.integers(1, 5, size=(n_calls, 2)).tolist():
            run_parts(_add_by_label, parts, totals, labels, np.full((1, 1), float(value)))
            expected += value
            assert totals.min() == totals.max() == expected


def test_teams_of_several_callers_do_each_part_once():
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(add_often, range(3)))


def test_the_caller_does_all_parts_if_no_helper_comes(monkeypatch):
    monkeypatch.setattr(threads, "start", lambda *_: Future())
    add_often(0, n_calls=20)


def test_helpers_leave_once_the_work_ends(monkeypatch):
    started, start = [], threads.start
    monkeypatch.setattr(threads, "start", lambda *args: started.append(start(*args)) or started[-1])
    add_often(0, n_calls=20)
    assert started
    assert all(helper.result(timeout=60) is None for helper in started)
