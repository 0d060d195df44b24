"""`stop_gradient` and `custom_jvp`, by which the user overrides a derivative."""

import functools
import inspect
import types
from typing import Any, TypeVar

from batchify._api import differences
from batchify._api.derivatives.recording import run_merged
from batchify._api.derivatives.structs import Struct, branching_trace, build, leaf_like
from batchify._api.function import importable_name
from batchify._control import trace_inline
from batchify._ir import Graph, close
from batchify._library.derivatives import (
    attach_rule,
    changed_order,
    derivative_order,
    may_be_active,
    stopped,
)
from batchify._runtime.arguments import Args
from batchify._structs import flatten
from batchify._tracing import (
    Function,
    active_trace,
    contents_of,
    kind_of,
    refuse,
    user_source,
    value_of,
    wrap,
)
from batchify._tracing.ragged import RaggedArray, refuse_ragged
from batchify._transforms.derivatives import is_linear

T = TypeVar("T")
F = TypeVar("F", bound=Function)


def stop_gradient(x: T) -> T:
    """Return a copy of an array, number or struct that derivatives treat as constant.

    Examples
    --------
    >>> grad(lambda x: np.sum(x * stop_gradient(x)))(np.array([2.0, 3.0]))
    array([2., 3.])
    """
    if not active_trace():
        differences.note_stop()
        leaves, tree = flatten(x, plain_objects=True)
        return tree.unflatten(_copy(leaf) for leaf in leaves)  # type: ignore[no-any-return]
    struct = Struct(x, "x")
    return build(struct.tree, map(_stopped, struct.leaves))  # type: ignore[no-any-return]


def _copy(leaf: Any) -> Any:
    return leaf.copy() if hasattr(leaf, "__setitem__") else leaf


def _stopped(leaf: Any) -> Any:
    if isinstance(leaf, RaggedArray):
        return RaggedArray(_stopped(leaf._row), leaf._extent, leaf._axis)
    if not hasattr(leaf, "_view"):
        return leaf
    return wrap(contents_of(stopped(leaf)), kind_of(leaf))


class custom_jvp:
    """Give a function a derivative of your own, which `custom_jvp.defjvp` sets.

    The one rule serves forward and reverse mode. The function may not take a ragged
    array, or close over a value that is being differentiated.

    Examples
    --------
    >>> @custom_jvp
    ... def softplus(x):
    ...     return np.log1p(np.exp(x)) if x < 30 else x
    >>> @softplus.defjvp
    ... def _(primals, tangents):
    ...     (x,), (dx,) = primals, tangents
    ...     return softplus(x), dx / (1 + np.exp(-x))
    >>> grad(softplus)(0.0)
    np.float64(0.5)
    """

    __wrapped__: Function

    def __init__(self, f: Function) -> None:
        if not callable(f):
            raise TypeError(f"custom_jvp takes a function, not {f!r}.")
        functools.update_wrapper(self, f, updated=())
        self._rule: Function | None = None

    def defjvp(self, rule: F) -> F:
        """Set the function's derivative, and return `rule`.

        Parameters
        ----------
        rule : callable
            It takes two tuples, ``(primals, tangents)``, and returns the result and its
            tangent, which must be linear in the tangents. It may call the function
            itself. Higher derivatives differentiate the rule.

        Examples
        --------
        Round a number, but pass its slope straight through:

        >>> rounded = custom_jvp(lambda x: np.round(x))
        >>> rule = rounded.defjvp(lambda xs, dxs: (rounded(*xs), dxs[0]))
        >>> grad(rounded)(0.3)
        np.float64(1.0)
        """
        self._rule = rule
        return rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        f = self.__wrapped__
        if not active_trace():
            return f(*args, **kwargs)
        if not derivative_order():
            return trace_inline(f, *args, **kwargs)
        arguments = Struct(self._positional(args, kwargs), "primals")
        inexact = arguments.inexact_leaves()
        if any(x._is_ragged for x in inexact):
            refuse_ragged("custom_jvp")
        if not any(map(may_be_active, inexact)):
            return trace_inline(f, *args, **kwargs)
        # Behind the stop, only what the function closes over can still be active.
        constants = build(arguments.tree, map(_stopped, arguments.leaves))
        result = Struct(trace_inline(f, *constants), "the result")
        results = result.inexact_leaves()
        if any(x._is_ragged for x in results):
            refuse_ragged("custom_jvp")
        operands = [value_of(x) for x in (*results, *inexact)]
        found = attach_rule(
            self._trace_rule(arguments, result), operands, user_source()
        )
        for i, x, value in zip(result.inexact, results, found, strict=True):
            result.leaves[i] = wrap(value, kind_of(x))
        return build(result.tree, result.leaves)

    def _positional(self, args: Args, kwargs: dict[str, Any]) -> Args:
        """As in JAX, the rule gets every parameter, those with defaults too."""
        try:
            signature = inspect.signature(self.__wrapped__)
        except (TypeError, ValueError):  # A compiled function may have none.
            return args
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            refuse(
                f"the custom_jvp function {self!r} has keyword-only parameters",
                "Make them positional, since the rule gets a tuple of primals.",
            )
        return bound.args

    def _trace_rule(self, arguments: Struct, result: Struct) -> Graph:
        trace, rule = branching_trace(), self._rule
        trace.sandbox.guards.require("{}._rule is {}", self, rule)
        if rule is None:
            refuse(
                f"{self!r} is differentiated, but has no rule",
                "Give it one with the decorator .defjvp.",
            )
        with trace.nested() as scope, changed_order(-1):
            for x in result.inexact_leaves():
                scope.input(value_of(x).type, batched=True)
            inexact = arguments.inexact_leaves()
            symbols = [scope.input(value_of(x).type, batched=True) for x in inexact]

            def run() -> Any:
                primals = build(arguments.tree, arguments.leaves)
                tangents = arguments.filled(map(leaf_like, inexact, symbols))
                return trace_inline(rule, primals, build(arguments.tree, tangents))

            pair = run_merged(run, [rule])
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                refuse(
                    f"the rule of {self!r} returns no pair",
                    "Return (result, tangent of the result).",
                )
            tangents = result.matching(pair[1], "the rule's tangent")
            graph = trace.finish([value_of(x) for x in tangents])
        if not is_linear(close([graph])[0][0], symbols):
            refuse(
                f"the rule of {self!r} is not linear in its tangents",
                "Only add them, index them, and multiply or solve them with values "
                "that come from the primals. Do not compare them.",
            )
        return graph

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return getattr(self, "__qualname__", repr(self.__wrapped__))

    def __reduce__(self) -> str | tuple[Any, ...]:
        state = {"_rule": self._rule}
        return importable_name(self) or (custom_jvp, (self.__wrapped__,), state)
