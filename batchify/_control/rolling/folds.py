"""Comprehensions, and ``sum``, ``min`` and their kind, as loops that can be rolled.

The loop hands each element to a sink. A sink keeps its state in a cell, where branches
and loops find it as they would a variable.
"""

from collections.abc import Callable, Iterable
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from batchify._control.rolling.iterables import real_iterable, steps_of
from batchify._control.rolling.statement import for_loop
from batchify._control.syntax import Site
from batchify._control.truth import (
    Truth,
    as_bool,
    branching_trace,
    merged,
    negated,
    truth,
)
from batchify._library.numpy.selection import LONGEST_BRANCHED, Selection, whole_of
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
    """Appends to a list. Its subclasses combine the elements instead."""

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
        self._trace, self._start = branching_trace(), start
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
        # Nothing was traced. From Python 3.12 the builtin compensates its rounding.
        return sum(self._floats, self._start)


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
        found = truth(element) if self._wanted else negated(truth(element))
        before = np.False_ if self._stops else self._cell.cell_contents
        self._cell.cell_contents = before | found
        return self._stops and found

    def result(self) -> Any:
        found = truth(super().result())
        return as_bool(found if self._wanted else negated(found))


def collect(comprehension: Comprehension) -> Any:
    """The list that a list comprehension gives."""
    values = comprehension.iterable
    # A short ``x[mask]`` is run once for each count, and so gives an ordinary list.
    if isinstance(values, Selection) and len(whole_of(values)) <= LONGEST_BRANCHED:
        values = list(values)
    return _run(comprehension.loops, values, _Sink([]))


def fold(site: Site, function: Any, values: Any, *start: Any) -> Any:
    """``function(values, *start)``, for a function named ``sum`` or the like."""
    builtin = real_of(function)
    is_builtin = any(builtin is each for each in (sum, min, max, any, all))
    is_search = builtin is any or builtin is all
    if type(values) is Comprehension:
        loops, elements, is_lazy = values
        if not is_builtin:
            collected = _run(loops, elements, _Sink([]))
            return function(iter(collected) if is_lazy else collected, *start)
    elif not is_builtin or _is_short(values):
        values = real_iterable(values)
        if is_search:  # Python branches on each element.
            return merged(site, lambda: function(values))
        return function(values, *start)
    else:
        elements, is_lazy = values, False

        def loops(elements: Any, sink: _Sink) -> None:
            for_loop(site, elements, sink.take, None)

    if builtin is sum:
        return _run(loops, elements, _Sum(*start))

    def run() -> Any:
        sink = (
            _Search(builtin is any, stops=is_lazy) if is_search else _Extreme(function)
        )
        return _run(loops, elements, sink)

    if not (trace := branching_trace()):
        return run()
    roots = values if type(values) is Comprehension else [values]
    return trace.merged((site, "fold"), run, trace.snapshot_of(*roots))


def _run(loops: Callable[[Any, _Sink], None], elements: Any, sink: _Sink) -> Any:
    loops(elements, sink)
    return sink.result()


def _is_short(values: Any) -> bool:
    """Also true of an iterator, which no loop of ours could step along any better."""
    steps = steps_of(values) if branching_trace() else None
    length = steps.length() if steps else 0
    return isinstance(length, int) and length <= _FEW
