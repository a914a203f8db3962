"""Time gpureg beside its peers (`speed`), or compare their errors on real tables (`accuracy`).

`python -m benchmarks gpu --help` describes the checks and timings on a GPU.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import accuracy, cases, chart, gpu, report, speed
from benchmarks.contenders import MODULES

HERE = Path(__file__).parent


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["gpu"]:
        return gpu.main(arguments[1:])
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("command", nargs="?", choices=["speed", "accuracy"], default="speed")
    add("--data", type=Path, metavar="FOLDER", help="Parquet tables with a manifest.json")
    add("--cases", nargs="+", metavar="PATTERN", help="default: 'headline/*' for speed, else '*'")
    add("--peers", nargs="*", choices=list(MODULES)[1:], default=list(MODULES)[1:])
    add("--repeats", type=int, help="timed runs (default 3), or splits for accuracy (default 5)")
    add("--limit", type=float, default=120, help="seconds after which a timed run is stopped")
    add("--toy", action="store_true", help="300 rows a case; saved only with --output")
    add("--output", type=Path, help="JSON file to add to (default: results/COMMAND.json)")
    add("--list", action="store_true", help="name the cases, and run nothing")
    add("--show", action="store_true", help="print the saved results, and run nothing")
    add("--chart", type=Path, metavar="FILE", help="also draw the speed ratios, as PNG or SVG")
    options = parser.parse_args(arguments)
    timing = options.command == "speed"
    command, table = speed if timing else accuracy, report.Table()
    output = options.output or HERE / "results" / f"{options.command}.json"
    running = not (options.list or options.show)
    patterns = options.cases or ["headline/*" if timing and running else "*"]
    if options.data and not (options.data / "manifest.json").exists():
        parser.error(f"{options.data} has no manifest.json")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")

    def is_chosen(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    if options.show:
        if not output.exists():
            parser.error(f"there are no results in {output}")
        records = (r for name, r in json.loads(output.read_text()).items() if is_chosen(name))
    else:
        if not (timing or options.data):
            parser.error("accuracy needs --data")
        known = (cases if timing else accuracy).all_cases(options.data and options.data.resolve())
        chosen = [case.toy() if options.toy else case for case in known if is_chosen(case.name)]
        if not chosen:
            parser.error("no case matches: see --list, and pass --data for the real tables")
        if options.list:
            print(*(case.name for case in chosen), sep="\n")
            return
        if timing:
            records = speed.run_cases(chosen, options.peers, options.repeats or 3, options.limit)
        else:
            cache = None if options.toy else HERE / ".cache"
            records = accuracy.run_cases(chosen, options.peers, options.repeats or 5, cache)

    seen = []
    for record in records:
        seen.append(record)
        if running and (options.output or not options.toy):
            report.save(output, record)
        table.add(command.table_row(record))
    for row in accuracy.mean_differences(seen):
        table.add(row)
    if timing and options.chart:
        chart.draw(seen, options.chart)
    if timing and running and any(record["results"]["gpureg"]["failure"] for record in seen):
        raise SystemExit("gpureg did not finish every case.")


if __name__ == "__main__":
    main()
