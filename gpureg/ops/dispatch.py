"""The one place that picks an op's implementation."""

import functools
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

from gpureg.ops.devices import backend_of
from gpureg.typing import Array

IMPORTED_AT = time.time()
Op = TypeVar("Op", bound=Callable[..., Any])


def dispatched(portable: Op) -> Op:
    """Make an op of a portable function, whose first argument is the array that picks the device.

    The fused twin of `ops.portable.topic.name` is `ops.cpu.topic.name` or `ops.cuda.topic.name`,
    and `ops.spread.topic.name` takes rows that are spread over workers. A twin is imported on first
    use, so importing gpureg loads neither Numba nor CuPy. The portable function stays reachable as
    the op's `__wrapped__`.
    """
    topic = portable.__module__.rpartition(".")[2]

    @functools.cache
    def implementation(backend: str) -> Callable[..., Any]:
        module = f"gpureg.ops.{backend}.{topic}"
        if backend == "portable" or find_spec(module) is None:
            return portable
        return getattr(import_module(module), portable.__name__, portable)

    @functools.wraps(portable)
    def op(first: Array, *args: Any, **kwargs: Any) -> Any:
        return implementation(backend_of(first))(first, *args, **kwargs)

    return cast(Op, op)
