"""What `compare` returns."""

import html
import math
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gpureg.comparison.folds import Fold
from gpureg.comparison.models import BASELINE
from gpureg.progress import one_line
from gpureg.typing import Array

if TYPE_CHECKING:
    from gpureg.plot import ComparisonDisplay

METRICS = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_HEADINGS = ["Model", *METRICS.values(), "Fit (s)", "Predict (s)"]
_LONGEST_NOTE = 300


class Scores(NamedTuple):
    """One model's results. They are NaN if it failed."""

    rmse: Array  # one a fold
    mae: Array
    r2: Array
    fit_time: float  # seconds, the median over the folds
    predict_time: float
    note: str = ""
    failed: bool = False

    @classmethod
    def of_failure(cls, n_folds: int, error: str) -> "Scores":
        """Return the results of a model that raised this error."""
        rmse, mae, r2 = np.full((3, n_folds), np.nan)
        return cls(rmse, mae, r2, math.nan, math.nan, f"failed with {error}", failed=True)


class Comparison:
    """Models' cross-validated scores, best first. It prints, and shows in a notebook, as a table.

    Attributes
    ----------
    best_name_ : str
        The model with the lowest mean RMSE, the baseline aside.
    best_estimator_ : regressor
        That model, fitted on all the rows. It predicts from a raw table like X.
    models : dict
        Each model by name, unfitted, as it was compared.
    scores : dict
        By name: `rmse`, `mae` and `r2` in each fold, the median `fit_time` and `predict_time` of
        a fold in seconds, a `note`, and whether it `failed`.
    folds : list of (train, test)
        The row numbers. A search takes them as its `cv`.
    """

    _refitted: Any = None

    def __init__(self, scores: dict[str, Scores], models: dict[str, Any], folds: list[Fold]):
        def rank(name: str) -> tuple[bool, float, bool]:
            failed = scores[name].failed
            return failed, 0.0 if failed else scores[name].rmse.mean(), name != BASELINE

        self.scores = {name: scores[name] for name in sorted(scores, key=rank)}
        self.models, self.folds = models, folds
        self.best_name_ = next(name for name in self.scores if name != BASELINE)

    @property
    def best_estimator_(self) -> Any:
        if self._refitted is None:
            raise AttributeError(
                "There is no best_estimator_, since refit was False or that fit failed. Fit "
                "result.models[result.best_name_]."
            )
        return self._refitted

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Return a row for each model, as a "pandas", "polars" or "pyarrow" table."""
        rows = self.scores.values()
        columns: dict[str, list[Any]] = {"model": list(self.scores)}
        for metric in METRICS:
            columns[metric] = [float(getattr(row, metric).mean()) for row in rows]
            columns[f"{metric}_std"] = [float(getattr(row, metric).std()) for row in rows]
        for field in ("fit_time", "predict_time", "note"):
            columns[field] = [getattr(row, field) for row in rows]
        return nw.from_dict(columns, backend=backend).to_native()

    def plot(self, metric: str = "rmse", *, ax: Any = None) -> "ComparisonDisplay":
        """Draw "rmse", "mae", "r2", "fit_time" or "predict_time". This needs the `plot` extra."""
        from gpureg.plot import ComparisonDisplay

        return ComparisonDisplay(self).plot(ax, metric=metric)

    def __repr__(self) -> str:
        table = [_HEADINGS, *self._cells()]
        first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
            for name, *cells in table
        ]
        return "\n".join([*lines, "", *self._footnotes()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            name, *figures = map(html.escape, cells)
            rest = "".join(f'<{tag} style="text-align: right">{each}</{tag}>' for each in figures)
            return f'<tr><th style="text-align: left">{name}</th>{rest}</tr>'

        body = "".join(row("td", cells) for cells in self._cells())
        notes = "<br>".join(map(html.escape, self._footnotes()))
        # The classes keep a notebook's MathJax from reading text between two $ as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"
            f"<p>{notes}</p></div>"
        )

    def _cells(self) -> list[list[str]]:
        scored = {name: row for name, row in self.scores.items() if not row.failed}
        columns = [_with_spread([getattr(row, m) for row in scored.values()], m) for m in METRICS]
        cells = [
            [_label(name, row), *texts, f"{row.fit_time:.4f}", f"{row.predict_time:.4f}"]
            for (name, row), *texts in zip(scored.items(), *columns, strict=True)
        ]
        failed = [_label(name, row) for name, row in self.scores.items() if row.failed]
        return cells + [[label, "failed", "", "", "", ""] for label in failed]

    def _footnotes(self) -> list[str]:
        count = len(self.folds)
        lines = [f"Mean ± standard deviation over {count} folds. Times are those of a median fold."]
        lines = lines if count > 1 else ["From one fold."]
        if any(fold.test.size < 2 for fold in self.folds):
            lines.append("R² needs at least two test rows in every fold.")
        if next(iter(self.scores)) == BASELINE:
            lines.append("No model beats the baseline.")
        for name, row in self.scores.items():
            if row.note:
                lines.append(f"* {one_line(name)}: {textwrap.shorten(row.note, _LONGEST_NOTE)}")
        return lines


def _label(name: str, row: Scores) -> str:
    return one_line(name) + " *" * bool(row.note)


def _with_spread(folds: list[Array], metric: str) -> list[str]:
    """Write a column's means and deviations, to about four digits of a middling mean."""
    if np.isnan(folds).all(axis=0).any():
        return ["n/a"] * len(folds)
    size = 1.0 if metric == "r2" else float(np.median([each.mean() for each in folds])) or 1.0
    digits = math.floor(math.log10(size)) if math.isfinite(size) else 0
    style = f"z,.{max(3 - digits, 0)}f" if -4 <= digits <= 8 else ".3e"

    def write(value: float) -> str:
        # A wild model's digits would widen every row.
        return format(value, ".1e" if abs(value) >= 1e3 * size else style)

    spreads = [write(each.std()) for each in folds]
    width = max(map(len, spreads))
    return [
        write(each.mean()) + (f" ± {spread:>{width}}" if each.size > 1 else "")
        for each, spread in zip(folds, spreads, strict=True)
    ]
