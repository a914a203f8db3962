"""Reading a document's fields, none of which can be trusted."""

import math
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from gpureg.saving import values
from gpureg.saving.archive import Archive
from gpureg.typing import Array

Document = dict[str, Any]
INT32_MAX = 2**31 - 1


class Field:
    """A value in the document. Each method returns it as one type, or names it in a ValueError."""

    def __init__(self, value: Any, archive: Archive, path: str = "") -> None:
        self._value, self._archive, self._path = value, archive, path

    def __getitem__(self, name: str) -> "Field":
        """Return a field of this object. One that is absent is null."""
        self._expect(isinstance(self._value, dict), "an object")
        return Field(self._value.get(name), self._archive, f"{self._path}.{name}".lstrip("."))

    @property
    def is_null(self) -> bool:
        return self._value is None

    def require(self, condition: Any, complaint: str) -> None:
        """Raise unless the condition holds. The complaint follows the field's name."""
        if not condition:
            raise ValueError(f"{self._path or 'its document'} {complaint}")

    def names(self) -> list[str]:
        self._expect(isinstance(self._value, dict), "an object")
        return list(self._value)

    def items(self, size: int | None = None) -> list["Field"]:
        return [
            Field(item, self._archive, f"{self._path}[{i}]")
            for i, item in enumerate(self._list(size))
        ]

    def texts(self) -> list[str]:
        self._expect(set(map(type, self._list(None))) <= {str}, "a list of strings")
        return self._value

    def choice(self, options: Collection[str]) -> str:
        is_known = isinstance(self._value, str) and self._value in options
        self._expect(is_known, f"one of {', '.join(options)}")
        return self._value

    def flag(self) -> bool:
        self._expect(isinstance(self._value, bool), "true or false")
        return self._value

    def integer(self, low: int, high: int = 2**63 - 1) -> int:
        is_integer = type(self._value) is int
        self._expect(is_integer and low <= self._value <= high, f"an integer from {low} to {high}")
        return self._value

    def number(self, low: float = -math.inf) -> float:
        is_number = type(self._value) is float or (
            type(self._value) is int and abs(self._value) < 2**63
        )
        is_valid = is_number and math.isfinite(self._value) and self._value >= low
        self._expect(is_valid, "a finite number" + (f" from {low:g}" if low > -math.inf else ""))
        return float(self._value)

    def value(self) -> Any:
        """Return any Python value that `values.encode` takes."""
        try:
            return values.decode(self._value)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise ValueError(f"{self._path} is malformed ({error})") from None

    def array(self, dtypes: str, *shape: int | None) -> Array:
        """Return an array of one of these dtypes, and of this shape, where None is any size."""
        name = self._value.get("npy") if isinstance(self._value, dict) else None
        self._expect(isinstance(name, str), "an array")
        array = self._archive.array(str(name))
        if array.dtype not in map(np.dtype, dtypes.split()):
            self.require(False, f"must be {' or '.join(dtypes.split())}, but is {array.dtype}")
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        wanted = str(shape).replace("None", "any")
        self.require(fits, f"must have shape {wanted}, but has {array.shape}")
        return array

    def finite(self, *shape: int | None, dtypes: str = "float64") -> Array:
        """Return an array of floats with no NaN or infinity."""
        array = self.array(dtypes, *shape)
        extremes = array.min(initial=0), array.max(initial=0)
        self.require(all(map(math.isfinite, extremes)), "holds NaN or infinity")
        return array

    def integers(self, dtypes: str, low: int, high: int, *shape: int | None) -> Array:
        """Return an array of integers from `low` to `high`."""
        array = self.array(dtypes, *shape)
        is_within = array.size == 0 or (low <= int(array.min()) and int(array.max()) <= high)
        self.require(is_within, f"holds a number outside {low} to {high}")
        return array

    def _list(self, size: int | None) -> list[Any]:
        self._expect(isinstance(self._value, list), "a list")
        held = len(self._value)
        self.require(size in (None, held), f"must have {size} entries, but has {held}")
        return self._value

    def _expect(self, condition: bool, wanted: str) -> None:
        if not condition:
            found = "missing" if self.is_null else reprlib.repr(self._value)
            self.require(False, f"must be {wanted}, but is {found}")
