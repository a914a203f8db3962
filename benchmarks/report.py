"""Results as JSON, with the machine and versions, and as Markdown."""

import json
import os
import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from joblib import cpu_count

import gpureg
from benchmarks.contenders import MODULES


@cache
def versions() -> dict[str, str]:
    """Return the version of each library that is installed."""
    modules = MODULES | {name: name for name in ("numpy", "numba", "pandas")}
    owners = packages_distributions()
    found = {name: version(owners[m][0]) for name, m in modules.items() if m in owners}
    return found | {"python": platform.python_version(), "gpureg": version(gpureg.__name__)}


def machine() -> dict[str, Any]:
    """Describe the hardware, with nothing that identifies the host."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.processor(),
        "threads": cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "settings": {k: v for k, v in os.environ.items() if k.startswith(("OPENBLAS_", "OMP_"))},
    }


def save(path: Path, record: dict[str, Any]) -> None:
    """Add a record to a results file, replacing any earlier one of the same case."""
    records = json.loads(path.read_text()) if path.exists() else {}
    context = {"date": f"{datetime.now(UTC):%F}", "machine": machine(), "versions": versions()}
    records[record["name"]] = record | context
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(records, indent=1) + "\n")


class Table:
    """Prints Markdown rows as they come, and a new head whenever the headings change."""

    def __init__(self) -> None:
        self.headings: list[str] = []

    def add(self, row: dict[str, str]) -> None:
        if list(row) != self.headings:
            self.headings = list(row)
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)
