"""Predicted against actual values."""

from typing import Any, Self

import matplotlib.pyplot as plt
from matplotlib.ticker import AutoLocator
from sklearn import metrics

from gpureg.inputs import parameters
from gpureg.plot.display import on_host


class PredictionErrorDisplay(metrics.PredictionErrorDisplay):
    """scikit-learn's display, for arrays on any device and for one of several targets.

    It draws actual against predicted values unless `kind="residual_vs_predicted"`. The other
    options are scikit-learn's: `subsample`, `random_state`, `scatter_kwargs` and `line_kwargs`.
    """

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any, **options: Any) -> Self:
        """Predict X, which should hold rows that the model was not fitted on, and draw."""
        return cls.from_predictions(y, estimator.predict(X), **options)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        *,
        target: int | None = None,
        kind: str = "actual_vs_predicted",
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw these values. With several targets, `target` is the number of the one to draw."""
        actual, predicted = (a.reshape(len(a), -1) for a in map(on_host, (y_true, y_pred)))
        if actual.shape != predicted.shape:
            raise ValueError(
                f"y has shape {actual.shape}, but the predictions have {predicted.shape}."
            )
        count = actual.shape[1]
        if target is None and count > 1:
            raise ValueError(f"y has {count} targets. Choose one with target=0, 1, ...")
        k = 0 if target is None else parameters.integer("target", target, 0, count - 1)
        parameters.choice("kind", kind, ["actual_vs_predicted", "residual_vs_predicted"])
        options = {"random_state": 0, "scatter_kwargs": {"s": 12, "alpha": 0.5}} | options
        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        pair = actual[:, k], predicted[:, k]
        display = super().from_predictions(*pair, kind=kind, ax=ax, **options)
        for axis in (ax.xaxis, ax.yaxis):  # scikit-learn's ticks are not round numbers.
            axis.set_major_locator(AutoLocator())
        return display
