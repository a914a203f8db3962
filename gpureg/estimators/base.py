"""What all the estimators share."""

import functools
import os
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpureg.inputs.arrays import check_targets, check_weights
from gpureg.inputs.containers import is_dask, locate
from gpureg.inputs.parameters import job_count
from gpureg.metrics import r2_score
from gpureg.ops.devices import (
    Resident,
    current_device,
    is_device_array,
    map_arrays,
    place_of,
    to_numpy,
)
from gpureg.ops.threads import thread_limit

Method = TypeVar("Method", bound=Callable[..., Any])


def distributed() -> Any:
    """Return `gpureg.distributed`, which is imported only for users of Dask."""
    import gpureg.distributed

    return gpureg.distributed


def fitting(fit: Method) -> Method:
    """Run `fit` on X's device and `n_jobs` threads, and undo it if it fails or is interrupted."""

    @functools.wraps(fit)
    def wrapper(self: "Regressor", *args: Any, **kwargs: Any) -> Any:
        before, like = dict(vars(self)), self._locate(args, kwargs)
        try:
            n_jobs = job_count(self.n_jobs)
            on_dask = is_dask(_given_rows(args, kwargs))
            place = distributed().session(n_jobs) if on_dask else current_device(like)
            with thread_limit(n_jobs), place:
                return fit(self, *args, **kwargs)
        except BaseException as error:
            self.__dict__ = before
            if isinstance(error, MemoryError):
                _release_and_explain(error, f"{type(self).__name__}.fit", like)
            raise

    return cast(Method, wrapper)


def predicting(method: Method) -> Method:
    """Run a method that needs a fitted model, on X's device and `n_jobs` threads."""

    @functools.wraps(method)
    def wrapper(self: "Regressor", *args: Any, **kwargs: Any) -> Any:
        self._require_fitted()
        like = self._locate(args, kwargs)
        try:
            with thread_limit(job_count(self.n_jobs)), current_device(like):
                return method(self, *args, **kwargs)
        except MemoryError as error:
            _release_and_explain(error, f"{type(self).__name__}.{method.__name__}", like)
            raise

    return cast(Method, wrapper)


def _given_rows(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("X")


def _release_and_explain(error: MemoryError, call: str, like: Any) -> None:
    # A notebook keeps the last traceback, whose frames would keep the failed work's arrays.
    traceback.clear_frames(error.__traceback__)
    if is_device_array(like):
        error.add_note(
            f"{call} ran out of memory with X on {place_of(like)}. The estimator is as it was "
            "before the call. Free other arrays on the device, pass fewer rows or float32, or "
            "pass NumPy arrays to use the CPU."
        )


class Regressor(RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that scores on any device and pickles as NumPy arrays."""

    n_jobs: int | None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions for X, averaged over the targets."""
        return self._score(X, y, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `gpureg.load` reads in any later release.

        The file holds plain arrays and JSON, no pickle. If saving fails, a file that was at
        `path` stays whole.
        """
        from gpureg.saving import save  # It imports every estimator, so this module too.

        save(self, path)

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as the parameters."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _locate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return what tells where a call works: its X or, if it has none, the model's arrays."""
        X = _given_rows(args, kwargs)
        if X is not None:
            return locate(X)
        arrays: list[Any] = []
        for value in vars(self).values():
            if isinstance(value, Resident):
                map_arrays(arrays.append, value.arrays)
        return arrays[0] if arrays else None

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _score(self, X: Any, y: Any, sample_weight: Any, **per_row: Any) -> float:
        predicted = self.predict(X, **per_row)
        if is_dask(predicted):
            return distributed().score(predicted, X, y, sample_weight)
        with current_device(predicted):
            targets = check_targets(y, predicted, multi_output=True)
            return r2_score(targets, predicted, check_weights(sample_weight, predicted))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: map_arrays(to_numpy, value) for name, value in super().__getstate__().items()}
