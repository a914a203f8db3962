"""KNN whose training rows stay on the workers, in parts that are searched apart and merged."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from gpureg.distributed.blocks import Blocks, join
from gpureg.distributed.cluster import placed, release, session
from gpureg.distributed.partitions import blocks_of, in_partition
from gpureg.distributed.predicting import as_array, as_neighbors
from gpureg.distributed.reading import read, reader_of, require_columns
from gpureg.distributed.tasks import task
from gpureg.inputs.arrays import check_features
from gpureg.inputs.containers import is_dask, locate
from gpureg.inputs.rows import Table
from gpureg.ops.devices import current_device, map_arrays, namespace, to_numpy, to_place_of
from gpureg.ops.portable import nearest
from gpureg.ops.portable.nearest import Neighbors, gather
from gpureg.ops.portable.scatter import arange
from gpureg.ops.portable.tiles import spans
from gpureg.ops.threads import thread_limit
from gpureg.pairwise.averaging import Labels, Weighting, average, label_rows, places_filled
from gpureg.pairwise.search import Search
from gpureg.typing import Array

Indexer = Callable[[Array, Array | None], Search]

# A part takes up to this share of a worker's room, so that Dask can spill one to load another.
_PART_SHARE = 1 / 16
_MERGED_AT_ONCE = 4


class Part:
    """Some training rows of positive weight, in the order of their numbers."""

    def __init__(self, search: Search, numbers: Array, labels: Labels) -> None:
        self.search, self.numbers, self.labels = search, numbers, labels


class Found(NamedTuple):
    """Each query's nearest rows so far, with all that a prediction needs of them."""

    distances: Array  # (queries, k)
    numbers: Array  # (queries, k)
    targets: Array  # (queries, k, targets)
    weights: Array | None  # (queries, k)


class SpreadSearch:
    """The training rows of a KNN model. They leave the cluster when this is dropped."""

    def __init__(self, estimator: Any, index: Indexer, X: Any, y: Any, sample_weight: Any) -> None:
        blocks, is_flat = read(estimator, check_features, X, y, sample_weight, None, reset=True)
        self.n_rows, self.eligible = blocks.n_rows, sum(each.n_weighted for each in blocks.facts)
        self.target_shape = () if is_flat else blocks.meta.y.shape[:1]
        self._client = blocks.session.client
        parts = blocks.session.start(_parts(blocks, index), outlive=True)
        try:
            found = blocks.session.compute([task(_summarise, part) for part in parts])
        except BaseException:
            release(parts)
            raise
        places, lowest, highest = zip(*found, strict=True)
        self._parts, self.places = parts, sum(places)
        self._range = np.min(lowest, axis=0), np.max(highest, axis=0)

    def predict(self, model: Any, X: Any, k: int, weighting: Weighting) -> Array:
        """Return the predictions: lazily for a Dask collection, and else at once."""
        finish = partial(_average, self._range, self.target_shape, k, weighting)
        tasks, X = self._nearest(model, X, k)
        tasks = [task(finish, found) for found in tasks]
        if is_dask(X):
            return as_array(tasks, X, (-1, *self.target_shape), np.float64)
        return self._compute(tasks[0], X)

    def kneighbors(self, model: Any, X: Any, k: int) -> tuple[Array, ...]:
        """Return the distances and the row numbers, as `predict` returns its result."""
        tasks, X = self._nearest(model, X, k)
        return as_neighbors(tasks, X, k) if is_dask(X) else self._compute(tasks[0], X)[:2]

    def __reduce__(self) -> NoReturn:
        raise ValueError(
            "This KNN model is its training rows, which are on the Dask workers, so it cannot be "
            "saved, pickled or copied. Keep the rows and fit again, or fit on computed rows."
        )

    stored = property(__reduce__)  # What `save` reads.

    def _nearest(self, model: Any, X: Any, k: int) -> tuple[list[Delayed], Any]:
        """Return a task for each block of queries, and X, checked if it is in memory."""
        if X is None:
            raise ValueError(
                "X=None is not supported for training rows on Dask. Pass them as X, with one more "
                "neighbour, and leave each row's own number out."
            )
        if self._client.status != "running":
            raise RuntimeError("The Dask client that held the training rows has closed. Fit again.")
        if is_dask(X):
            blocks = blocks_of(X, "X")
            require_columns(model, X)
            check = partial(_check, reader_of(model))
            queries = [task(check, i, block) for i, block in enumerate(blocks)]
        else:
            X = check_features(model, X, reset=False)
            queries = [placed(X, self._client)]
        search, tasks = partial(_search, model.n_jobs or 1, k), []
        for block in queries:
            found = [task(search, part, block) for part in self._parts]
            while len(found) > 1:
                found = [task(_merge, k, found[a:b]) for a, b in spans(len(found), _MERGED_AT_ONCE)]
            tasks.append(found[0])
        return tasks, X

    def _compute(self, last: Delayed, like: Array) -> Any:
        with session(None, self._client) as opened:
            (result,) = opened.compute([task(map_arrays, to_numpy, last)])
        return map_arrays(lambda array: to_place_of(array, like), result)


