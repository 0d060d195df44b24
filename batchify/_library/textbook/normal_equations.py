"""The local model of a sum of squares, and its minimum within a trust region.

The model keeps ``J.T @ J`` and not the Jacobian J, so its size does not depend on the
number of residuals. That squares the condition number, but a Jacobian from differences
has only half of its digits right in any case.
"""

from typing import Any, NamedTuple

import numpy as np

from batchify._library.tracing_once import traced_once

_EPS = float(np.finfo(float).eps)
_MOST_ROUNDS = 10


class Model(NamedTuple):
    """``cost + gradient @ step + step @ curvature @ step / 2``."""

    cost: Any
    gradient: Any
    curvature: Any

    def change(self, step: Any) -> Any:
        return step @ (self.gradient + self.curvature @ step / 2)

    def scaled(self, units: Any) -> "Model":
        """For a step that is measured in these `units`."""
        curvature = self.curvature * np.outer(units, units)
        return Model(self.cost, self.gradient * units, curvature)


def length(x: Any) -> Any:
    return np.sqrt(x @ x)


def invert(gram: Any) -> tuple[Any, Any]:
    """The inverse of ``J.T @ J``, and whether J has columns that depend on others.

    It is Gauss-Jordan elimination, which needs no pivoting here. It never fails: a
    zero column of J gives zeros, and a pivot that is lost to rounding is raised.
    """
    n, swept, is_dependent = len(gram), gram, np.False_
    for k in range(n):
        floor, is_pivot = 4 * _EPS * gram[k, k], np.arange(n) == k
        is_dependent = is_dependent | (swept[k, k] < floor)
        reciprocal = np.where(floor > 0, 1 / np.maximum(swept[k, k], floor), 0.0)
        column = np.where(is_pivot, -1.0, swept[k])
        rest = np.where(is_pivot | is_pivot[:, None], 0.0, swept)
        swept = rest - np.outer(column * reciprocal, column)
    return -swept, is_dependent


def _damped(gram: Any, gradient: Any, damping: Any) -> tuple[Any, Any, Any, Any]:
    """The step, its length, how fast its logarithm falls with damping, and a flag.

    The flag is that of `invert`.
    """
    identity = np.eye(len(gradient), dtype=bool)
    gram = np.where(identity, gram + damping, gram)
    inverse, is_dependent = invert(gram)
    step = -inverse @ gradient
    square = step @ step
    return step, np.sqrt(square), step @ inverse @ step / square, is_dependent


def minpack_step(
    gram: Any, gradient: Any, radius: Any, damping: Any
) -> tuple[Any, Any]:
    """A step of about the `radius`, or the Gauss-Newton step, and its damping.

    This is Moré's (1978) Newton iteration on ``1 / size = 1 / radius``, which is nearly
    linear in the damping. It starts from `damping`, and stays within `low` and `high`.
    """
    step, size, rate, _ = traced_once(_damped, gram, gradient, 0.0)
    is_regular = np.diagonal(gram).all()
    low = (size / radius - 1) / rate if is_regular else np.float64(0)
    high = length(gradient) / radius
    damping = min(max(damping, low), high)
    if damping == 0:
        damping = high * radius / size
    rounds, is_running = 0, size > 1.1 * radius
    damping = damping if is_running else np.float64(0)
    while is_running:
        size_before, rounds = size, rounds + 1
        step, size, rate, _ = traced_once(_damped, gram, gradient, damping)
        is_hopeless = (low == 0) & (size <= size_before) & (size_before < radius)
        is_far = abs(size - radius) > 0.1 * radius
        is_running = is_far & ~is_hopeless & (rounds < _MOST_ROUNDS)
        low = np.where(size > radius, max(low, damping), low)[()]
        high = np.where(size < radius, min(high, damping), high)[()]
        if is_running:
            damping = max(low, damping + (size / radius - 1) / rate) or high / 1000
    return step, damping


def exact_step(gram: Any, gradient: Any, radius: Any, damping: Any) -> tuple[Any, Any]:
    """The same, in the way of SciPy's ``trf``: a damped step has the exact radius."""
    step, size, rate, is_dependent = traced_once(_damped, gram, gradient, 0.0)
    diagonal = np.diagonal(gram)
    is_regular = diagonal.all() & ~is_dependent
    is_damped = ~(is_regular & (size <= radius))
    low = (1 - radius / size) / rate if is_regular else np.float64(0)
    high = length(gradient) / radius
    # With less damping, rounding errors would steer the step where the model is flat.
    least = 1e-11 * diagonal.max() if is_dependent else np.float64(0)
    rounds, is_running = 0, is_damped
    while is_running:
        is_in_range = (damping > 0) & (low <= damping) & (damping <= high)
        if not is_in_range:
            damping = max(high / 1000, np.sqrt(low * high))
        _, size, rate, _ = traced_once(_damped, gram, gradient, max(damping, least))
        high = damping if size < radius else high
        low = max(low, damping + (1 - radius / size) / rate)
        damping, rounds = damping + (size / radius - 1) / rate, rounds + 1
        is_running = (abs(size - radius) >= 0.01 * radius) & (rounds < _MOST_ROUNDS)
    if not is_damped:
        return step, np.float64(0)
    step, size, _, _ = traced_once(_damped, gram, gradient, max(damping, least))
    return step * (radius / size if size > 0 else 0.0), damping
