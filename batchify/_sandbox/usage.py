"""What a function's source text says of its use of outer variables and of calls.

For code that is not rewritten, `bytecode` answers the same questions.
"""

import ast
import itertools
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

Place = tuple[Any, ...]  # The line and the column at which an expression ends.


class Usage(NamedTuple):
    """The facts about one function, with those that it defines.

    Attributes:
        read: The names and attributes that it reads, but for keeping a tally in them.
        computed_with: Those that it reads, but for counting and for making text.
        discarded: The places of the calls whose results it drops.
    """

    read: frozenset[str]
    discarded: frozenset[Place]
    computed_with: frozenset[str] = frozenset()


def usage_of(nodes: Iterable[ast.AST]) -> Usage:
    """`nodes` are all of its nodes, each before its parts."""
    tallies: set[ast.AST] = set()
    in_text: set[ast.AST] = set()
    read, discarded, computed_with = set(), set(), set()
    for node in nodes:
        in_text.update(_put_into_text(node))
        if node not in in_text and (name := _computed_with(node)):
            computed_with.add(name)
        match node:
            case ast.Expr(ast.Call() as call):
                discarded.add((call.end_lineno, call.end_col_offset))
            case ast.Call(ast.Attribute(target, "append")):  # log.append(x)
                tallies.add(target)
            case ast.AugAssign(
                ast.Subscript(target, ast.Constant()), ast.Add(), ast.Constant(int())
            ):  # counts["calls"] += 1
                tallies.add(target)
            case ast.AugAssign(ast.Name(), ast.Add(), ast.Constant(int())):
                pass  # count += 1
            case ast.AugAssign(ast.Name(name) | ast.Attribute(_, name)):
                read.add(name)
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()) if (
                node not in tallies
            ):
                read.add(name)
    return Usage(frozenset(read), frozenset(discarded), frozenset(computed_with))


def _put_into_text(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.FormattedValue(value) | ast.Call(ast.Name("str"), [value]):
            return [value]
        case ast.Call(ast.Attribute(ast.Constant(str()), "format"), args):
            return args
        case ast.BinOp(ast.Constant(str()), ast.Mod(), values):
            return values.elts if isinstance(values, ast.Tuple) else [values]
    return []


def _computed_with(node: ast.AST) -> str | None:
    match node:
        case ast.AugAssign(_, ast.Add(), ast.Constant(int())):
            return None
        case ast.AugAssign(ast.Name(name) | ast.Attribute(_, name)):
            return name
        case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
            return name
    return None


def place_of(frame: FrameType) -> Place:
    """Where the expression ends that the frame is evaluating."""
    positions = frame.f_code.co_positions()
    _, line, _, column = next(itertools.islice(positions, frame.f_lasti // 2, None))
    return line, column
