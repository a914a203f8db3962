"""Moves the user's data to a device."""

from typing import Any

from gpureg.inputs.columns import to_floats
from gpureg.inputs.containers import open_container
from gpureg.inputs.device_table import DeviceTable
from gpureg.ops.devices import contiguous, namespace, to_place_of
from gpureg.typing import Array, Namespace


def to_device(data: Any, xp: Namespace) -> Any:
    """Put a dataframe, a series or an array on the current device of `xp`, such as `cupy`.

    A dataframe becomes a `DeviceTable`, which keeps its column names, categories, dates and gaps,
    and gives the same model. A numeric series, list or array becomes an array of `xp`.
    """
    if not hasattr(xp, "asarray"):
        raise TypeError(f"xp must be an array library, such as the module cupy, got {xp!r}.")
    contents, like = open_container(data, "data"), xp.asarray([0])

    def move(array: Array) -> Array:
        # Devices lack some of NumPy's widths of float.
        if namespace(array).isdtype(array.dtype, "real floating"):
            array = to_floats(array)
        return contiguous(to_place_of(array, like))

    contents = contents.map_rows(move)
    if contents.array is not None and contents.names is None:
        return contents.array
    if len(contents.shape) == 2:
        return DeviceTable(contents)
    column = contents.columns[0]
    if column.kind not in ("numbers", "only nulls"):
        raise ValueError(f"data holds {column.kind}, which only a column of a dataframe can keep.")
    return namespace(like).reshape(column.numbers(), contents.shape)
