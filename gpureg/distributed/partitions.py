"""A collection's blocks of rows, and the rows of y or of weights that go with each."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from gpureg.distributed.tasks import task
from gpureg.inputs.containers import is_dask
from gpureg.inputs.rows import is_per_row
from gpureg.ops.devices import namespace

Compute = Callable[[Sequence[Delayed]], Sequence[Any]]


def blocks_of(data: Any, name: str) -> list[Delayed]:
    """Return the blocks of whole rows."""
    if isinstance(data, da.Array) and data.ndim:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    elif not hasattr(type(data), "map_partitions") or not hasattr(type(data), "index"):
        raise TypeError(
            f"{name} must be a Dask array, dataframe or series with rows, got "
            f"{type(data).__name__}."
        )
    # Optimised apart, an X and a y of one shuffled frame would each get a shuffle of their own,
    # and with it their own order of rows.
    blocks = data.to_delayed(optimize_graph=False)
    return blocks if isinstance(blocks, list) else blocks.ravel().tolist()


def known_sizes(data: Any) -> list[int] | None:
    """Return the rows in each block, if that takes no computing."""
    is_known = isinstance(data, da.Array) and data.ndim and not math.isnan(data.shape[0])
    return list(data.chunks[0]) if is_known else None


def sizes_of(data: Any, name: str, compute: Compute) -> list[int]:
    """Return the rows in each block."""
    return known_sizes(data) or list(compute([task(len, b) for b in blocks_of(data, name)]))


def aligned(
    values: Any, name: str, blocks: list[Delayed], sizes: list[int], compute: Compute
) -> list[Any]:
    """Return the entries of `values` that stand at the positions of each block of X."""
    if not is_per_row(values):
        return [values] * len(blocks)
    edges = [0, *accumulate(sizes)]
    own_sizes = sizes_of(values, name, compute) if is_dask(values) else [len(values)]
    if sum(own_sizes) != edges[-1]:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {edges[-1]} rows, but {name} has "
            f"{sum(own_sizes)}."
        )
    if not is_dask(values):
        pieces = [_slice(values, slice(*span)) for span in pairwise(edges)]
        if not hasattr(values, "iloc"):
            return pieces
        # `from_pandas` sorts X by its index, so labels in memory need checking too.
        return [task(_whole, name, *pair) for pair in zip(blocks, pieces, strict=True)]
    own, own_edges = blocks_of(values, name), np.array([0, *accumulate(own_sizes)])
    joined = []
    for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
        lows, highs = np.maximum(own_edges[:-1], start), np.minimum(own_edges[1:], stop)
        met = np.flatnonzero(lows < highs)
        spans = [slice(int(lows[j] - own_edges[j]), int(highs[j] - own_edges[j])) for j in met]
        joined.append(task(_join, name, block, [own[j] for j in met], spans) if spans else None)
    return joined


def require_shared_shuffles(X: Any, others: dict[str, Any]) -> None:
    """Refuse rows that are shuffled apart from those of X, where no labels could show it."""
    for name, values in others.items():
        if is_dask(values) and (isinstance(X, da.Array) or isinstance(values, da.Array)):
            own, of_x = _shuffles(values, name), _shuffles(X, "X")
            if own - of_x and of_x - own:
                raise ValueError(
                    f"X and {name} each come from their own run of a merge or a shuffle, so their "
                    "rows may be in different orders. Pass the dataframe and the series "
                    "themselves, or persist() the frame before you take arrays from it."
                )


def _shuffles(data: Any, name: str) -> set[str]:
    """Name the steps of a collection's graph whose rows land in the order that they arrive."""
    steps = {key[0] for key in blocks_of(data, name)[0].dask if isinstance(key, tuple)}
    return {step for step in steps if step.startswith(("shuffle-transfer", "hash-join-transfer"))}


def zipped(values: Any, name: str, blocks: list[Delayed]) -> list[Delayed]:
    """Pair the blocks of `values` with as many of X, and check them only when computed."""
    pairs = zip(blocks, blocks_of(values, name), strict=True)
    return [task(_whole, name, block, own) for block, own in pairs]


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Say where a bad value is, since the checks count rows from the start of its block."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if type(error) not in (ValueError, TypeError):
            raise
        raise type(error)(f"In partition {number}: {error}") from None


def _slice(block: Any, span: slice) -> Any:
    return getattr(block, "iloc", block)[span]


def _whole(name: str, X: Any, own: Any) -> Any:
    if len(X) != len(own):
        raise ValueError(
            f"A partition of X has {len(X)} rows, but that of {name} has {len(own)}. Give both "
            "the same partitions, or known sizes with to_dask_array(lengths=True)."
        )
    return _join(name, X, [own], [slice(None)])


def _join(name: str, X: Any, blocks: list[Any], spans: list[slice]) -> Any:
    pieces = list(map(_slice, blocks, spans))
    if any(map(np.ma.isMaskedArray, pieces)):
        return np.ma.concatenate(pieces)  # `concat` would drop the masks.
    if not hasattr(pieces[0], "iloc"):
        return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concat(pieces)
    from dask.dataframe.dispatch import concat  # Arrays need no pandas.

    first = 0
    for piece in pieces if hasattr(X, "iloc") else ():
        _require_same_labels(name, X.index[first : first + len(piece)], piece.index)
        first += len(piece)
    return pieces[0] if len(pieces) == 1 else concat(pieces)


def _require_same_labels(name: str, labels: Any, own: Any) -> None:
    if labels.dtype != own.dtype:  # Dask gives text a dtype of its own.
        labels, own = labels.astype(object), own.astype(object)
    # Even labels that only count each partition's rows must agree. Persisted apart, an X and a y
    # of one merged frame get their own partitions and order, and nothing else shows it.
    if not labels.equals(own):
        raise ValueError(
            f"Rows are paired by position, but X and {name} have different index labels there, so "
            "their rows may be in different orders. Take both from one dataframe, after any "
            f"persist() or from_pandas(). If the positions are right, pass {name}.values."
        )
