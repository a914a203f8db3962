"""The shards of one table, each a Dask actor, and making a lost one again."""

import asyncio
import operator
import pickle
import time
import traceback
import uuid
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import dask
import numpy as np
from dask.utils import format_bytes
from distributed.protocol.pickle import dumps

from gpureg.distributed.blocks import Blocks, row_bytes
from gpureg.distributed.cluster import Session, Worker, WorkerLostError
from gpureg.distributed.tasks import task
from gpureg.ops.spread.arrays import Spread
from gpureg.ops.spread.lineage import Lineage, Load, Slot
from gpureg.ops.spread.shard import Kept, Order, Shard, Source, map_leaves
from gpureg.typing import Array

# What a fit keeps for each row besides what it loads: row numbers, and for each target its
# prediction and derivatives.
_ROW_BYTES, _TARGET_BYTES = 12, 24
# A nanny takes about this long to start a worker in place of one that died.
_RESTART_SECONDS = 5.0

_hosts: weakref.WeakValueDictionary[str, "Host"] = weakref.WeakValueDictionary()


class Host:
    """A shard's actor. Dask neither spills nor moves one, and drops it with its future."""

    def __init__(self, name: str, stretches: Array, threads: int) -> None:
        self.shard, self.turn = Shard(stretches, threads), 0
        _hosts[name] = self  # This is how the worker's tasks find it.

    def obey(self, turn: int, message: bytes) -> bytes:
        """Return the answer or the error, so that a call fails only if the shard is gone."""
        # Dask starts an empty actor on a worker that comes back at the same address.
        if turn != self.turn:
            raise WorkerLostError
        self.turn += 1
        try:
            return dumps((self.shard.obey(*pickle.loads(message)), None))
        except Exception as error:
            error.add_note(
                "On a Dask worker:\n" + "".join(traceback.format_tb(error.__traceback__))
            )
            return dumps((None, error))


@dataclass
class Member:
    """The client's view of a shard."""

    blocks: list[int]
    worker: Worker
    name: str = ""
    future: Any = None
    actor: Any = None
    turn: int = 0  # messages sent to this actor
    failures: int = 0  # since it last answered


Job = tuple[Callable[[list[Any]], Any], Callable[..., Any], tuple[Any, ...]]
"""A function of every shard's piece, and the function and arguments that make a piece."""


