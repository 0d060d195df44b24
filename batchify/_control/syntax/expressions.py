"""Rewrites the expressions that branch, loop or ask for an object's identity.

a if c else b        hooks.choose(c, lambda: a, lambda: b)
a and b              hooks.and_(a, lambda: b)
a is b               hooks.is_same(a, b)
x                    hooks.read(x, "x")
xs[i]                hooks.indexed(xs)[i]
[f(x) for x in xs]   a function with a ``for`` in it, and a call of that
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from batchify._control.syntax import names
from batchify._control.syntax.templates import (
    PREFIX,
    Constants,
    Site,
    arguments,
    at,
    call,
    define,
    later,
    load,
)

_ITERABLES = ("range", "enumerate", "zip", "reversed", "count")


class ExpressionRewriter(ast.NodeTransformer, ABC):
    """Rewrites the expressions of one scope.

    Attributes:
        variables: Those that may be unset, or hold one of several unlike values.
        definitions: The functions that must be defined before the present statement.
            None where a variable that they would need is out of their reach.
        instance: The name of the parameter that ``super()`` refers to.
    """

    def __init__(
        self, constants: Constants, variables: set[str], instance: str | None
    ) -> None:
        self.constants, self.variables, self.instance = constants, variables, instance
        self.definitions: list[ast.stmt] | None = None
        self.in_class = False  # A lambda cannot see a class's variables.
        self._in_message = False

    @abstractmethod
    def rewrite_function(self, node: Any, *, is_users: bool = True) -> Any:
        """A function or lambda that this scope defines."""

    def new_site(self) -> ast.expr:
        return self.constants.of(Site())

    def _can_defer(self, *nodes: ast.AST) -> bool:
        """Whether they mean the same inside a lambda."""
        return not self.in_class and not names.must_stay_in_place(*nodes)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load) and node.id in self.variables:
            return call(node, "read", node, ast.Constant(node.id))
        return node

    def visit_Subscript(self, node: ast.Subscript, updates: bool = False) -> ast.expr:
        is_fixed = isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple)
        self.generic_visit(node)
        if updates:
            node.value = call(node, "updated", node.value)
        elif not is_fixed:
            node.value = call(node, "indexed", node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        has_defaults = node.args.defaults or any(node.args.kw_defaults)
        loops = any(
            names.folded(x) or isinstance(x, ast.ListComp) for x in ast.walk(node)
        )
        if loops and not has_defaults and self.definitions is not None:
            body: list[ast.stmt] = [at(node, ast.Return(node.body))]
            return self._define(define(node, "", node.args, body), is_users=True)
        return self.rewrite_function(node)  # type: ignore[no-any-return]

    # Branches.

    def test(self, node: ast.expr) -> ast.expr:
        """`node` in a place where only its truth counts, as after ``if``."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return call(node, "negated", self.test(operand))
            case ast.BoolOp(op, [first, *rest]) if self._can_defer(*rest):
                name = "truth_of_and" if isinstance(op, ast.And) else "truth_of_or"
                second = at(node, ast.BoolOp(op, rest)) if rest[1:] else rest[0]
                sides = self.test(first), later(self.test(second))
                return call(node, name, self.new_site(), *sides)
            case ast.Compare() if self._compares_in_steps(node):
                steps = later(call(node, "truth", self.generic_visit(node)))  # type: ignore[arg-type]
                return call(node, "merged_truth", self.new_site(), steps)
        return call(node, "truth", self.visit(node))

    def _compares_in_steps(self, node: ast.Compare) -> bool:
        """Such as ``0 < x < 1`` and ``x in (a, b)``, where Python itself branches."""
        searches = isinstance(node.ops[0], ast.In | ast.NotIn)
        return (len(node.ops) > 1 or searches) and self._can_defer(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        first, *rest = node.values
        if not self._can_defer(*rest):
            return self.generic_visit(node)
        second = at(node, ast.BoolOp(node.op, rest)) if rest[1:] else rest[0]
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        sides = self.visit(first), later(self.visit(second))
        return call(node, name, self.new_site(), *sides)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        sides = [later(self.visit(side)) for side in (node.body, node.orelse)]
        return call(node, "choose", self.new_site(), self.test(node.test), *sides)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return call(node, "as_bool", self.test(node))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if self._compares_in_steps(node):
            steps = later(self.generic_visit(node))  # type: ignore[arg-type]
            return call(node, "merged", self.new_site(), steps)
        match node:
            case ast.Compare(
                ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant(None)]
            ):
                same = call(node, "is_none", node.left, ast.Constant(name))
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                same = call(node, "is_same", self.visit(left), self.visit(right))
            case _:
                return self.generic_visit(node)
        if isinstance(node.ops[0], ast.IsNot):
            same = call(node, "negated", same)
        return call(node, "as_bool", same)

    # Text that only people read, in which a traced number may be a placeholder.

    def message(self, node: ast.expr) -> ast.expr:
        outer, self._in_message = self._in_message, True
        rewritten: ast.expr = self.visit(node)
        self._in_message = outer
        return rewritten

    def _text(self, node: ast.expr) -> ast.AST:
        if not self._in_message or not self._can_defer(node):
            return self.generic_visit(node)
        self._in_message = False  # The ``.{n}f`` of ``f"{x:.{n}f}"`` cannot be a call.
        make = later(self.generic_visit(node))  # type: ignore[arg-type]
        self._in_message = True
        return call(node, "text", self.new_site(), make)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return self._text(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        formats = isinstance(node.op, ast.Mod)
        return self._text(node) if formats else self.generic_visit(node)

    # Loops.

    def iterable(self, node: ast.expr) -> ast.expr:
        """``range(n)`` must not be called with a traced `n`, so a hook describes it."""
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), args, keywords) if (
                name in _ITERABLES
            ):
                inner = [self.visit(node.func), *map(self.iterable, args)]
                described = call(node, "iterable", *inner)
                described.keywords = list(map(self.visit, keywords))
                return described
        return self.visit(node)  # type: ignore[no-any-return]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("super"), [], []) if self.instance:
                # A block has no first argument in which Python could find the instance.
                node.args = [load("__class__"), load(self.instance)]
            case ast.Call(ast.Name("print")) if not self._in_message:
                return self.message(node)
            case ast.Call(ast.Name("print") | ast.Attribute(_, "format")):
                return self._text(node)
            case ast.Call(function, [values, *start]) if names.folded(node):
                function, start = self.visit(function), list(map(self.visit, start))
                if self._is_loop(values):
                    values = self._comprehension(values)
                else:
                    values = self.iterable(values)
                return call(node, "fold", self.new_site(), function, values, *start)
        return self.generic_visit(node)

    def _is_loop(self, node: ast.expr) -> bool:
        is_comprehension = isinstance(node, ast.ListComp | ast.GeneratorExp)
        can_define = self.definitions is not None
        return is_comprehension and can_define and self._can_defer(node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if self._is_loop(node):
            return call(node, "collect", self._comprehension(node))
        return self._visit_own_scope(node)

    def _visit_own_scope(self, node: ast.AST) -> ast.AST:
        with self.defining(None):
            return self.generic_visit(node)

    visit_GeneratorExp = visit_SetComp = visit_DictComp = _visit_own_scope

    def _comprehension(self, node: Any) -> ast.expr:
        """Its loops as a function, which hands each element to a `sink`.

        The sink answers whether it has seen enough, as ``any`` has after a true one.
        """
        sink, first = f"{PREFIX}sink", f"{PREFIX}iterable"
        add = ast.Attribute(load(sink), "add", ast.Load())
        enough = at(node.elt, ast.Call(add, [node.elt], []))
        inner: ast.stmt = at(node, ast.If(enough, [at(node, ast.Return(None))], []))
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                inner = at(condition, ast.If(condition, [inner], []))
            iterable = load(first) if clause is node.generators[0] else clause.iter
            inner = at(node, ast.For(clause.target, iterable, [inner], []))
        loops = self._define(define(node, "", arguments(first, sink), [inner]))
        is_lazy = ast.Constant(isinstance(node, ast.GeneratorExp))
        outermost = self.iterable(node.generators[0].iter)
        return call(node, "Comprehension", loops, outermost, is_lazy)

    def _define(self, function: ast.FunctionDef, *, is_users: bool = False) -> ast.expr:
        assert self.definitions is not None
        function.name = f"{PREFIX}{function.lineno}_{len(self.definitions)}"
        self.definitions.append(self.rewrite_function(function, is_users=is_users))
        return load(function.name)

    @contextmanager
    def defining(self, definitions: list[ast.stmt] | None) -> Iterator[None]:
        outer, self.definitions = self.definitions, definitions
        yield
        self.definitions = outer
