"""Both ways of growing independent trees give the bits of one process."""

import numpy as np
import pytest
from sklearn.base import clone

import gpureg
from gpureg import DecisionTreeRegressor, ExtraTreesRegressor, RandomForestRegressor
from gpureg.distributed.team import Team
from tests.distributed.clusters import N_ROWS, assert_same_trees, cut, rows

pytestmark = pytest.mark.usefixtures("client")

X, Y = rows()
X[:, 4] = np.arange(N_ROWS) * 7 % 23
RNG = np.random.default_rng(1)
WHOLE, FRACTIONAL = RNG.integers(0, 4, N_ROWS).astype(float), RNG.random(N_ROWS) + 0.5
TWO = np.stack([Y, X[:, 0].astype(float)], axis=1)
CASES = {
    "forest": (RandomForestRegressor(2), Y, None),
    "drawn features": (RandomForestRegressor(1, max_features=1, max_samples=0.8), Y, WHOLE),
    "categories": (RandomForestRegressor(1, categorical_features=[4]), TWO, FRACTIONAL),
    "extra trees": (ExtraTreesRegressor(1), Y, None),
    "extra categories": (
        ExtraTreesRegressor(1, categorical_features=[4], max_features=2),
        Y,
        WHOLE,
    ),
    "best first": (DecisionTreeRegressor(max_bins=63, max_leaf_nodes=40), Y, FRACTIONAL),
    "pruned": (DecisionTreeRegressor(max_bins=63, ccp_alpha=1e-3, max_depth=7), Y, None),
    "monotonic": (DecisionTreeRegressor(max_bins=63, monotonic_cst=[1, 0, 0, 1, 0]), Y, None),
    "bins that run out": (DecisionTreeRegressor(max_bins=2, max_depth=8, max_features=1), Y, None),
}


@pytest.fixture
def gathered(monkeypatch):
    """The number of groups of nodes that each tree has sent to single workers."""
    counts, relay = [], Team.relay
    monkeypatch.setattr(Team, "relay", lambda t, jobs: counts.append(len(jobs)) or relay(t, jobs))
    return counts


def both(model, y=Y, weights=None, X=X):
    model = clone(model).set_params(random_state=0)
    found, expected = clone(model).fit(cut(X), cut(y), cut(weights)), model.fit(X, y, weights)
    assert_same_trees(found, expected)
    return found, expected


@pytest.mark.parametrize("name", CASES)
def test_rows_that_do_not_fit_one_worker(little_memory, gathered, name):
    both(*CASES[name])
    assert min(gathered) > 3


def test_rows_sorted_by_target(little_memory):
    order = np.argsort(Y)
    both(RandomForestRegressor(1), Y[order], X=X[order])


@pytest.mark.parametrize("model", [DecisionTreeRegressor(), ExtraTreesRegressor(4)], ids=repr)
def test_rows_that_fit_every_worker(gathered, model):
    both(model)
    assert not gathered


def test_a_forest_of_rows_that_fit_has_all_its_features(tmp_path):
    model = RandomForestRegressor(5, oob_score=True, oob_importance=True, categorical_features=[4])
    with pytest.warns(UserWarning, match="Every tree drew") as caught:
        found, expected = both(model, Y, WHOLE)
    assert [str(each.message) for each in caught] == [str(caught[1].message)] * 2
    found.save(tmp_path / "model")
    found = gpureg.load(tmp_path / "model")
    for name in ("oob_prediction_", "oob_score_", "oob_importances_"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    quantiles = [each.predict_quantiles(X, [0.1, 0.9]) for each in (found, expected)]
    np.testing.assert_array_equal(*quantiles)


def test_warm_start():
    found = RandomForestRegressor(1, warm_start=True, random_state=0).fit(X, Y)
    found.set_params(n_estimators=3).fit(cut(X), cut(Y))
    assert_same_trees(found, RandomForestRegressor(3, random_state=0).fit(X, Y))


def test_what_needs_the_rows_in_one_place_is_refused(little_memory):
    with pytest.raises(ValueError, match=r"do not fit one Dask worker.* Set max_bins"):
        DecisionTreeRegressor().fit(cut(X), cut(Y))
    with pytest.raises(ValueError, match="oob_score and oob_importance need the 3,000 rows"):
        RandomForestRegressor(oob_score=True).fit(cut(X), cut(Y))
    forest = RandomForestRegressor(1, max_depth=1).fit(cut(X), cut(Y))
    with pytest.raises(ValueError, match="on rows that fit one worker"):
        forest.predict_quantiles(X, 0.5)
