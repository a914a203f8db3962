"""Finding neighbours under each kind of distance."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from array_api_compat import device

from gpureg.ops.devices import Resident, namespace
from gpureg.ops.portable.boxes import box_order
from gpureg.ops.portable.nearest import (
    Neighbors,
    Rows,
    copy_rows,
    gather,
    index_pays,
    index_rows,
    join,
    nearest_rows,
    search_unindexed,
    smallest_entries,
    unit_rows,
)
from gpureg.ops.portable.tiles import spans, tile_cells
from gpureg.pairwise.frames import typical_row, unit_scale
from gpureg.pairwise.prepared import Prepared
from gpureg.progress import SILENT, Bar
from gpureg.typing import Array


class Search(ABC):
    """The training rows of a KNN model, of which only the `eligible` can be neighbours.

    `points` holds every row, the eligible ones first, and `numbers` their original row numbers.
    """

    def __init__(self, points: Array, numbers: Array, eligible: int) -> None:
        self.stored = Resident((points, numbers, eligible))
        self.eligible = eligible

    @abstractmethod
    def _nearest(self, queries: Array, k: int) -> Neighbors:
        """Find the neighbours of queries that are in the same form as the stored points."""

    def _to_points(self, X: Array) -> Array:
        return X

    def _expect(self, like: Array, count: int) -> None:  # noqa: B027 (optional)
        """Get ready for `count` more queries, on the device of `like`."""

    def neighbors(
        self, X: Array, k: int, targets: int = 1, bar: Bar = SILENT
    ) -> Iterator[Neighbors]:
        """Yield the neighbours of batches of queries, leaving memory to gather their targets."""
        self._expect(X, X.shape[0])
        for start, stop in spans(X.shape[0], min(tile_cells(X) // (k * targets), bar.piece)):
            yield self._nearest(self._to_points(X[start:stop, :]), k)
            bar.advance(stop - start)

    def own_neighbors(
        self, k: int, targets: int = 1, bar: Bar = SILENT
    ) -> Iterator[tuple[Array, Neighbors]]:
        """Yield batches of training row numbers, with each row's neighbours other than itself."""
        self._expect(self.stored.arrays[0], self.eligible)
        points, numbers, _ = self.stored.arrays
        xp = namespace(points)
        length = min(tile_cells(points) // ((k + 1) * targets), bar.piece)
        for start, stop in spans(points.shape[0], length):
            found, own = self._nearest(points[start:stop, :], k + 1), numbers[start:stop]
            # With more than k copies of lower number, a row is not among its own k + 1 nearest.
            is_own = xp.astype(found.numbers[:, :k] == own[:, None], xp.int64)
            passed = xp.cumulative_sum(is_own, axis=1) > 0
            yield own, Neighbors(*(xp.where(passed, part[:, 1:], part[:, :k]) for part in found))
            bar.advance(stop - start)


class MinkowskiSearch(Search):
    """Search by the Minkowski distance of order p. `skip` and `box_rows` affect only speed.

    Unless `skip` decides, the rows are indexed only once searching without an index has cost about
    as much as that will. So neither a few queries nor many cost much more than they must.
    """

    def __init__(
        self, X: Array, weights: Array | None, p: float, skip: bool | None, box_rows: int
    ) -> None:
        super().__init__(X, *_eligible_first(X, weights))
        self.p, self.skip, self._box_rows = p, skip, 1 << (box_rows - 1).bit_length()
        self._calls = self._queries = 0
        self._lock = threading.Lock()
        self._index: Prepared | None = None
        _, numbers, eligible = self.stored.arrays
        order = None if eligible == X.shape[0] else numbers
        is_indexed = skip is not None or index_pays(X, X.shape, 0, 0)
        if is_indexed and skip is not False:
            numbers = order = self._boxed(X if order is None else copy_rows(X, order), order)
        self.stored = Resident((copy_rows(X, order), numbers, eligible))
        if is_indexed:
            self._index = Prepared(self.stored, _index)
            self._index.beside(X)

    def _boxed(self, points: Array, numbers: Array | None) -> Array:
        """Return `numbers`, or the places of `points`, with the eligible ones in box order."""
        xp, order = namespace(points), box_order(points[: self.eligible, :], self._box_rows)
        if self.eligible < points.shape[0]:
            rest = xp.arange(self.eligible, points.shape[0], device=device(points))
            order = xp.concat([order, rest])
        return order if numbers is None else xp.take(numbers, order)

    def _expect(self, like: Array, count: int) -> None:
        if self._index is not None:
            return
        with self._lock:
            self._calls, self._queries = self._calls + 1, self._queries + count
            points, numbers, eligible = self.stored.arrays
            if self._index is None and index_pays(like, points.shape, self._calls, self._queries):
                order = self._boxed(points, None)
                self.stored = Resident((copy_rows(points, order), gather(numbers, order), eligible))
                del points, numbers  # Their memory serves the index.
                index = Prepared(self.stored, _index)
                index.beside(like)
                self._index = index

    def _nearest(self, queries: Array, k: int) -> Neighbors:
        if self._index is None:
            return search_unindexed(queries, _rows(self.stored.beside(queries)), k, self.p)
        return nearest_rows(queries, self._index.beside(queries), k, self.p, self.skip)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_calls": 0, "_queries": 0, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


class CosineSearch(MinkowskiSearch):
    """Search by 1 - cos, which is half the squared distance between rows scaled to length 1.

    A row of zeros is at distance 1 from everything. It becomes a unit step along an extra axis.
    """

    def __init__(self, X: Array, weights: Array | None, skip: bool | None, box_rows: int) -> None:
        super().__init__(self._to_points(X), weights, 2.0, skip, box_rows)
        numbers, eligible = _eligible_first(X, weights)
        self._in_row_order = Resident(numbers[:eligible])

    def _to_points(self, X: Array) -> Array:
        return unit_rows(X)

    def _nearest(self, queries: Array, k: int) -> Neighbors:
        xp = namespace(queries)
        distances, numbers = super()._nearest(queries, k)
        is_zero = queries[:, -1:] > 0
        return Neighbors(
            xp.where(is_zero, 1.0, xp.minimum(distances * distances / 2, 2.0)),
            xp.where(is_zero, self._in_row_order.beside(queries)[:k], numbers),
        )


class PrecomputedSearch(Search):
    """Search where each query is its row of distances to the training rows."""

    def __init__(self, X: Array, weights: Array | None) -> None:
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed distance matrix must be square, got shape {X.shape}.")
        numbers, eligible = _eligible_first(X, weights)
        super().__init__(namespace(X).take(self._to_points(X), numbers, axis=0), numbers, eligible)
        self._columns = Resident(numbers[:eligible])

    def _to_points(self, X: Array) -> Array:
        if namespace(X).min(X) < 0:
            raise ValueError("Negative values in data: precomputed distances must be at least 0.")
        return X

    def _nearest(self, queries: Array, k: int) -> Neighbors:
        if self.eligible == queries.shape[1]:
            return smallest_entries(queries, k)
        xp, columns = namespace(queries), self._columns.beside(queries)
        batches = spans(queries.shape[0], tile_cells(queries) // self.eligible)
        found = join(
            [smallest_entries(xp.take(queries[a:b, :], columns, axis=1), k) for a, b in batches]
        )
        return found._replace(numbers=gather(columns, found.numbers))


def _eligible_first(X: Array, weights: Array | None) -> tuple[Array, int]:
    """Return the row numbers with those of weight 0 last, and how many others there are."""
    xp = namespace(X)
    if weights is None:
        return xp.arange(X.shape[0], device=device(X)), X.shape[0]
    order = xp.argsort(xp.astype(weights == 0, xp.int8), stable=True)
    return order, int(xp.count_nonzero(weights))


def _rows(stored: tuple[Array, Array, int]) -> Rows:
    points, numbers, eligible = stored
    points = points[:eligible, :]
    centre = typical_row(points)
    return Rows(points, numbers[:eligible], centre, unit_scale(points, centre))


def _index(stored: tuple[Array, Array, int]) -> Any:
    rows = _rows(stored)
    return index_rows(rows.points, rows)
