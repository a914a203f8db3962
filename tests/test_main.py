import sys

import numpy as np
import pytest

from gpureg.__main__ import main
from gpureg.datasets import make_friedman
from gpureg.ops.devices import is_device_array


@pytest.mark.parametrize(
    ("arguments", "title"), [([], "442 rows"), (["--rows", "600", "--folds", "3"], "600 rows")]
)
def test_every_model_beats_the_mean(capsys, arguments, title):
    main(arguments)
    out, err = capsys.readouterr()
    heading, table, notes = out.split("\n\n")
    assert title in heading
    assert f"over {3 if arguments else 5} folds" in notes
    names = [line.split()[0] for line in table.splitlines()[1:]]
    assert len(set(names)) == 7
    assert names[-1] == "Baseline"
    assert err == ""


def test_the_cupy_backend_hands_over_device_arrays(emulated, monkeypatch):
    calls = []
    monkeypatch.setattr("gpureg.__main__._open_gpu", lambda: emulated)
    monkeypatch.setattr("gpureg.compare", lambda *data, **options: calls.append(data))
    main(["--backend", "cupy"])
    assert [is_device_array(part) for part in calls[0]] == [True, True]


def test_without_cupy_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match=r"^[^\n]*pip install cupy-cuda13x[^\n]*$"):
        main(["--backend", "cupy"])


@pytest.mark.parametrize(("option", "message"), [("--rows", "at least 20"), ("--folds", "from 2")])
def test_too_few_rows_or_folds_are_refused(capsys, option, message):
    with pytest.raises(SystemExit):
        main([option, "1"])
    assert message in capsys.readouterr().err


def test_generated_data_is_seeded_float32():
    X, y = make_friedman(50, 3)
    assert (X.shape, X.dtype, y.dtype) == ((50, 3), np.float32, np.float32)
    assert np.array_equal(y, make_friedman(50, 3)[1])
    assert not np.array_equal(y, make_friedman(50, 3, seed=1)[1])
