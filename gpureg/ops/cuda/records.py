"""Lets kernels take named tuples, which `cupyx.jit` does not.

A parameter annotated with a named tuple becomes one parameter for each field that the function,
or a helper that it hands the tuple to, reads:

    def size(nodes: Nodes, i):                    def size(nodes_stop, nodes_start, i):
        return nodes.stop[i] - nodes.start[i]         return nodes_stop[i] - nodes_start[i]
"""

import ast
import inspect
import linecache
import textwrap
from types import CodeType
from typing import Any, NamedTuple


class Field(NamedTuple):
    """Where a flat parameter comes from."""

    argument: int
    path: tuple[str, ...]


FIELDS: dict[Any, list[Field]] = {}
"""The flat parameters of each kernel and helper that takes named tuples."""


def takes_records(function: Any) -> bool:
    return any(map(_is_record, function.__annotations__.values()))


def flatten(function: Any) -> tuple[CodeType, list[Field]]:
    """Return the code of a function's flat form, and the sources of its parameters."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    flattener = _Flattener(function)
    definition.body = [flattener.visit(statement) for statement in definition.body]

    names, fields = [], []
    for argument, parameter in enumerate(definition.args.args):
        for path in flattener.used.get(parameter.arg, [()]):
            names.append("_".join((parameter.arg, *path)))
            fields.append(Field(argument, path))
    definition.args.args = [ast.arg(name) for name in names]
    definition.decorator_list, definition.returns = [], None

    # cupyx.jit reads a function's source through `inspect`, which looks here.
    source, filename = ast.unparse(definition), f"<{function.__module__}.{function.__name__}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    constants = compile(source, filename, "exec").co_consts
    return next(code for code in constants if isinstance(code, CodeType)), fields


def _is_record(annotation: Any) -> bool:
    return hasattr(annotation, "_fields")


class _Flattener(ast.NodeTransformer):
    def __init__(self, function: Any) -> None:
        self.types, self.globals = function.__annotations__, function.__globals__
        self.used: dict[str, list[tuple[str, ...]]] = {
            name: [] for name, annotation in self.types.items() if _is_record(annotation)
        }

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root, *path = ast.unparse(node).split(".")
        if root in self.used:
            annotation = self.types[root]
            for name in path:
                if name not in getattr(annotation, "_fields", ()):
                    return self.generic_visit(node)
                annotation = annotation.__annotations__[name]
            if tuple(path) not in self.used[root]:
                self.used[root].append(tuple(path))
            return ast.Name("_".join((root, *path)))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        fields = FIELDS.get(self.globals.get(ast.unparse(node.func)))
        if fields is not None:
            sources = (".".join((ast.unparse(node.args[i]), *path)) for i, path in fields)
            node.args = [ast.parse(source, mode="eval").body for source in sources]
        return self.generic_visit(node)
