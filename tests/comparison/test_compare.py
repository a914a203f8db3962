"""`compare` scores as scikit-learn does, on any table, and no fold sees its test rows."""

import pickle
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_matrix
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.neighbors import KNeighborsRegressor as UnweightedKNN
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gpureg
from gpureg import compare
from gpureg.comparison.models import BASELINE
from gpureg.ops.devices import place_of
from tests.comparison.tables import assert_same_scores, numbers, raw_table, small_models
from tests.cuda.activity import record

X, y = numbers()
FRAME, PRICE = raw_table()
WEIGHTS = np.arange(len(y)) % 4 / 2
SCORINGS = ["neg_root_mean_squared_error", "neg_mean_absolute_error", "r2"]


class Faulty(RegressorMixin, BaseEstimator):
    def __init__(self, message=None, prediction=0.0, most_rows=np.inf):
        self.message, self.prediction, self.most_rows = message, prediction, most_rows

    def fit(self, X, y):
        if self.message or len(y) > self.most_rows:
            raise RuntimeError(self.message)
        return self

    def predict(self, X):
        return pd.Series(self.prediction, range(len(X)))


@pytest.fixture(scope="module")
def six():
    return compare(FRAME, PRICE, cv=3)


@pytest.mark.parametrize("target", [y, np.column_stack([y, 9 * X[:, 0]])])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_the_scores_are_scikit_learns(target, weights):
    result = compare(X, target, [Ridge()], sample_weight=weights)
    for name, model in {"Ridge": Ridge(), BASELINE: DummyRegressor()}.items():
        scorers = {scoring: clone(metrics.get_scorer(scoring), safe=False) for scoring in SCORINGS}
        with config_context(enable_metadata_routing=True):
            expected = cross_validate(
                model.set_fit_request(sample_weight=True),
                X,
                target,
                cv=KFold(5, shuffle=True, random_state=0),
                scoring={k: s.set_score_request(sample_weight=True) for k, s in scorers.items()},
                params={"sample_weight": weights},
            )
        rmse, mae, r2 = (expected[f"test_{scoring}"] for scoring in SCORINGS)
        assert_allclose(result.scores[name][:3], [-rmse, -mae, r2])


def test_all_six_learn_from_a_raw_frame(six):
    assert len(six.models) == 6
    assert list(six.scores)[-1] == BASELINE
    errors = [scores.rmse.mean() for scores in six.scores.values()]
    assert errors == sorted(errors)
    assert six.best_name_ == next(iter(six.scores))
    assert all(scores.r2.mean() > 0.1 for name, scores in six.scores.items() if name != BASELINE)
    assert not any(scores.note for scores in six.scores.values())


def test_no_model_beats_the_baseline_on_a_random_target():
    frame, _ = raw_table(400)
    frame["street"] = [f"street {number // 2}" for number in range(400)]
    result = compare(frame, np.random.default_rng(1).normal(size=400), cv=3, refit=False)
    assert not any(scores.failed for scores in result.scores.values())
    assert next(iter(result.scores)) == BASELINE
    assert "No model beats the baseline." in str(result)


def test_a_test_row_affects_no_other_rows_prediction():
    """An outlier would shift the scales, if they were learnt from all the rows."""
    weights, split = np.arange(len(y)) < 59, [(np.arange(40), np.arange(40, 60))]
    wild = np.vstack([X[:59], [1e9, 1e9, 1e9]]), np.append(y[:59], 1e9)
    assert_same_scores(
        *(
            compare(*data, small_models(), cv=split, sample_weight=weights)
            for data in (wild, (X, y))
        )
    )


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda f: f.set_axis(f["id"])])
def test_every_table_library_gives_the_same_scores(convert):
    found = compare(convert(FRAME), pl.Series(PRICE), small_models(), cv=3)
    assert_same_scores(found, compare(FRAME, PRICE, small_models(), cv=3))
    assert found.best_estimator_.predict(convert(FRAME)).shape == PRICE.shape


def test_lists_sparse_matrices_and_a_column_of_targets():
    expected = compare(X, y, Ridge(tol=1e-12))
    assert_same_scores(compare(X.tolist(), y.tolist(), Ridge()), expected)
    assert_same_scores(compare(coo_matrix(X), pd.DataFrame(y), Ridge(tol=1e-12)), expected)


