"""Reads a cuDF series into CuPy arrays. Only its distinct categories come to the host."""

from typing import Any

import numpy as np

from gpureg.inputs.columns import Column, Kind, coded, read_column, ticks_to_seconds
from gpureg.ops.devices import namespace
from gpureg.typing import Array


def read_cudf_column(series: Any, label: str) -> Column:
    """Read a cuDF series. `label` names it in errors."""
    dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
    if dtype.name in ("list", "struct"):
        raise TypeError(f"{label} has the nested dtype {dtype}. Give each field its own column.")
    if dtype.name.startswith("decimal"):
        return _numbers(series.astype("float64"), np.dtype(np.float64))
    zoned = getattr(series.dtype, "pyarrow_dtype", dtype)
    if getattr(zoned, "tz", None):
        return _times(series.dt.tz_convert(None), "dates with a time zone", zoned.unit)
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        kind: Kind = "dates" if dtype.kind == "M" else "durations"
        return _times(series, kind, np.datetime_data(dtype)[0])
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _numbers(series, dtype)
    codes, levels = series.factorize()
    return coded(read_column(levels.to_pandas().to_series(), label), codes)


def _numbers(series: Any, dtype: np.dtype[Any]) -> Column:
    if not series.null_count:
        return Column("numbers", _to_cupy(series, dtype))
    values = _to_cupy(series.fillna(dtype.type(0)), dtype)
    return Column("numbers", values, _to_cupy(series.isna(), np.bool_))


def _times(series: Any, kind: Kind, unit: str) -> Column:
    ticks = series.astype("int64").fillna(0).to_cupy()
    seconds = ticks_to_seconds(ticks, unit)
    return Column(kind, namespace(ticks).where(_to_cupy(series.isna(), np.bool_), np.nan, seconds))


def _to_cupy(series: Any, dtype: Any) -> Array:
    """`to_cupy` takes none of pandas' nullable dtypes, which `isna` hands on."""
    return series.astype(dtype, copy=False).to_cupy()
