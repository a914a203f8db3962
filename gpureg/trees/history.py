"""Following the loss from round to round."""

import math
from typing import NamedTuple

from gpureg.ops.devices import namespace
from gpureg.trees.losses import Loss, SquaredError, UserLoss
from gpureg.trees.weighting import Weighting, mean
from gpureg.typing import Array


class Sample(NamedTuple):
    """Rows to fit or to validate on."""

    X: Array
    y: Array  # (K, n)
    offset: Array  # (K, n), (1, n) or (1, 1)
    weighting: Weighting


class Track:
    """A sample's predictions so far, and its mean loss after each round."""

    def __init__(self, sample: Sample, loss: Loss, raw: Array, *, is_training: bool) -> None:
        self.sample, self.loss, self.raw, self._is_training = sample, loss, raw, is_training
        self.losses: list[float] = []
        self._before: tuple[Array, Array] | None = None

    def measure(self) -> float:
        """Return the mean loss at `raw`. A validation loss depends on no order of summation."""
        xp, (_, y, _, weighting) = namespace(self.raw), self.sample
        if self._is_training and isinstance(self.loss, SquaredError):
            return _checked(self.loss.training_mean(y, self.raw, weighting))
        values_of = self.loss.training_values if self._is_training else self.loss.values
        values = values_of(y, self.raw, self._before)
        if isinstance(self.loss, UserLoss):
            self._before = xp.asarray(self.raw, copy=True), values
        _checked(float(xp.max(values)))
        means = mean(values, weighting)
        return math.fsum(float(means[k, 0]) for k in range(means.shape[0])) / means.shape[0]


def _checked(loss: float) -> float:
    if not loss < 1e230:
        raise ValueError(
            "The loss overflowed. Lower learning_rate, and check that offset is on the scale "
            "of the raw prediction (a logarithm, with a log link)."
        )
    return loss


class Patience:
    """Says when the validation loss has stopped falling, and which round was best."""

    def __init__(self, rounds: int, tol: float, earlier: list[float]) -> None:
        self._rounds, self._tol = rounds, tol
        self._lowest = self._reference = math.inf
        self._seen = self._stale = self.best = 0
        for loss in earlier:
            self.is_spent(loss)
        self._stale = 0

    def is_spent(self, loss: float) -> bool:
        """Take in one more round's loss."""
        self._seen += 1
        if loss < self._lowest:
            self._lowest, self.best = loss, self._seen
        self._stale += 1
        if loss + self._tol * abs(loss) < self._reference:
            self._reference, self._stale = loss, 0
        return self._stale >= self._rounds