@pytest.mark.parametrize("data", [(X, y), (FRAME[:60], PRICE[:60])], ids=["array", "table"])
def test_every_backend_gives_the_same_scores(xp, data):
    groups, options = np.arange(60) // 5, {"cv": 3, "max_rows": 25}
    expected = compare(*data, small_models(), groups=groups, sample_weight=WEIGHTS, **options)
    rows, target, groups, weights = (gpureg.to_device(a, xp) for a in (*data, groups, WEIGHTS))
    found = compare(rows, target, small_models(), groups=groups, sample_weight=weights, **options)
    assert_same_scores(found, expected, rtol=1e-4)
    assert place_of(found.best_estimator_.predict(rows)) == place_of(target)


def test_the_rows_stay_on_the_device(emulated):
    rows, target = (emulated.asarray(part) for part in numbers(300))
    with record() as activity:
        compare(rows, target, small_models(), cv=3)
    assert max(activity.to_host) < 100  # Less than a byte for each row of a fold.


def test_sorted_rows_do_not_mislead_an_integer_cv():
    line = np.arange(100.0)
    result = compare(line[:, None], line, gpureg.DecisionTreeRegressor())
    assert result.scores["DecisionTreeRegressor"].r2.min() > 0.99


@pytest.mark.parametrize("cv", [4, LeaveOneGroupOut()])
def test_groups_stay_whole(cv):
    groups = pl.Series([f"site {row % 6}" for row in range(len(y))])
    for train, test in compare(X, y, Ridge(), cv=cv, groups=groups).folds:
        assert not set(train % 6) & set(test % 6)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), StratifiedKFold(2), LeaveOneOut()])
def test_a_splitter_gives_its_own_folds(xp, cv):
    classes = np.arange(8.0) % 2
    model = gpureg.KNeighborsRegressor(1)
    result = compare(xp.asarray(X[:8]), xp.asarray(classes), model, cv=cv)
    np.testing.assert_equal(result.folds, list(cv.split(X[:8], classes)))
    assert "nan" not in str(result)
    assert ("R² needs at least two" in str(result)) == isinstance(cv, LeaveOneOut)


def test_every_model_gets_the_same_folds_from_an_unseeded_splitter_or_a_generator():
    for cv in (ShuffleSplit(3), ((y < q, y >= q) for q in (0, 1))):
        scores = compare(X, y, [Ridge(), Ridge()], cv=cv).scores
        assert_array_equal(scores["Ridge"].rmse, scores["Ridge 2"].rmse)


