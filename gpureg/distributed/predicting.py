"""Calling a fitted model on each block of a collection."""

import copy
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import compute
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from gpureg.distributed.cluster import default_client, placed, session
from gpureg.distributed.partitions import (
    aligned,
    blocks_of,
    in_partition,
    known_sizes,
    require_shared_shuffles,
    sizes_of,
    zipped,
)
from gpureg.distributed.reading import require_columns
from gpureg.distributed.tasks import task
from gpureg.inputs.arrays import check_some_weights, check_targets, require_some_weight
from gpureg.inputs.containers import is_dask, locate
from gpureg.inputs.rows import is_per_row
from gpureg.metrics import Fit, column_means, fit_of, mean_and_variance, r2_of
from gpureg.ops.devices import current_device, is_device_array, map_arrays, namespace, to_numpy
from gpureg.typing import Array


def by_block(
    model: Any,
    method: Callable[..., Array],
    X: Any,
    shape: tuple[int, ...],
    dtype: Any = np.float64,
    **per_row: Any,
) -> da.Array:
    """Return `method(model, X, **per_row)` lazily. `shape` has -1 for the axis of rows."""
    return as_array(_calls(model, method, X, per_row), X, shape, dtype)


def pair_by_block(model: Any, method: Callable[..., Any], X: Any, k: int) -> tuple[da.Array, ...]:
    """Return the distances and the row numbers that `method(model, X)` gives, lazily."""
    return as_neighbors(_calls(model, method, X, {}), X, k)


def as_neighbors(results: Sequence[Delayed], X: Any, k: int) -> tuple[da.Array, ...]:
    """Join the first two arrays of each block's result."""
    return tuple(
        as_array(results, X, (-1, k), dtype, i) for i, dtype in enumerate((np.float64, np.int64))
    )


def as_array(
    results: Sequence[Delayed], X: Any, shape: tuple[int, ...], dtype: Any, item: int | None = None
) -> da.Array:
    """Join a result, or one item of it, for each block of X. An empty block's result is None."""
    axis, like = shape.index(-1), _like(X)
    before, after = shape[:axis], shape[axis + 1 :]
    empty = namespace(like).empty((*before, 0, *after), dtype=dtype)
    name = f"gpureg-result-{uuid.uuid4().hex}"
    layer: dict[Any, Task] = {}
    for i, result in enumerate(results):
        key = (name, *[0] * len(before), i, *[0] * len(after))
        layer[key] = Task(key, _or_empty, empty, item, TaskRef(result.key))
    sizes = tuple(known_sizes(X) or [np.nan] * len(results))
    chunks = [sizes if size == -1 else (size,) for size in shape]
    return da.Array(HighLevelGraph.from_collections(name, layer, results), name, chunks, meta=empty)


def score(predicted: da.Array, X: Any, y: Any, sample_weight: Any) -> float:
    """Return R² from a few numbers for each block."""
    blocks, sizes = blocks_of(X, "X"), sizes_of(X, "X", _compute)
    given = {"y": y, "sample_weight": sample_weight}
    require_shared_shuffles(X, given)
    beside = [aligned(values, name, blocks, sizes, _compute) for name, values in given.items()]
    rows = zip(range(len(sizes)), blocks_of(predicted, "X"), *beside, strict=True)
    found = _compute([task(_judge, *row) for row in rows if sizes[row[0]]])
    if not found:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    require_some_weight(any(found))
    weights, fits = zip(*filter(None, found), strict=True)
    shares, (errors, means, variances) = np.array(weights), map(np.stack, zip(*fits, strict=True))
    variance = column_means(variances, shares) + mean_and_variance(means, shares)[1]
    return r2_of(column_means(errors, shares), variance) if sum(sizes) > 1 else float("nan")


def _calls(
    model: Any, method: Callable[..., Any], X: Any, per_row: dict[str, Any]
) -> list[Delayed]:
    blocks = blocks_of(X, "X")
    require_columns(model, X)
    # A copy, so that a later fit does not reach it. Dask works on several blocks at once.
    model = copy.copy(model)
    model.n_jobs, model.verbose = model.n_jobs or 1, False
    call, stand_in = partial(_call, method, tuple(per_row)), placed(model)
    beside = [_beside(values, name, X, blocks) for name, values in per_row.items()]
    return [
        task(call, stand_in, i, *row) for i, row in enumerate(zip(blocks, *beside, strict=True))
    ]


def _beside(values: Any, name: str, X: Any, blocks: list[Delayed]) -> list[Any]:
    if not is_per_row(values):
        return [values] * len(blocks)
    is_alike = is_dask(values) and len(blocks_of(values, name)) == len(blocks)
    if is_alike and not (known_sizes(X) and known_sizes(values)):
        return zipped(values, name, blocks)
    return aligned(values, name, blocks, sizes_of(X, "X", _compute), _compute)


def _compute(tasks: Sequence[Delayed]) -> Sequence[Any]:
    if not tasks or default_client() is None:
        return compute(*tasks)
    with session(None) as opened:
        return opened.compute(tasks)


def _like(X: Any) -> Array:
    """Return an array of the library that the results of X's blocks have."""
    if isinstance(X, da.Array):
        like = meta_from_array(X)
    else:
        from dask.dataframe.dispatch import make_meta  # Arrays need no pandas.

        like = locate(make_meta(X))
    return like if is_device_array(like) else np.empty(0)


def _call(
    method: Callable[..., Any], names: tuple[str, ...], model: Any, number: int, X: Any, *rest: Any
) -> Any:
    with in_partition(number):
        return method(model, X, **dict(zip(names, rest, strict=True))) if len(X) else None


def _or_empty(empty: Array, item: int | None, result: Any) -> Array:
    if result is None:
        return empty
    return result if item is None else result[item]


def _judge(number: int, predicted: Array, y: Any, sample_weight: Any) -> tuple[float, Fit] | None:
    with in_partition(number), current_device(predicted):
        targets = check_targets(y, predicted, multi_output=True)
        weights = check_some_weights(sample_weight, predicted)
        total = float(len(predicted) if weights is None else namespace(weights).sum(weights))
        return (total, map_arrays(to_numpy, fit_of(targets, predicted, weights))) if total else None
