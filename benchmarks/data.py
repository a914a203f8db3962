"""Generated data and folders of Parquet tables, split and prepared as a case asks."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from gpureg.datasets import make_friedman


class Data(NamedTuple):
    """A recipe for data. `rows` counts training rows if generated, and caps a table's rows."""

    rows: int | None = None
    features: int = 32
    queries: int | None = None  # Held-out rows. By default, a fifth of all rows.
    table: Path | None = None
    raw: bool = False  # A dataframe as it is, instead of its numeric columns with gaps filled.
    scaled: bool = False
    twist: str | None = None  # How generated data departs from a plain array: see _generate.
    exposure: str | None = None  # A table's column whose logarithm is the offset.
    seed: int = 0
    pairs: str | None = None  # "distances" or "rbf", to the training rows, in place of features.


class Rows(NamedTuple):
    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None

    def select(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(*(None if part is None else getattr(part, "iloc", part)[rows] for part in self))


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return `manifest.json`, which maps each NAME.parquet to its `target` list and `rows`."""
    return json.loads((folder / "manifest.json").read_text())


def load(data: Data) -> tuple[Rows, Rows]:
    """Return the training rows and the held-out rows."""
    whole = _read_table(data) if data.table else _generate(data)
    count = len(whole.y)
    cut = count - (data.queries or count // 5)
    train, test = whole.select(slice(cut)), whole.select(slice(cut, None))
    if data.table and not data.raw:
        medians = np.nanmedian(train.X, axis=0)
        train, test = (s._replace(X=np.where(np.isnan(s.X), medians, s.X)) for s in (train, test))
    if data.scaled:
        for fitted, other in ((train.X, test.X), (train.y, test.y)):
            centre, spread = fitted.mean(axis=0, dtype=float), fitted.std(axis=0, dtype=float)
            for part in (fitted, other):
                part -= centre
                part /= np.where(spread > 0, spread, 1)
    if data.pairs:
        between = {"distances": euclidean_distances, "rbf": rbf_kernel}[data.pairs]
        return train._replace(X=between(train.X)), test._replace(X=between(test.X, train.X))
    return train, test


def _generate(data: Data) -> Rows:
    count = data.rows + (data.queries or data.rows // 4)
    X, y = make_friedman(count, data.features, data.seed)
    random = np.random.default_rng(data.seed + 1)
    weights = offset = None
    match data.twist:
        case "float64":
            X = X.astype(np.float64)
        case "fortran":
            X = np.asfortranarray(X)
        case "missing":
            X[random.random(X.shape, np.float32) < 0.1] = np.nan
        case "weights":
            weights = random.uniform(0.5, 2, count)
        case "light-weights":
            weights = random.uniform(0.1, 1, count)
        case "skewed":
            X = np.exp(8 * X)
        case "discrete":
            X = np.floor(X * (2 + np.arange(data.features, dtype=np.float32) % 8))
        case "targets":
            y = np.c_[y, 10 * X[:, 0] * X[:, -1] + y / 2, y * X[:, 1]]
        case "counts":
            y = random.poisson(np.exp(y / 10 - 1)).astype(np.float32)
        case "exposure":
            offset = np.log(random.uniform(0.1, 1, count))
            y = random.poisson(np.exp(y / 10 - 1 + offset)).astype(np.float32)
        case "amounts":
            y = random.gamma(2, np.exp(y / 10)).astype(np.float32)
        case "dataframe" | "categories":
            X = pd.DataFrame(X).add_prefix("x")
    if data.twist == "categories":
        for name, levels in zip(X.columns, (5, 20, 50, 200), strict=False):
            # Shuffled labels, so that their sorted order says nothing about y.
            labels = random.permutation(levels).astype(str)
            X[name] = pd.Categorical(labels[(X[name].to_numpy(float) * levels).astype(int)])
    return Rows(X, y, weights, offset)


def _read_table(data: Data) -> Rows:
    targets = read_manifest(data.table.parent)[data.table.stem]["target"]
    table = pd.read_parquet(data.table)
    table = table.iloc[np.random.default_rng(data.seed).permutation(len(table))[: data.rows]]
    X, y = table.drop(columns=targets), table[targets[0]].to_numpy(float, copy=True)
    offset = np.log(X.pop(data.exposure).to_numpy(float)) if data.exposure else None
    if data.raw:
        X = X.astype(dict.fromkeys(X.select_dtypes(["object", "string"]), "category"))
    else:
        X = np.ascontiguousarray(X.select_dtypes(["number", "bool"]).to_numpy(float))
    return Rows(X, y, offset=offset)
