"""Moving each split node's rows to its children, within every shard."""

from gpureg.ops.devices import namespace
from gpureg.ops.portable import partition as local
from gpureg.ops.portable.scatter import put
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.rows import OwnRows, SpreadRows, occupied
from gpureg.ops.structures import Nodes, Splits, Traits
from gpureg.typing import Array

_Parted = tuple[OwnRows, Array]


def partition(
    columns: Spread,
    missing_code: int,
    rows: SpreadRows,
    parents: Array,
    nodes: Nodes,
    splits: Splits,
    traits: Traits,
) -> tuple[SpreadRows, Array]:
    team, start, packing = rows.team, nodes.start[parents], rows.notes.counting
    parted = team.keep(_partition, columns, missing_code, rows, parents, nodes, splits, traits)
    if packing is None:
        middle = start + sum(team.ask(_count_left, parted, start))
    else:
        # The split has counted its rows, so this step can travel with the next question.
        middle = start + (splits.left[parents, packing.tally_word] & packing.tally_mask)
    return rows.moved_to(team.keep(_add_cuts, parted, middle)), middle


def _partition(
    columns: Array,
    missing_code: int,
    own: OwnRows,
    parents: Array,
    nodes: Nodes,
    splits: Splits,
    traits: Traits,
) -> _Parted:
    xp, nodes = namespace(parents), own.localise(nodes)
    middle = xp.take(nodes.start, parents)
    slots = occupied(middle, xp.take(nodes.stop, parents))
    if slots.shape[0] == 0:
        return own, middle
    rows, found = local.partition(
        columns, missing_code, own.rows, xp.take(parents, slots), nodes, splits, traits
    )
    return own._replace(rows=rows), put(middle, slots, found)


def _count_left(parted: _Parted, start: Array) -> Array:
    own, middle = parted
    return middle - own.place(start)


def _add_cuts(parted: _Parted, cuts: Array) -> OwnRows:
    xp, (own, places) = namespace(cuts), parted
    cuts, places = xp.concat([own.cuts, cuts]), xp.concat([own.places, places])
    order = xp.argsort(cuts)
    return OwnRows(own.rows, xp.take(cuts, order), xp.take(places, order))
