"""Lets a definition say what its derivative is, where its code would mislead.

``np.logaddexp`` is smooth, but its code has kinks. ``det`` is a polynomial, but its
code divides by pivots. Outside a function that is being differentiated, nothing here
adds to the graph.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from batchify._ir import CustomRule, Graph, Source, Value, close, number_kind
from batchify._tracing import (
    Trace,
    active_trace,
    as_matrix,
    bind,
    call_numpy,
    cast,
    contents_of,
    current_trace,
    data,
    kind_of,
    lookup,
    value_of,
    wrap,
)
from batchify._transforms.derivatives import Differentiable
from batchify._transforms.derivatives.expressions import Builder, Expr

# The trace in which derivatives are being taken, and how many are nested here.
_OPEN: ContextVar[tuple[Trace | None, int]] = ContextVar("open", default=(None, 0))


def derivative_order() -> int:
    """How often what is traced now may yet be differentiated."""
    trace, order = _OPEN.get()
    return order if trace is active_trace() else 0


@contextmanager
def changed_order(change: int) -> Iterator[None]:
    token = _OPEN.set((current_trace(), derivative_order() + change))
    try:
        yield
    finally:
        _OPEN.reset(token)


def may_be_active(x: Any) -> bool:
    """Whether `x` may depend on what is being differentiated.

    Differentiated arguments are traced as per item, so a shared value never does.
    """
    if not derivative_order():
        return False
    contents = contents_of(x)
    is_batched = isinstance(contents, Value) and contents.batched
    return is_batched and number_kind(x.dtype) in "fc"


def stopped(x: Any) -> Any:
    """`x` as a constant."""
    return _marked("stop_gradient", x) if may_be_active(x) else x


def differentiate_as(x: Any, model: Callable[[], Any]) -> Any:
    """`x`, with the derivatives of `model`, another formula for the same thing."""
    if not may_be_active(x):
        return x
    like = np.broadcast_to(cast(model(), x.dtype), x.shape)
    return _marked("differentiate_as", x, like)


def without_derivative(x: Any, where: Any = True) -> Any:
    """`x`, whose derivatives are NaN `where` they are not known.

    That holds for all that `x` is computed from, even if it is only compared with.
    """
    if not may_be_active(x):
        return x
    # The sum of all the inputs behind `x`, which has a slope by each of them.
    seen, pending, total = set(), [value_of(x)], 0.0
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if value.node:
                pending += value.node.inputs
            elif value.batched and number_kind(value.dtype) in "fc":
                total = total + np.sum(wrap(value).real)
    # Unlike a multiple of the total, this is NaN in every order.
    unknown = call_numpy(np.where, where, np.exp(np.nan * total), 0.0)
    return differentiate_as(x, lambda: x + unknown)


def exact_jacobian(function: Callable[[Any], Any], x: Any) -> Any:
    """``batchify.jacobian(function)(x)``, which a later layer registers for us."""
    implementation = lookup(exact_jacobian)
    assert implementation is not None
    return implementation(function, x)


def root_of_squares(squares: Any) -> Any:
    """A Euclidean length. Its derivative at the kink is 0, and not ``0 / 0``."""
    root = np.sqrt(squares)
    return _marked("root_of_squares", root, squares) if may_be_active(root) else root


def squared(x: Any) -> Any:
    """``x * x``. If `x` is a length, its square is smooth even where it has a kink."""
    product = bind("multiply", x, x)
    if not may_be_active(x):
        return product
    node = value_of(x).made_by("root_of_squares", "absolute", "hypot")
    if node is None:
        return product
    sides: list[Any] = list(map(wrap, node.inputs))
    if node.op == "root_of_squares":
        return differentiate_as(product, lambda: sides[1])
    return differentiate_as(product, lambda: sum((s * s.conj()).real for s in sides))


def _marked(op: str, x: Any, *others: Any) -> Any:
    return wrap(data.emit(op, *map(value_of, (x, *others))), kind_of(x))


def with_rule(x: Any, arguments: Sequence[Any], rule: Callable[..., Any]) -> Any:
    """`x`, whose tangent is ``rule(x, *tangents)`` for tangents of the `arguments`.

    The rule must be linear in the tangents. It is traced once, for both modes.
    """
    if not may_be_active(x):
        return x
    trace = current_trace()
    operands = [value_of(each) for each in (x, *arguments)]
    with trace.nested() as scope, changed_order(-1):
        given = [wrap(scope.input(each.type, batched=True)) for each in operands]
        tangent = cast(rule(*given), x.dtype)
        graph = trace.finish([value_of(np.reshape(tangent, x.shape))])
    return wrap(attach_rule(graph, operands)[0], kind_of(x))


def attach_rule(
    rule: Graph, operands: Sequence[Value], users_call: Source | None = None
) -> Sequence[Value]:
    """The open `rule` has an input for each of `operands`: results, then arguments."""
    (closed,), captured = close([rule])
    custom = CustomRule(closed, len(operands) - len(rule.outputs), users_call)
    return current_trace().emit("custom_jvp", *operands, *captured, rule=custom)


def partial_derivative(
    function: Callable[..., Any], arguments: Sequence[Any], position: int
) -> Any:
    """For a rule: the slopes of an elementwise function by one argument.

    They are found in forward mode, so its loops need no tape. The result is None if
    that argument is a constant.
    """
    trace, x = current_trace(), arguments[position]
    if not isinstance(contents := contents_of(x), Value) or not contents.batched:
        return None
    with trace.nested() as scope, changed_order(1):
        given = list(arguments)
        given[position] = wrap(scope.input(contents.type, batched=True))
        (graph,), captured = close([trace.finish([value_of(function(*given))])])
    pushed = Differentiable(graph, 1, 1, budget=0).jvp()
    ones = value_of(np.ones(x.shape, x.dtype))
    return wrap(inline(pushed, [contents, *captured, ones])[1])


def apply_expression(function: Callable[[Expr], Expr], x: Any) -> Any:
    """Use a formula that the rules of derivatives use too."""
    g, value = Builder(), value_of(as_matrix(x))
    return wrap(inline(g.finish([function(g.input(value.type))]), [value])[0])


def inline(graph: Graph, operands: Sequence[Value]) -> list[Value]:
    """Emit the nodes of a closed graph into the trace."""
    trace, values = current_trace(), dict(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        given = [values[value] for value in node.inputs]
        if node.op == "check":
            trace.check(given[0], node.attrs["failure"])
        else:
            results = trace.emit(node.op, *given, **node.attrs)
            values.update(zip(node.outputs, results, strict=True))
    return [values[value] for value in graph.outputs]
