"""Opens whatever holds the data, as either one numeric array or a list of columns."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpureg.inputs.columns import float_dtype, read_column
from gpureg.inputs.contents import Contents, describe
from gpureg.inputs.cudf_columns import read_cudf_column
from gpureg.inputs.device_table import DeviceTable
from gpureg.ops.devices import contiguous, is_device_array, namespace
from gpureg.typing import Array

_CELLS_PER_BLOCK = 1 << 16


def is_dask(data: Any) -> bool:
    """Tell whether `data` is a Dask collection, without importing Dask."""
    return type(data).__module__.startswith(("dask.", "dask_cudf."))


def refuse_dask(data: Any, argument: str) -> None:
    """Refuse a Dask collection where the rows must be in memory."""
    if is_dask(data):
        raise TypeError(
            f"{argument} is a Dask collection, which this call does not take. The six estimators "
            f"take one in fit, predict and score, if X is one. Otherwise pass {argument}.compute()."
        )


def locate(data: Any) -> Any:
    """Return what tells where `data` is: an array beside it if it is a table on a device."""
    if type(data) is np.ndarray:
        return data
    if isinstance(data, DeviceTable):
        return data._contents.like
    if nw.dependencies.is_cudf_dataframe(data) or nw.dependencies.is_cudf_series(data):
        return data.head(1).isna().astype(bool).to_cupy()
    return None if is_dask(data) else data


def open_container(data: Any, argument: str) -> Contents:
    """Read an array, a list, or a series or dataframe of any library."""
    if isinstance(data, DeviceTable):
        return data._contents
    refuse_dask(data, argument)
    if type(data) is np.ndarray or is_device_array(data):
        return _open_array(data, argument)
    if issparse(data):
        gibibytes = 8 * np.prod(data.shape, dtype=float) / 2**30
        raise TypeError(
            f"{argument} is sparse, but these models work on dense rows. Pass {argument}.toarray() "
            f"if {gibibytes:.3g} GiB fits in memory. The tree models take categories as they are, "
            "with no one-hot encoding."
        )
    if nw.dependencies.is_pandas_dataframe(data):
        # narwhals refuses repeated names, and pandas can hand over one block without a copy.
        names, dtypes = data.columns.tolist(), set(data.dtypes.tolist())
        if len(dtypes) == 1 and isinstance(only := dtypes.pop(), np.dtype) and only.kind in "biuf":
            return Contents(data.shape, names, data.to_numpy())
        return _open_columns(data.shape, names, [series for _, series in data.items()], argument)
    if nw.dependencies.is_pandas_series(data):
        return Contents(data.shape, columns=[read_column(data, argument)])
    if nw.dependencies.is_cudf_dataframe(data):
        names = list(data.columns)
        labels = [describe(argument, names, j) for j in range(len(names))]
        columns = list(map(read_cudf_column, (data[name] for name in names), labels))
        return Contents(data.shape, names, columns=columns)
    if nw.dependencies.is_cudf_series(data):
        return Contents(data.shape, columns=[read_cudf_column(data, argument)])
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "biuf":
            data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
        else:
            data = np.where(data.mask, np.array(None), data.data)
    elif not isinstance(data, list | tuple | np.ndarray):
        pyarrow = nw.dependencies.get_pyarrow()
        if pyarrow and isinstance(data, pyarrow.RecordBatch):
            data = pyarrow.table(data)
        elif pyarrow and isinstance(data, pyarrow.Array):
            data = pyarrow.chunked_array([data])
        table = nw.from_native(data, pass_through=True, allow_series=True)
        if isinstance(table, nw.LazyFrame):
            raise TypeError(f"{argument} is a lazy frame. Collect it first.")
        if isinstance(table, nw.Series):
            return Contents(table.shape, columns=[read_column(table, argument)])
        if isinstance(table, nw.DataFrame):
            if table.implementation.is_polars():
                native = table.to_native()
                dtypes = set(native.dtypes)
                if len(dtypes) == 1 and dtypes.pop().is_float():
                    return Contents(table.shape, table.columns, native.to_numpy(order="c"))
            return _open_columns(table.shape, table.columns, list(table.iter_columns()), argument)
    array = np.asarray(data)
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        array = np.asarray(data, object)  # NumPy would turn the numbers into text too.
    return _open_array(array, argument)


def _open_array(array: Array, argument: str) -> Contents:
    if not isinstance(array, np.ndarray):
        if namespace(array).isdtype(array.dtype, "complex floating"):
            raise ValueError(f"Complex data not supported: {argument} has dtype {array.dtype}.")
        return Contents(array.shape, array=array)
    if array.dtype.kind in "biuf":
        return Contents(array.shape, array=array)
    if array.dtype.kind in "USV":
        raise ValueError(
            f"{argument} is a NumPy array of dtype {array.dtype}, in which numbers cannot be told "
            "from text. Pass a dataframe, a numeric array or an array of dtype object."
        )
    if array.ndim == 2:
        return _open_columns(array.shape, None, list(array.T), argument)
    return Contents(array.shape, columns=[read_column(array.ravel(), argument)])


def _open_columns(
    shape: tuple[int, ...], names: list[Any] | None, series: list[Any], argument: str
) -> Contents:
    columns = [read_column(each, describe(argument, names, j)) for j, each in enumerate(series)]
    return Contents(shape, names, columns=columns)


def stack_floats(columns: Sequence[Array]) -> Array:
    """Return columns as a row-major matrix, in float32 if that is exact for all of them."""
    xp = namespace(columns[0])
    dtype = xp.result_type(*{float_dtype(column) for column in columns})
    if xp is not np:
        columns = [xp.astype(column, dtype, copy=False) for column in columns]
        return contiguous(xp.stack(columns, axis=1))
    matrix = np.empty((len(columns[0]), len(columns)), dtype)
    # Whole columns would drag every row through the cache once for each column.
    step = max(512, _CELLS_PER_BLOCK // len(columns))
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        matrix[rows] = np.array([column[rows] for column in columns], dtype).T
    return matrix
