"""The line search of Moré and Thuente (1994), for the strong Wolfe conditions.

It never calls the function, but is told the value at each step that it proposes. So
its caller has a single loop, in which items need not wait for another's long search.
"""

from typing import Any, NamedTuple

import numpy as np

from batchify._library.derivatives import stopped
from batchify._library.tracing_once import traced_once

_MOST_TRIALS = 100


class Point(NamedTuple):
    step: Any
    value: Any
    slope: Any

    def tilted(self, slope: Any) -> "Point":
        """On the function less a line of that slope through the origin."""
        return Point(self.step, self.value - self.step * slope, self.slope - slope)


class LineSearch:
    """Looks for a step that lowers the value by `c1`, and flattens the slope by `c2`.

    Attributes:
        step: The one to try next.
        best: The lowest point so far.
        other: Once `is_bracketed`, a good step lies between this and `best`.
        low, high: The range of the step after that.
        width, width_before: Of the last two brackets, to see if they shrink.
        has_turned: Whether a point was low enough and had a slope that is not negative.
    """

    is_bracketed: Any

    def __init__(self, c1: Any, c2: Any) -> None:
        self.c1, self.c2 = c1, c2

    def begin(self, value: Any, slope: Any, last_fall: Any) -> None:
        self.start = Point(np.float64(0), np.float64(value), slope)
        self.best = self.other = self.start
        guess = -2.02 * last_fall / slope  # As if it fell as far as the last time.
        self.step = guess if 0 < guess < 1 else np.float64(1)
        self.low, self.high = np.float64(0), 5 * self.step
        self.width = self.width_before = np.float64(np.inf)
        self.is_bracketed, self.has_turned, self.trials = np.False_, np.False_, 0

    def _is_low_enough(self, value: Any) -> Any:
        return value <= self.start.value + self.step * self.c1 * self.start.slope

    def accepts(self, value: Any, slope: Any) -> Any:
        return self._is_low_enough(value) & (abs(slope) <= -self.c2 * self.start.slope)

    def advance(self, value: Any, slope: Any) -> Any:
        """Choose the next `step` after one that was not accepted. False if none is."""
        trial = Point(self.step, np.float64(value), slope)
        is_low = self._is_low_enough(value)
        self.has_turned = self.has_turned | (is_low & (slope >= 0))
        # At first it seeks the point that is lowest beneath the line of least descent.
        is_tilted = ~self.has_turned & ~is_low & (value <= self.best.value)
        tilt = self.c1 * self.start.slope if is_tilted else np.float64(0)
        best, new = self.best.tilted(tilt), trial.tilted(tilt)
        points = [np.array(point) for point in (best, new, self.other.tilted(tilt))]
        limits = self.low, self.high, self.is_bracketed
        (step,) = traced_once(_interpolated, *map(stopped, (*points, *limits)))
        if not new.value <= best.value:
            self.other, self.is_bracketed = trial, np.True_
        else:
            if new.slope * best.slope < 0:
                self.other, self.is_bracketed = self.best, np.True_
            self.best = trial
        near, far = self.best.step, self.other.step
        if self.is_bracketed:
            if abs(far - near) >= 0.66 * self.width_before or not np.isfinite(step):
                step = (near + far) / 2
            self.width_before, self.width = self.width, abs(far - near)
            self.low, self.high = min(near, far), max(near, far)
        else:
            self.low, self.high = step + 1.1 * (step - near), step + 4 * (step - near)
        has_room = (self.low < step) & (step < self.high) & (self.width > 1e-14 * step)
        self.step, self.trials = step, self.trials + 1
        can_go_on = has_room | ~self.is_bracketed
        return can_go_on & (self.trials < _MOST_TRIALS) & (self.start.slope < 0)


def _interpolated(
    best: Any, new: Any, other: Any, low: Any, high: Any, is_bracketed: Any
) -> tuple[Any]:
    """The four cases of the paper, each a choice between two interpolants."""
    best, new, other = Point(*best), Point(*new), Point(*other)
    span = new.step - best.step
    cubic, has_minimum = _cubic_minimum(new, best)
    secant = new.step - span * new.slope / (new.slope - best.slope)
    limit = high if span > 0 else low
    if not new.value <= best.value:
        chord = (best.value - new.value) / span
        parabola = best.step + span * best.slope / (chord + best.slope) / 2
        is_nearer = abs(cubic - best.step) <= abs(parabola - best.step)
        step = cubic if is_nearer else (cubic + parabola) / 2
    elif new.slope * best.slope < 0:
        step = cubic if abs(cubic - new.step) > abs(secant - new.step) else secant
    elif abs(new.slope) >= abs(best.slope):
        step = _cubic_minimum(new, other)[0] if is_bracketed else limit
    else:
        cubic = cubic if has_minimum & ((cubic - new.step) * span > 0) else limit
        is_nearer = abs(cubic - new.step) < abs(secant - new.step)
        if is_bracketed:
            step = cubic if is_nearer else secant
            furthest = new.step + 0.66 * (other.step - new.step)
            step = min(furthest, step) if span > 0 else max(furthest, step)
        else:
            step = np.clip(secant if is_nearer else cubic, low, high)
    return (step,)


def _cubic_minimum(a: Point, b: Point) -> tuple[Any, Any]:
    """That of the cubic with these values and slopes, and whether it has one."""
    span = b.step - a.step
    theta = 3 * (a.value - b.value) / span + a.slope + b.slope
    size = np.maximum(abs(theta), np.maximum(abs(a.slope), abs(b.slope)))
    square = (theta / size) ** 2 - (a.slope / size) * (b.slope / size)
    gamma = np.copysign(size * np.sqrt(np.maximum(square, 0)), span)
    share = (gamma - a.slope + theta) / (2 * gamma - a.slope + b.slope)
    return a.step + share * span, square > 0
