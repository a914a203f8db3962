"""What `save` refuses, and what it does to the file that was there."""

import copy
import errno
import io
import os
import stat
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import gpureg
from gpureg.saving import archive, save
from tests.saving.examples import fitted, numbers

X = numbers(range(30))
y = X[:, 0] + X[:, 1]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


def my_loss(y, raw):
    return raw - y, np.ones_like(y)


def my_score(y, predicted):
    return np.float32(7)


def my_weights(distances):
    return np.ones_like(distances)


def my_kernel(left, right):
    return left @ right.T


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gpureg.KNeighborsRegressor(weights=my_weights), "weights is the callable 'my_weights'"),
        (gpureg.SVR(kernel=my_kernel), "kernel is the callable 'my_kernel'"),
    ],
)
def test_a_callable_that_predictions_need_is_refused(model, message, path):
    with pytest.raises(ValueError, match=rf"{message}.*joblib\.dump"):
        clone(model).fit(X, y).save(path)
    assert os.listdir(path.parent) == []


def test_a_fitted_callable_kernel_is_not_hidden_by_set_params(path):
    with pytest.raises(ValueError, match="kernel was a callable"):
        gpureg.SVR(kernel=my_kernel).fit(X, y).set_params(kernel="rbf").save(path)


@pytest.mark.parametrize(
    ("model", "name", "stand_in"),
    [
        (gpureg.GradientBoostingRegressor(loss=my_loss, n_estimators=2), "loss", "squared_error"),
        (gpureg.RandomForestRegressor(9, max_samples=4, oob_score=my_score), "oob_score", True),
    ],
)
def test_the_way_out_for_a_callable_that_only_fit_needs(model, name, stand_in, reload):
    model = clone(model).fit(X, y)
    predicted = model.predict(X)
    with pytest.raises(ValueError, match=rf"'my_.*set_params\({name}={stand_in!r}\)"):
        reload(model)
    loaded = reload(model.set_params(**{name: stand_in}))
    assert loaded.predict(X).tolist() == predicted.tolist()
    assert getattr(loaded, "oob_score_", 7) == 7


def test_values_without_a_form_are_refused(path):
    with pytest.raises(ValueError, match="n_neighbors holds a value of type list_iterator"):
        gpureg.KNeighborsRegressorCV(iter([1, 2])).fit(X, y).save(path)
    for names in (pd.period_range("2020", periods=3), pd.to_datetime([1, 2, 3])):
        with pytest.raises(ValueError, match=r"name is of type (Period|Timestamp).*columns=str"):
            gpureg.SVR().fit(pd.DataFrame(X, columns=names), y).save(path)


def test_only_fitted_gpureg_estimators_are_saved(path):
    class Mine(gpureg.SVR):
        pass

    with pytest.raises(NotFittedError):
        gpureg.SVR().save(path)
    with pytest.raises(TypeError, match=r"Mine is a subclass.*joblib\.dump"):
        Mine().fit(X, y).save(path)
    with pytest.raises(TypeError, match=r"Pipeline is not one.*joblib\.dump"):
        save(make_pipeline(fitted("svr")), path)
    with pytest.raises(TypeError, match=r"Ridge is not one.*joblib\.dump"):
        gpureg.ScaledRegressor(Ridge()).fit(X, y).save(path)
    with pytest.raises(TypeError, match="not Pipeline"):
        gpureg.load(make_pipeline(fitted("svr")))
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "Disk full")])
@pytest.mark.parametrize(
    "step", [(np.lib.format, "write_array_header_1_0"), (os, "fsync"), (os, "replace")]
)
def test_a_failure_leaves_the_old_file_and_nothing_else(error, step, path, monkeypatch):
    def fail(*_):
        raise copy.copy(error)

    path.write_bytes(b"old")
    monkeypatch.setattr(*step, fail)
    with pytest.raises(type(error)):
        fitted("svr").save(path)
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


@posix_only
def test_links_are_followed_and_permissions_kept(path, tmp_path):
    (tmp_path / "plain").touch()
    link = tmp_path / "latest"
    link.symlink_to(path.name)
    fitted("svr").save(link)
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    fitted("knn").save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert type(gpureg.load(path)) is gpureg.KNeighborsRegressor


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root could write despite a mode.
    with pytest.raises(PermissionError):
        fitted("svr").save(path)
    assert path.read_bytes() == b"old"


@posix_only
def test_paths_that_are_not_files(path, tmp_path):
    with pytest.raises(IsADirectoryError):
        fitted("svr").save(tmp_path)
    for missing in (f"{tmp_path}/absent/model", f"{tmp_path}/absent/"):
        with pytest.raises(FileNotFoundError) as caught:
            fitted("svr").save(missing)
        assert caught.value.filename == missing
    with pytest.raises(FileNotFoundError):
        gpureg.load(path)
    os.mkfifo(path)
    with pytest.raises(ValueError, match="not a regular file"):
        fitted("svr").save(path)
    assert os.listdir(tmp_path) == [path.name]


def test_a_bare_name_of_the_greatest_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted("svr").save("m" * 255)
    assert gpureg.load("m" * 255).C == 10


def test_sizes_that_need_zip64(reload, monkeypatch, path):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 200)
    assert reload(fitted("svr")).predict(X).tolist() == fitted("svr").predict(X).tolist()
    assert b"PK\x06\x06" in path.read_bytes()


def test_large_arrays_go_through_a_thread_whose_errors_count(path, monkeypatch):
    class Flaky(io.BytesIO):
        def write(self, data):
            if threading.current_thread() is not threading.main_thread():
                raise OSError(errno.ENOSPC, "Disk full")
            return super().write(data)

    fitted("random_forest").save(path)
    whole = path.read_bytes()
    monkeypatch.setattr(archive, "_WRITE_BYTES", 256)
    fitted("random_forest").save(path)
    assert path.read_bytes() == whole
    with pytest.raises(OSError, match="Disk full"):
        archive.write(Flaky(), {"last": np.zeros(32)})
