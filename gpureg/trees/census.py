"""All that the host must know to launch a level's work, learnt in one wait a level ahead."""

from typing import NamedTuple

from gpureg.ops.devices import namespace, to_numpy
from gpureg.ops.structures import Nodes, Packing, Splits
from gpureg.typing import Array

SMALL_NODE_ROWS = 128
"""Up to here a node is searched exactly: sorting its rows costs less than scanning every bin."""


class Census(NamedTuple):
    """The size of a list of nodes. Its fields are numbers on the device until they are `read`."""

    n_nodes: Array
    n_rows: Array  # no fewer than they have


def count_marked(is_marked: Array, nodes: Nodes) -> Census:
    xp = namespace(is_marked)
    return Census(xp.count_nonzero(is_marked), xp.sum(_rows(is_marked, nodes.stop - nodes.start)))


def count_large_children(is_split: Array, nodes: Nodes, splits: Splits, packing: Packing) -> Census:
    """Count the children that will have a tally above `SMALL_NODE_ROWS`."""
    xp, word = namespace(is_split), packing.tally_word
    left, total = splits.left[:, word], splits.total[:, word]
    tally = xp.stack([left, total - left]) & packing.tally_mask
    is_large = is_split & (tally > SMALL_NODE_ROWS)
    # A tally may count copies of rows.
    n_rows = xp.minimum(xp.sum(_rows(is_large, tally), axis=0), nodes.stop - nodes.start)
    return Census(xp.count_nonzero(is_large), xp.sum(n_rows))


def read(counts: list[Array]) -> list[int]:
    """Bring some counts to the host in one wait."""
    return to_numpy(namespace(counts[0]).stack(counts)).tolist()


def _rows(is_marked: Array, sizes: Array) -> Array:
    return namespace(sizes).where(is_marked, sizes, 0)
