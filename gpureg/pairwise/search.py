"""Finding neighbours under each kind of distance."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from array_api_compat import device

from gpureg.ops.devices import Resident, namespace
from gpureg.ops.portable.boxes import box_order
from gpureg.ops.portable.nearest import (
    Neighbors,
    Rows,
    gather,
    index_rows,
    join,
    nearest_rows,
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

    def neighbors(
        self, X: Array, k: int, targets: int = 1, bar: Bar = SILENT
    ) -> Iterator[Neighbors]:
        """Yield the neighbours of batches of queries, leaving memory to gather their targets."""
        for start, stop in spans(X.shape[0], min(tile_cells(X) // (k * targets), bar.piece)):
            yield self._nearest(self._to_points(X[start:stop, :]), k)
            bar.advance(stop - start)

    def own_neighbors(
        self, k: int, targets: int = 1, bar: Bar = SILENT
    ) -> Iterator[tuple[Array, Neighbors]]:
        """Yield batches of training row numbers, with each row's neighbours other than itself."""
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
    """Search by the Minkowski distance of order p. `skip` and `box_rows` affect only speed."""

    def __init__(
        self, X: Array, weights: Array | None, p: float, skip: bool | None, box_rows: int
    ) -> None:
        xp = namespace(X)
        numbers, eligible = _eligible_first(X, weights)
        if skip is not False:
            kept = X if eligible == X.shape[0] else xp.take(X, numbers[:eligible], axis=0)
            order = box_order(kept, 1 << (box_rows - 1).bit_length())
            numbers = order if kept is X else _reorder_first(numbers, order)
        super().__init__(xp.take(X, numbers, axis=0), numbers, eligible)
        self.p, self.skip = p, skip
        self._index = Prepared(self.stored, _index)
        self._index.beside(X)

    def _nearest(self, queries: Array, k: int) -> Neighbors:
        return nearest_rows(queries, self._index.beside(queries), k, self.p, self.skip)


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


def _reorder_first(numbers: Array, order: Array) -> Array:
    xp = namespace(numbers)
    return xp.concat([xp.take(numbers, order), numbers[order.shape[0] :]])


def _index(stored: tuple[Array, Array, int]) -> Any:
    points, numbers, eligible = stored
    points = points[:eligible, :]
    centre = typical_row(points)
    return index_rows(points, Rows(points, numbers[:eligible], centre, unit_scale(points, centre)))
