"""A fitted model's arrays in the layout that a device's kernels want."""

from collections.abc import Callable
from typing import Any

from gpureg.ops.devices import Resident, place_of
from gpureg.typing import Array


class Prepared:
    """Calls `prepare` on the arrays once for each device. Only the arrays go into a pickle."""

    def __init__(self, source: Resident[Any], prepare: Callable[[Any], Any]) -> None:
        self._source = source
        self._prepare = prepare
        self._layouts: dict[str, Any] = {}

    def beside(self, like: Array) -> Any:
        """Return the layout for the device of `like`."""
        place = place_of(like)
        if place not in self._layouts:
            self._layouts[place] = self._prepare(self._source.beside(like))
        return self._layouts[place]

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._source, self._prepare)
