"""Checks of the input that only boosting takes."""

from numbers import Real
from typing import Any

from gpureg.inputs import parameters
from gpureg.inputs.arrays import check_per_row
from gpureg.ops.devices import contiguous, namespace
from gpureg.trees.losses import Huber, Loss, Pinball, SquaredError, Tweedie, UserLoss
from gpureg.trees.weighting import Weighting
from gpureg.typing import Array

LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")
_DEFAULT_ALPHA = 0.9


def make_loss(estimator: Any, y_is_flat: bool) -> Loss:
    """Build the loss that an estimator's parameters describe."""
    alpha = quantile = parameters.real("alpha", estimator.alpha, 0, 1, "()")
    power = parameters.real("tweedie_power", estimator.tweedie_power, 1, 2, "[]")
    if estimator.quantile is not None:
        quantile = parameters.real("quantile", estimator.quantile, 0, 1, "()")
        if estimator.loss == "quantile" and alpha not in (_DEFAULT_ALPHA, quantile):
            raise ValueError(f"quantile={quantile} and alpha={alpha} disagree. Set only one.")
    if callable(estimator.loss):
        return UserLoss(estimator.loss, y_is_flat)
    losses = {
        "squared_error": SquaredError(),
        "absolute_error": Pinball(0.5, slope=2.0),
        "huber": Huber(alpha),
        "quantile": Pinball(quantile),
        "poisson": Tweedie(1.0),
        "gamma": Tweedie(2.0),
        "tweedie": Tweedie(power),
    }
    return losses[parameters.choice("loss", estimator.loss, losses)]


def check_target_range(loss: Loss, y: Array, *, is_training: bool) -> None:
    """Require the targets that a loss with a log link can fit."""
    if not isinstance(loss, Tweedie):
        return
    xp = namespace(y)
    lowest = float(xp.min(y))
    if lowest < 0 or (lowest == 0 and loss.power == 2):
        bound = "positive" if loss.power == 2 else "non-negative"
        raise ValueError(f"This loss needs {bound} y, but y holds {lowest:g}.")
    if is_training and not xp.all(xp.max(y, axis=1) > 0):
        raise ValueError("A loss with a log link needs some positive y, but y is all zero.")


def check_offset(offset: Any, X: Array, n_targets: int) -> Array:
    """Return the offset beside X, in a shape that broadcasts to (n_targets, n_samples)."""
    xp = namespace(X)
    if offset is None or isinstance(offset, Real):
        value = parameters.real("offset", offset or 0.0, -1e100, 1e100)
        return xp.full((1, 1), value, dtype=xp.float64, device=X.device)
    values = check_per_row(offset, X, "offset")
    if values.shape[1:] not in ((), (1,), (n_targets,)):
        raise ValueError(f"offset has shape {values.shape}, but there are {n_targets} target(s).")
    return contiguous(xp.reshape(values, (X.shape[0], -1)).T)


def eval_sets(eval_set: Any) -> list[tuple[Any, ...]]:
    """Return one tuple, or a list of them, as a list."""
    if eval_set is None:
        return []
    sets = [eval_set] if isinstance(eval_set, tuple) else eval_set
    if not isinstance(sets, list) or not all(
        isinstance(s, tuple) and 2 <= len(s) <= 4 for s in sets
    ):
        raise ValueError(
            "eval_set must be a tuple (X, y), (X, y, sample_weight) or (X, y, sample_weight, "
            "offset), or a list of such tuples."
        )
    return sets


def require_enough_weight(weighting: Weighting, min_child_weight: float, subsample: float) -> None:
    """Refuse weights so small that no split is allowed, where weights of one would allow it."""
    weights, needed = weighting.fractional, 2 * min_child_weight / subsample
    if weights.shape[0] == 0 or weighting.n_rows < needed:
        return
    rest = weighting.total - float(namespace(weights).max(weights))
    if weighting.total < needed or rest < min_child_weight:
        raise ValueError(
            f"sample_weight sums to {weighting.total:g}, too little for two leaves of "
            f"min_child_weight={min_child_weight:g}, so no tree could split. Rescale the weights "
            "to a mean of about 1."
        )