def test_the_seed_decides_everything():
    first, again, other = (
        compare(X, y, gpureg.SVR(), max_rows=20, random_state=seed).scores["SVR"].rmse
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.isin(first, other).any()


def test_a_foreign_pipeline_gets_the_frame_and_the_users_models_are_left_alone():
    encode = make_column_transformer((OneHotEncoder(), ["grade"]), ("passthrough", ["lift"]))
    pipeline = make_pipeline(encode, Ridge())
    result = compare(FRAME, PRICE, {"linear": pipeline, BASELINE: Faulty()})
    expected = cross_validate(pipeline, FRAME, PRICE, cv=result.folds)["test_score"]
    assert_allclose(result.scores["linear"].r2, expected)
    assert list(result.scores) == ["linear", BASELINE, f"{BASELINE} 2"]
    assert not hasattr(pipeline[-1], "coef_")


def test_a_model_that_overwrites_its_rows_harms_no_other():
    rows, scaler = X.copy(), StandardScaler(copy=False)
    models = {"first": make_pipeline(scaler, Ridge()), "Ridge": Ridge()}
    result = compare(rows, y, models)
    assert result.best_name_ == "first"
    assert_array_equal(result.scores["Ridge"].rmse, compare(X, y, Ridge()).scores["Ridge"].rmse)
    assert_array_equal(rows, X)


def test_weights_reach_nested_models_or_the_table_says_that_they_did_not():
    models = {
        "plain": Ridge(),
        "pipeline": make_pipeline("passthrough", Ridge()),
        "search": GridSearchCV(Ridge(), {}, cv=2),
        "target": TransformedTargetRegressor(make_pipeline(Ridge())),
        "deaf": make_pipeline(UnweightedKNN()),
        "scaled": gpureg.ScaledRegressor(UnweightedKNN()),
    }
    scores = compare(X, y, models, cv=3, sample_weight=WEIGHTS).scores
    for name in ("pipeline", "search", "target"):
        assert_allclose(scores[name].rmse, scores["plain"].rmse)
    noted = {name for name, each in scores.items() if "without the weights" in each.note}
    assert noted == {"deaf", "scaled"}


def test_the_table_says_which_models_were_fitted_on_a_sample():
    result = compare(X, y, small_models(), max_rows=30)
    assert "* SVR: fitted on a sample of 30 of 48 training rows" in str(result)
    assert result.scores["DecisionTreeRegressor"].note == ""
    assert compare(X, y, gpureg.SVR(), max_rows=48).scores["SVR"].note == ""
    limits = [
        compare(X, y, gpureg.SVR(), max_rows=m).models["SVR"].max_rows for m in ("auto", None)
    ]
    assert limits == [20_000, None]


def test_failures_are_listed_last_with_their_cause():
    models = {"broken": Faulty("out of\ncheese"), "nan": Faulty(prediction=np.nan), "ok": Ridge()}
    result = compare(X, y, models)
    assert list(result.scores) == ["ok", BASELINE, "broken", "nan"]
    assert str(result).splitlines()[3].split() == ["broken", "*", "failed"]
    assert "* broken: failed with RuntimeError: out of cheese" in str(result)
    assert "prediction contains NaN" in result.scores["nan"].note


def test_if_every_model_fails_the_first_error_is_raised():
    with pytest.raises(ValueError, match=r"(?s)infinity in row 99, .*'area'.*Every model failed"):
        compare(FRAME.assign(area=np.where(FRAME.index == 99, np.inf, 1)), PRICE)


def test_a_failed_refit_keeps_the_scores():
    with pytest.warns(UserWarning, match="no best_estimator_: fitting Faulty"):
        result = compare(X, y, Faulty(most_rows=50))
    assert not result.scores["Faulty"].failed
    with pytest.raises(AttributeError, match="that fit failed"):
        _ = result.best_estimator_


@pytest.mark.parametrize("cv", [[(np.arange(30), np.arange(30, 60))], 2, 3])
def test_the_times_leave_out_what_only_a_first_call_costs(cv, monkeypatch):
    clock, costs = SimpleNamespace(now=0), {"fit": [100], "predict": [50]}

    class Compiling(Faulty):
        def fit(self, X, y):
            clock.now += 2 + (costs["fit"].pop() if costs["fit"] else 0)

        def predict(self, X):
            clock.now += 1 + (costs["predict"].pop() if costs["predict"] else 0)
            return super().predict(X)

    fake = SimpleNamespace(perf_counter=lambda: clock.now)
    monkeypatch.setattr("gpureg.comparison.run.time", fake)
    scores = compare(X, y, Compiling(), cv=cv).scores["Compiling"]
    assert (scores.fit_time, scores.predict_time) == (2, 1)


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (gpureg.SVR(), {"estimator__C": [1e-3, 10]}),
        (gpureg.DecisionTreeRegressor(random_state=0), {"max_depth": [1, 6]}),
    ],
)
def test_the_best_model_is_fitted_on_all_rows_and_clones_pickles_and_tunes(model, grid):
    result = pickle.loads(pickle.dumps(compare(FRAME, PRICE, model, cv=3)))
    best, new = result.best_estimator_, raw_table(9, seed=1)[0]
    assert_array_equal(best.predict(new), clone(best).fit(FRAME, PRICE).predict(new))
    search = GridSearchCV(best, grid, cv=result.folds).fit(FRAME, PRICE)
    assert search.best_index_ == 1


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_the_result_converts_to_a_dataframe(six, library):
    native = six.to_frame(library)
    assert type(native).__module__.startswith(library)
    frame = nw.from_native(native)
    assert frame["model"].to_list() == list(six.scores)
    assert_allclose(frame["mae"].to_numpy(), [row.mae.mean() for row in six.scores.values()])
    assert_allclose(frame["r2_std"].to_numpy(), [row.r2.std() for row in six.scores.values()])


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1, 1e5, 1e12])
def test_the_printed_figures_keep_their_digits_in_any_unit(unit):
    result = compare(X, y * unit, Ridge())
    name, mean, _, spread, *_ = str(result).replace(",", "").splitlines()[1].split()
    rmse = result.scores[name].rmse
    assert_allclose([float(mean), float(spread)], [rmse.mean(), rmse.std()], rtol=0.02)


