"""Arrays whose rows are on the workers, and as much of the array API as a fit needs of them."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from gpureg.ops.devices import namespace, read_only
from gpureg.ops.spread.lineage import Slot
from gpureg.ops.spread.shard import Source, derive
from gpureg.typing import Array

_ROW_BY_ROW = frozenset(
    [
        *("abs", "asarray", "astype", "exp", "isnan", "log", "maximum", "minimum", "ones_like"),
        *("round", "take", "where", "zeros_like"),
    ]
)
_REDUCTIONS = frozenset(["all", "any", "max", "min", "sum"])


class Team(Protocol):
    """The shards of one table. In what they are handed, a `Spread` becomes the shard's part."""

    n_rows: int

    def spare_row_bytes(self) -> float:
        """Return how many more bytes the shards have room to keep for each of their rows."""

    def load(self, source: Source, *metas: Array) -> list["Spread"]:
        """Keep the arrays of the tuple `source(block)`, joined over each shard's blocks."""

    def keep(self, function: Callable[..., Any], *args: Any) -> Slot:
        """Have each shard keep `function(*args)`. This does not wait."""

    def ask(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Return each shard's `function(*args)`, which may change nothing that it keeps."""


class Spread:
    """An array with one axis of rows, of which each shard holds some.

    `meta` is the same array with no rows. `slot` is where the shards keep it, or a function that
    puts it there when first needed. X has a `source` too, which makes it of the table's blocks, so
    that a shard need not hold the whole matrix to get its codes or some of its columns.
    """

    is_spread = True
    device = "cpu"
    __array_ufunc__ = None

    def __init__(
        self, team: Team, meta: Array, slot: Slot | Callable[[], Slot], source: Source | None = None
    ) -> None:
        self.team, self.meta, self._slot, self.source = team, meta, slot, source
        self.dtype, self.ndim, self.axis = meta.dtype, meta.ndim, meta.shape.index(0)
        self.shape = tuple(size or team.n_rows for size in meta.shape)

    @property
    def slot(self) -> Slot:
        if not isinstance(self._slot, Slot):
            self._slot = self._slot()
        return self._slot

    @property
    def T(self) -> "Spread":
        return Spread(self.team, self.meta.T, lambda: self.team.keep(_transposed, self))

    def from_blocks(self, meta: Array, function: Callable[..., Array], *args: Any) -> "Spread":
        """Return `function(self, *args)` made block by block, and loaded if it is ever used."""
        assert self.source is not None
        return from_blocks(self.team, meta, derive(self.source, function, *args))

    def __getitem__(self, key: Any) -> "Spread":
        return row_by_row(operator.getitem, self, key)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return _NAMESPACE

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise TypeError("Rows that are spread over workers do not convert to one array.")

    def __bool__(self) -> bool:
        raise TypeError("Rows that are spread over workers have no one truth value.")


def from_blocks(team: Team, meta: Array, source: Source) -> Spread:
    """Return the array that `source` makes of each block, to be loaded if it is ever used."""
    return Spread(team, meta, lambda: team.load(derive(source, _alone), meta)[0].slot, source)


def row_by_row(function: Callable[..., Array], *args: Any) -> Spread:
    """Apply a function that treats each row by itself, to arguments of which some are spread."""
    team = next(arg.team for arg in args if isinstance(arg, Spread))
    meta = function(*(arg.meta if isinstance(arg, Spread) else arg for arg in args))
    return Spread(team, meta, team.keep(function, *args))


def _alone(array: Array) -> tuple[Array]:
    return (array,)


def _transposed(array: Array) -> Array:
    return read_only(array).T


def _call(name: str, options: dict[str, Any], *args: Any) -> Array:
    like = next(arg for arg in args if getattr(arg, "ndim", 0) and not isinstance(arg, type))
    return getattr(namespace(like), name)(*args, **options)


def _apply(name: str, *args: Any, **options: Any) -> Any:
    spread = [arg for arg in args if isinstance(arg, Spread)]
    if not spread:
        return getattr(np, name)(*args, **options)
    call, array = functools.partial(_call, name, options), spread[0]
    if name in _ROW_BY_ROW and not (name == "take" and array is args[0]):
        return row_by_row(call, *args)
    is_exact = name != "sum" or array.dtype.kind != "f"
    if name in _REDUCTIONS and is_exact and options.get("axis") in (None, array.axis):
        return getattr(np, name)(np.stack(array.team.ask(call, array)), axis=0)
    raise TypeError(f"{name} is not defined in this way on rows that are spread over workers.")


class _Namespace:
    """NumPy, but for the functions that are handed a `Spread`."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if callable(found) and not isinstance(found, type):
            found = functools.partial(_apply, name)
        setattr(self, name, found)
        return found


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Spread]:
    return lambda *args: row_by_row(function, *(args[::-1] if reflected else args))


for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or"):
    setattr(Spread, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(Spread, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Spread, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))

_NAMESPACE = _Namespace()
