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

from batchify._sandbox.bytecode import with_nested

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.While)
_SEE_THE_FRAME = {"super", "locals", "vars", "eval", "exec", "dir"}
_STAY_IN_PLACE = (
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal),
    *(ast.NamedExpr, ast.AsyncFor, ast.AsyncWith, ast.ClassDef),
)
_BLOCK = "_batchify_block"
UNSET = "no item that reads this variable is on this path"


def outline(code: CodeType) -> CodeType:
    """An equivalent of `code` with its branches outlined, or else `code` itself."""
    source = "".join(linecache.getlines(code.co_filename))
    twins = [
        outlined
        for plain, outlined in _compile_both(source, code.co_filename)
        if plain.co_qualname == code.co_qualname and _essence(plain) == _essence(code)
    ]
    if not twins or twins[0].co_freevars != code.co_freevars:
        return code
    return _name_blocks(twins[0], code.co_name)


def _name_blocks(code: CodeType, name: str) -> CodeType:
    """Messages should name the function that the user wrote."""
    name = name if code.co_name == _BLOCK else code.co_name
    constants = [
        _name_blocks(c, name) if isinstance(c, CodeType) else c for c in code.co_consts
    ]
    return code.replace(co_name=name, co_consts=tuple(constants))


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
    """Which of ``break``, ``continue`` and ``return`` leave these statements."""
    found: set[type] = set()
    for node in _walk(*nodes, stop=_SCOPES + _LOOPS):
        if isinstance(node, _LOOPS):
            found |= _jumps(*node.orelse) | (_jumps(*node.body) & {ast.Return})
        elif isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
    return found


def _can_move(*nodes: ast.AST) -> bool:
    return not any(
        isinstance(node, _STAY_IN_PLACE)
        or (isinstance(node, ast.Name) and node.id in _SEE_THE_FRAME)
        for node in _walk(*nodes)
    )


def _parse(text: str, place: ast.AST) -> list[Any]:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree.body


class _JumpsToReturn(ast.NodeTransformer):
    """Makes a loop's body a function. Flags named by `prefix` say how it left."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._depth = prefix, 0

    def visit(self, node: ast.AST) -> Any:
        prefix = self._prefix
        if isinstance(node, ast.Return):
            text = (
                f"{prefix}result = None; {prefix}returned = {prefix}left = True; return"
            )
            statements = _parse(text, node)
            statements[0].value = node.value or statements[0].value
            return statements
        if isinstance(node, ast.Break | ast.Continue) and not self._depth:
            leave = f"{prefix}left = True; " * isinstance(node, ast.Break)
            return _parse(f"{leave}return", node)
        if isinstance(node, _LOOPS):
            self._depth += 1
            node.body = _visit_all(self, node.body)
            self._depth -= 1
            node.orelse = _visit_all(self, node.orelse)
        return node if isinstance(node, _SCOPES + _LOOPS) else self.generic_visit(node)


def _visit_all(visitor: ast.NodeTransformer, statements: list[Any]) -> list[Any]:
    module = ast.Module(statements, [])
    visitor.generic_visit(module)
    return module.body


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
        body = _visit_all(self, self._function.body)
        # A bare annotation keeps a name local once its assignments have moved.
        kept = [f"{name}: 0" for name in sorted(self._moved - self._nonlocals)]
        self._function.body = body + _parse("\n".join(kept), body[-1])

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            return node
        if isinstance(node, ast.AnnAssign) and node.value:
            node.simple = 0  # Only so is it allowed beside ``nonlocal``.
        movable = _can_move(node)
        exits = _jumps(node)
        if isinstance(node, _LOOPS):
            movable, exits = _can_move(*node.body), _jumps(*node.body)
        self.generic_visit(node)
        if not movable:
            return node
        if isinstance(node, ast.If | ast.Try) and not exits:
            return self._block([node])
        if isinstance(node, _LOOPS) and exits == {ast.Continue}:
            node.body = self._block(_visit_all(_JumpsToReturn(""), node.body))
        elif isinstance(node, ast.For) and exits and _is_range(node.iter):
            return self._run_to_the_end(node, returns=ast.Return in exits)
        elif isinstance(node, ast.IfExp | ast.BoolOp):
            (call,) = _parse("(lambda: 0)()", node)
            call.value.func.body = node
            return call.value
        return node

    def _run_to_the_end(self, loop: ast.For, *, returns: bool) -> list[Any]:
        """The items that have left the loop skip its remaining steps."""
        name = f"_batchify_{loop.lineno}_"
        (step,) = _parse(f"if not {name}left: _ = {name}next", loop)
        step.body[0].targets = [loop.target]
        step.body += _visit_all(_JumpsToReturn(name), loop.body)
        *start, new, returned, finished = _parse(
            f"{name}left = {name}returned = False; {name}result = {UNSET!r}\n"
            f"for {name}next in ():\n"
            f"    if {name}left is True: break\n"
            f"if {name}returned: return {name}result\n"
            f"if not {name}left: pass",
            loop,
        )
        new.iter, finished.body = loop.iter, loop.orelse
        new.body = self._block([step]) + new.body
        return [*start, new, *[returned] * returns, *[finished] * bool(loop.orelse)]

    def _block(self, statements: list[Any]) -> list[Any]:
        """Statements that define a function with this body, and call it."""
        names = _assigned(*statements) - {_BLOCK}
        self._moved |= names - self._globals
        declarations = "".join(
            f"    {'global' if name in self._globals else 'nonlocal'} {name}\n"
            for name in sorted(names)
        )
        block = _parse(
            f"def {_BLOCK}():\n{declarations}    pass\n{_BLOCK}()", statements[0]
        )
        block[0].body += statements
        return block


def _is_range(iterable: ast.expr) -> bool:
    """Only then does it not matter that the steps after a ``break`` are fetched."""
    return (
        isinstance(iterable, ast.Call) and getattr(iterable.func, "id", "") == "range"
    )
