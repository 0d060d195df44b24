"""A problem of least squares: its residuals, their loss, and bounds on its unknowns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchify._library.derivatives import exact_jacobian
from batchify._library.textbook.differences import quotients
from batchify._library.textbook.implicit import solution_of
from batchify._library.textbook.normal_equations import Model

_EPS = float(np.finfo(float).eps)


def _huber(z: Any) -> tuple[Any, Any, Any]:
    root = np.sqrt(np.maximum(z, 1))
    bend = np.where(z <= 1, 0.0, -0.5 / root**3)
    return np.where(z <= 1, z, 2 * root - 1), 1 / root, bend


def _soft_l1(z: Any) -> tuple[Any, Any, Any]:
    root = np.sqrt(1 + z)
    return 2 * (root - 1), 1 / root, -0.5 / root**3


# Each gives the loss for a squared residual, and its first two derivatives.
LOSSES = {
    "linear": None,
    "huber": _huber,
    "soft_l1": _soft_l1,
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z * z), -2 * z / (1 + z * z) ** 2),
}


class Box(NamedTuple):
    """Bounds on each unknown, which may be infinite."""

    low: Any
    high: Any

    def holds(self, x: Any) -> Any:
        return ((self.low <= x) & (x <= self.high)).all()

    def around(self, x: Any, units: Any) -> "Box":
        """The bounds on a step from `x` that is measured in these `units`."""
        return Box((self.low - x) / units, (self.high - x) / units)

    def ahead(self, x: Any, gradient: Any) -> tuple[Any, Any]:
        """How far downhill the bound of each variable is, and whether it has one."""
        distance = np.where(gradient < 0, self.high - x, x - self.low)
        return distance, (gradient != 0) & np.isfinite(distance)

    def reach(self, x: Any, direction: Any) -> tuple[Any, Any]:
        """The multiple of `direction` that first meets bounds, and which it meets."""
        gaps = np.where(direction > 0, self.high, self.low) - x
        strides = np.where(direction == 0, np.inf, gaps / direction)
        return strides.min(), strides == strides.min()

    def active(self, x: Any, rtol: Any) -> Any:
        """-1 or 1 where `x` is at its lower or upper bound, else 0."""
        below, above = x - self.low, self.high - x
        at_low = below <= np.minimum(above, rtol * np.maximum(1, np.abs(self.low)))
        at_high = above <= np.minimum(below, rtol * np.maximum(1, np.abs(self.high)))
        at_low, at_high = at_low & (below < np.inf), at_high & (above < np.inf)
        return np.where(at_high, 1, np.where(at_low, -1, 0))

    def inside(self, x: Any) -> Any:
        """`x`, moved a little way off the bounds that it is at."""
        side = self.active(x, 1e-10)
        bound = np.where(side < 0, self.low, self.high)
        x = np.where(side == 0, x, bound - side * 1e-10 * np.maximum(1, np.abs(bound)))
        return np.where((x < self.low) | (x > self.high), (self.low + self.high) / 2, x)

    def barely_inside(self, x: Any) -> Any:
        low, high = np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf)
        return np.clip(x, low, high)

    def fitting(self, x: Any, steps: Any) -> Any:
        """`steps`, turned round or cut short where they would leave the box."""
        below, above = x - self.low, self.high - x
        widest = np.where(above >= below, above, -below)
        turned = np.where(np.abs(steps) <= np.abs(widest), -steps, widest)
        return np.where((steps < -below) | (steps > above), turned, steps)


class Residuals:
    """What the solvers ask of the user's function.

    Args:
        jac: A function that gives the Jacobian, or a scheme of differences.
        steps: Those of the differences, from the unknowns and the residuals.
        loss: One of `LOSSES`, which sets in at residuals of the size `margin`.
    """

    def __init__(
        self,
        fun: Callable[[Any], Any],
        jac: Any,
        steps: Callable[[Any, Any], Any],
        box: Box | None = None,
        loss: Any = None,
        margin: Any = 1.0,
    ) -> None:
        self._fun, self._jac, self._steps = fun, jac, steps
        self.box, self.loss, self._margin = box, loss, margin

    def values(self, x: Any) -> Any:
        values = self._fun(x.copy())
        if not (isinstance(values, np.ndarray) and values.ndim):
            values = np.atleast_1d(values)
        if values.ndim != 1 or values.dtype.kind == "c":
            raise ValueError("The residuals must be a real vector.")
        return values

    def first_values(self, x: Any) -> Any:
        values = self.values(x)
        if not np.isfinite(values).all():
            raise ValueError("Residuals are not finite in the initial point.")
        return values

    def cost(self, values: Any) -> Any:
        values = values.astype(float)
        if not self.loss:
            return values @ values / 2
        return self._margin**2 * self.loss((values / self._margin) ** 2)[0].sum() / 2

    def jacobian(self, x: Any, values: Any) -> Any:
        if callable(self._jac):
            matrix = self._jac(x.copy())
            matrix = matrix if np.ndim(matrix) == 2 else np.atleast_2d(matrix)
            matrix = np.asarray(matrix).astype(float)
            if matrix.shape != (len(values), len(x)):
                raise ValueError("The return value of `jac` has wrong shape.")
            return matrix
        steps = self._steps(x, values)
        steps = self.box.fitting(x, steps) if self.box else steps
        return quotients(self.values, x, values, steps, self._jac)

    def linearised(self, x: Any, values: Any) -> tuple[Any, Any]:
        """A Jacobian and residuals whose plain squares model the loss.

        With the `slope` and the `bend` of the loss at ``f²``, the gradient is
        ``J.T @ (slope f)`` and the curvature ``J.T @ (slope + 2 bend f²) J``. So each
        row of J gets the root of that weight, and each residual what the gradient then
        lacks.
        """
        matrix, values = self.jacobian(x, values), values.astype(float)
        if not self.loss:
            return matrix, values
        squares = (values / self._margin) ** 2
        _, slope, bend = self.loss(squares)
        weights = np.sqrt(np.maximum(slope + 2 * bend * squares, _EPS))
        return matrix * weights[:, None], values * slope / weights

    def model(self, x: Any, values: Any) -> Model:
        matrix, weighted = self.linearised(x, values)
        return Model(self.cost(values), weighted @ matrix, matrix.T @ matrix)

    def optimality(self, x: Any, gradient: Any) -> Any:
        if self.box:
            distance, is_driven = self.box.ahead(x, gradient)
            gradient = np.where(is_driven, distance, 1.0) * gradient
        return np.abs(gradient).max()

    def as_minimum(self, x: Any, model: Model, converged: Any) -> Any:
        """`x`, with the derivatives of the point at which the gradient vanishes."""
        bend = np.diagonal(model.curvature)
        bound = x
        if self.box:
            # A variable that Newton's step would take past a bound moves with it.
            free = x - model.gradient / bend
            bound = np.where(free < self.box.low, self.box.low, self.box.high)
            is_held = (free < self.box.low) | (free > self.box.high)

        def equation(x: Any) -> Any:
            gradient = exact_jacobian(lambda x: self.cost(self.values(x)), x)
            return np.where(is_held, x - bound, gradient) if self.box else gradient

        return solution_of(equation, x, converged, 1e-2 * (1 + np.abs(x)))
