"""The boosting loop: where it starts, what it watches, and which trees it keeps."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpureg.ops.devices import namespace
from gpureg.ops.portable.partial_sums import marked_rows
from gpureg.ops.portable.rows import for_every_row
from gpureg.ops.portable.walk import add_trees
from gpureg.ops.structures import Trees
from gpureg.progress import SILENT, Bar
from gpureg.trees.boosting import Booster
from gpureg.trees.history import Patience, Sample, Track
from gpureg.trees.levels import count_trees, join
from gpureg.trees.losses import Loss
from gpureg.trees.weighting import mean, tree_keys
from gpureg.typing import Array


class Round(NamedTuple):
    """What a callback is told after each round."""

    number: int  # trees so far
    train_loss: float
    validation_loss: float | None


class Origin(NamedTuple):
    """What a boosted model holds besides its trees."""

    constant: Array  # (K, 1): F_0
    unit: Array | None  # (K, 1): with a log link, the mean that y was divided by

    def raw(self, X: Array, offset: Array) -> Array:
        """Return the (K, n) raw predictions before any tree."""
        return for_every_row(X, self.constant + offset)

    def predictions(self, raw: Array) -> Array:
        """Undo the link, if there is one."""
        return raw if self.unit is None else namespace(raw).exp(raw) * self.unit


class Schedule(NamedTuple):
    """When to stop."""

    n_trees: int
    patience: int | None
    tol: float
    callback: Callable[[Round], object] | None


def hold_out(seed: int, share: float, is_held: bool, numbers: Array) -> Array:
    """Mark about this share of the rows with these numbers, or else all the others."""
    held = marked_rows(numbers, tree_keys(seed, -1, 0, numbers), share)
    return held if is_held else ~held


def stages(X: Array, trees: Trees, raw: Array) -> Iterator[Array]:
    """Yield the raw predictions after each tree. Each may overwrite the last."""
    for tree in range(count_trees(trees)):
        raw = add_trees(X, trees, tree, tree + 1, raw)
        yield raw


def start_tracks(
    samples: Sequence[Sample], loss: Loss, kept: tuple[Origin, Trees] | None
) -> tuple[Origin, list[Track]]:
    """Start each sample afresh, or from a `kept` model. The first is the one to fit."""
    train, unit = samples[0], None
    if loss.log_link:
        unit = loss.unit = mean(train.y, train.weighting) if kept is None else kept[0].unit
        samples = [sample._replace(y=sample.y / unit) for sample in samples]
    constant = loss.start(samples[0].y, train.offset, train.weighting)
    origin = Origin(constant, unit) if kept is None else kept[0]
    tracks = [
        Track(sample, loss, origin.raw(sample.X, sample.offset), is_training=index == 0)
        for index, sample in enumerate(samples)
    ]
    for track in tracks:
        track.measure()
        for raw in stages(track.sample.X, kept[1], track.raw) if kept else ():
            track.raw = raw
            track.losses.append(track.measure())
    return origin, tracks


def boost(
    booster: Booster,
    tracks: Sequence[Track],
    kept: Trees | None,
    schedule: Schedule,
    bar: Bar = SILENT,
) -> Trees:
    """Add trees to those `kept`, on the first track. The last track decides early stopping."""
    train, *watched = tracks
    first, stopping = len(train.losses), None
    if schedule.patience is not None:
        stopping = Patience(schedule.patience, schedule.tol, watched[-1].losses)
    added: list[Trees] = []
    for number in range(first, schedule.n_trees):
        added.append(booster.add_tree(number, train))
        for track in watched:
            track.raw = add_trees(track.sample.X, added[-1], 0, 1, track.raw)
        for track in tracks:
            track.losses.append(track.measure())
        report = Round(number + 1, train.losses[-1], watched[-1].losses[-1] if watched else None)
        bar.advance(loss=None if watched else report.train_loss, validation=report.validation_loss)
        is_spent = stopping is not None and stopping.is_spent(watched[-1].losses[-1])
        if (schedule.callback is not None and schedule.callback(report)) or is_spent:
            break
    if stopping is not None:
        del added[max(stopping.best - first, 0) :]
    return join(added if kept is None else [kept, *added])
