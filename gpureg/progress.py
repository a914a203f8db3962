"""Progress bars, for a terminal or a notebook."""

import sys
import threading
from numbers import Integral
from typing import Any, Self

import numpy as np

# A shown bar cuts its work into this many pieces, unless they would be too small to run well.
_PIECES, _LEAST_PIECE = 20, 2048
# tqdm's own has a rate and a percentage, which push the figures off a terminal of 80 columns.
_LAYOUT = "{desc}: |{bar}| {n}/{total} {unit} [{elapsed}<{remaining}{postfix}]"
_ENDLESS_LAYOUT = "{desc}: {n} {unit} [{elapsed}{postfix}]"


class Bar:
    """A context that is told of work as it is done. This one shows nothing."""

    piece = sys.maxsize  # the most rows to take between two reports

    def advance(self, done: int = 1, **figures: float | str | None) -> None:
        """Count more work as done, from any thread, and show the figures that are not None."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        pass


SILENT = Bar()


class ShownBar(Bar):
    """A tqdm bar on standard error, or a widget in a notebook."""

    def __init__(self, title: str, unit: str, total: int | None) -> None:
        from tqdm.auto import tqdm

        layout = _LAYOUT if total else _ENDLESS_LAYOUT
        self._bar = tqdm(desc=title, unit=unit, total=total, miniters=0, bar_format=layout)
        self._lock = threading.Lock()
        self.piece = max(_LEAST_PIECE, -(-(total or 0) // _PIECES))

    def advance(self, done: int = 1, **figures: float | str | None) -> None:
        texts = [
            f"{name}={one_line(value) if isinstance(value, str) else format(value, '.4g')}"
            for name, value in figures.items()
            if value is not None
        ]
        with self._lock:
            # tqdm skips updates that come too soon, and long work may follow a mere change of text.
            self._bar.set_postfix_str(", ".join(texts), refresh=done == 0)
            self._bar.update(done)

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if error_type is None and self._bar.total is not None:
            # A notebook would paint an early stop red, as it does a failure.
            self._bar.total = self._bar.n
        self._bar.close()


def one_line(text: str) -> str:
    """Return a user's text with no line breaks, and no codes that a terminal or SVG would read."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def bar_of(estimator: Any, unit: str, total: int | None = None) -> Bar:
    """Return a bar that shows if the estimator is verbose."""
    if estimator.verbose is False or not is_verbose(estimator.verbose):
        return SILENT
    return ShownBar(type(estimator).__name__.replace("Regressor", ""), unit, total)


def is_verbose(verbose: Any) -> bool:
    """Read a `verbose` parameter: a bool, or an integer level as other libraries take."""
    if not isinstance(verbose, Integral | np.bool_):
        raise ValueError(f"verbose must be True, False or an integer, got {verbose!r}.")
    return int(verbose) > 0
