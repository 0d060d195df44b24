"""Rewrites a function's statements into blocks: nested functions that hooks run.

A hook can then run both sides of a branch, or a loop's body once for all its steps.
Blocks share the function's variables through ``nonlocal``. A block that is left by
``break``, ``continue`` or ``return`` gives a `Jump`, and otherwise None.

    while x > 1:            def test():
        x = x / 2               return hooks.truth(x > 1)
                            def body():
                                nonlocal x
                                x = x / 2
                            if jump := hooks.while_loop(site, test, body, None):
                                return jump
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from batchify._control.syntax import names
from batchify._control.syntax.expressions import ExpressionRewriter
from batchify._control.syntax.liveness import Liveness
from batchify._control.syntax.templates import (
    PREFIX,
    Constants,
    Site,
    arguments,
    assign,
    at,
    call,
    define,
    hook,
    load,
)

_NONE = ast.Constant(None)
_JUMP, _ITEM, _ERROR = (PREFIX + name for name in ("jump", "item", "error"))
_SUSPEND = (ast.Yield, ast.YieldFrom)  # They would suspend a block, not the function.


class StatementRewriter(ExpressionRewriter):
    """Rewrites the body of one function."""

    def __init__(
        self, constants: Constants, variables: set[str], instance: str | None
    ) -> None:
        super().__init__(constants, variables, instance)
        self._in_blocks = False
        self._globals: set[str] = set()
        self._private: set[str] = set()  # The variables that no other scope sees.

    def rewrite_function(self, node: Any, *, is_users: bool = True) -> Any:
        """`is_users` is False for a function that was made from a comprehension."""
        node.args.defaults = list(map(self.visit, node.args.defaults))
        node.args.kw_defaults = [x and self.visit(x) for x in node.args.kw_defaults]
        parameters = names.parameters(node.args)
        instance = next(iter(parameters), None) if is_users else self.instance
        inner = StatementRewriter(self.constants, self.variables, instance)
        if isinstance(node, ast.Lambda):
            return inner.rewrite_lambda(node)
        node.decorator_list = list(map(self.visit, node.decorator_list))
        return inner.rewrite_body(node, "function" if is_users else "comprehension")

    visit_FunctionDef = visit_AsyncFunctionDef = rewrite_function

    def rewrite_lambda(self, node: ast.Lambda) -> ast.Lambda:
        can_defer = not names.must_stay_in_place(node.body)
        node.body = self.visit(node.body)
        if can_defer:
            body = ast.Lambda(arguments(), node.body)
            node.body = call(node, "merged", self.new_site(), body)
        return node

    def rewrite_body(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef, runner: str
    ) -> Any:
        body, parameters = node.body, set(names.parameters(node.args))
        self._globals = names.declared(ast.Global, *body)
        outer = names.declared(ast.Nonlocal, *body)
        own = names.assigned(*body) - self._globals - outer
        self.variables = self.variables - parameters - self._globals | own
        self._in_blocks = isinstance(node, ast.FunctionDef) and not any(
            isinstance(each, _SUSPEND) for each in names.walk(*body)
        )
        if not self._in_blocks:
            node.body = self._statements(body)
            return node
        self._private = (own | parameters) - names.captured(*body)
        self._live = Liveness(body)
        has_docstring = ast.get_docstring(node, clean=False) is not None
        node.body = [*body[:has_docstring], *self._declare(node, outer)]
        if unset := sorted(own - parameters):
            node.body.append(assign(node, unset, hook("UNSET")))
        site = self.constants.of(Site({"return": frozenset(self._private)}))
        with self.defining(node.body):
            whole = self._block(node, "function", body)
        node.body.append(at(node, ast.Return(call(node, runner, site, whole))))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        body, node.body = node.body, []
        self.generic_visit(node)
        inner = StatementRewriter(self.constants, self.variables, None)
        inner.in_class = True
        node.body = inner._statements(body)
        return node

    def _statements(self, body: Iterable[ast.stmt]) -> list[ast.stmt]:
        rewritten: list[ast.stmt] = []
        for statement in body:
            convert = self.visit
            if self._in_blocks:  # `_if` converts an `ast.If`, and so on.
                convert = getattr(self, f"_{type(statement).__name__.lower()}", convert)
            with self.defining(rewritten if self._in_blocks else None):
                result = convert(statement)
            rewritten += result if isinstance(result, list) else [result]
        return rewritten

    def _declare(self, place: ast.AST, variables: set[str]) -> list[ast.stmt]:
        kinds = {ast.Global: self._globals, ast.Nonlocal: variables - self._globals}
        return [at(place, kind(sorted(x))) for kind, x in kinds.items() if x]

    @contextmanager
    def _writing_block(
        self, place: ast.AST, name: str, assigned: set[str], *parameters: str
    ) -> Iterator[list[ast.stmt]]:
        """Define a block before the present statement. The caller fills it."""
        assert self.definitions is not None
        body = self._declare(place, assigned)
        with self.defining(body):
            yield body
        block = define(place, PREFIX + name, arguments(*parameters), body)
        self.definitions.append(block)

    def _block(
        self, place: ast.AST, name: str, body: Sequence[ast.stmt], *parameters: str
    ) -> ast.expr:
        """Define a block with these statements, and refer to it."""
        if not body:
            return _NONE
        with self._writing_block(
            place, name, names.assigned(*body), *parameters
        ) as new:
            new += self._statements(body)
        return load(PREFIX + name)

    def _site(self, node: ast.stmt) -> ast.expr:
        """Call this before the parts of `node` are rewritten."""
        changed = frozenset(names.assigned(node) & self._private)
        points = self._live.at.get(node, {})
        dead = {point: changed - live for point, live in points.items()}
        if not isinstance(node, ast.For | ast.While):
            return self.constants.of(Site(dead))
        continues = any(isinstance(x, ast.Continue) for x in names.statements(node))
        sums = changed - names.used_beyond_summing(node)
        return self.constants.of(Site(dead, continues, sums))

    # Statements that are rewritten in every kind of scope.

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        node.exc = node.exc and call(node, "raising", self.message(node.exc))
        node.cause = node.cause and self.visit(node.cause)
        return node

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        if not __debug__:
            return [at(node, ast.Pass())]
        error = call(node, "AssertionError", *filter(None, [node.msg]))
        is_false = at(node, ast.UnaryOp(ast.Not(), node.test))
        check = ast.If(is_false, [at(node, ast.Raise(error, None))], [])
        return self._statements([at(node, check)])

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        node.value, target = self.visit(node.value), node.target
        if isinstance(target, ast.Name):
            return [*self._resolve(target), node]
        if isinstance(target, ast.Subscript):
            self.visit_Subscript(target, updates=True)
        else:
            self.visit(target)
        return [node]

    def _resolve(self, name: ast.Name) -> list[ast.stmt]:
        """Reads a variable for a statement that would read it without the hook."""
        if name.id not in self.variables or self.in_class:
            return []
        return [assign(name, [name.id], self.visit(at(name, load(name.id))))]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        node.target = self.visit(node.target)
        node.value = node.value and self.visit(node.value)
        if not self._in_blocks:
            return node
        # A `nonlocal` variable cannot be annotated.
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return at(node, plain)

    def _keep(self, node: ast.AST) -> ast.AST:
        return node

    # A pattern cannot hold a call, and an alias is not evaluated here.
    visit_MatchValue = visit_MatchClass = visit_MatchMapping = visit_TypeAlias = _keep

    # The statements of a function that is made of blocks.

    def _global(self, node: ast.stmt) -> ast.stmt:
        return at(node, ast.Pass())  # Each block declares what it needs.

    _nonlocal = _global

    def _delete(self, node: ast.Delete) -> list[ast.stmt]:
        deleted = [x for x in node.targets if isinstance(x, ast.Name)]
        reads = [statement for name in deleted for statement in self._resolve(name)]
        unset = [name.id for name in deleted if name.id in self.variables]
        after = [assign(node, unset, hook("UNSET"))] if unset else []
        return [*reads, self.visit(node), *after]

    def _return(self, node: ast.Return) -> ast.stmt:
        return _jump(node, "return", self.visit(node.value or _NONE))

    def _break(self, node: ast.Break) -> ast.stmt:
        return _jump(node, "break", _NONE)

    def _continue(self, node: ast.Continue) -> ast.stmt:
        return _jump(node, "continue", _NONE)

    def _if(self, node: ast.If) -> ast.stmt:
        site, test = self._site(node), self.test(node.test)
        then = self._block(node, "then", node.body)
        otherwise = self._block(node, "else", node.orelse)
        return _run(node, "branch", site, test, then, otherwise)

    def _while(self, node: ast.While) -> ast.stmt:
        site = self._site(node)
        with self._writing_block(node, "test", names.assigned(node.test)) as block:
            test = self.test(node.test)
            block.append(at(node, ast.Return(test)))
        body = self._block(node, "body", node.body)
        otherwise = self._block(node, "else", node.orelse)
        return _run(node, "while_loop", site, load(PREFIX + "test"), body, otherwise)

    def _for(self, node: ast.For) -> ast.stmt:
        site, iterable = self._site(node), self.iterable(node.iter)
        take = at(node, ast.Assign([node.target], load(_ITEM)))
        body = self._block(node, "body", [take, *node.body], _ITEM)
        otherwise = self._block(node, "else", node.orelse)
        return _run(node, "for_loop", site, iterable, body, otherwise)

    def _try(self, node: ast.Try) -> ast.stmt:
        site = self._site(node)
        jumps = (ast.Return, ast.Break, ast.Continue)
        swallows = any(isinstance(x, jumps) for x in names.statements(*node.finalbody))
        blocks = [
            self._block(node, "try", node.body),
            self._handlers(node) if node.handlers else _NONE,
            self._block(node, "else", node.orelse),
            self._block(node, "finally", node.finalbody),
        ]
        return _run(node, "try_statement", site, *blocks, ast.Constant(swallows))

    def _handlers(self, node: ast.Try) -> ast.expr:
        """A block that raises the error it is given, for Python to find the handler."""
        assigned = names.assigned(*node.handlers)
        with self._writing_block(node, "except", assigned, _ERROR) as block:
            for handler in node.handlers:
                handler.type = handler.type and self.visit(handler.type)
                handler.body = self._statements(handler.body)
            again = at(node, ast.Raise(load(_ERROR), None))
            block.append(at(node, ast.Try([again], node.handlers, [], [])))
        return load(PREFIX + "except")

    def _with(self, node: ast.With) -> ast.stmt:
        site = self._site(node)
        with self._writing_block(node, "with", names.assigned(node)) as block:
            node.items = list(map(self.visit, node.items))
            body = self._block(node, "body", node.body)
            node.body = [_run(node, "with_body", body)]
            block.append(node)
        return _run(node, "merged_statement", site, load(PREFIX + "with"))

    def _match(self, node: ast.Match) -> ast.stmt:
        site = self._site(node)
        with self._writing_block(node, "match", names.assigned(node)) as block:
            node.subject = self.visit(node.subject)
            for case in node.cases:
                case.guard = case.guard and self.test(case.guard)
                case.body = self._statements(case.body)
            block.append(node)
        return _run(node, "merged_statement", site, load(PREFIX + "match"))


def _jump(node: ast.stmt, kind: str, value: ast.expr) -> ast.stmt:
    return at(node, ast.Return(call(node, "Jump", ast.Constant(kind), value)))


def _run(node: ast.stmt, name: str, *args: ast.expr) -> ast.stmt:
    """Calls a hook that runs blocks, and passes on the jump that it may give."""
    jump = ast.NamedExpr(ast.Name(_JUMP, ast.Store()), call(node, name, *args))
    return at(node, ast.If(jump, [ast.Return(load(_JUMP))], []))
