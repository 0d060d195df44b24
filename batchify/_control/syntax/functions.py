"""Rewrites the code of a function, where its source allows."""

import ast
import itertools
import linecache
import pickle
import re
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from batchify._control.syntax import names, source
from batchify._control.syntax.statements import StatementRewriter
from batchify._control.syntax.templates import (
    PREFIX,
    Constants,
    at,
    define,
    fill_in_places,
)
from batchify._sandbox.bytecode import with_nested
from batchify._sandbox.usage import Usage, usage_of

_NO_SOURCE = (
    "its source text is missing or was edited since it was loaded: define it in a file "
    "or a notebook cell"
)
_SEE_THE_FRAME = {"locals", "vars", "eval", "exec", "dir"}
_WORTH_REWRITING = re.compile(
    r"\b(if|for|while|try|with|match|and|or|not|is|in|assert|raise"
    r"|sum|any|all|min|max|print)\b"
    r"|\[[^]]*[^\d\s\],:.-]"  # xs[i], but not xs[0, 1:]
    r"|[<>].*[<>]"  # a < b < c
    r"|\+= 1\b"  # A serial number, which only `Usage` can tell.
)


class Rewritten(NamedTuple):
    """What became of a function.

    Attributes:
        code: None if the function runs as it was written.
        obstacle: Why it does, if that holds back a loop or a branch.
        has_plain_is: Whether Python itself still tests an identity, for lack of a hook.
    """

    code: CodeType | None
    obstacle: str = ""
    has_plain_is: bool = False
    usage: Usage = Usage(frozenset(), frozenset())


def rewrite(code: CodeType, hooks: object) -> Rewritten:
    """`hooks` has the functions that the rewritten code calls."""
    return _rewrite(code, code.co_filename, hooks)  # Equal code may be in two files.


@lru_cache(1024)
def _rewrite(code: CodeType, file: str, hooks: object) -> Rewritten:
    if _is_straight(code):
        return Rewritten(None)
    if (found := source.find(code)) is None:
        return Rewritten(None, _NO_SOURCE)
    nodes = list(names.walk(found.tree, stop=()))
    if seen := {name for node in nodes if (name := _name_that_sees_the_frame(node))}:
        return Rewritten(None, f"it calls {min(seen)}(), which reads its variables")
    if any(isinstance(node, ast.TryStar) for node in nodes):
        return Rewritten(None, "it uses except*")
    tree = pickle.loads(pickle.dumps(found.tree))  # Quicker than `copy.deepcopy`.
    if isinstance(tree, ast.Lambda):
        body: list[ast.stmt] = [at(tree, ast.Return(tree.body))]
        tree = define(tree, f"{PREFIX}lambda", tree.args, body)
    constants = Constants(hooks)
    tree = StatementRewriter(constants, set(), None).rewrite_function(tree)
    fill_in_places(tree)
    new = _finish(found.compile(tree), code.co_name, constants.objects)
    return Rewritten(new, "", any(map(_is_plain_is, nodes)), usage_of(nodes))


def _is_straight(code: CodeType) -> bool:
    """Whether its text shows at a glance that there is nothing to rewrite."""
    positions = itertools.chain(*(x.co_positions() for x in with_nested(code)))
    last = max((end or 0 for _, end, _, _ in positions), default=0)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    return bool(lines) and not _WORTH_REWRITING.search("".join(lines))


def _name_that_sees_the_frame(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Name(name), args) if name in _SEE_THE_FRAME:
            return name if name in ("eval", "exec") or not args else ""
    return ""


def _is_plain_is(node: ast.AST) -> bool:
    """Such as ``case True`` and ``a is b is c``."""
    match node:
        case ast.Compare(ops=[_, _, *_] as ops):
            return any(isinstance(op, ast.Is | ast.IsNot) for op in ops)
    return isinstance(node, ast.MatchSingleton) and node.value is not None


def _finish(code: CodeType, name: str, objects: dict[str, Any]) -> CodeType:
    """Fill in the constants, and give blocks the name that the user knows."""
    is_block = code.co_name.startswith(PREFIX) or PREFIX in code.co_varnames
    name = name if is_block else code.co_name

    def finished(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _finish(constant, name, objects)
        if isinstance(constant, str) and PREFIX in constant:
            return objects.get(constant) or _without_blocks(constant)
        return constant

    return code.replace(
        co_name=name,
        co_qualname=_without_blocks(code.co_qualname),
        co_consts=tuple(map(finished, code.co_consts)),
    )


def _without_blocks(qualified_name: str) -> str:
    return re.sub(rf"{PREFIX}\w+\.<locals>\.", "", qualified_name)
