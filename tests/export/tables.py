"""Tables and models that the tests of every format share."""

import numpy as np
import pandas as pd

import gpureg

MODELS = {
    "tree": lambda **settings: gpureg.DecisionTreeRegressor(random_state=0, **settings),
    "forest": lambda **settings: gpureg.RandomForestRegressor(
        n_estimators=3, random_state=0, **settings
    ),
    "extra": lambda **settings: gpureg.ExtraTreesRegressor(
        n_estimators=3, random_state=0, **settings
    ),
    "boosting": lambda **settings: gpureg.GradientBoostingRegressor(
        n_estimators=4, learning_rate=0.5, random_state=0, **settings
    ),
}


def raw_table(n_rows=1200, n_targets=1, seed=0):
    """Return a frame with gaps, dates and columns of 5, 40 and over 255 levels, and y > 0."""
    rng = np.random.default_rng(seed)
    kind, town, shop = (rng.integers(size, size=n_rows) for size in (5, 40, 300))
    size, hour = rng.normal(size=n_rows), rng.integers(10**4, size=n_rows)
    y = size + np.sin(kind * 2.0) + np.sin(town * 5.0) + np.sin(shop * 7.0) + (hour > 5000)
    X = pd.DataFrame(
        {
            "size": size,
            "kind": pd.Categorical(np.array(list("abcde"))[kind]),
            "town": [f"town {each}" for each in town],
            "shop": [f"shop {each}" for each in shop],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(hour, unit="h"),
        }
    )
    gaps = rng.random(X.shape) < 0.08
    y = np.exp((y + 2 * gaps[:, 0] - gaps[:, 1]) / 3)
    targets = np.column_stack([y, 5 + np.cos(town), y * y][:n_targets])
    return X.mask(gaps), targets if n_targets > 1 else y


def new_rows(n_rows=300):
    """Return other rows, some of whose categories `raw_table` lacks."""
    X = raw_table(n_rows, seed=1)[0].astype({"kind": object})
    for start, column in enumerate(["kind", "town", "shop"]):
        X.loc[start::7, column] = "unseen"
    return X


def beside_thresholds(model, X, dtype):
    """Return rows that reach each split with values on, just below and just above its threshold."""
    rows = []
    for tree, leaves in zip(model.trees_, model.apply(X).reshape(len(X), -1).T, strict=True):
        visitor = tree.paths(leaves).toarray().argmax(axis=0)
        for node in np.flatnonzero(tree.children_left >= 0):
            on = dtype(tree.threshold[node])
            for value in (np.nextafter(on, dtype(-np.inf)), on, np.nextafter(on, dtype(np.inf))):
                rows.append(X[visitor[node]].astype(dtype))
                rows[-1][tree.feature[node]] = value
    return np.array(rows)
