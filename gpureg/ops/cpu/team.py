"""Running a short kernel in parts, on helpers that wait for work without sleeping.

Waking a thread and handing it the GIL can take as long as one level of a tree. So a helper stays in
a kernel for a while, and watches a board where other kernels post their parts. The caller takes
parts too, and so never waits for a helper that has not come.
"""

import operator
from collections.abc import Callable
from concurrent.futures import Future
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpureg.ops import threads
from gpureg.ops.cpu.compiler import inline, kernel, subroutine
from gpureg.ops.cpu.intrinsics import advance, pointer
from gpureg.ops.devices import map_arrays
from gpureg.typing import Array

_UNCLAIMED, _UNFINISHED, _FUNCTION, _ARGUMENTS = range(4)
_PATIENCE = 2**15  # pauses, or about a millisecond
# A part can be this much shorter than a task that is worth waking a thread for.
_CHEAPER = 4
_NO_BOARD = np.zeros(0, np.int64)
_PART = (types.int64, types.int64)  # the address of the arguments, and the part's number


def part_count(steps: float) -> int:
    """Return how many parts work of about `steps` simple loop steps deserves."""
    return threads.thread_count(_CHEAPER * steps)


def in_parts(function: Callable[..., None], **options: Any) -> Any:
    """Compile `function(*args, part, parts)` for `run_parts`."""
    scope = globals() | {"_work": subroutine(function, **options)}
    entry = FunctionType(_enter.__code__, scope, function.__name__)
    entry.__module__, entry.__qualname__ = function.__module__, function.__qualname__
    return kernel(entry)


def run_parts(function: Any, parts: int, *args: Any) -> None:
    """Do each part of an `in_parts` function, side by side."""
    threads.stop_if_abandoned()
    board = _NO_BOARD
    if parts > 1:
        board, helpers = threads.kept_scratch("team", None, _new_team)
        helpers[:] = [helper for helper in helpers if not helper.done()]
        for _ in range(parts - 1 - len(helpers)):
            helpers.append(threads.start(_help, board, threads.MAPS_BEGUN))
    function(board, parts, args)


def _new_team() -> tuple[Array, list[Future[None]]]:
    return np.zeros(16, np.int64), []


def run_shared(function: Any, steps: float, *args: Any) -> None:
    """Run a function in as many parts as its `steps` of work deserve."""
    run_parts(function, part_count(steps), *args)


def scratch_for(parts: int, allocate: Callable[..., Any], *sizes: int) -> Any:
    """Return the arrays of `allocate(*sizes)` with a leading axis of parts: see `own_part`."""

    def for_each() -> Any:
        return map_arrays(lambda one: np.empty((parts, *one.shape), one.dtype), allocate(*sizes))

    return threads.kept_scratch(f"{allocate.__name__} {parts}", sizes, for_each)


@intrinsic
def own_part(context: Any, scratch: Any, part: Any) -> Any:
    """Index every array in nested tuples by `part`."""

    def result(kind: Any) -> Any:
        if isinstance(kind, types.Array):
            return kind.copy(ndim=kind.ndim - 1)
        named = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types([result(item) for item in kind], named)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def index(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                getitem = context.get_function(operator.getitem, result(kind)(kind, types.intp))
                return getitem(builder, [value, args[1]])
            items = map(index, kind, cgutils.unpack_tuple(builder, value))
            return context.make_tuple(builder, result(kind), list(items))

        return index(scratch, args[0])

    return result(scratch)(scratch, types.intp), generate


_work: Any = None  # Each copy of `_enter` has its own.


def _enter(board: Array, parts: int, args: tuple[Any, ...]) -> None:
    function, arguments = _addresses(_work, args, parts)
    if parts == 1:
        _call(function, arguments, 0)
        return
    cells = pointer(board)
    cells[_UNFINISHED], cells[_FUNCTION], cells[_ARGUMENTS] = parts, function, arguments
    _add(advance(cells, _UNCLAIMED), parts)
    while _take_part(cells) or _read(advance(cells, _UNFINISHED)):
        _pause()


@kernel
def _help(board: Array, maps_begun: Array) -> None:
    """Take parts until none has come for a while, or `parallel_map` needs the cores."""
    idle, seen = 0, _read(pointer(maps_begun))
    while idle < _PATIENCE and _read(pointer(maps_begun)) == seen:
        idle = 0 if _take_part(pointer(board)) else idle + 1
        _pause()


@inline
def _take_part(cells: Array) -> bool:
    unclaimed = _read(advance(cells, _UNCLAIMED))
    if unclaimed == 0 or not _replace(advance(cells, _UNCLAIMED), unclaimed, unclaimed - 1):
        return False
    # The job cannot change while one of its parts is unfinished.
    _call(cells[_FUNCTION], cells[_ARGUMENTS], unclaimed - 1)
    _add(advance(cells, _UNFINISHED), -1)
    return True


@intrinsic
def _addresses(context: Any, work: Any, args: Any, parts: Any) -> Any:
    """Return a function that does one part, and its arguments, which last as long as the caller."""
    called = context.resolve_function_type(work, (*args, types.int64, types.int64), {})

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, given[1:]))
        kind = context.call_conv.get_function_type(types.none, _PART)
        function = ir.Function(builder.module, kind, builder.module.get_unique_name("part"))
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        address, part = context.call_conv.get_arguments(function)
        values, count = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(address, stored.type))
        )
        context.get_function(work, called)(
            inner, [*cgutils.unpack_tuple(inner, values), part, count]
        )
        context.call_conv.return_native_none(inner)
        both = [builder.ptrtoint(value, ir.IntType(64)) for value in (function, stored)]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(types.int64, 2)(work, args, types.int64), generate


@intrinsic
def _call(context: Any, function: Any, arguments: Any, part: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, _PART)
        callee = builder.inttoptr(args[0], kind.as_pointer())
        context.call_conv.call_function(builder, callee, types.none, _PART, args[1:])
        return context.get_dummy_value()

    return types.none(types.int64, *_PART), generate


@intrinsic
def _read(context: Any, cell: Any) -> Any:
    return types.int64(cell), lambda _, builder, __, a: builder.load_atomic(a[0], "acquire", 8)


@intrinsic
def _add(context: Any, cell: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", *args, "acq_rel")

    return types.int64(cell, types.int64), generate


@intrinsic
def _replace(context: Any, cell: Any, old: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "acq_rel", "acquire"), 1)

    return types.boolean(cell, types.int64, types.int64), generate


@intrinsic
def _pause(context: Any) -> Any:
    """Leave the core to its other hardware thread for a moment."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if binding.get_process_triple().startswith("x86_64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            pause = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause")
            builder.call(pause, [])
        return context.get_dummy_value()

    return types.none(), generate
