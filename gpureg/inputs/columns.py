"""Reads one column of any table library into NumPy arrays."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gpureg.ops.devices import namespace, to_numpy, to_place_of
from gpureg.typing import Array

# Each reads as the end of "the column holds ...".
Kind = Literal[
    "numbers", "text", "dates", "dates with a time zone", "durations", "times of day", "only nulls"
]

_NULL_TYPES = {"NoneType", "NAType", "NaTType"}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Column(NamedTuple):
    """A column's rows are `values`, or `values[codes]` if it is a text or category column.

    Dates, durations and times are seconds. A gap is a NaN value, a code of -1, or a True in
    `missing`, which lets integers stay exact. Only the arrays with an entry for each row are ever
    on a device.
    """

    kind: Kind
    values: Array
    missing: Array | None = None
    codes: Array | None = None

    def numbers(self) -> Array:
        """Return one number a row, with NaN for gaps."""
        values = self.values
        if self.missing is not None:
            values = namespace(values).where(self.missing, np.nan, to_floats(values))
        return values if self.codes is None else spread(values, self.codes)

    def is_all_null(self) -> bool:
        """Tell whether no row has a value, in which case the dtype is an accident."""
        if self.codes is not None:
            return bool(self.codes[0] < 0 and namespace(self.codes).max(self.codes) < 0)
        xp, first = namespace(self.values), self.values[0]
        if self.missing is not None:
            return bool(xp.all(self.missing))
        return bool(first != first and xp.all(xp.isnan(self.values)))

    def map_rows(self, function: Callable[[Array], Array]) -> "Column":
        """Apply `function` to every array that has an entry for each row."""
        if self.codes is not None:
            return self._replace(codes=function(self.codes))
        missing = None if self.missing is None else function(self.missing)
        return self._replace(values=function(self.values), missing=missing)

    def without_unused_levels(self) -> "Column":
        """Drop the levels that no row has, as reading these rows afresh would."""
        if self.codes is None:
            return self
        used = np.sort(to_numpy(namespace(self.codes).unique_values(self.codes)))
        used = used[used >= 0]
        if used.size == self.values.size:
            return self
        renumbered = np.full(self.values.size + 1, -1)
        renumbered[used] = np.arange(used.size)
        missing = None if self.missing is None else self.missing[used]
        return Column(self.kind, self.values[used], missing, _look_up(renumbered, self.codes))


def spread(per_level: Array, codes: Array) -> Array:
    """Return `per_level[codes]`, with NaN where the code is -1."""
    return _look_up(np.append(per_level, np.float32(np.nan)), codes)


def _look_up(table: Array, codes: Array) -> Array:
    """Return `table[codes]` beside the codes. A code of -1 takes the last entry."""
    return namespace(codes).take(to_place_of(table, codes), codes)


def to_floats(array: Array, *, copy: bool = False) -> Array:
    """Convert to float32 where the dtype guarantees that to be exact, and else to float64."""
    if isinstance(array, np.ndarray):
        return array.astype(float_dtype(array), copy=copy)
    return namespace(array).astype(array, float_dtype(array), copy=copy)


def float_dtype(array: Array) -> Any:
    """Return the dtype that `to_floats` gives."""
    xp = namespace(array)
    if xp is np:
        return np.float32 if array.itemsize <= (4 if array.dtype.kind == "f" else 2) else np.float64
    narrow = array.dtype in (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
    return xp.float32 if narrow else xp.float64


def read_column(series: Any, label: str) -> Column:
    """Read a 1D NumPy array or a pandas, Polars or Arrow series. `label` names it in errors."""
    if isinstance(series, np.ndarray):
        return _from_numpy(series, label)
    if not isinstance(series, nw.Series) and nw.dependencies.is_pandas_series(series):
        return _from_pandas(series, label)
    return _from_narwhals(nw.from_native(series, series_only=True), label)


def _from_numpy(values: Array, label: str) -> Column:
    if values.dtype.kind in "biuf":
        return Column("numbers", values)
    if values.dtype.kind in "Mm":
        return Column("dates" if values.dtype.kind == "M" else "durations", _seconds(values))
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} has dtype {values.dtype}.")
    return _from_objects(values.tolist(), label)


def _from_pandas(series: Any, label: str) -> Column:
    """Read pandas directly: narwhals has no view of object columns, nor of category codes."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(series.to_numpy(), label)
    if hasattr(dtype, "pyarrow_dtype"):
        return read_column(series.array.__arrow_array__(), label)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype.numpy_dtype, na_value=0)
        return Column("numbers", values, series.array.isna())
    if hasattr(dtype, "tz"):
        return Column("dates with a time zone", _seconds(series.array.tz_convert(None).to_numpy()))
    if dtype.name.startswith("period"):
        return _from_numpy(series.array.to_timestamp().to_numpy(), label)
    if dtype.name in ("category", "str", "string") or dtype.name.startswith("interval"):
        codes, levels = series.array.factorize()
        return coded(_from_numpy(np.asarray(levels), label), codes)
    values = series.to_numpy()
    if str in map(type, values[:100]):
        codes, levels = series.factorize()
        return coded(_from_numpy(np.asarray(levels), label), codes)
    return _from_numpy(values, label)


