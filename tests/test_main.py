import sys

import numpy as np
import pytest

from gpureg.__main__ import MODELS, main
from gpureg.datasets import make_friedman


@pytest.mark.parametrize(
    ("arguments", "title"), [([], "442 rows"), (["--rows", "600"], "600 rows")]
)
def test_every_model_beats_the_mean(capsys, arguments, title):
    main(arguments)
    lines = capsys.readouterr().out.splitlines()
    assert title in lines[0]
    rows = [line.split() for line in lines[-6:]]
    assert [row[0] for row in rows] == list(MODELS)
    rmse, r2 = np.array([row[1:3] for row in rows], float).T
    assert (r2 > 0).all()
    # Both come from the same held-out targets, in their own unit.
    variances = rmse**2 / (1 - r2)
    np.testing.assert_allclose(variances, variances[0], rtol=0.02)


def test_without_cupy_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match=r"^[^\n]*pip install cupy-cuda13x[^\n]*$"):
        main(["--backend", "cupy"])


def test_too_few_rows_are_refused(capsys):
    with pytest.raises(SystemExit):
        main(["--rows", "3"])
    assert "at least 20" in capsys.readouterr().err


def test_generated_data_is_seeded_float32():
    X, y = make_friedman(50, 3)
    assert (X.shape, X.dtype, y.dtype) == ((50, 3), np.float32, np.float32)
    assert np.array_equal(y, make_friedman(50, 3)[1])
    assert not np.array_equal(y, make_friedman(50, 3, seed=1)[1])
