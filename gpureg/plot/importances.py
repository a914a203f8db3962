"""The importance of each feature."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.inspection import permutation_importance

from gpureg.estimators.tree_model import optional_integer
from gpureg.inputs import parameters
from gpureg.plot.display import Display, column_names, final_model, for_inspection, on_host, shorten

# The attribute, what has it, and the axis label.
_KINDS = {
    "gain": (
        "feature_importances_",
        "a tree model (for others, use from_shuffling)",
        "Share of the splits' gain",
    ),
    "oob": (
        "oob_importances_",
        "a forest fitted with oob_importance=True",
        "Rise in out-of-bag squared error when shuffled",
    ),
}


class ImportanceDisplay(Display):
    """A bar for each of the most important features. `bars_` holds them."""

    def __init__(
        self,
        importances: Any,
        feature_names: Sequence[Any],
        *,
        spread: Any = None,
        label: str = "Importance",
    ) -> None:
        self.importances, self.feature_names = on_host(importances), list(feature_names)
        self.spread, self.label = None if spread is None else on_host(spread), label
        if self.importances.shape != (len(self.feature_names),):
            raise ValueError(
                f"feature_names has {len(self.feature_names)} names, for importances of shape "
                f"{self.importances.shape}."
            )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        kind: str = "gain",
        feature_names: Sequence[Any] | None = None,
        top: int | None = 20,
        ax: Any = None,
    ) -> Self:
        """Draw a tree model's `feature_importances_` ("gain") or `oob_importances_` ("oob")."""
        attribute, needed, label = _KINDS[parameters.choice("kind", kind, _KINDS)]
        model = final_model(estimator, attribute, needed)
        names = column_names(estimator, feature_names)
        return cls(getattr(model, attribute), names, label=label).plot(ax, top=top)

    @classmethod
    def from_permutation(
        cls, result: Any, feature_names: Sequence[Any], *, top: int | None = 20, ax: Any = None
    ) -> Self:
        """Draw a result of scikit-learn's `permutation_importance`, with its spread."""
        mean, spread = result.importances_mean, result.importances_std
        label = "Fall in the score when shuffled"
        return cls(mean, feature_names, spread=spread, label=label).plot(ax, top=top)

    @classmethod
    def from_shuffling(
        cls, estimator: Any, X: Any, y: Any, *, top: int | None = 20, ax: Any = None, **options: Any
    ) -> Self:
        """Run `permutation_importance` on held-out rows, with its `options`, and draw that."""
        X = for_inspection(X)
        result = permutation_importance(estimator, X, y, **{"random_state": 0} | options)
        names = column_names(estimator, getattr(X, "columns", None))
        return cls.from_permutation(result, names, top=top, ax=ax)

    def plot(self, ax: Any = None, *, top: int | None = 20) -> Self:
        """Draw the `top` features, or all if it is None."""
        order = np.argsort(-self.importances, kind="stable")[: optional_integer("top", top, 1)]
        ax = self._named_rows(ax, [shorten(self.feature_names[j]) for j in order])
        spread = None if self.spread is None else self.spread[order]
        self.bars_ = ax.barh(range(order.size), self.importances[order], xerr=spread)
        count = self.importances.size
        ax.set_xlabel(self.label + f"\n(top {order.size} of {count:,})" * (order.size < count))
        return self
