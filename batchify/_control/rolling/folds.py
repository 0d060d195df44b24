"""Comprehensions, and ``sum``, ``min`` and their kind, as loops that can be rolled.

The loop hands each element to a sink. A sink keeps its state in a cell, where branches
and loops find it as they would a variable.
"""

import builtins
from collections.abc import Callable, Iterable
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from batchify._control.rolling.iterables import real_iterable, steps_of
from batchify._control.rolling.statement import for_loop
from batchify._control.rolling.tables import element_at
from batchify._control.syntax import Site
from batchify._control.truth import Truth, as_bool, fails, following, merged, truth
from batchify._sandbox.snapshot import Holder
from batchify._sandbox.stand_ins import real_of

_FEW = 16  # For so few elements the builtin itself is as good.
_NOTHING: Any = object


class Comprehension(NamedTuple):
    """``loops(iterable, sink)`` runs it. A generator expression `is_lazy`."""

    loops: Callable[[Any, "_Sink"], None]
    iterable: Any
    is_lazy: bool


class _Sink(Holder):
    def __init__(self, first: Any) -> None:
        self._cell = CellType(first)

    def contents(self) -> Iterable[Any]:
        return (self._cell,)

    def add(self, element: Any) -> Truth:
        """True once no further element can change the result."""
        self._cell.cell_contents.append(element)
        return False

    def take(self, element: Any) -> None:
        self.add(element)

    def result(self) -> Any:
        return self._cell.cell_contents


class _Sum(_Sink):
    def __init__(self, start: Any = 0) -> None:
        super().__init__(start)
        self._trace, self._start = following(), start
        self._uses = self._trace.uses if self._trace else 0
        self._floats: list[float] | None = []

    def add(self, element: Any) -> Truth:
        self._cell.cell_contents = self._cell.cell_contents + element
        if self._floats is not None and type(element) in (int, float):
            self._floats.append(element)
        else:
            self._floats = None
        return False

    def result(self) -> Any:
        if self._floats is None or (self._trace and self._trace.uses != self._uses):
            return super().result()
        return sum(self._floats, self._start)  # It may round less often than we do.


class _Extreme(_Sink):
    def __init__(self, pick: Callable[..., Any]) -> None:
        super().__init__(_NOTHING)
        self._pick = pick

    def add(self, element: Any) -> Truth:
        best = self._cell.cell_contents
        self._cell.cell_contents = (
            element if best is _NOTHING else self._pick(best, element)
        )
        return False

    def result(self) -> Any:
        best = super().result()
        return self._pick(()) if best is _NOTHING else best


class _Search(_Sink):
    """``any`` looks for a true element, and ``all`` for a false one."""

    def __init__(self, wanted: bool, *, stops: bool) -> None:
        super().__init__(np.False_)
        self._wanted, self._stops = wanted, stops

    def add(self, element: Any) -> Truth:
        found = truth(element) if self._wanted else fails(truth(element))
        before = np.False_ if self._stops else self._cell.cell_contents
        self._cell.cell_contents = before | found
        return self._stops and found

    def result(self) -> Any:
        found = truth(super().result())
        return as_bool(found if self._wanted else fails(found))


def collect(comprehension: Comprehension) -> Any:
    comprehension.loops(comprehension.iterable, sink := _Sink([]))
    return sink.result()


def fold(site: Site, function: Any, values: Any, *start: Any) -> Any:
    """``function(values, *start)``, for a function named ``sum`` or the like."""
    builtin, is_comprehension = real_of(function), type(values) is Comprehension
    is_ours = any(
        builtin is getattr(builtins, x) for x in ("sum", "min", "max", "any", "all")
    )
    if is_comprehension and not is_ours:
        elements = collect(values)
        return function(iter(elements) if values.is_lazy else elements, *start)
    if not is_ours or (
        builtin is not sum and not is_comprehension and _is_short(values)
    ):
        values = real_iterable(values)
        is_test = builtin is any or builtin is all  # Python branches on each element.
        return (
            merged(site, lambda: function(values))
            if is_test
            else function(values, *start)
        )
    if not is_comprehension and _is_short(values):
        return function(real_iterable(values), *start)

    def run() -> Any:
        if builtin is sum:
            sink: _Sink = _Sum(*start)
        elif builtin is any or builtin is all:
            sink = _Search(builtin is any, stops=is_comprehension and values.is_lazy)
        else:
            sink = _Extreme(function)
        if is_comprehension:
            values.loops(values.iterable, sink)
        else:
            for_loop(site, values, sink.take, None)
        return sink.result()

    trace = following()
    if trace is None or builtin is sum:
        return run()
    return trace.merged(
        (site, "fold"),
        run,
        trace.reach(*values) if is_comprehension else trace.reach(values),
    )


def _is_short(values: Any) -> bool:
    """Also true of an iterator, which no loop of ours could step along any better."""
    steps = steps_of(values, element_at) if following() else None
    length = steps.length() if steps else 0
    return isinstance(length, int) and length <= _FEW
