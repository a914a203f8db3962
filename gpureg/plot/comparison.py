"""The result of `compare`."""

from typing import Any, Self

import numpy as np

from gpureg.comparison.models import BASELINE
from gpureg.comparison.result import METRICS, Comparison
from gpureg.inputs import parameters
from gpureg.plot.display import Display, shorten
from gpureg.typing import Array

_LABELS = METRICS | {
    "fit_time": "Seconds to fit a fold",
    "predict_time": "Seconds to predict a fold",
}


class ComparisonDisplay(Display):
    """A bar for each model's mean, and a dot for each fold. `bars_` holds the bars."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    @classmethod
    def from_comparison(
        cls, comparison: Comparison, *, metric: str = "rmse", ax: Any = None
    ) -> Self:
        """Draw a result of `gpureg.compare`."""
        return cls(comparison).plot(ax, metric=metric)

    def plot(self, ax: Any = None, *, metric: str = "rmse") -> Self:
        """Draw "rmse", "mae", "r2", "fit_time" or "predict_time", in the table's order."""
        label, scores = (
            _LABELS[parameters.choice("metric", metric, _LABELS)],
            self.comparison.scores,
        )
        marks = [" (failed)" if row.failed else " *" * bool(row.note) for row in scores.values()]
        names = [shorten(name) + mark for name, mark in zip(scores, marks, strict=True)]
        ax = self._named_rows(ax, names)
        folds = np.array([getattr(row, metric) for row in scores.values()]).reshape(len(names), -1)
        colours = ["silver" if name == BASELINE else "C0" for name in scores]
        rows = np.arange(len(names))
        self.bars_ = ax.barh(rows, folds.mean(axis=1), color=colours, alpha=0.7)
        if metric in METRICS:
            ax.plot(folds.ravel(), rows.repeat(folds.shape[1]), "k.", markersize=4)
            self._cut_off_wild_models(folds, metric)
            label += f" ({'higher' if metric == 'r2' else 'lower'} is better; a dot a fold)"
        ax.set_xlabel(label + "\n* has a note in the table" * (" *" in marks))
        return self

    def _cut_off_wild_models(self, folds: Array, metric: str) -> None:
        """Keep a model that is far worse than the baseline from flattening the other bars."""
        kept = BASELINE, self.comparison.best_name_
        reference = np.array([getattr(self.comparison.scores[name], metric) for name in kept])
        is_r2 = metric == "r2"
        edge = min(2 * reference.min(), -1.0) if is_r2 else 2 * reference.max()
        is_cut = (folds < edge if is_r2 else folds > edge).any(axis=1)
        if not edge or not is_cut.any():
            return
        self.ax_.set_xlim((edge, 1.05) if is_r2 else (0, edge))
        for row in np.flatnonzero(is_cut):
            text = f"  off the scale; mean {folds[row].mean():.3g}  "
            self.ax_.text(edge, row, text, ha="left" if is_r2 else "right", va="center")
