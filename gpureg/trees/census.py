"""All that the host must know to launch a level's work, learnt in one wait a level ahead."""

from typing import NamedTuple

from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.portable.scatter import list_marked
from gpureg.ops.structures import Packing, Splits
from gpureg.typing import Array

SMALL_NODE_ROWS = 128
"""Up to here a node is searched exactly: sorting its rows costs less than scanning every bin."""


class Census(NamedTuple):
    """A level's nodes with a tally above `SMALL_NODE_ROWS`."""

    n_large: int
    large_tally: int


def count_roots(tally: Array) -> Census:
    """Take the census of a first level."""
    return Census(*_read(_large_counts(tally)))


def count_children(
    is_split: Array, is_pending: Array, splits: Splits, packing: Packing
) -> tuple[Array, Census] | None:
    """Return the split nodes and the census of their children, or None if any node is pending."""
    xp, word = namespace(is_split), packing.tally_word
    left, total = splits.left[:, word], splits.total[:, word]
    tally = xp.where(is_split, xp.stack([left, total - left]) & packing.tally_mask, 0)
    counts = [xp.count_nonzero(is_pending), xp.count_nonzero(is_split), *_large_counts(tally)]
    n_pending, n_split, *large = _read(counts)
    return None if n_pending else (list_marked(is_split, n_split), Census(*large))


def _large_counts(tally: Array) -> list[Array]:
    xp, is_large = namespace(tally), tally > SMALL_NODE_ROWS
    return [xp.count_nonzero(is_large), xp.sum(xp.where(is_large, tally, 0))]


def _read(counts: list[Array]) -> list[int]:
    return to_numpy(namespace(counts[0]).stack(counts)).tolist()
