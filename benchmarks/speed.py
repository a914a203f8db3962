"""Times the contenders in turn, and compares medians at equal accuracy."""

import math
import statistics
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.contenders import is_installed, library_of
from benchmarks.worker import Worker, call_trial, drop_trials, start_trial

EQUAL_ERROR = 1.01
# A peer this many times slower than another, and slow enough to wait for, runs once.
HOPELESS_RATIO, HOPELESS_SECONDS = 3, 2
# Loading data and compiling get at least this long, whatever the limit on a timed run.
SET_UP_SECONDS = 300


@dataclass
class Result:
    """One contender's figures on one case."""

    times: list[float] = field(default_factory=list)
    error: float | None = None
    warm_up_seconds: float | None = None
    added_megabytes: float | None = None
    same_predictions: float | None = None  # For KNN, the share equal to gpureg's.
    failure: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times) if self.times else math.inf


def run_cases(
    cases: list[Case], libraries: list[str], repeats: int, limit: float
) -> Iterator[dict[str, Any]]:
    """Yield one record a case."""
    workers: dict[str, Worker] = {}
    allowed = {"gpureg", *libraries}
    try:
        for case in cases:
            peers = [name for name in case.peer_names() if library_of(name) in allowed]
            names = ["gpureg", *filter(is_installed, peers)]
            for name in names:
                # Memory that an earlier case freed would hide this one's.
                if case.memory and name in workers:
                    workers[name].close()
                if name not in workers or not workers[name].alive:
                    workers[name] = Worker()
            results = _run_case(case, {name: workers[name] for name in names}, repeats, limit)
            table = case.data.table and case.data.table.stem
            yield {
                **case._asdict(),
                "data": case.data._replace(table=table)._asdict(),
                "peers": peers,
                **compare(results),
                "results": {
                    name: {"seconds": result.seconds if result.times else None, **asdict(result)}
                    for name, result in results.items()
                },
            }
    finally:
        for worker in workers.values():
            worker.close()


def _run_case(
    case: Case, workers: dict[str, Worker], repeats: int, limit: float
) -> dict[str, Result]:
    results = {name: Result() for name in workers}

    def attempt(name: str, seconds: float, *call: Any, watch: bool = False) -> Any:
        if results[name].failure is None:
            try:
                return workers[name].call(seconds, *call, watch=watch)
            except TimeoutError:
                results[name].failure = f"stopped after {seconds:g} s"
            except Exception as error:
                print(f"{case.name}, {name}: {error!r}")
                results[name].failure = f"failed with {type(error).__name__}"
                if isinstance(error, BrokenExecutor):
                    workers[name].close()
        return None

    patience, baselines = max(limit, SET_UP_SECONDS), {}
    for name, result in results.items():
        attempt(name, patience, start_trial, name, case)
        allowed = patience if library_of(name) == "gpureg" else limit + 10
        result.warm_up_seconds = attempt(name, allowed, call_trial, name, "warm_up")
        baselines[name] = workers[name].resident_bytes()
    if not case.memory:
        # Some kernels are first reached, and so compiled, only at full size.
        attempt("gpureg", patience, call_trial, "gpureg", "measure")

    for turn in range(1 if case.memory else repeats):
        for name, result in results.items():
            best = min((results[peer].seconds for peer in list(results)[1:]), default=math.inf)
            hopeless = result.seconds > max(HOPELESS_RATIO * best, HOPELESS_SECONDS)
            if turn and hopeless and name != "gpureg":
                continue
            if seconds := attempt(name, limit, call_trial, name, "measure", watch=case.memory):
                result.times.append(seconds)

    predictions = {}
    for name, result in results.items():
        if case.memory and workers[name].peak_bytes:
            result.added_megabytes = max(0, workers[name].peak_bytes - baselines[name]) / 1e6
        if scored := attempt(name, patience, call_trial, name, "score"):
            result.error, predictions[name] = scored
            if case.model.startswith("knn") and "gpureg" in predictions:
                same = np.isclose(predictions[name], predictions["gpureg"], rtol=1e-4, atol=1e-5)
                result.same_predictions = float(same.mean())
        if workers[name].alive:
            workers[name].call(patience, drop_trials)
    return results


def compare(results: dict[str, Result]) -> dict[str, Any]:
    """Return the ratio to the fastest peer whose error is not over 1% above gpureg's."""
    ours = results["gpureg"]
    peers = {name: r for name, r in results.items() if name != "gpureg" and r.error is not None}
    if ours.error is None or not peers:
        return {"fastest_peer": None, "ratio": None, "note": ""}
    equal = {name: peer for name, peer in peers.items() if peer.error <= EQUAL_ERROR * ours.error}
    name = min(equal or peers, key=lambda name: peers[name].seconds)
    peer, notes = peers[name], []
    if not equal:
        notes.append("every peer is less accurate")
    elif faster := [other for other in peers if peers[other].seconds < peer.seconds]:
        notes.append(f"faster than {name} but less accurate: {', '.join(faster)}")
    if ours.error > EQUAL_ERROR * peer.error:
        notes.append(f"gpureg's error is {ours.error / peer.error - 1:.1%} higher")
    if peer.same_predictions is not None and peer.same_predictions < 0.999:
        notes.append(f"{1 - peer.same_predictions:.1%} of predictions differ")
    return {"fastest_peer": name, "ratio": peer.seconds / ours.seconds, "note": "; ".join(notes)}


def table_row(record: dict[str, Any]) -> dict[str, str]:
    """Return a record's cells, by heading."""

    def cell(result: dict[str, Any]) -> str:
        if result["failure"]:
            return result["failure"]
        seconds, added = result["seconds"], result["added_megabytes"]
        time = f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"
        once = ", once" if len(result["times"]) == 1 else ""
        memory = "" if added is None else f", +{added:.0f} MB"
        return f"{time} ({result['error']:.4g}{once}{memory})"

    cells = {name: cell(result) for name, result in record["results"].items()}
    ours, fastest = cells.pop("gpureg"), record["fastest_peer"]
    return {
        "Case": record["name"],
        "gpureg (error)": ours,
        "Fastest peer": f"{fastest} {cells.pop(fastest)}" if fastest else "",
        "Ratio": f"{record['ratio']:.2f}×" if fastest else "",
        "Target": f"{record['target']:g}×" if record["target"] else "",
        "Other peers": "; ".join(f"{name} {text}" for name, text in cells.items()),
        "Note": record["note"],
    }
