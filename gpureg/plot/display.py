"""What the displays share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpureg.ops.devices import is_device_array, to_numpy
from gpureg.typing import Array

# Users' names are drawn as they are, never as TeX.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST_NAME = 40


class Display:
    """A picture's data. After `plot`, `ax_` and `figure_` are where it was drawn."""

    ax_: Any
    figure_: Any

    def _axes(self, ax: Any, size: tuple[float, float] | None = None) -> Any:
        self.ax_ = plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_

    def _named_rows(self, ax: Any, names: Sequence[str]) -> Any:
        """Return axes with a row for each name, from the top."""
        longest = max(map(len, names))
        ax = self._axes(ax, (5 + 0.09 * longest, 1.2 + 0.28 * max(len(names), 4)))
        ax.set_yticks(range(len(names)), names, **AS_TEXT)
        ax.set_ylim(len(names) - 0.4, -0.6)
        ax.grid(axis="x", alpha=0.3)
        ax.set_axisbelow(True)
        return ax


def shorten(name: object) -> str:
    """Return a name on one line. A long one loses its middle, since related names differ last."""
    text = " ".join(str(name).split())
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def on_host(values: Any) -> Array:
    """Return an array of any device, a series or a list as NumPy floats."""
    return np.asarray(to_numpy(values) if is_device_array(values) else values, np.float64)


def final_model(estimator: Any, attribute: str, needed: str) -> Any:
    """Return the fitted model with `attribute`, out of any searches and pipelines around it."""
    check_is_fitted(estimator)
    if hasattr(estimator, "best_estimator_"):
        return final_model(estimator.best_estimator_, attribute, needed)
    if hasattr(estimator, "steps"):
        return final_model(estimator[-1], attribute, needed)
    if not hasattr(estimator, attribute):
        raise TypeError(f"This plot needs {needed}, got {type(estimator).__name__}.")
    return estimator


def column_names(model: Any, given: Sequence[Any] | None) -> list[Any]:
    """Return the `given` names, or else those of the model's columns."""
    count = model.n_features_in_
    if given is None:
        known = getattr(model, "feature_names_in_", getattr(model, "_column_names", None))
        return [f"feature_{j}" for j in range(count)] if known is None else list(known)
    if len(given) != count:
        raise ValueError(f"feature_names has {len(given)} names, for {count} features.")
    return list(given)
