"""The k best neighbours so far, as a binary heap with the worst at its root."""

import numpy as np

from gpureg.ops import pairwise_rules as rules
from gpureg.ops.cpu.compiler import inline, use_rules
from gpureg.typing import Array

use_rules(rules)


@inline
def offer(distances: Array, numbers: Array, distance: float, number: int) -> None:
    """Replace the worst neighbour, if this one is nearer."""
    if rules.is_nearer(distance, number, distances[0], numbers[0]):
        _sink(distances, numbers, len(numbers), distance, number)


@inline
def sort_heap(distances: Array, numbers: Array) -> None:
    """Put the neighbours in order, nearest first."""
    for size in range(len(numbers) - 1, 0, -1):
        distance, number = distances[size], numbers[size]
        distances[size], numbers[size] = distances[0], numbers[0]
        _sink(distances, numbers, size, distance, number)


@inline
def _sink(distances: Array, numbers: Array, size: int, distance: float, number: int) -> None:
    """Put a neighbour in the place of the root, and move it down to where it belongs."""
    hole, one, end = np.uint64(0), np.uint64(1), np.uint64(size)
    while hole < end >> one:
        left = hole + hole + one
        right = min(left + one, end - one)
        worse = left + np.uint64(distances[left] < distances[right])
        if distances[left] == distances[right]:  # Rare, so the full rule stays off the fast path.
            worse = left + np.uint64(rules.is_nearer(0.0, numbers[left], 0.0, numbers[right]))
        if not rules.is_nearer(distance, number, distances[worse], numbers[worse]):
            break
        distances[hole], numbers[hole] = distances[worse], numbers[worse]
        hole = worse
    distances[hole], numbers[hole] = distance, number