def _parts(blocks: Blocks, index: Indexer) -> list[Delayed]:
    """Join each worker's blocks into a part for each of its threads, or into more."""
    firsts, tasks = blocks.firsts, []
    for worker, numbers in blocks.share_out(blocks.workers()).items():
        numbers = [i for i in numbers if blocks.facts[i].n_weighted]
        n_bytes = blocks.row_bytes * sum(blocks.facts[i].size for i in numbers)
        n_parts = max(worker.threads, int(n_bytes / (worker.room * _PART_SHARE)) + 1)
        for group in filter(None, (numbers[i::n_parts] for i in range(min(n_parts, len(numbers))))):
            build = partial(_part, index, [firsts[i] for i in group])
            tasks.append(task(build, [blocks.tables[i] for i in group], near=worker.address))
    return tasks


def _part(index: Indexer, firsts: list[int], tables: list[Table]) -> Part:
    with thread_limit(1), current_device(tables[0].X):
        xp, table = namespace(tables[0].X), join(tables)
        pairs = zip(firsts, tables, strict=True)
        numbers = xp.concat([arange(own.X.shape[0], own.X) + first for first, own in pairs])
        if (rows := table.weighted_rows()) is not None:
            table, numbers = table.take(rows), xp.take(numbers, rows)
        return Part(index(table.X, None), numbers, label_rows(table.y.T, table.weights))


@sizeof.register(Part)
def _size_of_part(part: Part) -> int:
    # The points are there twice, as they were given and in the layout of the search.
    return 2 * part.search.stored.arrays[0].nbytes + 3 * part.labels.targets.nbytes


def _summarise(part: Part) -> tuple[float, Array, Array]:
    _, weights, lowest, highest = part.labels
    with current_device(lowest):
        xp = namespace(lowest)
        places = len(part.numbers) if weights is None else xp.sum(places_filled(weights))
        return float(places), to_numpy(lowest), to_numpy(highest)


def _check(reader: Any, number: int, X: Any) -> Array | None:
    with in_partition(number), current_device(locate(X)):
        return check_features(reader, X, reset=False) if len(X) else None


def _search(threads: int, k: int, part: Part, queries: Array | None) -> Found | None:
    if queries is None:
        return None
    with thread_limit(threads), current_device(part.numbers):
        queries, (targets, weights, _, _) = to_place_of(queries, part.numbers), part.labels
        batches = part.search.neighbors(queries, min(k, part.search.eligible))
        distances, rows = nearest.join(list(batches))
        weights = None if weights is None else gather(weights, rows)
        return Found(distances, gather(part.numbers, rows), gather(targets, rows), weights)


def _merge(k: int, founds: Sequence[Any]) -> Found | None:
    """Keep the nearest k of all, with ties to the lower row number."""
    if founds[0] is None:
        return None
    with current_device(founds[0].distances):
        xp = namespace(founds[0].distances)
        joined = Found._make(
            None if parts[0] is None else xp.concat(parts, axis=1)
            for parts in zip(*founds, strict=True)
        )
        n_queries, width = joined.numbers.shape
        places = nearest.nearest_first(joined.distances, joined.numbers, k)
        places = places + arange(n_queries, places)[:, None] * width
        return map_arrays(lambda array: gather(_flat(array), places), joined)


def _average(
    ends: tuple[Array, Array], shape: tuple[int, ...], k: int, weighting: Weighting, found: Any
) -> Array | None:
    if found is None:
        return None
    distances, numbers, targets, weights = found
    with current_device(distances):
        xp, (lowest, highest) = namespace(distances), (to_place_of(end, distances) for end in ends)
        labels = Labels(
            _flat(targets), None if weights is None else _flat(weights), lowest, highest
        )
        places = xp.reshape(arange(labels.targets.shape[0], numbers), numbers.shape)
        return xp.reshape(average(Neighbors(distances, places), labels, k, weighting), (-1, *shape))


def _flat(array: Array) -> Array:
    """Join the axes of the queries and of their neighbours."""
    return namespace(array).reshape(array, (-1, *array.shape[2:]))
