"""Finds the variables that are live at each point: those that may still be read.

A dead variable need not be merged after a branch, nor carried by a loop. That is what
lets a temporary have one shape here and another there.
"""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from batchify._control.syntax.names import assigned, read

Names = frozenset[str]


class _Landings(NamedTuple):
    """What is live where each kind of jump lands."""

    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    on_return: Names = frozenset()
    on_raise: Names = frozenset()


class Liveness:
    """For each compound statement of one function, what is live at its named points.

    Every such statement has the point "after". A loop also has "step", where a step
    begins, and one for each kind of `Jump` that leaves a step.
    """

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.at: dict[ast.stmt, dict[str, Names]] = {}
        self._reads: dict[ast.AST, Names] = {}
        self._before_all(body, frozenset(), _Landings())

    def _read(self, node: ast.AST | None) -> Names:
        if node is None:
            return frozenset()
        if node not in self._reads:
            self._reads[node] = frozenset(read(node))
        return self._reads[node]

    def _before_all(
        self, body: Sequence[ast.stmt], live: Names, to: _Landings
    ) -> Names:
        for statement in reversed(body):
            live = self._before(statement, live, to) | to.on_raise
        return live

    def _before(self, node: ast.stmt, after: Names, to: _Landings) -> Names:
        self.at[node] = {"after": after}
        match node:
            case ast.Break():
                return to.on_break
            case ast.Continue():
                return to.on_continue
            case ast.Return():
                return to.on_return | self._read(node)
            case ast.Raise():
                return self._read(node)
            case ast.If(test, body, orelse):
                sides = (self._before_all(side, after, to) for side in (body, orelse))
                return self._read(test).union(*sides)
            case ast.For() | ast.While():
                return self._before_loop(node, after, to)
            case ast.Try():
                return self._before_try(node, after, to)
            case ast.With(items, body):  # It may swallow an exception.
                inside = to._replace(on_raise=to.on_raise | after)
                live = self._before_all(body, after, inside)
                bound = _surely_assigned(items[0].optional_vars)
                return (live - bound).union(*map(self._read, items))
            case ast.Match(subject, cases):
                sides = (self._before_all(case.body, after, to) for case in cases)
                tests = [self._read(x) for c in cases for x in (c.pattern, c.guard)]
                return after.union(self._read(subject), *tests, *sides)
            case ast.Assign(targets):
                return after - _surely_assigned(*targets) | self._read(node)
            case ast.AnnAssign(target, value=value) if value:
                return after - _surely_assigned(target) | self._read(node)
            case ast.FunctionDef() | ast.ClassDef() | ast.Import() | ast.ImportFrom():
                return after - assigned(node) | self._read(node)
        return after | self._read(node)

    def _before_loop(
        self, node: ast.For | ast.While, after: Names, to: _Landings
    ) -> Names:
        at_else = self._before_all(node.orelse, after, to)
        target = node.target if isinstance(node, ast.For) else None
        head = at_else | self._read(getattr(node, "test", None)) | to.on_raise
        while True:
            inside = to._replace(on_break=after, on_continue=head)
            step = self._before_all(node.body, head, inside) - _surely_assigned(target)
            step |= self._read(target) | to.on_raise
            if step <= head:
                break
            head |= step
        self.at[node] |= {"step": step, "continue": head, "end": at_else}
        self.at[node] |= {"break": after, "return": to.on_return, "raise": to.on_raise}
        return head | self._read(getattr(node, "iter", None))

    def _before_try(self, node: ast.Try, after: Names, to: _Landings) -> Names:
        # The `finally` block runs on the way to any of the exits.
        self._before_all(node.finalbody, after.union(*to), to)
        final = frozenset(read(*node.finalbody))
        after, to = after | final, _Landings(*(live | final for live in to))
        self.at[node]["handled"] = after
        caught = to.on_raise
        for handler in node.handlers:
            caught |= self._before_all(handler.body, after, to) - {handler.name}
            caught |= self._read(handler.type)
        at_else = self._before_all(node.orelse, after, to)
        return self._before_all(node.body, at_else, to._replace(on_raise=caught))


def _surely_assigned(*targets: ast.expr | None) -> Names:
    names: set[str] = set()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            names |= _surely_assigned(*target.elts)
    return frozenset(names)
