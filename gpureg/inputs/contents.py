"""What a container holds, once it is opened."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import device

from gpureg.inputs.columns import Column
from gpureg.ops.devices import namespace
from gpureg.typing import Array


class Contents(NamedTuple):
    """What a container holds: `array` if it is numeric with one dtype, and else `columns`."""

    shape: tuple[int, ...]
    names: list[Any] | None = None
    array: Array | None = None
    columns: Sequence[Column] = ()

    @property
    def like(self) -> Array:
        """An array on the device of the rows."""
        if self.array is not None:
            return self.array
        if not self.columns:
            return np.empty(0)
        first = self.columns[0]
        return first.values if first.codes is None else first.codes

    def nulls(self) -> Array:
        """Return a column of NaN, beside the rows."""
        xp, size = (
            namespace(self.like),
            math.prod(self.shape) // (len(self.columns) or self.shape[1]),
        )
        return xp.full(size, xp.nan, dtype=xp.float32, device=device(self.like))

    def map_rows(self, function: Callable[[Array], Array]) -> "Contents":
        """Apply `function` to every array that has an entry for each row."""
        if self.array is not None:
            return self._replace(array=function(self.array))
        return self._replace(columns=[column.map_rows(function) for column in self.columns])


def describe(argument: str, names: Sequence[Any] | None, index: int) -> str:
    """Name a column for an error message."""
    return f"Column {index if names is None else names[index]!r} of {argument}"
