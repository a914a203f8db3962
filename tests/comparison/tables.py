"""Data and small models for the tests of `compare`."""

import numpy as np
import pandas as pd

import gpureg


def raw_table(rows=120, seed=0):
    """Return a frame with every kind of column that users have, and a target that most affect."""
    rng = np.random.default_rng(seed)
    area, days = rng.uniform(20, 200, rows), rng.integers(0, 900, rows)
    city, lift = rng.choice(["Oslo", "Lima", "Pune"], rows), rng.random(rows) < 0.5
    frame = pd.DataFrame(
        {
            "area": np.where(rng.random(rows) < 0.1, np.nan, area),
            "city": np.where(rng.random(rows) < 0.1, None, city),
            "grade": pd.Categorical(rng.choice(["a", "b"], rows)),
            "id": [f"house {number}" for number in rng.permutation(rows)],
            "sold": pd.Timestamp("2020") + pd.to_timedelta(days, "D"),
            "lift": lift,
            "year": 2020,
            "empty": np.nan,
        }
    )
    return frame, 1e3 * (area + 90 * (city == "Oslo") + days / 10 + 30 * lift)


def numbers(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3)) * [1, 100, 0.01]
    return X, X @ [2, 0.01, 50] + rng.normal(size=rows) / 3


def small_models():
    return [
        gpureg.DecisionTreeRegressor(max_depth=2, random_state=0),
        gpureg.KNeighborsRegressor(3),
        gpureg.SVR(tol=1e-8),
    ]


def assert_same_scores(found, expected, rtol=1e-6):
    assert list(found.scores) == list(expected.scores)
    for name, scores in found.scores.items():
        assert not scores.failed, scores.note
        np.testing.assert_allclose(scores[:3], expected.scores[name][:3], rtol=rtol)
