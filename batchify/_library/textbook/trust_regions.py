"""Two ways to minimise a sum of squares, which take the steps that SciPy's take.

Each pass of their loops tries one step, so an item whose step is rejected keeps no
other waiting. Both give the solution, its model, a status and their counts of work.
"""

from typing import Any, NamedTuple

import numpy as np

from batchify._library.derivatives import stopped
from batchify._library.textbook.normal_equations import (
    Model,
    exact_step,
    length,
    minpack_step,
)
from batchify._library.textbook.residuals import Box, Residuals
from batchify._library.tracing_once import traced_once

# SciPy's numbers for why a search has ended.
OUT_OF_CALLS, GTOL, FTOL, XTOL, FTOL_AND_XTOL = range(5)
_RUNNING = -1
_EPS = float(np.finfo(float).eps)


class Limits(NamedTuple):
    ftol: Any
    xtol: Any
    gtol: Any
    calls: Any


class Fit(NamedTuple):
    x: Any
    model: Model
    status: Any
    calls: Any
    jacobians: Any


def _status(by_cost: Any, by_step: Any) -> Any:
    if by_cost:
        return FTOL_AND_XTOL if by_step else FTOL
    return XTOL if by_step else _RUNNING


def _columns(model: Model) -> Any:
    """The lengths of the Jacobian's columns."""
    return np.sqrt(np.diagonal(model.curvature))


def _is_orthogonal(model: Model, gtol: Any) -> Any:
    """Whether the residuals are so to each column, up to a cosine of `gtol`."""
    most = gtol * _columns(model) * np.sqrt(2 * model.cost)
    return ~(np.abs(model.gradient) > most).any()


def _step(method: Any, model: Model, radius: Any, damping: Any) -> list[Any]:
    given = model.curvature, model.gradient, radius, damping
    return traced_once(method, *map(stopped, given))


def levenberg_marquardt(
    problem: Residuals,
    x: Any,
    limits: Limits,
    units: Any,
    factor: Any = 100.0,
    calls_per_jacobian: int = 0,
) -> Fit:
    """That of MINPACK (Moré, Garbow and Hillstrom, 1980).

    With no `units`, each variable is scaled by the longest that its column has been.
    """
    model = problem.model(x, problem.values(x))
    columns = _columns(model)
    weights = np.where(columns == 0, 1.0, columns) if units is None else 1 / units
    radius = factor * (length(weights * x) or np.float64(1))
    damping = np.float64(0)
    status = GTOL if _is_orthogonal(model, limits.gtol) else _RUNNING
    calls, jacobians = 1 + calls_per_jacobian, 1
    while status == _RUNNING:
        if units is None:
            weights = np.maximum(weights, _columns(model))
        scale = 1 / weights
        scaled = model.scaled(scale)
        step, damping = _step(minpack_step, scaled, radius, damping)
        size, trial = length(step), x + scale * step
        if jacobians == 1:
            radius = min(radius, size)
        values, calls = problem.values(trial), calls + 1
        # What is `left` of the cost, and its falls, are measured as shares of it.
        left = problem.cost(values) / model.cost
        actual = 1 - left if left < 100 else np.float64(-1)
        slope = scaled.gradient @ step / (2 * model.cost)
        predicted = damping * size**2 / (2 * model.cost) - slope
        ratio = actual / predicted if predicted != 0 else np.float64(0)
        if ratio <= 0.25:
            shrink = 0.5 if actual >= 0 else 0.5 * slope / (slope + 0.5 * actual)
            shrink = shrink if left < 100 and shrink > 0.1 else 0.1
            radius, damping = shrink * min(radius, 10 * size), damping / shrink
        elif damping == 0 or ratio >= 0.75:
            radius, damping = 2 * size, damping / 2
        is_accepted = ratio >= 1e-4
        x = trial if is_accepted else x
        fall, extent = max(abs(actual), predicted), length(weights * x)
        is_modest = ratio <= 2
        by_cost = (fall <= limits.ftol) & is_modest
        status = _status(by_cost, radius <= limits.xtol * extent)
        if is_accepted & (status == _RUNNING):
            model, jacobians = problem.model(trial, values), jacobians + 1
        elif is_accepted:  # As in SciPy, the covariance is from before the last step.
            model = model._replace(cost=problem.cost(values))
        if status == _RUNNING:
            is_futile = ((fall <= _EPS) & is_modest) | (radius <= _EPS * extent)
            if is_futile | (calls >= limits.calls):
                status = OUT_OF_CALLS
            elif _is_orthogonal(model, limits.gtol):
                status = GTOL
            calls += calls_per_jacobian if is_accepted else 0
    return Fit(x, model, status, calls, jacobians)


