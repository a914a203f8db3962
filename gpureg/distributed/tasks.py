"""Dask tasks. `dask.delayed` would search their arguments, and cull a graph for each in a list."""

import uuid
from collections.abc import Callable
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef
from dask.utils import funcname


def task(
    function: Callable[..., Any], *args: Any, on: str | None = None, near: str | None = None
) -> Delayed:
    """Return `function(*args)`, where a task or a future, alone or in a list, is its result.

    It runs only `on` one worker, or if possible on the worker that it should be `near`.
    """
    needs: list[Delayed] = []

    def refer(arg: Any) -> Any:
        if isinstance(arg, list) and arg and isinstance(arg[0], Delayed | TaskRef):
            return List(*map(refer, arg))
        if not isinstance(arg, Delayed):
            return arg
        needs.append(arg)
        return TaskRef(arg.key)

    key = f"gpureg-{funcname(function).strip('_')}-{uuid.uuid4().hex}"
    where = {"workers": [on or near], "allow_other_workers": not on} if on or near else None
    layer = MaterializedLayer({key: Task(key, function, *map(refer, args))}, annotations=where)
    return Delayed(key, HighLevelGraph.from_collections(key, layer, needs))
