"""An error against the rounds of boosting, or against KNN's k."""

from typing import Any, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from gpureg.comparison.scaled import ScaledRegressor
from gpureg.plot.display import Display, final_model, on_host

_MARK: dict[str, Any] = {"color": "grey", "linestyle": ":"}


class LossCurveDisplay(Display):
    """Boosting's mean loss after each round. `lines_` holds the training curve, then the others."""

    def __init__(self, train_score: Any, eval_scores: Any = (), n_kept: int | None = None) -> None:
        self.train_score, self.n_kept = on_host(train_score), n_kept
        self.eval_scores = [on_host(scores) for scores in eval_scores]

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the losses of a fitted `GradientBoostingRegressor`, and where it stopped early."""
        model = final_model(estimator, "eval_scores_", "gpureg's GradientBoostingRegressor")
        return cls(model.train_score_, model.eval_scores_, model.n_estimators_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves."""
        ax, rounds = self._axes(ax), np.arange(1, self.train_score.size + 1)
        marker = "o" if rounds.size == 1 else None
        self.lines_ = ax.plot(rounds, self.train_score, marker=marker, label="Training")
        for number, scores in enumerate(self.eval_scores):
            label = "Validation" if len(self.eval_scores) == 1 else f"eval_set[{number}]"
            self.lines_ += ax.plot(rounds, scores, marker=marker, label=label)
        if self.n_kept is not None and self.n_kept < rounds.size:
            ax.axvline(self.n_kept, label=f"Trees kept: {self.n_kept}", **_MARK)
        _finish(ax, "Round", "Mean loss")
        return self


class NeighborsCurveDisplay(Display):
    """KNN's leave-one-out error for each k. `line_` is the curve."""

    def __init__(self, candidates: Any, loo_mse: Any) -> None:
        self.candidates, self.loo_mse = on_host(candidates).astype(int), on_host(loo_mse)
        self._unit = ""

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the errors of a fitted `KNeighborsRegressorCV`, and the k that it chose."""
        model = final_model(estimator, "n_features_in_", "a KNeighborsRegressorCV")
        is_scaled = isinstance(model, ScaledRegressor)
        model = model.estimators_[0] if is_scaled else model
        model = final_model(model, "loo_mse_", "a KNeighborsRegressorCV")
        display = cls(model.candidates_, model.loo_mse_)
        display._unit = ", over the variance of y" * is_scaled
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curve."""
        ax, best = self._axes(ax), self.candidates[np.argmin(self.loo_mse)]
        (self.line_,) = ax.plot(self.candidates, self.loo_mse, marker=".")
        ax.axvline(best, label=f"Best: k = {best}", **_MARK)
        _finish(ax, "Neighbours, k", f"Leave-one-out MSE{self._unit}")
        return self


def _finish(ax: Any, x_label: str, y_label: str) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5], min_n_ticks=1))
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.grid(alpha=0.3)
    ax.legend()
