"""How each thing that the shards keep came to be, so that a lost shard can be made again."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from gpureg.ops.spread.shard import Order, Source


class Load(NamedTuple):
    """A tuple of arrays: `source(block)` for each block, joined along these axes."""

    source: Source
    axes: tuple[int, ...]


class Step(NamedTuple):
    number: int
    action: bytes | Load
    needs: tuple[Any, ...]  # the steps whose results it takes


class Slot:
    """Something that every shard keeps, for as long as the driver keeps this."""

    def __init__(self, step: Step, orders: list[Order]) -> None:
        self.step, self._orders = step, orders

    def __del__(self) -> None:
        self._orders.append((self.step.number, None))


class Lineage:
    """The steps behind the slots in use. All others are forgotten."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._slots: WeakValueDictionary[int, Slot] = WeakValueDictionary()
        self._orders: list[Order] = []

    def add(self, action: bytes | Load, needs: tuple[Step, ...] = ()) -> Slot:
        """Return the slot of a new step. A call joins the orders that wait to be sent."""
        step = Step(next(self._numbers), action, needs)
        if isinstance(action, bytes):
            self._orders.append((step.number, action))
        slot = self._slots[step.number] = Slot(step, self._orders)
        return slot

    def take_orders(self) -> list[Order]:
        """Return the orders given since the last call."""
        orders = self._orders[:]
        del self._orders[: len(orders)]
        return orders

    def replay(self) -> Iterator[tuple[int, bytes | Load | None]]:
        """Yield what brings an empty shard to where the others are after every order so far."""
        steps = {slot.step.number: slot.step for slot in self._slots.values()}
        in_use, waiting = set(steps), list(steps.values())
        while waiting:
            for need in waiting.pop().needs:
                if need.number not in steps:
                    steps[need.number] = need
                    waiting.append(need)
        # The original order matters, since a step may overwrite what an earlier one has read.
        ordered = [steps[number] for number in sorted(steps)]
        last_use = {need.number: step.number for step in ordered for need in step.needs}
        for step in ordered:
            yield step.number, step.action
            for need in step.needs:
                if last_use[need.number] == step.number and need.number not in in_use:
                    yield need.number, None
