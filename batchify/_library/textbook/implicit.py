"""The derivatives of a solution, from the equation that it solves.

If ``F(x, p) = 0`` defines x, then ``dx = -J^-1 dF``, where J is the Jacobian by x and
dF comes from p alone: the implicit function theorem. That is also the derivative of one
Newton step from the solution, ``x - J^-1 F(x, p)``, if x and J are held constant. So p
need not be known, and may be anything that F closes over. Each further step with the
same J makes one more order of derivatives exact.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._library.derivatives import (
    derivative_order,
    differentiate_as,
    exact_jacobian,
    may_be_active,
    stopped,
    without_derivative,
)


def solution_of(
    equation: Callable[[Any], Any], x: Any, converged: Any, slack: Any
) -> Any:
    """`x`, a scalar or a vector, with derivatives that ignore how it was found.

    They are NaN unless it has `converged`, and a Newton step would move it by at most
    `slack`. A solver also stops at a jump or a kink, where the theorem does not hold.
    """
    if not may_be_active(x):
        return x
    if np.iscomplexobj(x):
        return without_derivative(x)
    x = stopped(x)
    slope = stopped(exact_jacobian(equation, x))
    inverse = np.linalg.inv(slope) if np.ndim(x) else 1 / slope
    for _ in range(derivative_order()):
        step = np.dot(inverse, equation(x))
        x = differentiate_as(x, lambda: x - step)  # noqa: B023
    is_sound = np.all((np.abs(step) <= slack) & converged)
    if np.size(x) > 1:
        nearby = stopped(exact_jacobian(equation, stopped(x - step)))
        is_sound &= _is_isolated(slope, inverse, nearby)
    return without_derivative(x, ~is_sound)


def _is_isolated(slope: Any, inverse: Any, nearby: Any) -> Any:
    """Whether the solution is not one of a whole curve of them.

    On such a curve the Jacobian is singular. Just beside it the Jacobian is regular,
    but unlike that `nearby`, one Newton step on. Neither test depends on the units of
    the unknowns.
    """
    drift = inverse @ (nearby - slope)
    is_regular = np.abs(inverse * slope.T).max() < 1e13
    return is_regular & (abs(np.sum(drift * drift.T)) < 0.1)
