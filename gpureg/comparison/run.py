"""`compare`: fit and score every model on every fold."""

import sys
import time
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from gpureg.comparison.folds import Fold, Rows, make_folds
from gpureg.comparison.models import BASELINE, Mean, prepare_models, weight_keyword
from gpureg.comparison.result import Comparison, Scores
from gpureg.comparison.scaled import ScaledRegressor
from gpureg.estimators.tree_model import TreeModel
from gpureg.inputs import parameters
from gpureg.inputs.containers import locate
from gpureg.inputs.tables import check_table
from gpureg.inputs.values import require_finite
from gpureg.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from gpureg.ops.devices import current_device, is_device_array, namespace, to_place_of
from gpureg.progress import SILENT, Bar, ShownBar, is_verbose, one_line
from gpureg.typing import Array

# From this many folds on, the median time leaves out a first fold that compiled kernels.
_FOLDS_FOR_A_MEDIAN = 3
_WARM_UP_ROWS = 20_000


def compare(
    X: Any,
    y: Any,
    models: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    sample_weight: Any = None,
    max_rows: int | str | None = "auto",
    refit: bool = True,
    random_state: int | None = 0,
    verbose: bool | None = None,
) -> Comparison:
    """Cross-validate models on the same folds, beside a baseline that predicts the mean.

    Parameters
    ----------
    X : dataframe, array or DeviceTable
        Raw: it may have gaps, text, categories and dates. The work runs on its device.
    y : (n_samples,) or (n_samples, n_targets)
    models : list or dict of regressors, or None
        None is gpureg's six. gpureg's KNN and SVR are put in a `ScaledRegressor`. Any other
        estimator or pipeline is used as it is.
    cv : int, splitter or iterable of (train, test)
        An integer is that many shuffled folds, which keep `groups` whole. For a forecast, pass
        scikit-learn's `TimeSeriesSplit`.
    groups : (n_samples,) or None
        The labels for a splitter by groups.
    sample_weight : (n_samples,) or None
        Weights both the fits and the scores.
    max_rows : "auto", int or None
        The most rows that KNN and SVR are fitted on. "auto" is 200,000 for KNN and 20,000 for
        SVR. Every test row is always scored.
    refit : bool
        Fit the best model on all the rows, as the result's `best_estimator_`.
    random_state : int or None
        Seeds the folds of an integer `cv`, the samples of `max_rows` and the six default models.
    verbose : bool or None
        Show a progress bar. None shows one on a terminal.

    Returns
    -------
    Comparison
        A model that fails is marked in it. If all fail, the first one's error is raised.
    """
    if random_state is not None:
        parameters.integer("random_state", random_state, 0, 2**32 - 1)
    refit = parameters.flag("refit", refit)
    shows = bool(sys.stderr and sys.stderr.isatty()) if verbose is None else is_verbose(verbose)
    models = prepare_models(models, max_rows, random_state)
    # Weights reach a pipeline by its last step's name, which metadata routing would refuse.
    with current_device(locate(X)), config_context(enable_metadata_routing=False):
        rows = Rows.read(X, y, sample_weight)
        folds = make_folds(rows, cv, groups, random_state)
        n_fits = len(models) * len(folds) + refit
        with ShownBar("compare", "fits", n_fits) if shows else SILENT as bar:
            scores = _score_all(models, rows, folds, bar)
            blank = rows._replace(X=namespace(rows.y).zeros_like(rows.y))  # It never reads X.
            scores[BASELINE] = _cross_validate(BASELINE, Mean(), blank, folds, SILENT)
            result = Comparison(scores, models, folds)
            if refit:
                _refit(result, rows, bar)
    return result


