"""The device that a GPU benchmark runs on: a real card, or the tests' stand-in for a dry run."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from typing import Any
from unittest import mock


class Card:
    """CuPy's current device."""

    is_real = True

    def __init__(self) -> None:
        self.xp = import_module("array_api_compat.cupy")
        self._cupy = import_module("cupy")

    def describe(self) -> dict[str, Any]:
        runtime = self._cupy.cuda.runtime
        properties = runtime.getDeviceProperties(runtime.getDevice())
        return {
            "name": properties["name"].decode(),
            "gigabytes": round(properties["totalGlobalMem"] / 1e9),
            "cuda": runtime.runtimeGetVersion(),
            "cupy": self._cupy.__version__,
        }

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def mark(self) -> Any:
        """Note this point in the queue of work, without waiting for it."""
        event = self._cupy.cuda.Event()
        event.record()
        return event

    def seconds_between(self, start: Any, stop: Any) -> float:
        return self._cupy.cuda.get_elapsed_time(start, stop) / 1000

    def release_memory(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()


class StandIn:
    """Runs the kernels on the host. Its times say nothing about a GPU, and are never shown."""

    is_real = False

    def __init__(self) -> None:
        self.xp = import_module("tests.cuda.stand_in").xp

    def synchronize(self) -> None:
        """The emulator finishes each launch before it returns."""

    def mark(self) -> float:
        return time.perf_counter()

    def seconds_between(self, start: float, stop: float) -> float:
        return stop - start

    def release_memory(self) -> None:
        """The stand-in has no pool."""


@contextlib.contextmanager
def kernel_shares(card: Card | StandIn) -> Iterator[dict[str, float]]:
    """Yield a dictionary that ends up with each of gpureg's kernels' share of the time taken.

    What is left over is cuBLAS, CuPy's own kernels, and the device standing idle.
    """
    launcher = import_module("gpureg.ops.cuda.launcher")
    launch, marks, shares = launcher.queue, [], {}

    def marked_launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
        start = card.mark()
        launch(kernel, *args, **kwargs)
        name = f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__.lstrip('_')}"
        marks.append((name, start, card.mark()))

    with mock.patch.object(launcher, "queue", marked_launch):
        first = card.mark()
        yield shares
        last = card.mark()
    card.synchronize()
    whole, totals = card.seconds_between(first, last), Counter()
    for name, start, stop in marks:
        totals[name] += card.seconds_between(start, stop) / whole
    shares.update(totals.most_common())