class Team:
    """Implements `gpureg.ops.spread.arrays.Team` on Dask."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self.n_rows, self._session = blocks, blocks.n_rows, blocks.session
        self._lineage = Lineage()
        self._loaded: weakref.WeakKeyDictionary[Slot, int] = weakref.WeakKeyDictionary()
        shares = blocks.share_out(blocks.workers())
        self._members = [Member(numbers, worker) for worker, numbers in shares.items()]
        dismiss = weakref.finalize(self, _dismiss, self._session, self._members)
        self._session.cleanup.callback(dismiss)

    def spare_row_bytes(self) -> float:
        used = _ROW_BYTES + _TARGET_BYTES * self.blocks.meta.y.shape[0] + sum(self._loaded.values())
        return min(each.worker.room / self._rows_on(each.worker) for each in self._members) - used

    def load(self, source: Source, *metas: Array) -> list[Spread]:
        if (lack := sum(map(row_bytes, metas)) - self.spare_row_bytes()) > 0:
            raise MemoryError(
                f"The Dask workers lack about {format_bytes(int(lack * self.n_rows))} in all to "
                f"keep {self.n_rows:,} rows of {self.blocks.meta.X.shape[1]} features. Add "
                "workers or memory, or use float32. Boosting keeps one byte a value, but the raw "
                "values too for validation, subsample or warm_start. Forests always keep both."
            )
        self._tell(None)  # What is freed makes room.
        load = Load(source, tuple(meta.shape.index(0) for meta in metas))
        slot = self._lineage.add(load)
        while True:
            with suppress(WorkerLostError):
                self._fill(self._members, slot.step.number, load)
                break
            self._tell(None)
        arrays = [
            Spread(self, meta, self.keep(operator.getitem, slot, i)) for i, meta in enumerate(metas)
        ]
        self._loaded.update({array.slot: row_bytes(array.meta) for array in arrays})
        return arrays

    def keep(self, function: Callable[..., Any], *args: Any) -> Slot:
        call, slots = _pack(function, args)
        return self._lineage.add(call, tuple(slot.step for slot in slots))

    def ask(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        question, _slots = _pack(function, args)
        return self._tell(question)

    def relay(self, jobs: Sequence[Job]) -> list[Any]:
        """Run each job on one worker, to which the shards send their pieces directly."""
        results: list[Any] = []
        while len(results) < len(jobs):
            workers = self._session.workers()
            wave = list(jobs[len(results) : len(results) + len(workers)])
            calls = [_pack(function, args) for _, function, args in wave]
            self._tell(None)
            tasks = []
            for (finish, _, _), (call, _), worker in zip(wave, calls, workers, strict=False):
                pieces = [
                    task(_evaluate, each.name, call, on=each.worker.address)
                    for each in self._members
                ]
                tasks.append(task(finish, pieces, near=worker.address))
            with suppress(WorkerLostError):
                results += self._session.compute(tasks, _addresses(self._members))
        return results

    def _rows_on(self, worker: Worker) -> int:
        here = [each for each in self._members if each.worker.address == worker.address]
        return sum(self.blocks.facts[i].size for each in here for i in each.blocks)

    def _tell(self, question: bytes | None) -> list[Any]:
        """Send the orders that wait, and return each shard's answer."""
        members, orders = self._members, self._lineage.take_orders()
        replies = self._exchange(members, orders, question)
        for i, member in enumerate(members):
            while replies[i] is None:
                self._rebuild(member)
                (replies[i],) = self._exchange([member], [], question)
            if question is not None:
                member.failures = 0
        return list(map(_unpack, replies))

    def _exchange(
        self, members: list[Member], orders: Sequence[Order], question: bytes | None
    ) -> list[bytes | None]:
        """Return the pickled replies, with None for each shard that is not there."""
        message, calls = pickle.dumps((orders, question)), {}
        for i, member in enumerate(members):
            if member.actor is not None and member.future.status == "finished":
                with suppress(RuntimeError):  # Dask has just learnt of its loss.
                    calls[i] = member.actor.obey(member.turn, message)
                    member.turn += 1
        while True:
            try:
                tied_to = _addresses([members[i] for i in calls])
                replies = self._session.watch(partial(_replies, calls), tied_to, pauses=False)
                return [replies.get(i) for i in range(len(members))]
            except WorkerLostError:
                alive = {worker.address for worker in self._session.workers()}
                calls = {i: calls[i] for i in calls if members[i].worker.address in alive}

    def _fill(self, members: list[Member], number: int, load: Load) -> None:
        tasks = []
        for member in members:
            firsts = accumulate((self.blocks.facts[i].size for i in member.blocks), initial=0)
            for i, first in zip(member.blocks, firsts, strict=False):
                given = member.name, number, load.axes, first, self.blocks.apply(load.source, i)
                tasks.append(task(_fill, *given, on=member.worker.address))
        self._session.compute(tasks, _addresses(members))

    def _rebuild(self, member: Member) -> None:
        """Start a shard, and take it through the steps that the others have taken."""
        while True:
            if member.future is not None:
                self._relocate(member)
            with suppress(WorkerLostError):
                self._start(member)
                for is_load, run in groupby(self._lineage.replay(), _is_load):
                    steps: list[Any] = list(run)
                    if is_load:
                        for number, load in steps:
                            self._fill([member], number, load)
                    else:
                        self._order(member, steps)
                return

    def _order(self, member: Member, orders: Sequence[Order]) -> None:
        (reply,) = self._exchange([member], orders, None)
        if reply is None:
            raise WorkerLostError
        _unpack(reply)

    def _start(self, member: Member) -> None:
        firsts, facts, worker = self.blocks.firsts, self.blocks.facts, member.worker
        stretches = np.array([(firsts[i], facts[i].size) for i in member.blocks], np.int64)
        member.name, threads = f"gpureg-shard-{uuid.uuid4().hex}", self._session.n_jobs
        member.future = self._session.client.submit(
            partial(Host, member.name, stretches, threads or worker.threads),
            key=member.name,
            actor=True,
            workers=[worker.address],
        )
        (member.actor,) = self._session.gather([member.future], [worker.address])
        member.turn = 0
        self._order(member, [])

    def _relocate(self, member: Member) -> None:
        """Choose a lost shard's next worker: one without a shard, if one comes soon."""
        _dismiss(self._session, [member])
        member.failures += 1
        if member.failures > dask.config.get("distributed.scheduler.allowed-failures"):
            raise RuntimeError(
                f"{member.failures} Dask workers in a row were lost while they held the same "
                "rows, most likely for want of memory. See their logs, and add workers or memory."
            )
        lost, taken = member.worker.address, _addresses(self._members)
        deadline = time.monotonic() + min(_RESTART_SECONDS, self._session.timeout)
        while True:
            workers = self.blocks.workers()
            if time.monotonic() > deadline or any(each.address not in taken for each in workers):
                break
            time.sleep(0.1)
        member.worker = min(workers, key=lambda each: (each.address == lost, self._rows_on(each)))


def _pack(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bytes, list[Slot]]:
    """Pickle a call, and list the slots that it takes."""
    slots: list[Slot] = []

    def refer(value: Any) -> Any:
        if not isinstance(value, Spread | Slot):
            return value
        slots.append(value.slot if isinstance(value, Spread) else value)
        return Kept(slots[-1].step.number)

    return dumps((function, map_leaves(refer, args))), slots


def _unpack(reply: Any) -> Any:
    answer, error = pickle.loads(reply)
    if error is not None:
        raise error
    return answer


async def _replies(calls: dict[int, Any]) -> dict[int, bytes]:
    replies = await asyncio.gather(*calls.values(), return_exceptions=True)
    pairs = zip(calls, replies, strict=True)
    return {i: reply for i, reply in pairs if not isinstance(reply, BaseException)}


def _is_load(step: tuple[int, Any]) -> bool:
    return isinstance(step[1], Load)


def _addresses(members: Sequence[Member]) -> set[str]:
    return {member.worker.address for member in members}


def _shard(name: str) -> Shard:
    host = _hosts.get(name)
    if host is None or host.turn == 0:
        raise WorkerLostError
    return host.shard


def _fill(name: str, number: int, axes: tuple[int, ...], first: int, pieces: Any) -> None:
    _shard(name).fill(number, axes, first, pieces)


def _evaluate(name: str, call: bytes) -> Any:
    return _shard(name).evaluate(call)


def _dismiss(session: Session, members: list[Member]) -> None:
    """Drop the actors. An unanswered call keeps a future of its own, so releasing would not do."""
    futures = [member.future for member in members if member.future is not None]
    for member in members:
        member.actor = None
    if futures and session.client.status == "running":
        session.client.cancel(futures)
