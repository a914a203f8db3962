"""From a query's neighbours to its prediction."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpureg.ops.devices import is_device_array, namespace, to_place_of
from gpureg.ops.portable.nearest import Neighbors, gather, mean_targets
from gpureg.ops.primitives import to_float
from gpureg.pairwise.search import Search
from gpureg.progress import Bar
from gpureg.typing import Array

Weighting = str | Callable[[Array], Array] | None


class Labels(NamedTuple):
    """What a KNN model knows of its training rows, by original row number."""

    targets: Array  # (n, targets)
    weights: Array | None  # (n,)
    lowest: Array  # (targets,), among rows of positive weight
    highest: Array


def label_rows(y: Array, weights: Array | None) -> Labels:
    """Copy the targets and weights, so that later changes to the caller's do not reach them."""
    xp = namespace(y)
    targets = xp.asarray(xp.reshape(y, (y.shape[0], -1)), copy=True)
    counted = targets
    if weights is not None:
        weights = xp.asarray(weights, copy=True)
        heaviest = gather(targets, xp.argmax(weights, keepdims=True))
        counted = xp.where(weights[:, None] > 0, targets, heaviest)
    return Labels(targets, weights, xp.min(counted, axis=0), xp.max(counted, axis=0))


def places_filled(weights: Array) -> Array:
    """Return how many of the k places rows fill: one a copy, and a light row still fills one."""
    xp = namespace(weights)
    return xp.where(weights > 0, xp.maximum(weights, 1.0), 0.0)


def average(found: Neighbors, labels: Labels, k: int, weighting: Weighting) -> Array:
    """Return the (queries, targets) predictions from the first k places among the neighbours."""
    xp = namespace(found.distances)
    distances, numbers = found if found.numbers.shape[1] <= k else (part[:, :k] for part in found)
    votes = _closeness(distances, weighting)
    if labels.weights is not None:
        weights = gather(labels.weights, numbers)
        places = places_filled(weights)
        taken = xp.cumulative_sum(places, axis=1, include_initial=True)[:, :-1]
        shares = xp.minimum(xp.maximum(k - taken, 0.0), places) * (weights / places)
        votes = shares if votes is None else shares * votes

    if votes is None:
        return mean_targets(labels.targets, numbers, labels.lowest, labels.highest)
    total = xp.sum(votes, axis=1, keepdims=True)
    if callable(weighting) and not xp.all(xp.isfinite(total) & (total != 0)):
        raise ValueError(
            "The weights function gave a query weights that are not finite or that sum to 0."
        )
    means = xp.sum(gather(labels.targets, numbers) * (votes / total)[:, :, None], axis=1)
    if callable(weighting):  # Its weights may be negative on purpose.
        return means
    return xp.minimum(xp.maximum(means, labels.lowest), labels.highest)


def leave_one_out_errors(
    search: Search, labels: Labels, candidates: Sequence[int], weighting: Weighting, bar: Bar
) -> Array:
    """Return each candidate k's mean squared error when every row is predicted from the others."""
    xp = namespace(labels.targets)
    count, width = labels.targets.shape
    sums = []
    for rows, found in search.own_neighbors(max(candidates), width, bar):
        targets = gather(labels.targets, rows)
        # Weighting before squaring keeps the wild target of a row of weight 0 from overflowing.
        root = 1.0 if labels.weights is None else xp.sqrt(gather(labels.weights, rows))[:, None]
        predictions = _averages(found, labels, candidates, weighting)
        sums.append(xp.stack([xp.sum(((means - targets) * root) ** 2) for means in predictions]))
    total = count if labels.weights is None else xp.sum(labels.weights)
    return xp.sum(xp.stack(sums), axis=0) / (total * width)


def _averages(
    found: Neighbors, labels: Labels, candidates: Sequence[int], weighting: Weighting
) -> Iterator[Array]:
    """Yield the predictions for each candidate k."""
    if labels.weights is not None or callable(weighting):
        yield from (average(found, labels, k, weighting) for k in candidates)
        return
    # Here a neighbour's vote does not depend on k, so running sums serve every candidate.
    xp = namespace(found.distances)
    targets, votes = gather(labels.targets, found.numbers), _closeness(found.distances, weighting)
    sums = xp.cumulative_sum(targets if votes is None else targets * votes[:, :, None], axis=1)
    totals = None if votes is None else xp.cumulative_sum(votes, axis=1)
    for k in candidates:
        yield sums[:, k - 1, :] / (k if totals is None else totals[:, k - 1 : k])


def _closeness(distances: Array, weighting: Weighting) -> Array | None:
    """Return the neighbours' weights by distance, or None if they are all alike."""
    xp = namespace(distances)
    if callable(weighting):
        votes = weighting(distances)
        votes = to_place_of(votes if is_device_array(votes) else np.asarray(votes), distances)
        if votes.shape != distances.shape:
            raise ValueError(
                f"The weights function must return the shape it is given, {distances.shape}, but "
                f"returned {votes.shape}."
            )
        return to_float(votes)
    if weighting != "distance":
        return None
    # Relative to the nearest, weights cannot overflow, and rows at distance 0 take them all.
    nearest = distances[:, :1]
    tied = distances == nearest
    return xp.where(tied, 1.0, nearest / xp.where(tied, 1.0, distances))
