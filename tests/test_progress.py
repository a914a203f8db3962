"""`verbose=True` shows a bar, changes no result, and costs the device nothing."""

import pickle
import re

import numpy as np
import pytest
from sklearn.base import clone
from tqdm.auto import tqdm

import gpureg
from gpureg.progress import ShownBar
from tests.cuda.activity import record

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
y = X[:, 0] + rng.normal(size=60)
QUERIES = rng.normal(size=(5000, 3))
MODELS = {
    "1/1": gpureg.DecisionTreeRegressor(max_depth=2, random_state=0),
    "3/3": gpureg.RandomForestRegressor(3, max_depth=2, random_state=0),
    "4/4": gpureg.ExtraTreesRegressor(4, max_depth=2, random_state=0),
    "5/5": gpureg.GradientBoostingRegressor(n_estimators=5, max_depth=2, random_state=0),
    "5000/5000": gpureg.KNeighborsRegressor(),
    "60/60": gpureg.KNeighborsRegressorCV(),
    "gap=": gpureg.SVR(),
}


def last_line(capsys):
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("shown", MODELS)
def test_a_bar_is_shown_on_request_and_changes_nothing(shown, capsys):
    expected = clone(MODELS[shown]).fit(X, y).predict(QUERIES)
    assert capsys.readouterr() == ("", "")
    model = clone(MODELS[shown]).set_params(verbose=True).fit(X, y)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(QUERIES), expected)
    out, err = capsys.readouterr()
    assert out == ""
    assert shown in err
    assert type(model).__name__.replace("Regressor", "") in err


@pytest.mark.parametrize("shown", MODELS)
def test_verbose_is_checked_by_fit(shown):
    with pytest.raises(ValueError, match="verbose must be"):
        clone(MODELS[shown]).set_params(verbose="yes").fit(X, y)


@pytest.mark.parametrize(("level", "shows"), [(-1, False), (0, False), (2, True), (np.True_, True)])
def test_integer_levels(level, shows, capsys):
    gpureg.DecisionTreeRegressor(verbose=level).fit(X, y)
    assert bool(capsys.readouterr().err) == shows


def test_boosting_shows_its_losses_and_ends_where_it_stops(capsys):
    model = gpureg.GradientBoostingRegressor(n_iter_no_change=2, verbose=True)
    model.fit(X[:40], y[:40], eval_set=(X[40:], y[40:]))
    line, rounds = last_line(capsys), len(model.train_score_)
    assert rounds < 100
    assert f"{rounds}/{rounds}" in line
    assert f"validation={model.validation_score_[-1]:.4g}]" in line
    model.set_params(n_iter_no_change=None, n_estimators=2).fit(X, y)
    assert f"loss={model.train_score_[-1]:.4g}]" in last_line(capsys)


def test_the_figures_fit_a_narrow_terminal(capsys):
    with ShownBar("GradientBoosting", "rounds", 1000) as bar:
        bar._bar.ncols = 79
        bar.advance(1000, validation=1.234e10)
    assert "validation=1.234e+10]" in last_line(capsys)


@pytest.mark.parametrize("shown", ["3/3", "5/5"])
def test_a_warm_start_counts_the_trees_that_it_adds(shown, capsys):
    model = clone(MODELS[shown]).fit(X, y)
    model.set_params(n_estimators=model.n_estimators + 7, warm_start=True, verbose=True).fit(X, y)
    assert "7/7" in last_line(capsys)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_svr_ends_on_its_steps_and_a_gap_below_tol(kernel, capsys):
    model = gpureg.SVR(kernel=kernel, verbose=True).fit(X, y)
    steps, gap = re.fullmatch(r"SVR: (\d+) steps .*gap=(.*)\] *", last_line(capsys)).groups()
    assert int(steps) == model.n_iter_
    assert float(gap) < model.tol


@pytest.mark.parametrize("shown", ["5000/5000", "gap="])
def test_queries_are_counted_piece_by_piece(shown, monkeypatch):
    model, counts = clone(MODELS[shown]).fit(X, y).set_params(verbose=True), []
    monkeypatch.setattr(ShownBar, "advance", lambda self, done: counts.append(done))
    model.predict(QUERIES)
    assert len(counts) > 1
    assert sum(counts) == len(QUERIES)


def test_an_interrupted_fit_closes_its_bar_short(capsys):
    def interrupt(report):
        if report.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gpureg.GradientBoostingRegressor(verbose=True).fit(X, y, callback=interrupt)
    assert not tqdm._instances
    assert "2/100" in last_line(capsys)


@pytest.mark.parametrize("shown", ["3/3", "5/5", "60/60", "gap="])
def test_a_bar_adds_no_wait_for_the_device(emulated, shown):
    def waits(verbose):
        model, rows = clone(MODELS[shown]).set_params(verbose=verbose), emulated.asarray(X)
        with record() as activity:
            model.fit(rows, emulated.asarray(y)).predict(rows)
        return activity.waits

    assert waits(True) == waits(False)