def _score_all(
    models: dict[str, Any], rows: Rows, folds: list[Fold], bar: Bar
) -> dict[str, Scores]:
    scores: dict[str, Scores] = {}
    first_error = None
    for name, model in models.items():
        try:
            scores[name] = _cross_validate(name, model, rows, folds, bar)
        except Exception as in_fold:
            error = _fault_in_table(model, rows) or in_fold
            scores[name] = Scores.of_failure(len(folds), _describe(error))
            # Kept only while it may be raised, since its frames hold the failed fit's arrays.
            first_error = error if len(scores) == 1 else first_error
        else:
            first_error = None
    if first_error is not None:
        first_error.add_note(f"Every model failed. This is the error of {next(iter(models))}.")
        raise first_error
    return scores


def _fault_in_table(model: Any, rows: Rows) -> Exception | None:
    """Return why a model cannot read X, if so. A fold's error counts rows within that fold."""
    if isinstance(model, TreeModel | ScaledRegressor):
        try:
            check_table(clone(model), rows.X, reset=True)
        except Exception as error:
            return error
    return None


def _cross_validate(name: str, model: Any, rows: Rows, folds: list[Fold], bar: Bar) -> Scores:
    bar.advance(0, model=name)
    if len(folds) < _FOLDS_FOR_A_MEDIAN:
        with suppress(Exception):  # A failure that matters comes again below.
            _run_fold(model, rows, Fold(*(part[:_WARM_UP_ROWS] for part in folds[0])))
    figures = []
    try:
        for fold in folds:
            figures.append(_run_fold(model, rows, fold))
            bar.advance(model=name)
    except Exception:
        bar.advance(len(folds) - len(figures))
        raise
    rmse, mae, r2, fit_times, predict_times = np.array(figures).T
    notes = []
    if isinstance(model, ScaledRegressor) and model.max_rows is not None:
        offered = max(rows.count_weighted(fold.train) for fold in folds)
        if offered > model.max_rows:
            notes.append(f"fitted on a sample of {model.max_rows:,} of {offered:,} training rows")
    if rows.weights is not None and weight_keyword(model) is None:
        notes.append("fitted without the weights, which it does not take")
    times = float(np.median(fit_times)), float(np.median(predict_times))
    return Scores(rmse, mae, r2, *times, "; ".join(notes))


def _run_fold(model: Any, rows: Rows, fold: Fold) -> tuple[float, ...]:
    # Each model gets its own copy of the rows, in case another changes them in place.
    train, test, model = rows.take(fold.train), rows.take(fold.test), clone(model)
    start = _clock(rows.y)
    _fit(model, train)
    fitted = _clock(rows.y)
    predicted = model.predict(test.X)
    done = _clock(rows.y)
    if not is_device_array(predicted):
        predicted = np.asarray(predicted, np.float64)
    predicted = to_place_of(predicted, test.y)
    require_finite(predicted, "The prediction")
    metrics = root_mean_squared_error, mean_absolute_error, r2_score
    scores = [metric(test.y, predicted, test.weights) for metric in metrics]
    return *scores, fitted - start, done - fitted


def _fit(model: Any, rows: Rows) -> Any:
    keyword = None if rows.weights is None else weight_keyword(model)
    model.fit(rows.X, rows.y, **({keyword: rows.weights} if keyword else {}))
    return model


def _refit(result: Comparison, rows: Rows, bar: Bar) -> None:
    name = result.best_name_
    bar.advance(0, model=name)
    try:
        copy = rows.take(np.arange(rows.y.shape[0]))
        result._refitted = _fit(clone(result.models[name]), copy)
    except Exception as error:  # The scores are worth keeping.
        warnings.warn(
            f"There is no best_estimator_: fitting {name} on all the rows failed with "
            f"{_describe(error)}",
            stacklevel=3,
        )
    bar.advance()


def _clock(like: Array) -> float:
    """Return the time once the device is idle, which reading one value from it ensures."""
    float(like[(0,) * like.ndim])
    return time.perf_counter()


def _describe(error: Exception) -> str:
    return one_line(f"{type(error).__name__}: {error}")