def test_a_wild_model_or_a_name_of_several_lines_keeps_the_table_in_shape():
    table = str(compare(X, y, {"a\n  b\x1b": Ridge(), "wild": Faulty(prediction=1e9)}))
    lines = table.split("\n\n")[0].splitlines()
    assert lines[1].startswith("a b\\x1b ")
    assert lines[3].split()[1] == "1.0e+09"
    assert len(set(map(len, lines))) == 1


def test_names_and_errors_stay_text_in_a_notebook():
    name, tags, texts = "<i>$a$ & 'b\"", [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(compare(X, y, {name: Ridge(), "bad": Faulty("<script>")})._repr_html_())
    assert set(tags) == {"div", "table", "thead", "tbody", "tr", "th", "td", "p", "br"}
    assert name in texts
    assert texts[-1].endswith("RuntimeError: <script>")


@pytest.mark.parametrize("on_terminal", [True, False])
@pytest.mark.parametrize("verbose", [None, True, False])
def test_a_bar_shows_on_a_terminal_unless_told_otherwise(on_terminal, verbose, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    compare(X, y, [Faulty("no"), Ridge()], verbose=verbose)
    err = capsys.readouterr().err
    if on_terminal if verbose is None else verbose:
        assert "11/11" in err
        assert "model=Faulty" in err
    else:
        assert err == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": y[:5]}, "inconsistent numbers of samples"),
        ({"y": np.append(y[1:], np.nan)}, "y contains NaN in row 59"),
        ({"y": ["a"] * 60}, "y holds text"),
        ({"X": pl.DataFrame(X).lazy()}, "lazy frame"),
        ({"X": None}, "X must be an array or a table"),
        ({"models": []}, "models is empty"),
        ({"models": [gpureg.SVR]}, "must hold regressors"),
        ({"models": "SVR"}, "must hold regressors"),
        ({"models": gpureg.SVR(kernel="precomputed")}, "precomputed matrix"),
        ({"cv": 1}, "cv must be an integer of at least 2"),
        ({"cv": 61}, "greater than the number of samples"),
        ({"cv": 0.2}, "cv must be a number of folds"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [1, 2])]}, "also trains on"),
        ({"cv": [([0, 1], [])]}, "no rows to test on"),
        ({"cv": [([0, 1], [60])]}, "row numbers or masks for 60 rows"),
        ({"cv": [([0], [1])], "groups": y}, "groups has no effect"),
        ({"cv": KFold}, r"a splitter such as KFold\(5\)"),
        ({"cv": (range(30), range(30, 60))}, "Put a single one in a list"),
        ({"cv": ([0, 1], [2, 3])}, "flat lists of row numbers"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"groups": "site"}, "one column.*got 'site'"),
        ({"groups": X}, r"one column.*got shape \(60, 3\)"),
        ({"groups": pd.Series(["a", "b", None] * 20, dtype="string")}, "groups has gaps"),
        ({"groups": pl.Series(["a", "b", None] * 20)}, "groups has gaps"),
        ({"groups": pd.Categorical([1, 2, None] * 20)}, "groups has gaps"),
        ({"y": "price"}, r"pass X\['price'\], and drop"),
        ({"y": y * 1e-170}, "Rescale it"),
        ({"sample_weight": np.arange(60) < 2}, "only rows of weight 0"),
        ({"max_rows": 0}, "max_rows"),
        ({"random_state": "a"}, "random_state"),
        ({"refit": "rmse"}, "refit"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(**{"X": X, "y": y} | options)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_the_target_may_not_stay_among_the_features(library):
    price = np.arange(20) % 7
    table = library({"day": np.arange(20), "price": price})
    for target in (table["price"], table[["price"]]):
        with pytest.raises(ValueError, match="'price' of X is the target itself"):
            gpureg.compare(table, target, Ridge())
    tomorrow = library({"price": np.roll(price, -1)})["price"]
    assert gpureg.compare(table, tomorrow, Ridge()).best_name_ == "Ridge"
