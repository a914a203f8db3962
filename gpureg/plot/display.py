"""What the displays share."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import matplotlib.pyplot as plt
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpureg.ops.devices import is_device_array, to_numpy
from gpureg.progress import one_line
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
    text = one_line(str(name))
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def on_host(values: Any) -> Array:
    """Return an array of any device, a series or a list as NumPy floats."""
    return np.asarray(to_numpy(values) if is_device_array(values) else values, np.float64)


def for_inspection(X: Any) -> Any:
    """Return a dataframe as pandas', the only kind that scikit-learn's inspection tools keep."""
    table = nw.from_native(X, pass_through=True)
    return table.to_pandas() if isinstance(table, nw.DataFrame) else X


def final_model(estimator: Any, attribute: str, needed: str) -> Any:
    """Return the fitted model with `attribute`, out of any searches and pipelines around it."""
    model = _layers(estimator)[-1]
    if not hasattr(model, attribute):
        raise TypeError(f"This plot needs {needed}, got {type(model).__name__}.")
    return model


def column_names(estimator: Any, given: Sequence[Any] | None) -> list[Any]:
    """Return the `given` names, or else those of the columns that the final model was fitted on."""
    layers = _layers(estimator)
    count = layers[-1].n_features_in_
    if given is None:
        known = _known_names(layers)
        return [f"feature_{j}" for j in range(count)] if known is None else list(known)
    if len(given) != count:
        raise ValueError(f"feature_names has {len(given)} names, for {count} features.")
    return list(given)


def _layers(estimator: Any) -> list[Any]:
    """List a fitted estimator, the one that it wraps, and so on."""
    check_is_fitted(estimator)
    if hasattr(estimator, "steps"):
        return [estimator, *_layers(estimator[-1])]
    inner = getattr(estimator, "best_estimator_", getattr(estimator, "regressor_", None))
    return [estimator] if inner is None else [estimator, *_layers(inner)]


def _known_names(layers: list[Any]) -> Any:
    model = layers[-1]
    known = getattr(model, "feature_names_in_", getattr(model, "_column_names", None))
    pipelines = [layer for layer in layers if len(getattr(layer, "steps", ())) > 1]
    if known is None and pipelines:
        with suppress(AttributeError):  # Not every transformer names its output.
            return pipelines[-1][:-1].get_feature_names_out()
    return known
