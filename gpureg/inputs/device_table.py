"""A table whose rows are on a device, while its column names and categories stay on the host."""

from typing import Any

import numpy as np
from array_api_compat import device

from gpureg.inputs.contents import Contents
from gpureg.ops.devices import current_device, is_device_array, namespace, place_of, to_place_of
from gpureg.typing import Array, Namespace


class DeviceTable:
    """What `gpureg.to_device` makes of a dataframe.

    Every estimator takes it as X. `table[rows]` selects rows by a slice, their numbers or a mask,
    which is all that scikit-learn's cross-validation needs.
    """

    ndim = 2

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, columns)."""
        return self._contents.shape

    @property
    def columns(self) -> list[Any] | None:
        """The names of the columns, if they have any."""
        names = self._contents.names
        return None if names is None else list(names)

    @property
    def device(self) -> Any:
        """The device that holds the rows."""
        return device(self._contents.like)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        where = place_of(self._contents.like)
        return f"<DeviceTable of {len(self)} rows and {self.shape[1]} columns on {where}>"

    def __getitem__(self, rows: Any) -> "DeviceTable":
        if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is ...:
            rows = rows[0]
        contents, xp = self._contents, namespace(self._contents.like)
        with current_device(contents.like):
            numbers = self._row_numbers(rows)
            taken = contents.map_rows(lambda array: xp.take(array, numbers, axis=0))
            columns = [column.without_unused_levels() for column in taken.columns]
        return DeviceTable(taken._replace(shape=(numbers.shape[0], self.shape[1]), columns=columns))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise TypeError(
            "A DeviceTable is for gpureg's estimators, and does not convert to an array. "
            "Transform the dataframe before gpureg.to_device."
        )

    # Under `array_api_dispatch`, scikit-learn asks for the namespace and calls its `take`, which
    # in CuPy and NumPy calls this one.
    def __array_namespace__(self, api_version: str | None = None) -> Namespace:
        return namespace(self._contents.like)

    def take(
        self, indices: Any, axis: int = 0, out: None = None, mode: str = "raise"
    ) -> "DeviceTable":
        """Return `self[indices]`."""
        if (axis, out, mode) != (0, None, "raise"):
            raise ValueError("A DeviceTable only takes rows, into a new table.")
        return self[indices]

    def _row_numbers(self, rows: Any) -> Array:
        like, size = self._contents.like, len(self)
        xp = namespace(like)
        if isinstance(rows, slice):
            return xp.arange(*rows.indices(size), dtype=xp.int64, device=self.device)
        if not is_device_array(rows):
            rows = np.asarray(rows, np.int64 if np.size(rows) == 0 else None)
        if rows.ndim != 1 or not namespace(rows).isdtype(rows.dtype, ("bool", "integral")):
            raise TypeError(
                "A DeviceTable selects rows only: by a slice, a list of their numbers or a mask. "
                "Select columns before gpureg.to_device."
            )
        rows = to_place_of(rows, like)
        if rows.dtype == xp.bool:
            if rows.shape[0] != size:
                raise IndexError(f"The mask has {rows.shape[0]} entries, for {size} rows.")
            return xp.nonzero(rows)[0]
        rows = xp.astype(rows, xp.int64, copy=False)
        # CuPy would wrap them around.
        if xp.any((rows < -size) | (rows >= size)):
            raise IndexError(f"A row number is out of range for {size} rows.")
        return rows
