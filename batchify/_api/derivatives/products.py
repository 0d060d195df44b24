"""`jvp` and `vjp`: a Jacobian times one vector, without the Jacobian."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._api import differences
from batchify._api.derivatives import traced
from batchify._api.derivatives.plain import kept_for
from batchify._api.differences import joined, leaves_of
from batchify._tracing import Function, active_trace


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, Any]:
    """Return ``f(*primals)`` and its derivative in the direction of `tangents`.

    Parameters
    ----------
    f : callable
        A function of one item.
    primals : tuple
        The arguments of `f`.
    tangents : tuple
        One direction for each argument. Those of integers are ignored.

    Examples
    --------
    >>> jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, np.float64(3.0))
    """
    are_tuples = all(type(x) in (tuple, list) for x in (primals, tangents))
    if not are_tuples or len(primals) != len(tangents):
        raise TypeError(
            "jvp takes a tuple of primals and a tuple of as many tangents, as in "
            "jvp(f, (x,), (v,))."
        )
    primals, tangents = tuple(primals), tuple(tangents)
    if active_trace():
        return traced.jvp(f, primals, tangents)

    def product(primals: Any, tangents: Any) -> Any:
        return traced.jvp(f, primals, tangents)

    run = kept_for(f, "jvp", product, lambda primals, tangents: f(*primals))
    result, pushed = run((primals, tangents), {}, (0, 1))
    if differences.is_audited():
        slopes = joined(leaves_of(pushed))
        differences.compare(
            _name(f), lambda x: f(*x), primals, leaves_of(tangents), slopes
        )
    return result, pushed


def vjp(f: Function, *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return ``f(*primals)`` and a function that multiplies a vector by its Jacobian.

    That function takes a *cotangent*, which has the form of the result. It returns a
    tuple with one gradient for each primal: the gradient of the real part of
    ``np.vdot(cotangent, result)``.

    Examples
    --------
    >>> _, pull_back = vjp(lambda x: x[0] * x, np.array([1.0, 2.0]))
    >>> pull_back(np.array([0.0, 1.0]))
    (array([2., 1.]),)
    """
    if active_trace():
        return traced.vjp(f, primals)

    def value(primals: Any) -> Any:
        return [traced.vjp(f, primals)[0]]

    def product(primals: Any, cotangent: Any) -> Any:
        return traced.vjp(f, primals)[1](cotangent)

    point = copy.deepcopy(primals)  # The caller may change them before pulling back.
    run_forward = kept_for(f, "value", value, lambda primals: f(*primals))
    run_backward = kept_for(f, "vjp", product, lambda primals, cotangent: f(*primals))
    (result,) = run_forward((point,), {}, [0])

    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        gradients: tuple[Any, ...] = run_backward((point, cotangent), {}, (0, 1))
        if differences.is_audited():
            moves = differences.random_direction(point)
            differences.compare(
                _name(f),
                lambda x: _inner(leaves_of(cotangent), leaves_of(f(*x))),
                point,
                moves,
                np.atleast_1d(_inner(leaves_of(gradients), moves)),
            )
        return gradients

    return result, pull_back


def _inner(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return sum(np.vdot(x, y).real for x, y in zip(a, b, strict=True))


def _name(f: Function) -> str:
    return getattr(f, "__name__", "the function")
