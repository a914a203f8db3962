"""Checking Dask collections, in two passes: for the columns of X, and then for the values."""

import copy
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np

from gpureg.distributed.blocks import Blocks, confirm, describe, on_block
from gpureg.distributed.cluster import current
from gpureg.distributed.partitions import aligned, blocks_of, in_partition, require_shared_shuffles
from gpureg.distributed.tasks import task
from gpureg.inputs.arrays import check_some_weights, check_targets, require_some_weight
from gpureg.inputs.containers import locate
from gpureg.inputs.names import require_fitted_columns
from gpureg.inputs.rows import Table, table_of
from gpureg.inputs.tables import record_all
from gpureg.ops.devices import current_device
from gpureg.typing import Array

Check = Callable[..., Array]
"""`check_table` or `check_features`."""

_NAMES = ("n_features_in_", "_column_names", "feature_names_in_")
_COLUMNS = (*_NAMES, "is_categorical_", "categories_", "_special_columns")
# Checked blocks that take less of the workers' room are kept. Others are made again for each pass.
_KEPT_SHARE = 0.25


def read(
    estimator: Any, check: Check, X: Any, y: Any, sample_weight: Any, offset: Any, *, reset: bool
) -> tuple[Blocks, bool]:
    """Check the rows, and record or check the columns of X. Also tell whether y has one axis."""
    session, raw = current(), blocks_of(X, "X")
    if not reset:
        require_columns(estimator, X)
    survey = partial(_survey, reader_of(estimator), check, reset)
    surveys = session.compute([task(survey, i, block) for i, block in enumerate(raw)])
    sizes = [each.size for each in surveys]
    numbers = np.flatnonzero(sizes).tolist()
    if not numbers:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    if reset:
        _record(estimator, [surveys[i] for i in numbers])

    given = {"y": y, "sample_weight": sample_weight, "offset": offset}
    require_shared_shuffles(X, given)
    beside = [aligned(values, name, raw, sizes, session.compute) for name, values in given.items()]
    convert = partial(_convert, reader_of(estimator), check)
    pairs: list[Any] = [task(convert, i, raw[i], *(each[i] for each in beside)) for i in numbers]
    room = sum(worker.room for worker in session.workers())
    if sum(each.n_bytes for each in surveys) <= _KEPT_SHARE * room:
        pairs = session.start(pairs)
    described = session.compute([task(_describe, pair) for pair in pairs])
    facts, metas, flats = zip(*described, strict=True)
    require_some_weight(any(each.n_weighted for each in facts))

    dtype = np.result_type(*{meta.X.dtype for meta in metas})
    tables = [task(_confirm, own, dtype, pair) for own, pair in zip(facts, pairs, strict=True)]
    meta = metas[0]._replace(X=metas[0].X.astype(dtype))
    return Blocks(session, tables, list(facts), meta), flats[0]


def reader_of(estimator: Any) -> Any:
    """Return a copy of an estimator that knows its parameters and its columns, and no more."""
    reader, kept = object.__new__(type(estimator)), {*estimator.get_params(deep=False), *_COLUMNS}
    vars(reader).update({name: value for name, value in vars(estimator).items() if name in kept})
    return reader


def require_columns(estimator: Any, X: Any) -> None:
    """Hold X to the columns of `fit`, as far as that takes no computing."""
    if isinstance(X, da.Array):
        if X.ndim == 2 and not np.isnan(X.shape[1]):
            require_fitted_columns(estimator, X, None, X.shape[1])
    elif hasattr(type(X), "columns") and X.ndim == 2:
        from dask.dataframe.dispatch import make_meta  # Arrays need no pandas.

        require_fitted_columns(estimator, make_meta(X), list(X.columns), len(X.columns))


def _record(estimator: Any, surveys: list[SimpleNamespace]) -> None:
    first = vars(surveys[0])
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).update({name: first[name] for name in _NAMES if name in first})
    if "categories_" in first:
        # The next pass reports a block whose columns differ.
        alike = [each for each in surveys if each.n_features_in_ == estimator.n_features_in_]
        record_all(estimator, alike)


def _survey(reader: Any, check: Check, reset: bool, number: int, X: Any) -> SimpleNamespace:
    if len(X) == 0:
        return SimpleNamespace(size=0, n_bytes=0)
    reader = copy.copy(reader)
    with in_partition(number), current_device(locate(X)):
        matrix = check(reader, X, reset=reset)
    columns = {name: value for name, value in vars(reader).items() if reset and name in _COLUMNS}
    return SimpleNamespace(size=len(X), n_bytes=matrix.nbytes, **columns)


def _convert(
    reader: Any, check: Check, number: int, X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[Table, bool]:
    with in_partition(number), current_device(locate(X)):
        X = check(reader, X, reset=False)
        y = check_targets(y, X, multi_output=True)
        return table_of(X, y, check_some_weights(sample_weight, X), offset), y.ndim == 1


def _describe(pair: tuple[Table, bool]) -> tuple[Any, ...]:
    return *on_block(describe, pair[0]), pair[1]


def _confirm(facts: Any, dtype: Any, pair: tuple[Table, bool]) -> Table:
    return on_block(partial(confirm, facts, dtype), pair[0])
