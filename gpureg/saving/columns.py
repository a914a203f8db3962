"""What a model remembers of the columns of X: names, kinds, categories and their pools."""

import itertools
from typing import Any

import numpy as np

from gpureg.ops.devices import Resident
from gpureg.ops.structures import MAX_LEVELS
from gpureg.saving import values
from gpureg.saving.fields import INT32_MAX, Document, Field
from gpureg.trees.pooling import Pool
from gpureg.typing import Array

# The format's names for the kinds of `gpureg.inputs.columns`.
_KINDS = {
    "number": "numbers",
    "text": "text",
    "date": "dates",
    "zoned_date": "dates with a time zone",
    "duration": "durations",
    "time": "times of day",
    "null": "only nulls",
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"


def write_columns(model: Any) -> Document:
    try:
        return {"count": model.n_features_in_, "names": values.encode(model._column_names)}
    except values.UnsupportedError as error:
        raise ValueError(
            f"A column's name is of type {error}, which the file cannot hold. Fit on "
            "X.rename(columns=str), or use joblib.dump(model, path), which makes a pickle."
        ) from None


def read_columns(model: Any, columns: Field) -> None:
    """Set the count and the names. The model's own arrays must then bear out the count."""
    count, field, names = columns["count"].integer(1, INT32_MAX), columns["names"], None
    if not field.is_null:
        names = [name.value() for name in field.items(count)]
        field.require(all(map(_is_name, names)), "holds a value that cannot name a column")
        field.require(len(set(names)) == count, "holds a name twice")
        if all(isinstance(name, str) for name in names):
            model.feature_names_in_ = np.array(names, object)
    model.n_features_in_, model._column_names = count, names


def write_encodings(model: Any) -> list[Document]:
    """Say how `check_table` turns each column into numbers."""
    encodings: list[Document] = []
    for j, levels in enumerate(model.categories_):
        encodings.append({"kind": _KIND_NAMES[model._special_columns.get(j, "numbers")]})
        if levels is not None and levels.dtype == object:
            encodings[j]["labels"] = levels.tolist()
        elif levels is not None:
            # Long doubles differ between machines, and are matched as float64 anyway.
            encodings[j]["values"] = levels.astype(np.float64) if levels.itemsize > 8 else levels
    return encodings


def write_pooled_encodings(model: Any) -> list[Document]:
    encodings = write_encodings(model)
    for pool in model._pools.arrays:
        encodings[pool.feature]["pool"] = {"codes": pool.codes[:-1], "merged": pool.merged}
    return encodings


def read_encodings(model: Any, encodings: Field) -> None:
    categories, special = [], {}
    for j, encoding in enumerate(encodings.items(model.n_features_in_)):
        kind = _KINDS[encoding["kind"].choice(_KINDS)]
        levels = _read_levels(encoding, kind)
        categories.append(levels)
        if levels is not None or kind != "numbers":
            special[j] = kind
    model.categories_, model._special_columns = categories, special
    model.is_categorical_ = np.array([levels is not None for levels in categories])


def read_pooled_encodings(model: Any, encodings: Field) -> None:
    """Also set the pools, so that every code that a tree meets is in range."""
    read_encodings(model, encodings)
    pools = []
    for j, (encoding, levels) in enumerate(zip(encodings.items(), model.categories_, strict=True)):
        size = 0 if levels is None else len(levels)
        if encoding["pool"].is_null:
            encoding.require(size <= MAX_LEVELS, f"has over {MAX_LEVELS} categories, but no pool")
        else:
            encoding.require(size, "has a pool, but no categories")
            pools.append(_read_pool(encoding["pool"], j, size))
    model._pools = Resident(tuple(pools))


def _read_levels(encoding: Field, kind: str) -> Array | None:
    labels, numbers = encoding["labels"], encoding["values"]
    if kind == "text" or not labels.is_null:
        texts = labels.texts()
        labels.require(kind == "text" or not texts, "belong to a column that is not text")
        labels.require(all(a < b for a, b in itertools.pairwise(texts)), "are out of order")
        return np.array(texts, object)
    if numbers.is_null:
        return None
    levels = numbers.array(_NUMBERS, None)
    numbers.require(np.all(levels[:-1] <= levels[1:]), "are out of order")
    return levels


def _read_pool(pool: Field, feature: int, size: int) -> Pool:
    codes = pool["codes"].array("float64", size)
    used = codes[~np.isnan(codes)]
    are_codes = np.isin(used, np.arange(MAX_LEVELS)).all()
    pool["codes"].require(are_codes, f"must be NaN, or whole numbers below {MAX_LEVELS}")
    return Pool(feature, np.append(codes, np.nan), pool["merged"].integer(0, len(used)))


def _is_name(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_name, value))
    return not isinstance(value, list | dict)
