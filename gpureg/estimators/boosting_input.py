"""Checks of the input that only boosting takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpureg.estimators.tree_model import optional_integer
from gpureg.inputs import parameters
from gpureg.inputs.rows import Table
from gpureg.ops.devices import namespace
from gpureg.ops.structures import Trees
from gpureg.trees.boosting import Booster
from gpureg.trees.history import Track
from gpureg.trees.levels import count_trees
from gpureg.trees.losses import Huber, Loss, Pinball, SquaredError, Tweedie, UserLoss
from gpureg.trees.rounds import Schedule
from gpureg.trees.weighting import Weighting

LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")
_WIDEST_LOG_OFFSETS = 100
_DEFAULT_ALPHA = 0.9
# Each loss's own parameter, and its default. scikit-learn's checks set `alpha` on any regressor,
# so that one must be let through.
_OWN_PARAMETERS = {"quantile": ("quantile", None), "tweedie": ("tweedie_power", 1.5)}


def make_loss(estimator: Any, y_is_flat: bool) -> Loss:
    """Build the loss that an estimator's parameters describe."""
    alpha = quantile = parameters.real("alpha", estimator.alpha, 0, 1, "()")
    power = parameters.real("tweedie_power", estimator.tweedie_power, 1, 2, "[]")
    if estimator.quantile is not None:
        quantile = parameters.real("quantile", estimator.quantile, 0, 1, "()")
        if estimator.loss == "quantile" and alpha not in (_DEFAULT_ALPHA, quantile):
            raise ValueError(f"quantile={quantile} and alpha={alpha} disagree. Set only one.")
    losses: dict[str, Loss] = {
        "squared_error": SquaredError(),
        "absolute_error": Pinball(0.5, slope=2.0),
        "huber": Huber(alpha),
        "quantile": Pinball(quantile),
        "poisson": Tweedie(1.0),
        "gamma": Tweedie(2.0),
        "tweedie": Tweedie(power),
    }
    if not callable(estimator.loss):
        parameters.choice("loss", estimator.loss, losses)
    for owner, (name, default) in _OWN_PARAMETERS.items():
        if getattr(estimator, name) != default and estimator.loss != owner:
            raise ValueError(f"{name} needs loss={owner!r}, but loss is {estimator.loss!r}.")
    if callable(estimator.loss):
        return UserLoss(estimator.loss, y_is_flat)
    return losses[estimator.loss]


def make_schedule(estimator: Any, callback: Any) -> Schedule:
    """Read the parameters that say when to stop."""
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of one gpureg.Round, got {callback!r}.")
    return Schedule(
        parameters.integer("n_estimators", estimator.n_estimators, 1),
        optional_integer("n_iter_no_change", estimator.n_iter_no_change, 1),
        parameters.real("tol", estimator.tol, 0),
        callback,
    )


def check_ranges(loss: Loss, tables: Sequence[Table]) -> None:
    """Require the targets and offsets that a log link can fit. The first table is for training."""
    if not isinstance(loss, Tweedie):
        return
    xp, targets = namespace(tables[0].y), [table.y for table in tables]
    lowest = min(float(xp.min(y)) for y in targets)
    if lowest < 0 or (lowest == 0 and loss.power == 2):
        bound = "positive" if loss.power == 2 else "non-negative"
        raise ValueError(f"This loss needs {bound} y, but y holds {lowest:g}.")
    if not xp.all(xp.max(targets[0], axis=1) > 0):
        raise ValueError("A loss with a log link needs some positive y, but y is all zero.")
    spread = max(float(xp.max(table.offset) - xp.min(table.offset)) for table in tables)
    if spread > _WIDEST_LOG_OFFSETS:
        raise ValueError(
            f"offset spans {spread:g}, a factor of e**{spread:g} in the predictions. With a log "
            "link it must be a logarithm: pass log(exposure)."
        )


def eval_sets(eval_set: Any) -> list[tuple[Any, ...]]:
    """Return one tuple, or several, as a list."""
    if eval_set is None:
        return []
    is_one = isinstance(eval_set, tuple) and not all(isinstance(s, tuple) for s in eval_set)
    sets = [eval_set] if is_one else eval_set
    if not isinstance(sets, list | tuple) or not all(
        isinstance(s, tuple) and 2 <= len(s) <= 4 for s in sets
    ):
        raise ValueError(
            "eval_set must be a tuple (X, y), (X, y, sample_weight) or (X, y, sample_weight, "
            "offset), or a list of such tuples."
        )
    return list(sets)


def require_enough_weight(weighting: Weighting, min_child_weight: float, subsample: float) -> None:
    """Refuse weights too small for two leaves, where weights of one would be enough."""
    if weighting.total < 2 * min_child_weight / subsample <= weighting.n_rows:
        raise _too_light(weighting.total / weighting.n_rows, min_child_weight)


def require_a_split(trees: Trees, booster: Booster, train: Track) -> None:
    """Refuse a constant model if rows that weighed one on average would have been split."""
    if trees.left.shape[0] > count_trees(trees):
        return
    limits, mean_weight = booster.limits, float(trees.weight[-1]) / int(trees.count[-1])
    eased = replace(booster, limits=limits._replace(min_weight=limits.min_weight * mean_weight))
    # The margin lets through an h whose mean is one but for rounding.
    if mean_weight < 0.999 and eased.add_tree(0, train).left.shape[0] > 1:
        raise _too_light(mean_weight, limits.min_weight, isinstance(train.loss, UserLoss))


def _too_light(mean_weight: float, min_child_weight: float, has_own_h: bool = False) -> ValueError:
    subject = "sample_weight times the loss function's h" if has_own_h else "sample_weight"
    return ValueError(
        f"{subject} averages {mean_weight:.3g}, and no split gives both leaves "
        f"min_child_weight={min_child_weight:g}. Rescale the weights to a mean of about 1, or "
        "lower min_child_weight and reg_lambda."
    )
