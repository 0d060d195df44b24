"""Turns each branch of a function into a small function, so that it merges at once.

This is the second attempt at a function with too many paths, such as an ``if`` in a
long ``for``. It needs source text, and uses it only if that compiles to the very code
that would run.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from batchify._capture.bytecode import with_nested

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.While)
_SEE_THE_FRAME = {"super", "locals", "vars", "eval", "exec", "dir"}
_STAY_IN_PLACE = (
    *(ast.Return, ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal),
    *(ast.NamedExpr, ast.AsyncFor, ast.AsyncWith, ast.ClassDef),
)
_BLOCK = "_batchify_block"


def outline(code: CodeType) -> CodeType:
    """An equivalent of `code` with its branches outlined, or else `code` itself."""
    source = "".join(linecache.getlines(code.co_filename))
    twins = [
        outlined
        for plain, outlined in _compile_both(source, code.co_filename)
        if plain.co_qualname == code.co_qualname and _essence(plain) == _essence(code)
    ]
    return twins[0] if twins and twins[0].co_freevars == code.co_freevars else code


def _essence(code: CodeType) -> Any:
    constants = [
        _essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_kwonlyargcount, code.co_firstlineno
    return code.co_code, code.co_exceptiontable, constants, names, counts


@lru_cache(16)
def _compile_both(source: str, file: str) -> list[tuple[CodeType, CodeType]]:
    def functions(tree: Any) -> dict[Any, CodeType]:
        module = compile(tree, file, "exec", dont_inherit=True)
        return {(c.co_name, c.co_firstlineno): c for c in with_nested(module)}

    try:
        tree = ast.parse(source)
        plain = functions(tree)
        for node in [
            node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)
        ]:
            _Outliner(node).rewrite()
        outlined = functions(ast.fix_missing_locations(tree))
    except (SyntaxError, ValueError):  # Such as a notebook cell with magics.
        return []
    return [
        (plain[k], outlined[k])
        for k in plain.keys() & outlined.keys()
        if k[0].isidentifier()
    ]


def _walk(*nodes: ast.AST, stop: tuple[type, ...] = _SCOPES) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, stop):
            yield from _walk(*ast.iter_child_nodes(node), stop=stop)


def _assigned(*nodes: ast.AST) -> set[str]:
    """The names that these statements bind in their function."""
    comprehensions = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
    names: set[Any] = set()
    for node in _walk(*nodes, stop=_SCOPES + comprehensions):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        else:
            names.add(getattr(node, "name", None) or getattr(node, "rest", None))
    return names - {None}


def _jumps(*nodes: ast.AST) -> set[type]:
    """Which of ``break`` and ``continue`` leave these statements."""
    found: set[type] = set()
    for node in _walk(*nodes, stop=_SCOPES + _LOOPS):
        if isinstance(node, _LOOPS):
            found |= _jumps(*node.orelse)
        elif isinstance(node, ast.Break | ast.Continue):
            found.add(type(node))
    return found


def _can_move(*nodes: ast.AST) -> bool:
    return not any(
        isinstance(node, _STAY_IN_PLACE)
        or (isinstance(node, ast.Name) and node.id in _SEE_THE_FRAME)
        for node in _walk(*nodes)
    )


class _ContinueToReturn(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Continue):
            return ast.copy_location(ast.Return(), node)
        if isinstance(node, _LOOPS):
            node.orelse = [self.visit(statement) for statement in node.orelse]
        return node if isinstance(node, _SCOPES + _LOOPS) else self.generic_visit(node)


class _Outliner(ast.NodeTransformer):
    """Rewrites one function, without those that it defines."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function = function
        declarations = list(_walk(*function.body))
        self._globals = {
            n for d in declarations if isinstance(d, ast.Global) for n in d.names
        }
        self._nonlocals = {
            n for d in declarations if isinstance(d, ast.Nonlocal) for n in d.names
        }
        self._moved: set[str] = set()

    def rewrite(self) -> None:
        body = self._statements(self._function.body)
        # A bare annotation keeps a name local once its assignments have moved.
        kept = sorted(self._moved - self._nonlocals)
        self._function.body = body + [
            self._parse(f"{name}: 0", body[-1]) for name in kept
        ]

    def _statements(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(statements, [])).body  # type: ignore[attr-defined,no-any-return]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            return node
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            node.simple = 0 if node.value else node.simple  # Allowed beside nonlocal.
        if isinstance(node, ast.If | ast.Try) and _can_move(node) and not _jumps(node):
            return self._block([node], self.generic_visit)
        if (
            isinstance(node, _LOOPS)
            and _can_move(*node.body)
            and _jumps(*node.body) == {ast.Continue}
        ):
            body = [_ContinueToReturn().visit(statement) for statement in node.body]
            node.body = self._block(body, self.visit)
            return node
        if isinstance(node, ast.IfExp | ast.BoolOp) and _can_move(node):
            no_parameters = ast.arguments([], [], None, [], [], None, [])
            inner: Any = self.generic_visit(node)
            return ast.copy_location(
                ast.Call(ast.Lambda(no_parameters, inner), [], []), node
            )
        return self.generic_visit(node)

    def _block(self, statements: list[Any], visit: Any) -> list[ast.stmt]:
        """Statements that define a function with this body, and call it."""
        names = _assigned(*statements)
        self._moved |= names - self._globals
        place = statements[0]
        block: Any = self._parse(f"def {_BLOCK}(): pass", place)
        block.body = [
            self._parse(
                f"{'global' if name in self._globals else 'nonlocal'} {name}", place
            )
            for name in sorted(names)
        ]
        for statement in statements:
            visited = visit(statement)
            block.body += visited if isinstance(visited, list) else [visited]
        return [block, self._parse(f"{_BLOCK}()", place)]

    def _parse(self, text: str, place: ast.AST) -> ast.stmt:
        (statement,) = ast.parse(text).body
        for node in ast.walk(statement):
            ast.copy_location(node, place)
        return statement
