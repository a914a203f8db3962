"""One worker's share of a table, and the steps that it is told to take."""

import functools
import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpureg.ops.devices import (
    current_device,
    map_arrays,
    namespace,
    read_only,
    to_numpy,
    to_place_of,
)
from gpureg.ops.structures import Problem
from gpureg.ops.threads import thread_limit
from gpureg.typing import Array

Source = Callable[[Any], Any]
"""Makes arrays of a block of the table."""

Order = tuple[int, bytes | None]
"""The number of a slot, and the pickled call whose result it keeps, or None to free it."""


@dataclass(frozen=True)
class Kept:
    """Stands, in a call, for what each shard keeps under this number."""

    number: int


STRETCHES = Kept(0)
"""(blocks, 2) int64: each block's first row number in the whole table, and its length."""


def derive(source: Source, function: Callable[..., Any], *args: Any) -> Source:
    """Return the source of `function(source(block), *args)`."""
    return functools.partial(_derived, source, function, args)


def _derived(
    source: Source, function: Callable[..., Any], args: tuple[Any, ...], block: Any
) -> Any:
    array = source(block)
    return function(array, *map_arrays(lambda arg: to_place_of(arg, array), args))


def posed(problem: Problem) -> Problem:
    """Return a problem whose arrays were replaced in the form that kernels are compiled for."""
    return problem._replace(targets=read_only(problem.targets), weights=read_only(problem.weights))


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to all but the tuples, named or not, in nested tuples."""
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)([map_leaves(function, v) for v in value])
    return function(value)


class Shard:
    """Keeps arrays by number, on the device of its blocks."""

    def __init__(self, stretches: Array, threads: int) -> None:
        self._stretches, self._threads = stretches, threads
        self._kept: dict[int, Any] = {}
        self._like: Array = None
        self._filling = threading.Lock()
        self._filled: set[tuple[int, int]] = set()

    def fill(self, number: int, axes: Sequence[int], first: int, pieces: Sequence[Array]) -> None:
        """Copy one block's pieces into the arrays of a slot, from row `first` on."""
        with self._filling, current_device(pieces[0]):
            # A pass that lost a worker is made again, and a late task of the first may still come.
            if (number, first) in self._filled:
                return
            if number not in self._kept:
                self._like = namespace(pieces[0]).empty(0, device=pieces[0].device)
                self._kept[STRETCHES.number] = to_place_of(self._stretches, self._like)
                self._kept[number] = tuple(map(self._allocate, pieces, axes))
            for whole, piece, axis in zip(self._kept[number], pieces, axes, strict=True):
                rows = slice(first, first + piece.shape[axis])
                whole[(*[slice(None)] * axis, rows, ...)] = piece
            self._filled.add((number, first))

    def obey(self, orders: Sequence[Order], question: bytes | None) -> Any:
        """Follow the orders, and then answer with NumPy arrays."""
        for number, call in orders:
            if call is None:
                self._kept.pop(number, None)
            else:
                self._kept[number] = self.evaluate(call)
        return None if question is None else map_arrays(to_numpy, self.evaluate(question))

    def evaluate(self, call: bytes) -> Any:
        """Call a pickled function with its arguments."""
        function, args = pickle.loads(call)
        # The driver finds overflow from the results, as a fit in one process does.
        with thread_limit(self._threads), current_device(self._like), np.errstate(all="ignore"):
            args = map_leaves(self._resolve, args)
            return function(*(posed(arg) if isinstance(arg, Problem) else arg for arg in args))

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, Kept):
            return self._kept[value.number]
        return to_place_of(value, self._like) if isinstance(value, np.ndarray) else value

    def _allocate(self, piece: Array, axis: int) -> Array:
        shape = (*piece.shape[:axis], int(self._stretches[:, 1].sum()), *piece.shape[axis + 1 :])
        return namespace(piece).empty(shape, dtype=piece.dtype, device=piece.device)