def reflective(problem: Residuals, x: Any, limits: Limits, units: Any) -> Fit:
    """The trust region reflective method of Branch, Coleman and Li (1999).

    It stays strictly inside the bounds, by scaling each variable with the square root
    of its distance from the bound that the gradient drives it to.
    """
    box, is_adaptive = problem.box, units is None
    x = box.inside(x) if box else x
    model = problem.model(x, problem.first_values(x))
    if is_adaptive:
        columns = _columns(model)
        units = 1 / np.where(columns == 0, 1.0, columns)

    def stretch_at(x: Any, gradient: Any, units: Any) -> Any:
        if not box:
            return units
        distance, is_driven = box.ahead(x, gradient)
        return units * np.sqrt(np.where(is_driven, distance / units, 1.0))

    radius = length(x / stretch_at(x, model.gradient, units)) or np.float64(1)
    damping, calls, jacobians = np.float64(0), 1, 1

    def ended(status: Any) -> Any:
        if optimality < limits.gtol:
            return GTOL
        is_out_of_calls = (status == _RUNNING) & (calls >= limits.calls)
        return OUT_OF_CALLS if is_out_of_calls else status

    optimality = problem.optimality(x, model.gradient)
    status = ended(_RUNNING)
    while status == _RUNNING:
        stretch = stretch_at(x, model.gradient, units)
        scaled = model.scaled(stretch)
        if box:
            is_driven = box.ahead(x, model.gradient)[1]
            barrier = np.diag(np.where(is_driven, np.abs(model.gradient) * units, 0.0))
            scaled = scaled._replace(curvature=scaled.curvature + barrier)
        step, damping = _step(exact_step, scaled, radius, damping)
        if box and not box.holds(x + stretch * step):
            share = max(0.995, 1 - optimality)
            given = *box.around(x, stretch), *scaled, step, radius, share
            (step,) = traced_once(_within, *map(stopped, given))
        move, size = stretch * step, length(step)
        trial = box.barely_inside(x + move) if box else x + move
        values, calls = problem.values(trial), calls + 1
        actual, predicted = model.cost - problem.cost(values), -scaled.change(step)
        is_finite = np.isfinite(values).all()
        if predicted > 0:
            ratio = actual / predicted
        else:
            ratio = 1.0 * (actual == predicted == 0)
        status = _status(
            (actual < limits.ftol * model.cost) & (ratio > 0.25),
            is_finite & (length(move) < limits.xtol * (limits.xtol + length(x))),
        )
        if not is_finite:
            radius = size / 4
        elif ratio < 0.25:
            radius, damping = size / 4, damping * radius / (size / 4)
        elif ratio > 0.75 and size > 0.95 * radius:
            radius, damping = 2 * radius, damping / 2
        if is_finite & (actual > 0):
            x, model, jacobians = trial, problem.model(trial, values), jacobians + 1
            if is_adaptive:
                units = np.minimum(units, 1 / _columns(model))
        optimality = problem.optimality(x, model.gradient)
        status = ended(status)
    return Fit(x, model, status, calls, jacobians)


def _within(
    low: Any,
    high: Any,
    cost: Any,
    gradient: Any,
    curvature: Any,
    step: Any,
    radius: Any,
    share: Any,
) -> tuple[Any]:
    """In the place of a `step` that leaves the box, the best of three that do not.

    They are that step cut short, its reflection from the bound, and steepest descent.
    None goes more than this `share` of the way to a bound.
    """
    box, model = Box(low, high), Model(cost, gradient, curvature)
    origin = np.zeros_like(step)
    stride, hits = box.reach(origin, step)
    corner, reflected = stride * step, np.where(hits, -step, step)
    # The t of ``|corner + t reflected| = radius`` solves ``a t² + 2 b t + c = 0``.
    a, b, c = reflected @ reflected, corner @ reflected, corner @ corner - radius**2
    to_sphere = (np.sqrt(b * b - a * c) - b) / a
    to_bound = box.reach(corner, reflected)[0]
    furthest = share * to_bound if to_bound <= to_sphere else to_sphere
    nearest = (1 - share) * stride / min(to_bound, to_sphere)
    bounced = _lowest(model, corner, reflected, nearest, furthest)

    to_sphere = radius / length(model.gradient)
    to_bound = box.reach(origin, -model.gradient)[0]
    furthest_down = share * to_bound if to_bound < to_sphere else to_sphere
    best = _lowest(model, origin, -model.gradient, 0.0, furthest_down)
    if model.change(share * corner) < model.change(best):
        best = share * corner
    if 0 <= nearest <= furthest and model.change(bounced) < model.change(best):
        best = bounced
    return (best,)


def _lowest(model: Model, start: Any, direction: Any, low: Any, high: Any) -> Any:
    """The model's minimum on a line, from `low` to `high` times the direction."""
    slope = direction @ (model.gradient + model.curvature @ start)
    stride = -slope / (direction @ model.curvature @ direction)
    return start + np.fmin(np.fmax(stride, low), high) * direction
