"""Finds the syntax tree of a function, and compiles another tree in its place.

The file may have been edited since it was imported. So a tree counts only if it
compiles to the very code that would run.
"""

import __future__

import ast
import copy
import linecache
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from batchify._control.syntax.names import children, walk
from batchify._control.syntax.templates import at
from batchify._sandbox import bytecode

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Nesting = tuple[Definition | ast.ClassDef, ...]

_ANNOTATIONS = __future__.annotations.compiler_flag


@dataclass(frozen=True)
class Found:
    """The tree of `code`, and what lies around it.

    Attributes:
        around: The classes and functions that it is nested in, the outermost first.
        imported: Names that its module imports. Python calls their methods differently.
    """

    code: CodeType
    tree: Definition
    around: _Nesting
    imported: tuple[str, ...]

    def compile(self, tree: Definition) -> CodeType:
        """The code of `tree`, with the nesting and the closure of the original."""
        inner: Any = at(tree, ast.Expr(tree)) if isinstance(tree, ast.Lambda) else tree
        functions = [x for x in self.around if not isinstance(x, ast.ClassDef)]
        if self.code.co_freevars and not functions:  # It has `__class__`.
            inner = _function("method", self.code.co_freevars, inner)
        for outer in reversed(self.around):
            name = getattr(outer, "name", "anonymous")
            if isinstance(outer, ast.ClassDef):
                shell: Any = ast.parse("class _: pass").body[0]
                shell.name, shell.body, inner = name, [inner], shell
            else:
                free = self.code.co_freevars if outer is functions[-1] else ()
                inner = _function(name, free, inner)
        aliases = [at(tree, ast.alias(name)) for name in self.imported]
        imports = [at(tree, ast.Import(aliases))] if aliases else []
        module = ast.Module([*imports, inner], [])
        flags = self.code.co_flags & _ANNOTATIONS
        with warnings.catch_warnings(action="ignore"):  # Importing it has shown them.
            whole = compile(module, self.code.co_filename, "exec", flags, True)
        name = getattr(tree, "name", "<lambda>")
        key = name, self.code.co_firstlineno
        return next(
            code
            for code in bytecode.with_nested(whole)
            if (code.co_name, code.co_firstlineno) == key
        )


def find(code: CodeType) -> Found | None:
    """None if the source is missing, or is not that of `code` any more."""
    linecache.checkcache(code.co_filename)
    definitions, imported = _parse("".join(linecache.getlines(code.co_filename)))
    for tree, around in definitions.get((code.co_name, code.co_firstlineno), ()):
        # A notebook compiles each statement of a cell alone, without the imports.
        for names in dict.fromkeys([imported, ()]):
            found = Found(code, _bare(tree), around, names)
            try:
                compiled = found.compile(found.tree)
            except SyntaxError:  # Such as a `nonlocal` that the code does not have.
                break
            if bytecode.is_same(compiled, code, except_lines=_lines_of_asserts(tree)):
                return found
    return None


def _bare(tree: Definition) -> Definition:
    """Without defaults and decorators, which the code around it has evaluated."""
    tree = copy.copy(tree)
    tree.args = copy.copy(tree.args)
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    if not isinstance(tree, ast.Lambda):  # The first one's line is the function's.
        tree.decorator_list = [at(x, ast.Constant(None)) for x in tree.decorator_list]
    return tree


def _lines_of_asserts(tree: Definition) -> set[int]:
    """Test runners compile an ``assert`` their own way, for a better message."""
    return {
        line
        for node in walk(tree, stop=(ast.expr,))
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }


def _function(name: str, parameters: tuple[str, ...], inner: ast.stmt) -> Any:
    shell: Any = ast.parse("def _(): pass").body[0]
    shell.name, shell.body = name, [inner]
    shell.args.args = [at(shell, ast.arg(parameter)) for parameter in parameters]
    return shell


@lru_cache(16)
def _parse(
    text: str,
) -> tuple[dict[tuple[str, int], list[tuple[Definition, _Nesting]]], tuple[str, ...]]:
    """A module's functions by name and first line, and the names that it imports."""
    definitions = defaultdict(list)
    imported: dict[str, None] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, _Nesting]] = [(ast.parse(text), ())]
    except (SyntaxError, ValueError):
        return {}, ()
    lines = text.split("\n")
    while pending:
        node, around = pending.pop()
        if isinstance(node, ast.alias) and not around and node.name != "*":
            imported[node.asname or node.name.partition(".")[0]] = None
        if isinstance(node, Definition):
            first = [*getattr(node, "decorator_list", ()), node][0]
            name = getattr(node, "name", "<lambda>")
            definitions[name, first.lineno].append((node, around))
        # To save time, a simple statement is entered only for its imports and lambdas.
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            has_more = isinstance(node, ast.Import | ast.ImportFrom) or any(
                "lambda" in line for line in lines[node.lineno - 1 : node.end_lineno]
            )
            if not has_more:
                continue
        inside: Any = around
        if isinstance(node, Definition | ast.ClassDef):
            inside = (*around, node)
        # Decorators and defaults are evaluated outside the definition.
        body = getattr(node, "body", [])
        own = set(map(id, body if isinstance(body, list) else [body]))
        pending += [(x, inside if id(x) in own else around) for x in children(node)]
    return definitions, tuple(imported)
