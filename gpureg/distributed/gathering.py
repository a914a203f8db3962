"""Work that needs all the rows on one worker."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dask.delayed import Delayed
from dask.utils import format_bytes

from gpureg.distributed.blocks import Blocks, join
from gpureg.distributed.cluster import own_threads, placed
from gpureg.distributed.reading import read, reader_of
from gpureg.distributed.tables import blocks_behind
from gpureg.distributed.tasks import task
from gpureg.inputs.arrays import check_features
from gpureg.inputs.rows import Table
from gpureg.ops.devices import current_device
from gpureg.ops.threads import thread_limit

# The blocks and their joined copy; then the float64 points of the solver and of its active rows.
_COPIES, _POINT_BYTES = 2, 16


def whole(blocks: Blocks) -> Delayed:
    """Return the task that joins all the blocks."""
    return task(join, blocks.tables)


def on_worker(n_jobs: int | None, function: Callable[..., Any], table: Table, *args: Any) -> Any:
    """Call a function of a table on all of the worker's threads."""
    with thread_limit(own_threads(n_jobs)), current_device(table.X):
        return function(table, *args)


def on_one_worker(method: Callable[..., Any], model: Any, table: Table) -> Any:
    """Return `method(model, table)` for a spread table, which must fit one worker."""
    blocks = blocks_behind(table)
    call = partial(on_worker, blocks.session.n_jobs, partial(_call, method))
    stand_in = placed(model, blocks.session.client)
    blocks.session.cleanup.callback(stand_in.release)
    return blocks.session.compute([task(call, whole(blocks), stand_in)])[0]


def fit_on_one_worker(
    fit: Callable[..., None], estimator: Any, X: Any, y: Any, sample_weight: Any, cache_bytes: int
) -> None:
    """Have one worker call `fit(estimator, X, y, weights)`, and take over what that sets."""
    blocks, is_flat = read(estimator, check_features, X, y, sample_weight, None, reset=True)
    n_rows, n_features = blocks.n_rows, blocks.meta.X.shape[1]
    per_row = _COPIES * blocks.row_bytes + _POINT_BYTES * n_features
    need = n_rows * per_row + min(cache_bytes, 4 * n_rows**2)
    if need > (room := min(worker.room for worker in blocks.workers())):
        raise MemoryError(
            f"{type(estimator).__name__} fits on one worker. Its {n_rows:,} rows of {n_features} "
            f"features take {format_bytes(n_rows * blocks.row_bytes)}, and "
            f"{format_bytes(need)} with the solver's copies and cache_size, but a worker has room "
            f"for {format_bytes(int(room))}. Fit on a sample of the rows: the time grows with "
            "their square, so one is needed long before memory runs out."
        )
    call = partial(on_worker, blocks.session.n_jobs, partial(_fit, fit, reader_of(estimator)))
    (learnt,) = blocks.session.compute([task(call, whole(blocks), is_flat)])
    vars(estimator).update(learnt)


def _call(method: Callable[..., Any], table: Table, model: Any) -> Any:
    return method(model, table)


def _fit(fit: Callable[..., None], reader: Any, table: Table, is_flat: bool) -> dict[str, Any]:
    model = reader_of(reader)
    model.verbose, given = False, set(vars(model))  # The columns are recorded already.
    fit(model, table.X, table.y[0, :] if is_flat else table.y.T, table.weights)
    return {name: value for name, value in model.__getstate__().items() if name not in given}
