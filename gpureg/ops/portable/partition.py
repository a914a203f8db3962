"""Moving each split node's rows to its children."""

from gpureg.ops import rules
from gpureg.ops.devices import namespace
from gpureg.ops.dispatch import dispatched
from gpureg.ops.portable.scatter import add_at, cells_at, expand_ranges, put
from gpureg.ops.primitives import to_float, to_int
from gpureg.ops.structures import Nodes, Splits, Traits
from gpureg.typing import Array


@dispatched
def partition(
    columns: Array,
    missing_code: int,
    rows: Array,
    parents: Array,
    nodes: Nodes,
    splits: Splits,
    traits: Traits,
) -> tuple[Array, Array]:
    """Put each parent's left rows before its right ones, in any order. `rows` may be overwritten.

    `columns` (F, n) holds codes, or raw values if `missing_code` is -1. Returns the rows and the
    position of each parent's first right row.
    """
    xp = namespace(rows)
    start = xp.take(nodes.start, parents)
    owner, position = expand_ranges(start, xp.take(nodes.stop, parents))
    node, row = xp.take(parents, owner), xp.take(rows, position)
    feature = xp.take(splits.feature, node)
    value = to_float(cells_at(columns, feature, row))
    is_missing = xp.isnan(value) if missing_code < 0 else value == missing_code
    limit = xp.take(splits.threshold if missing_code < 0 else splits.cut, node)
    left = rules.goes_left(value, limit, is_missing, xp.take(splits.missing_left, node))
    if splits.left_levels.shape[1]:
        categorical = xp.take(traits.categorical, feature)
        level = rules.level_of(value, is_missing | ~categorical)
        in_set = rules.has_level(cells_at(splits.left_levels, node, level >> 3), level)
        left = xp.where(categorical, in_set, left)
    order = xp.argsort(2 * owner + to_int(~left), stable=True)
    middle = start + add_at(owner, to_int(left), parents.shape[0])
    return put(rows, position, xp.take(row, order)), middle
