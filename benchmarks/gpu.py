"""Check that a GPU gives the CPU's answers, then time gpureg on it beside its peers.

The parts are agreement, boosting, trees, knn and svr: `--cases 'knn/*'` runs one.
"""

import argparse
import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import gpu_cases, report, speed
from benchmarks.gpu_cards import Card
from benchmarks.gpu_cases import GpuCase
from benchmarks.gpu_trials import call_trial, drop_trial, start_trial
from benchmarks.speed import Result
from benchmarks.worker import Worker

RESULTS = Path(__file__).parent / "results"
LIBRARIES = ["xgboost", "torch", "cuml"]
PART_SECONDS = 540
SHARES_SHOWN = 5
DRY_RUN_NOTICE = "Dry run at toy size on an emulator. No GPU is used, and no time is reported."


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks gpu", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", metavar="PATTERN", default=["*"])
    add("--peers", nargs="*", choices=LIBRARIES, default=LIBRARIES)
    add("--repeats", type=int, default=3, help="timed runs (default 3)")
    add("--limit", type=float, default=120, help="seconds after which a timed run is stopped")
    add("--list", action="store_true", help="name the cases, and run nothing")
    destination = parser.add_mutually_exclusive_group().add_argument
    destination("--output", type=Path, help="JSON file to add to (default: results/gpu-CARD.json)")
    destination("--dry-run", action="store_true", help="toy size on the emulator; saves nothing")
    destination("--show", type=Path, metavar="FILE", help="print saved results, and run nothing")
    options = parser.parse_args(arguments)
    known = gpu_cases.all_cases()
    cases = [case for case in known if any(fnmatchcase(case.name, p) for p in options.cases)]
    if not cases:
        parser.error("no case matches: see --list")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return
    table = report.Table()
    if options.show:
        if not options.show.exists():
            parser.error(f"there are no results in {options.show}")
        saved = json.loads(options.show.read_text())
        for case in cases:
            if case.name in saved:
                table.add(table_row(saved[case.name]))
        return

    if options.dry_run:
        print(DRY_RUN_NOTICE)
        cases = [case.toy() for case in cases]
        options.peers = [name for name in options.peers if name != "cuml"]  # It needs a GPU.
    elif find_spec("cupy") and import_module("cupy").is_available():
        card = Card().describe()
        name = re.sub(r"\W+", "-", card["name"].lower())
        output = options.output or RESULTS / f"gpu-{name}.json"
        print(f"{card['name']}, {card['gigabytes']} GB")
    else:
        parser.error("CuPy finds no GPU. --dry-run tries the command without one.")

    failed = []
    for record in run_cases(cases, options):
        if options.dry_run:
            table.add(dry_run_row(record))
        else:
            report.save(output, record | {"card": card, "peer_versions": _versions(record)})
            table.add(table_row(record))
        if record["results"]["gpureg"]["failure"]:
            failed.append(record["name"])
    if failed:
        raise SystemExit(f"gpureg failed on {', '.join(failed)}.")