def _from_narwhals(series: Any, label: str) -> Column:
    dtype, native = series.dtype, series.to_native()
    is_polars = series.implementation.is_polars()
    if dtype.is_nested():
        raise TypeError(f"{label} has the nested dtype {dtype}. Give each field its own column.")
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _coded_by_polars(native) if is_polars else _coded_by_arrow(native, label)
    if dtype in (nw.Int128, nw.UInt128):
        return _from_objects(series.to_list(), label)
    if dtype == nw.Time:
        ticks = native.to_physical() if is_polars else native.cast("time64[ns]").cast("int64")
        return Column("times of day", ticks.to_numpy() / 1e9)
    if dtype == nw.Boolean:
        series = series.cast(nw.UInt8)
    elif dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    if series.null_count() and series.dtype.is_integer():
        return Column("numbers", series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    column = _from_numpy(series.to_numpy(), label)
    if dtype == nw.Datetime and dtype.time_zone is not None:
        return column._replace(kind="dates with a time zone")
    return column


def _coded_by_polars(series: Any) -> Column:
    polars = nw.dependencies.get_polars()
    levels = series.unique().drop_nulls().cast(polars.String)
    codes = series.cast(polars.Enum(levels)).to_physical().cast(polars.Int32).fill_null(-1)
    return Column("text", levels.to_numpy(), codes=codes.to_numpy())


def _coded_by_arrow(chunks: Any, label: str) -> Column:
    encoded = chunks.dictionary_encode().combine_chunks()
    # A slice of a table keeps the whole table's dictionary.
    used = encoded.indices.dictionary_encode()
    dictionary = encoded.dictionary
    if str(dictionary.type) == "string_view":  # Arrow cannot take from views.
        dictionary = dictionary.cast("large_string")
    levels = nw.dependencies.get_pyarrow().chunked_array([dictionary.take(used.dictionary)])
    codes = used.indices.fill_null(-1).to_numpy()
    if str(levels.type) in ("string", "large_string"):
        return coded(_from_objects(levels.to_pylist(), label), codes)
    return coded(read_column(levels, label), codes)


def coded(levels: Column, codes: Array) -> Column:
    """Return the column whose rows are `levels[codes]`."""
    # Levels that repeat or are null were coded in turn.
    if levels.codes is not None and not np.array_equal(levels.codes, np.arange(levels.codes.size)):
        codes = _look_up(np.append(levels.codes, -1), codes)
    return levels._replace(codes=codes)


def _from_objects(objects: list[Any], label: str) -> Column:
    types = set(map(type, objects))
    if types == {float}:
        return Column("numbers", np.array(objects))
    present, missing = objects, np.zeros(len(objects), bool)
    if types - {str, int, bool}:
        nulls = {each for each in types if each.__name__ in _NULL_TYPES}
        gaps = [type(value) in nulls or (value != value) is True for value in objects]
        present = [value for value, gap in zip(objects, gaps, strict=True) if not gap]
        missing, types = np.array(gaps), set(map(type, present))
    if not present:
        return Column("only nulls", np.full(len(objects), np.nan, np.float32))

    found = {_kind_of_type(each) for each in types}
    kind = found.pop()
    if found or kind is None:
        names = ", ".join(sorted(each.__name__ for each in types))
        raise TypeError(
            f"{label} holds values of type {names}. Within a column, the argument must be all "
            "strings, all numbers, or all dates or times. Use None or NaN for gaps."
        )
    if kind == "text":
        texts = present if types == {str} else list(map(str, present))
        index = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        codes = np.full(len(objects), -1)
        codes[~missing] = np.fromiter(map(index.__getitem__, texts), int, len(texts))
        return Column(kind, np.array(list(index), object), codes=codes)
    if kind == "numbers":
        whole = all(issubclass(each, Integral | np.bool_) for each in types)
        numbers = np.array(present, None if whole else np.float64)
        numbers = numbers.astype(np.float64) if numbers.dtype == object else numbers
    else:
        zoned = {getattr(value, "tzinfo", None) is not None for value in present}
        if len(zoned) > 1:
            raise ValueError(f"{label} mixes values with and without a time zone.")
        kind = "dates with a time zone" if kind == "dates" and zoned.pop() else kind
        numbers = np.array([_seconds_of_object(value) for value in present])
    values = np.zeros(len(objects), numbers.dtype)
    values[~missing] = numbers
    return Column(kind, values, missing if missing.any() else None)


def _kind_of_type(cls: type) -> Kind | None:
    if issubclass(cls, str) or cls.__name__ == "Interval":  # pandas.cut makes intervals.
        return "text"
    if issubclass(cls, dt.date | np.datetime64) or cls.__name__ == "Period":
        return "dates"
    if issubclass(cls, dt.timedelta | np.timedelta64):
        return "durations"
    if issubclass(cls, dt.time):
        return "times of day"
    return "numbers" if issubclass(cls, Real | Decimal | np.bool_) else None


def _seconds_of_object(value: Any) -> float:
    if isinstance(value, dt.time):
        whole = 3600 * value.hour + 60 * value.minute + value.second
        return (whole * 10**6 + value.microsecond) / 1e6
    value = getattr(value, "start_time", value)
    if hasattr(value, "asm8"):  # pandas' scalars, which keep nanoseconds and are in UTC there.
        value = value.asm8
    elif getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    scalar = np.timedelta64 if isinstance(value, dt.timedelta | np.timedelta64) else np.datetime64
    return float(_seconds(np.array([scalar(value)]))[0])


def _seconds(values: Array) -> Array:
    """Return seconds, since 1970 for dates. Every unit gives one instant the same float."""
    unit = np.datetime_data(values.dtype)[0]
    unit = unit if unit in _TICKS_PER_SECOND else "s"
    ticks = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    seconds = ticks_to_seconds(ticks, unit)
    seconds[np.isnat(values)] = np.nan
    return seconds


def ticks_to_seconds(ticks: Array, unit: str) -> Array:
    """Convert int64 counts of "s", "ms", "us" or "ns" to float64 seconds."""
    per_second = _TICKS_PER_SECOND[unit]
    whole = ticks // per_second
    return whole + (ticks - whole * per_second) / per_second
