"""Builds the pieces of syntax that the rewrite adds. None of them comes from text."""

import ast
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from batchify._control.syntax.names import children

Node = TypeVar("Node", bound=ast.AST)

PREFIX = "_batchify_"  # Of every name that the rewrite adds.
_FUNCTION: Any = ast.parse("def _(): pass").body[0]


@dataclass(frozen=True, eq=False)
class Site:
    """One branch, loop or function in the source.

    Attributes:
        dead: For each of its points that `Liveness` names, the variables that it
            assigns and that nothing reads from there on.
        continues: Whether it is a loop that may hold a ``continue``.
        sums: The variables that such a loop only adds to or compares.
    """

    dead: Mapping[str, frozenset[str]] = field(default_factory=dict)
    continues: bool = False
    sums: frozenset[str] = frozenset()


class Constants:
    """Puts any object into code: as a string at first, which is then replaced.

    So the rewritten code needs no new global or closure variable.
    """

    def __init__(self, hooks: object) -> None:
        self.objects: dict[str, Any] = {f"{PREFIX}hooks": hooks}

    def of(self, obj: object) -> ast.expr:
        self.objects[name := f"{PREFIX}{len(self.objects)}"] = obj
        return ast.Constant(name)


def at(place: ast.AST, node: Node) -> Node:
    """`node`, on the first line of `place`. Python puts a call on its last line."""
    line, column = place.lineno, place.col_offset  # type: ignore[attr-defined]
    vars(node).update(lineno=line, end_lineno=line)
    vars(node).update(col_offset=column, end_col_offset=column)
    return node


def fill_in_places(tree: ast.AST) -> None:
    """Give each new node the place of its parent."""
    pending = [tree]
    while pending:
        parent = pending.pop()
        for child in children(parent):
            if not hasattr(child, "lineno"):
                at(parent, child)
            pending.append(child)


def hook(name: str) -> ast.expr:
    """A name in `batchify._control.hooks`."""
    return ast.Attribute(ast.Constant(f"{PREFIX}hooks"), name, ast.Load())


def call(place: ast.AST, name: str, *args: ast.expr) -> ast.Call:
    return at(place, ast.Call(hook(name), list(args), []))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(place: ast.AST, names: Sequence[str], value: ast.expr) -> ast.stmt:
    return at(place, ast.Assign([ast.Name(name, ast.Store()) for name in names], value))


def arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def define(
    place: ast.AST, name: str, parameters: ast.arguments, body: list[ast.stmt]
) -> ast.FunctionDef:
    function: ast.FunctionDef = copy.copy(_FUNCTION)
    function.name, function.args, function.body = name, parameters, body
    return at(place, function)


def later(expression: ast.expr) -> ast.expr:
    """A lambda that a hook can evaluate on some paths only.

    Its unused ``*args`` has the name `PREFIX`, which tells it from one of the user's.
    """
    marked = arguments()
    marked.vararg = ast.arg(PREFIX)
    return ast.Lambda(marked, expression)
