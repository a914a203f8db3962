"""The mean prediction against the value of a column."""

from collections.abc import Sequence
from typing import Any, Self

import matplotlib.pyplot as plt
import narwhals.stable.v2 as nw
import numpy as np
from sklearn import inspection
from sklearn.utils import Bunch

from gpureg.plot.display import AS_TEXT, for_inspection


class PartialDependenceDisplay(inspection.PartialDependenceDisplay):
    """scikit-learn's display, for a pandas, Polars or Arrow table as the model takes it.

    Plotted columns may hold integers, categories and gaps. The options are scikit-learn's.
    """

    pd_results: list[Any]

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, features: Sequence[Any], *, ax: Any = None, **options: Any
    ) -> Self:
        """Draw each of `features`: a column's name or position, or a pair of them."""
        X, features = for_inspection(X), [features] if isinstance(features, str) else features
        if nw.dependencies.is_pandas_dataframe(X):
            X, options = _prepare(estimator, X.copy(), features, options)
        return super().from_estimator(estimator, X, features, ax=ax, **options)

    def plot(self, *, ax: Any = None, **options: Any) -> Self:
        """Draw the curves and bars, with scikit-learn's options."""
        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        results = self.pd_results
        kinds = self.is_categorical or [(False,)] * len(results)
        self.pd_results = list(map(_with_labels, results, kinds))
        try:
            super().plot(ax=ax, **options)
        finally:
            self.pd_results = results
        # `axes_` ends with None where its last row is not full.
        for axes, is_categorical in zip(self.axes_.flat, kinds, strict=False):
            plt.setp([axes.xaxis.label, axes.yaxis.label], **AS_TEXT)
            for axis, is_labelled in zip((axes.xaxis, axes.yaxis), is_categorical, strict=False):
                if is_labelled:
                    plt.setp(axis.get_ticklabels(), **AS_TEXT)
        return self


def _with_labels(result: Any, is_categorical: Sequence[bool]) -> Any:
    """Write categories as text. matplotlib would refuse intervals, and space numbers by value."""
    if not all(is_categorical):
        return result
    grids = [np.array([*map(str, grid)]) for grid in result["grid_values"]]
    return Bunch(**result | {"grid_values": grids})


def _prepare(
    estimator: Any, X: Any, features: Sequence[Any], options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Do for the plotted columns what scikit-learn asks of its caller."""
    model = getattr(estimator, "best_estimator_", estimator)
    by_dtype = [dtype.kind == "O" for dtype in X.dtypes]
    chosen = options.get("categorical_features", getattr(model, "is_categorical_", by_dtype))
    categorical, grids = _positions(X, [] if chosen is None else chosen), {}
    plotted = [each for entry in features for each in np.array(entry, object, ndmin=1)]
    for j in _positions(X, plotted):
        column = X.iloc[:, j]
        if column.isna().all():
            raise ValueError(f"Column {column.name!r} has only gaps, so there is nothing to draw.")
        if j in categorical:
            grids[j] = np.unique(column.dropna())
            if column.hasnans:  # scikit-learn counts the levels, and allows gaps only in objects.
                X.isetitem(j, column.astype(object).where(column.notna(), None))
            continue
        if column.dtype.kind in "mM":
            raise ValueError(
                f"Column {column.name!r} holds times, which scikit-learn's partial dependence "
                "cannot draw. Use gpureg.export.explain."
            )
        X.isetitem(j, column := column.astype(float))
        if column.hasnans:  # scikit-learn would count the gaps as the highest values.
            grids[j] = _grid(column.dropna().to_numpy(), options)
    grids |= options.get("custom_values") or {}
    return X, options | {"categorical_features": categorical or None, "custom_values": grids}


def _positions(X: Any, columns: Any) -> list[int]:
    """Read names, positions or a mask."""
    if np.asarray(columns).dtype == bool:
        return np.flatnonzero(columns).tolist()
    names = {name: j for j, name in enumerate(X.columns) if isinstance(name, str)}
    known = names | {j: j for j in range(X.shape[1])}
    if unknown := [each for each in columns if each not in known]:
        raise ValueError(f"X has no columns {unknown}.")
    return [known[each] for each in columns]


def _grid(values: Any, options: dict[str, Any]) -> Any:
    size, distinct = options.get("grid_resolution", 100), np.unique(values)
    if len(distinct) < size:
        return distinct
    low, high = np.quantile(values, options.get("percentiles", (0.05, 0.95)))
    return np.linspace(low, high, size)
