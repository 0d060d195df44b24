"""How many rows a slice leaves of a ragged array.

The tracer, the passes and the code that allocates rows must agree on that number, so
they share one formula. Each brings its own arithmetic, as ``apply("add", a, b)``.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Apply = Callable[[str, Any, Any], Any]


class Cut(NamedTuple):
    """A slice with a positive step. Only a bound that is an int may be negative."""

    start: Any
    stop: Any
    step: int

    def first_row(self, length: Any, apply: Apply) -> Any:
        return _position(self.start, length, apply)

    def rows_left(self, length: Any, apply: Apply) -> Any:
        stop = length
        if self.stop is not None:
            stop = apply("minimum", _position(self.stop, length, apply), length)
        count = apply("subtract", stop, self.first_row(length, apply))
        count = apply("maximum", count, 0)
        if self.step == 1:
            return count
        return apply("floor_divide", apply("add", count, self.step - 1), self.step)


def _position(bound: Any, length: Any, apply: Apply) -> Any:
    """`bound` counted from the front. It may lie past the end."""
    if isinstance(bound, int) and bound < 0:
        return apply("maximum", apply("add", length, bound), 0)
    return bound


def length_after(cuts: Iterable[Cut], length: Any, apply: Apply) -> Any:
    for cut in cuts:
        length = cut.rows_left(length, apply)
    return length
