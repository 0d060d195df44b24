"""``scipy.optimize`` and ``scipy.integrate``, with one problem for each item.

The algorithms are in `textbook`. Each has the parameters that it supports, under
SciPy's names. Any other must be left at SciPy's default.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from batchify._ir import keeping_doubles
from batchify._library.scipy.options import refuse_option
from batchify._library.textbook import (
    bfgs,
    curve_fitting,
    quadrature,
    root_finding,
    runge_kutta,
)
from batchify._tracing import Function, current_trace, implements
from batchify._tracing.dispatch import signature_of
from batchify._tracing.registry import imported

_LEAVE_OUT = "Leave that argument out."
_HAS_NO_EFFECT = "Leave it out: nothing can be printed or called while a kernel runs."


class Solver:
    """The traced version of a function that takes a callback.

    Args:
        advice: What to do instead of each option that it lacks.
    """

    def __init__(self, name: str, algorithm: Function, **advice: str) -> None:
        self.name, self._algorithm = name, algorithm
        self._advice: Mapping[str, str] = advice
        implements(name)(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        real = signature_of(imported(self.name))
        assert real is not None
        given = real.bind(*args, **kwargs).arguments
        for name, parameter in real.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given.update(given.pop(name, {}))
        supported = inspect.signature(self._algorithm).parameters
        for name in [name for name in given if name not in supported]:
            value = given.pop(name)
            default = getattr(real.parameters.get(name), "default", None)
            if not _is_default(value, default):
                fix = self._advice.get(name, _LEAVE_OUT)
                refuse_option(self.name, f"the argument {name}", fix)
        return current_trace().enter(self._algorithm)(**given)


class _InDoubles(Solver):
    """Keeps float64 under ``precision=np.float32``, in its callbacks too.

    Finite differences in float32 are so rough that a minimum is never confirmed, and a
    fit's covariance is off by a tenth.
    """

    @keeping_doubles()
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs)


def _is_default(value: Any, default: Any) -> bool:
    """All the ways to switch something off count as one."""
    if not isinstance(value, int | float | str | tuple | list | dict | None):
        return False
    return bool(value == default or not (value or default))


Solver("scipy.optimize.brentq", root_finding.brentq)
Solver("scipy.optimize.bisect", root_finding.bisect)
Solver("scipy.optimize.newton", root_finding.newton)
_InDoubles(
    "scipy.optimize.minimize",
    bfgs.minimize,
    bounds="Minimise over a variable with no bounds, such as the logarithm of a "
    "positive one. For a sum of squares, least_squares takes bounds.",
    constraints="Eliminate a variable for each constraint, or add a penalty.",
    hess="Leave it out: BFGS does not use it.",
    hessp="Leave it out: BFGS does not use it.",
    callback=_HAS_NO_EFFECT,
)
_InDoubles(
    "scipy.optimize.least_squares",
    curve_fitting.least_squares,
    verbose=_HAS_NO_EFFECT,
    callback=_HAS_NO_EFFECT,
)
_InDoubles("scipy.optimize.curve_fit", curve_fitting.curve_fit, verbose=_HAS_NO_EFFECT)
Solver(
    "scipy.integrate.quad",
    quadrature.quad,
    full_output="Leave it out, and judge the result by the error that comes with it.",
    weight="Multiply the integrand by the weight.",
    wvar="Multiply the integrand by the weight.",
)
Solver(
    "scipy.integrate.solve_ivp",
    runge_kutta.solve_ivp,
    dense_output="Pass the times at which you need the solution as t_eval.",
    events="Pass t_eval and look for the event in y, or find its time with brentq on "
    "a function that integrates up to that time.",
    jac="Leave it out: RK45 does not use it.",
)
