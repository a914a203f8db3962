"""`python -m docs.make_api` writes api.md from the public signatures and docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
MODULES = ["gpureg", "gpureg.export", "gpureg.plot"]
# By part of the defining module's name. The first match counts.
GUIDES = {
    "export": "export.md",
    "dependence": "export.md",
    "plot": "plots.md",
    "saving": "saving.md",
    "comparison": "compare.md",
    "inputs": "gpu.md",
    "boosting": "boosting.md",
    "rounds": "boosting.md",
    "neighbors": "knn.md",
    "svr": "svr.md",
    "tree": "trees.md",
    "forest": "trees.md",
}
INTRODUCTION = """\
<!-- Written by `python -m docs.make_api`. Edit the docstrings, not this page. -->
# API reference

Every public name, with its signature. Each guide explains the parameters, and so does `help(name)`.
Estimators also have scikit-learn's `get_params`, `set_params` and metadata routing."""


def render() -> str:
    """Return the page."""
    blocks = [INTRODUCTION]
    for module in map(import_module, MODULES):
        names = sorted(module.__all__)
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        blocks += [f"## {module.__name__}", links]
        for name in names:
            blocks += _entry(name, getattr(module, name))
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, item: Any) -> Iterator[str]:
    yield f"### {name}"
    if not inspect.isclass(item) or _is_ours(item.__init__) or issubclass(item, tuple):
        call = textwrap.fill(name + _signature(item), 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    guides = [page for part, page in GUIDES.items() if part in item.__module__]
    yield _summary(item) + "".join(f" See [{page}]({page})." for page in guides[:1])
    if not inspect.isclass(item):
        return
    members = {key: value for key, value in inspect.getmembers(item) if not key.startswith("_")}
    rows = [
        f"| `{key}{_signature(value)}` | {_summary(value)} |"
        for key, value in members.items()
        if callable(value) and _is_ours(value)
    ]
    if rows:
        yield "\n".join(["| Method | Does |", "|---|---|", *rows])
    documented = _documented_attributes(item)
    if "fit" in members and not documented:  # Its docstring refers to another model's.
        yield inspect.cleandoc(item.__doc__).partition("\n\n")[2]
        return
    properties = [key for key, value in members.items() if _is_ours(_getter(value))]
    if attributes := sorted({*documented, *properties}):
        yield textwrap.fill("Attributes: " + ", ".join(f"`{key}`" for key in attributes) + ".", 100)


def _is_ours(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("gpureg")


def _getter(member: Any) -> Any:
    return member.func if isinstance(member, cached_property) else getattr(member, "fget", None)


def _signature(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    text = str(inspect.Signature(bare)).replace(repr(1 / 3), "1/3")
    return re.sub(r"<class '(.*?)'>", r"\1", text).replace("'", '"')


def _summary(item: Any) -> str:
    return " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())


def _documented_attributes(item: Any) -> list[str]:
    section = re.search(r"^Attributes\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(item) or "", re.S | re.M)
    lines = re.findall(r"^\w+(?:, \w+)*", section[1], re.M) if section else []
    return [name for line in lines for name in line.split(", ")]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
