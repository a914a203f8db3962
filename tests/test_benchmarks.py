import json
import re
import time

import numpy as np
import pandas as pd
import pytest

from benchmarks import gpu, gpu_cards, gpu_cases, gpu_trials
from benchmarks.__main__ import main
from benchmarks.data import Data, load
from benchmarks.speed import Result, compare
from benchmarks.worker import Worker
from gpureg import KNeighborsRegressor


@pytest.fixture
def folder(tmp_path):
    a = np.random.default_rng(0).random(400)
    gaps = np.where(a < 0.1, np.nan, a**2)
    table = pd.DataFrame({"a": a, "gaps": gaps, "kind": np.where(a > 0.5, "x", "y"), "y": 5 * a})
    table.to_parquet(tmp_path / "tiny.parquet")
    (tmp_path / "manifest.json").write_text(json.dumps({"tiny": {"target": ["y"], "rows": 400}}))
    return tmp_path


def test_a_table_is_imputed_and_scaled_by_its_training_rows(folder):
    train, test = load(Data(table=folder / "tiny.parquet", scaled=True))
    assert (train.X.shape, test.X.shape) == ((320, 2), (80, 2))
    np.testing.assert_allclose(train.X.std(axis=0), 1)
    np.testing.assert_allclose(test.X[:, 0], test.y)


def test_the_ratio_is_to_the_fastest_peer_of_equal_accuracy():
    results = {
        "gpureg": Result([1, 9, 2], error=1.0),
        "sloppy": Result([1], error=1.02),
        "equal": Result([6], error=1.005),
        "slow": Result([8], error=0.9),
        "stopped": Result(failure="stopped"),
    }
    outcome = compare(results)
    assert (outcome["fastest_peer"], outcome["ratio"]) == ("equal", 3)
    assert "sloppy" in outcome["note"]
    del results["equal"]
    assert "11.1% higher" in compare(results)["note"]


def test_a_run_past_its_limit_is_stopped():
    worker = Worker()
    with pytest.raises(TimeoutError):
        worker.call(0.05, time.sleep, 600)
    assert not worker.alive


def test_speed_writes_results_without_local_paths(tmp_path, capsys):
    output = tmp_path / "speed.json"
    main(["--toy", "--cases", "small/tree", "--repeats", "2", "--output", str(output)])
    record = json.loads(output.read_text())["small/tree"]
    assert [len(result["times"]) for result in record["results"].values()] == [2, 2]
    assert record["fastest_peer"] == "sklearn"
    assert record["versions"]["numpy"] == np.__version__
    assert '"/' not in output.read_text()
    assert "| small/tree |" in capsys.readouterr().out


def test_accuracy_of_knn_equals_the_peers(folder):
    output = folder / "accuracy.json"
    main(["accuracy", "--toy", "--data", str(folder), "--cases", "*-knn", "--output", str(output)])
    record = json.loads(output.read_text())["numeric/tiny-knn"]
    assert record["excess"] == pytest.approx(0, abs=1e-6)


class InProcess:
    """A worker that shares this process, and so the kernels that other tests have built."""

    alive = True

    def call(self, limit, function, *arguments):
        return function(*arguments)

    def close(self):
        self.alive = False


@pytest.fixture
def gpu_results(emulated, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "Worker", InProcess)
    monkeypatch.setattr(gpu, "RESULTS", tmp_path)
    return tmp_path


def test_a_gpu_dry_run_covers_every_case_and_reports_no_time(gpu_results, capsys):
    main(["gpu", "--dry-run", "--repeats", "1", "--peers"])
    printed = capsys.readouterr().out
    assert "No GPU is used" in printed
    assert len({case.model for case in gpu_cases.all_cases() if case.timed}) == 6
    for case in gpu_cases.all_cases():
        assert f"| {case.name} | {'gpureg ran' if case.timed else 'agrees'}" in printed
    assert "smo.solve" in printed
    assert not re.search(r"\d ?(m?s\b|%|×)", printed)
    assert not list(gpu_results.iterdir())


def test_a_gpu_dry_run_refuses_to_save(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["gpu", "--dry-run", "--output", str(tmp_path / "gpu.json")])
    assert "not allowed with" in capsys.readouterr().err


def test_a_gpu_answer_that_differs_fails_the_command(gpu_results, monkeypatch):
    def kneighbors(self, X):
        distances, numbers = search(self, X)
        return distances, numbers + (not isinstance(X, np.ndarray))

    search = KNeighborsRegressor.kneighbors
    monkeypatch.setattr(KNeighborsRegressor, "kneighbors", kneighbors)
    with pytest.raises(SystemExit, match="failed on agreement/knn"):
        main(["gpu", "--dry-run", "--cases", "agreement/knn"])


def test_gpu_results_are_saved_under_the_cards_name(gpu_results, monkeypatch, capsys):
    class MockCard(gpu_cards.StandIn):
        def describe(self):
            return {"name": "Mock Card", "gigabytes": 1}

    toys = [case.toy() for case in gpu_cases.all_cases()]
    monkeypatch.setattr(gpu_cases, "all_cases", lambda: toys)
    monkeypatch.setattr("cupy.is_available", lambda: True)
    monkeypatch.setattr(gpu, "Card", MockCard)
    monkeypatch.setattr(gpu_trials, "Card", MockCard)
    main(["gpu", "--cases", "knn/3d", "--repeats", "2", "--peers"])
    output = gpu_results / "gpu-mock-card.json"
    record = json.loads(output.read_text())["knn/3d"]
    assert len(record["results"]["gpureg"]["times"]) == 2
    assert 0 < record["kernel_shares"]["neighbor_search.walk_boxes"] < 1
    row = capsys.readouterr().out.splitlines()[-1]
    main(["gpu", "--show", str(output)])
    assert row in capsys.readouterr().out
