"""Random damage, from a fixed seed. A file is refused with ValueError, or is safe to use."""

import copy
import os
import random
import warnings
from contextlib import suppress

import numpy as np
import pytest

import gpureg
from gpureg.ops.portable.walk import find_leaves
from tests.saving.examples import NAMES, answers, fitted, queries, targets
from tests.saving.files import pack, unpack

TRIALS = int(os.environ.get("GPUREG_FUZZ_TRIALS", 150))
ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 255, 2**31, 2**63, 10**30, 0.5, 1e308, float("nan")),
    *("", "text", "null", "date", "cosine", "poly", "linear", "weights", "knn", "decision_tree"),
    *([], [[]], ["a"], [1, 2], {}, {"npy": "0.npy"}, {"npy": 1}, {"tuple": 1}, {"float": "inf"}),
    *({"dict": [[[], 1]]}, {"generator": {}}, {"timedelta": [1e99]}, {"kind": "number"}),
    *(np.empty(0), np.zeros((0, 3)), np.arange(3), np.ones((1, 1))),
]


@pytest.mark.parametrize("name", ["random_forest", "knn_cv", "svr"])
def test_damaged_bytes_are_refused_or_change_nothing(name, path):
    fitted(name).save(path)
    whole, draws, refused = path.read_bytes(), random.Random(0), 0
    directory = whole.index(b"PK\x01\x02")
    for _ in range(2 * TRIALS):
        data, place = bytearray(whole), draws.randrange(draws.choice([0, directory]), len(whole))
        match draws.randrange(5):
            case 0:
                del data[place : place + draws.choice([1, 50, len(data)])]
            case 1:
                data[place : place + draws.choice([0, 4])] = draws.choice([b"\0", b"\xff"]) * 4
            case _:
                data[place] ^= 1 << draws.randrange(8)
        path.write_bytes(data)
        try:
            loaded = gpureg.load(path)
        except ValueError:
            refused += 1
        else:  # ZIP has fields that mean nothing here, such as dates.
            loaded.save(path)
            assert path.read_bytes() == whole
    assert refused > TRIALS


def slots(value):
    """Yield (container, key) for everything in a document, but for the tails of long lists."""
    for key in value if isinstance(value, dict) else range(min(len(value), 5)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def mutated_array(array, draws):
    way = draws.randrange(10)
    if way == 0 or not array.size:
        with np.errstate(invalid="ignore", over="ignore"):
            return array.astype(draws.choice(["u1", "i4", "i8", "f4", "f8", "?"]))
    if way == 1:
        return draws.choice([array[1:], array[:0], array[..., 1:], array[::-1], array.T])
    if way == 2:
        return np.concatenate([array, array], axis=draws.randrange(array.ndim))
    cells = array.reshape(-1).copy()
    place = slice(None) if way == 3 else draws.randrange(cells.size)
    if way < 6 or array.dtype == bool:
        cells[place] = cells[draws.randrange(cells.size)] if way != 5 else 0
    elif array.dtype.kind == "f":
        largest = np.finfo(array.dtype).max
        cells[place] = draws.choice([np.nan, np.inf, -np.inf, largest, -largest, -1, 255, 1e-40])
    else:
        limits, old = np.iinfo(array.dtype), int(cells[place])
        new = draws.choice([old - 2, old - 1, old + 1, old + 2, -1, 255, limits.min, limits.max])
        cells[place] = min(max(new, limits.min), limits.max)
    return cells.reshape(array.shape)


def mutate(document, draws):
    everything = list(slots(document))
    arrays = [(owner, key) for owner, key in everything if isinstance(owner[key], np.ndarray)]
    if draws.random() < 0.6:
        owner, key = draws.choice(arrays)
        owner[key] = mutated_array(owner[key], draws)
        return
    owner, key = draws.choice(everything)
    match draws.randrange(6):
        case 0:
            del owner[key]
        case 1:
            source, other = draws.choice(everything)
            owner[key] = copy.deepcopy(source[other])
        case _:
            owner[key] = copy.deepcopy(draws.choice(ODD_VALUES))


def use(model, X):
    """Call everything. An odd parameter may be refused, as it would be from a constructor."""
    with suppress(ValueError):
        answers(model, X)
    if not hasattr(model, "trees_"):
        return
    with suppress(ValueError):
        # Unlike the kernel, the array code raises IndexError on an index out of range.
        rows, trees = model._read(X)
        walked = find_leaves.__wrapped__(rows, trees, 0, len(model.trees_))
        assert np.array_equal(model.apply(X).T.reshape(walked.shape), walked)
    if hasattr(model, "warm_start"):
        y = targets(range(len(X)))[:, : model.n_outputs_]
        with suppress(ValueError):
            model.set_params(warm_start=True, n_estimators=len(model.trees_) + 1)
            if hasattr(model, "oob_score"):
                model.set_params(oob_score=False, oob_importance=False)
            answers(model.fit(X, y), X)


@pytest.mark.parametrize("name", NAMES)
def test_damage_behind_correct_checksums_is_refused_or_safe(name, path):
    fitted(name).save(path)
    original, X, draws, used = unpack(path), queries(name), random.Random(0), 0
    for _ in range(TRIALS):
        document = copy.deepcopy(original)
        for _ in range(draws.choice([1, 1, 2])):
            mutate(document, draws)
        try:
            model = gpureg.load(pack(path, document))
        except ValueError:
            continue
        used += 1
        with warnings.catch_warnings(action="ignore"):  # Huge values overflow, harmlessly.
            use(model, X)
    assert TRIALS / 10 < used < TRIALS * 0.9
