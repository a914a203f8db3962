"""Each kind of bad file gets a ValueError that names the fault."""

import struct
import zipfile

import joblib
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import gpureg
from tests.saving.examples import fitted
from tests.saving.files import pack, rewrite, unpack


def assert_refused(path, message):
    with pytest.raises(ValueError, match=f"Cannot load '.*{path.name}': .*{message}"):
        gpureg.load(path)


def test_files_of_other_kinds(path):
    joblib.dump(make_pipeline(fitted("svr")), path)
    assert_refused(path, r"a pickle.*joblib\.load.*pipelines")
    path.write_text("a,b\n1,2\n")
    assert_refused(path, "not a file from model.save")
    path.write_bytes(b"")
    assert_refused(path, "empty")
    with path.open("wb") as file:
        np.savez(file, a=np.ones(3))
    assert_refused(path, "not a gpureg model")


def test_truncated_extended_and_flipped(path):
    fitted("svr").save(path)
    whole = path.read_bytes()
    for data in (whole[:4], whole[:900], whole[:-1], whole + b"\0"):
        path.write_bytes(data)
        assert_refused(path, "truncated, or has extra bytes")
    flipped = bytearray(whole)
    flipped[whole.index(fitted("svr").dual_coef_.tobytes())] ^= 1
    path.write_bytes(flipped)
    assert_refused(path, "damaged.*CRC.*coefficients")


def test_declared_sizes_are_checked_before_any_allocation(path):
    fitted("svr").save(path)
    whole = bytearray(path.read_bytes())
    rewrite(path, lambda _, data: data.replace(b"(3,), }" + b" " * 14, b"(300000000000000,), }"))
    assert_refused(path, "centre.npy declares 2,400,000,000,000,000 bytes, but has 24")
    struct.pack_into("<II", whole, whole.rindex(b"PK\x01\x02") + 20, 2**31, 2**31)
    path.write_bytes(whole)
    assert_refused(path, "it declares 2,147,.* bytes")
    fitted("svr").save(path)
    rewrite(path, lambda _, data: data, zipfile.ZIP_DEFLATED)
    assert_refused(path, "compressed")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"{", "not JSON"),
        (b"\xff\x00", "not JSON"),
        (b"9" * 5000, "not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "must be an object"),
    ],
    ids=range(5),
)
def test_bad_json(text, message, path):
    fitted("svr").save(path)
    rewrite(path, lambda name, data: text if name == "model.json" else data)
    assert_refused(path, message)


def test_one_array_cannot_stand_for_many(path):
    fitted("extra_trees").save(path)
    rewrite(path, lambda _, data: data.replace(b"nodes/weight.npy", b"nodes/gain.npy"))
    assert_refused(path, "named twice")


def at(index, value):
    def change(array):
        array[index] = value
        return array

    return change


MERSENNE = {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": -(10**8)}}
FAULTS = [
    ("svr", "format_version", 2, "format version 2.*Upgrade gpureg"),
    ("svr", "model", "ridge", "unknown model 'ridge'.*Upgrade"),
    ("svr", "parameters.fit", 1, r"unknown parameters \['fit'\].*Upgrade"),
    ("svr", "support", lambda a: a.astype(object), "not a plain vector"),
    ("svr", "support", lambda a: a.astype(np.int32), "must be int64, but is int32"),
    ("svr", "support", at(0, 40), "outside 0 to 39"),
    ("svr", "coefficients", lambda a: a[1:], "must have shape"),
    ("svr", "support_vectors", lambda a: a[1:], "must match support"),
    ("svr", "function", {"kernel": "poly", "degree": 10**15}, "degree must be an integer"),
    ("svr", "intercept", None, "intercept must be a finite number, but is missing"),
    ("svr", "columns.count", 10**9, r"must have shape \(any, 1000000000\)"),
    ("svr_linear", "columns.names", [1, 2, [3]], "cannot name a column"),
    ("knn", "rows", at((0, 0), np.nan), "NaN"),
    ("knn", "weights", lambda a: a * 0, "Every sample_weight is zero"),
    ("knn", "metric", "precomputed", "must be square"),
    ("knn_cv", "k", 17, "not among the candidates"),
    ("knn_cv", "parameters.n_neighbors", {"range": [0, 10**30, 1]}, "at most"),
    ("extra_trees", "parameters.random_state", {"generator": MERSENNE}, "outside its buffer"),
    ("extra_trees", "nodes.left_child", at(1, 0), "cycle"),
    ("extra_trees", "nodes.left_child", at(1, -5), "cycle"),
    ("extra_trees", "nodes.left_child", at(1, 2**31 - 1), "outside its tree"),
    ("extra_trees", "nodes.left_child", at(0, 3), "two parents"),
    ("extra_trees", "nodes.left_child", at(0, 0), "leaves nodes out"),
    ("extra_trees", "nodes.starts", at(1, 0), "must rise"),
    ("extra_trees", "nodes.column", at(-1, 3), "outside 0 to 2"),
    ("extra_trees", "nodes.threshold", at(-1, 0), "a leaf that does not send"),
    ("extra_trees", "nodes.missing_goes_left", at(-1, False), "a leaf that does not send"),
    ("extra_trees", "nodes.missing_goes_left", lambda a: (a * np.uint8(2)).view(bool), "0 and 1"),
    ("extra_trees", "fits.0.leaves", at((0, 0), 200), "outside its tree"),
    ("extra_trees", "fits.0.leaves", at((0, 0), 0), "every leaf, and only those"),
    ("extra_trees", "fits.0.leaves", lambda a: a[:2], "cover every tree"),
    ("extra_trees", "nodes.threshold", at(0, np.nan), "holds NaN"),
    ("scaled", "marked_columns", at(0, 4), "outside 0 to 3"),
    ("scaled", "estimators", [], "one for each target"),
    ("decision_tree", "nodes.category_set", at(0, 99), "outside -1 to"),
    ("decision_tree", "nodes.category_set", at(-1, 0), "splits a numeric column"),
    ("decision_tree", "nodes.column", lambda a: a * 0, "splits a numeric column"),
    ("decision_tree", "encodings.4.pool", None, "over 255 categories"),
    ("decision_tree", "encodings.4.pool.codes", at(0, 255), "whole numbers below 255"),
    ("decision_tree", "encodings.1.labels", ["b", "a"], "out of order"),
]


@pytest.mark.parametrize(("name", "field", "change", "message"), FAULTS, ids=range(len(FAULTS)))
def test_faults_behind_correct_checksums(name, field, change, message, path):
    fitted(name).save(path)
    owner = document = unpack(path)
    *steps, last = (int(step) if step.isdigit() else step for step in field.split("."))
    for step in steps:
        owner = owner[step]
    owner[last] = change(owner[last]) if callable(change) else change
    assert_refused(pack(path, document), message)
