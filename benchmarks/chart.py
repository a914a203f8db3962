"""The speed ratios as a picture."""

import math
from pathlib import Path
from typing import Any


def draw(records: list[dict[str, Any]], path: Path) -> None:
    """Draw a bar a case, from 1× on a logarithmic axis, so that a loss shows as much as a win."""
    from matplotlib.figure import Figure  # Only the `bench` group has it.

    records = sorted((record for record in records if record["ratio"]), key=lambda r: r["ratio"])
    figure = Figure(figsize=(7.5, 1.2 + 0.19 * len(records)), layout="constrained")
    axes = figure.subplots()
    for row, record in enumerate(records):
        length = math.log2(record["ratio"])
        axes.barh(row, length, color="#3b75af" if length >= 0 else "#c8553d")
        axes.annotate(f" {record['ratio']:.2f}×", (max(length, 0), row), va="center", fontsize=7)
        if record["target"]:
            axes.plot(math.log2(record["target"]), row - 0.4, "k^", markersize=3)
    powers = range(-1, math.ceil(math.log2(records[-1]["ratio"])) + 2)
    axes.set_xticks(powers, [f"{2.0**power:g}×" for power in powers])
    axes.set_yticks(range(len(records)), [record["name"] for record in records], fontsize=7)
    axes.set(
        xlabel="Speed, as a multiple of the fastest peer's (▲ target)", ylim=(-1, len(records))
    )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