def run_cases(cases: list[GpuCase], options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield one record a case. Each library has a process, so that a slow run can be stopped."""
    workers: dict[str, Worker] = {}
    parts = [case.name.partition("/")[0] for case in cases]
    cases_left, seconds_left = Counter(parts), dict.fromkeys(parts, float(PART_SECONDS))
    try:
        for case, part in zip(cases, parts, strict=True):
            start = time.monotonic()
            peers = gpu_cases.PEERS[case.model] if case.timed else []
            names = [
                "gpureg",
                *(name for name in peers if name in options.peers and find_spec(name)),
            ]
            for name in names:
                if name not in workers or not workers[name].alive:
                    workers[name] = Worker()
            share, left = seconds_left[part] / cases_left[part], seconds_left[part]
            chosen = {name: workers[name] for name in names}
            yield _Run(case, chosen, options, start + share, start + left).record()
            seconds_left[part] -= time.monotonic() - start
            cases_left[part] -= 1
    finally:
        for worker in workers.values():
            worker.close()


@dataclass
class _Run:
    """One case. Peers and repeats stop at the end of its share of its part's time."""

    case: GpuCase
    workers: dict[str, Worker]
    options: argparse.Namespace
    deadline: float
    part_deadline: float

    def __post_init__(self) -> None:
        self.results = {name: Result() for name in self.workers}

    def record(self) -> dict[str, Any]:
        outcome = self._time() if self.case.timed else self._compare()
        for name, worker in self.workers.items():
            # A CUDA error spoils every later call in its process.
            if self.results[name].failure:
                worker.close()
            else:
                worker.call(self.options.limit, drop_trial, name)
        results = {
            name: {"seconds": result.seconds if result.times else None, **asdict(result)}
            for name, result in self.results.items()
        }
        data = self.case.data._asdict()
        return {**self.case._asdict(), "data": data, **outcome, "results": results}

    def _compare(self) -> dict[str, Any]:
        self._attempt("gpureg", start_trial, self.case, self.options.dry_run)
        agreement = self._attempt("gpureg", call_trial, "agreement")
        if agreement and not agreement["agrees"]:
            self.results["gpureg"].failure = "differs from the CPU"
        return {"agreement": agreement}

    def _time(self) -> dict[str, Any]:
        # Each library has its figures before the next starts, in case that one uses up the time.
        shares = None
        for name, result in self.results.items():
            self._attempt(name, start_trial, self.case, self.options.dry_run)
            result.warm_up_seconds = self._attempt(name, call_trial, "warm_up")
            result.error = self._attempt(name, call_trial, "score")
            self._measure(name)
            if name == "gpureg" and self._has_time_for(name):
                shares = self._attempt(name, call_trial, "profile")
        for _ in range(self.options.repeats - 1):
            for name in filter(self._has_time_for, self.results):
                self._measure(name)
        for result in self.results.values():
            result.error = None if result.failure else result.error
        return {**speed.compare(self.results), "kernel_shares": shares or {}}

    def _measure(self, name: str) -> None:
        if seconds := self._attempt(name, call_trial, "measure"):
            self.results[name].times.append(seconds)

    def _has_time_for(self, name: str) -> bool:
        return time.monotonic() + 2 * self.results[name].seconds + 1 < self.deadline

    def _attempt(self, name: str, function: Any, *arguments: Any) -> Any:
        result = self.results[name]
        # gpureg's first calls compile its kernels, which may take more than a case's share.
        deadline = self.part_deadline if name == "gpureg" else self.deadline
        limit = self.options.limit if arguments == ("measure",) else math.inf
        seconds = max(0, min(limit, deadline - time.monotonic()))
        try:
            if result.failure is None:
                return self.workers[name].call(seconds, function, name, *arguments)
        except TimeoutError:
            result.failure = f"stopped after {seconds:.0f} s"
        except Exception as error:
            print(f"{self.case.name}, {name}: {error!r}")
            result.failure = f"failed with {type(error).__name__}"
        return None


def table_row(record: dict[str, Any]) -> dict[str, str]:
    """Return a record's cells, by heading."""
    if not record["timed"]:
        found, failure = record["agreement"], record["results"]["gpureg"]["failure"]
        return {
            "Case": record["name"],
            "Result": failure or "agrees with the CPU",
            "Largest difference": f"{found['difference']:.3g}" if found else "",
            "Allowed": f"{found['allowed']:g}" if found else "",
        }
    shares = list(record["kernel_shares"].items())[:SHARES_SHOWN]
    return speed.table_row(record | {"target": None}) | {
        "Target": record["target"],
        "Kernels": ", ".join(f"{name} {share:.0%}" for name, share in shares),
    }


def dry_run_row(record: dict[str, Any]) -> dict[str, str]:
    """Say what ran, and leave out every figure."""
    row = table_row(record)
    outcomes = (f"{name} {r['failure'] or 'ran'}" for name, r in record["results"].items())
    return {
        "Case (dry run)": row["Case"],
        "Result": row.get("Result") or ", ".join(outcomes),
        "Kernels reached": ", ".join(sorted(record.get("kernel_shares", ()))),
    }


def _versions(record: dict[str, Any]) -> dict[str, str]:
    owners = packages_distributions()
    return {
        name: version(owners[name][0]) for name in list(record["results"])[1:] if name in owners
    }
