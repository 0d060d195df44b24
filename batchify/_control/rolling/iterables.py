"""Describes an iterable by its length and its element at a position.

An iterator can only be advanced, but a rolled loop needs the element at a traced
position. So ``range``, ``zip`` and their kind become `Steps` in a ``for`` statement.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchify._control.rolling.counts import (
    Count,
    affine,
    as_count,
    as_python_int,
    constant_difference,
    integer,
)
from batchify._control.rolling.tables import element_at
from batchify._control.truth import branching_trace
from batchify._ir import NO_STEP_LIMIT, Value
from batchify._ir.cuts import Cut
from batchify._sandbox.proxies import HasTracedLength, traced_length
from batchify._sandbox.snapshot import Holder
from batchify._sandbox.stand_ins import real_of
from batchify._tracing import (
    BatchedMatrix,
    contents_of,
    data,
    fail_if,
    is_concrete,
    value_of,
    wrap,
)
from batchify._tracing.ragged import Extent, RaggedArray, row_at

_LARGEST_BOUND = NO_STEP_LIMIT // 2  # So that the difference of two cannot overflow.


@dataclass(frozen=True)
class Steps(Holder):
    """An iterable.

    Attributes:
        length: Asked before each step, since a list may grow. None if there is no end.
        at: The element at a position that is less than the length.
        real: Makes Python's own iterable, for code that cannot use this.
        sources: The objects that it reads.
        extent: A ragged axis that is exactly as long, if there is one.
    """

    length: Callable[[], Count | None]
    at: Callable[[Count], Any]
    real: Callable[[], Iterable[Any]]
    sources: tuple[Any, ...] = ()
    extent: Extent | None = None

    def contents(self) -> Iterable[Any]:
        return self.sources


def real_iterable(obj: Any) -> Any:
    return obj.real() if type(obj) is Steps else obj


def steps_of(obj: Any) -> Steps | None:
    """None if only Python's own iterator can step along `obj`."""
    if type(obj) is Steps:
        return obj
    if type(obj) is range and max(abs(obj.start), abs(obj.stop)) < _LARGEST_BOUND:
        return _progression(obj.start, obj.step, len(obj), lambda: obj)
    if issubclass(type(obj), HasTracedLength) and (rows := obj.as_ragged()) is not None:
        return _ragged_rows(rows)
    if isinstance(obj, RaggedArray):
        return None if obj._axis else _ragged_rows(obj)
    is_array = isinstance(obj, BatchedMatrix) and obj._kind == "array" and obj.ndim
    if not (is_array or type(obj) in (list, tuple) or traced_length(obj) is not None):
        return None

    def length() -> Count:
        traced = traced_length(obj)
        return len(obj) if traced is None else as_count(traced)

    return Steps(
        length, lambda at: element_at(obj, as_python_int(at)), lambda: obj, (obj,)
    )


def _ragged_rows(x: RaggedArray) -> Steps:
    def at(position: Count) -> BatchedMatrix:
        return row_at(x, value_of(as_python_int(position)), "a row of a ragged array")

    return Steps(lambda: x._extent.length, at, lambda: x, (x,), x._extent)


def _progression(
    start: Any, stride: Any, length: Count | None, real: Callable[[], Any]
) -> Steps:
    def at(position: Count) -> Any:
        if type(position) is type(start) is type(stride) is int:
            return start + stride * position
        return as_python_int(affine(start, stride, position))

    return Steps(lambda: length, at, real)


def iterable(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """``function(*args, **kwargs)``, as `Steps` for ``range``, ``zip`` and so on."""

    def real() -> Any:
        return function(*map(real_iterable, args), **kwargs)

    return (
        branching_trace() and _described(real_of(function), args, kwargs, real)
    ) or real()


def _described(
    builtin: Any, args: tuple[Any, ...], kwargs: dict[str, Any], real: Callable[[], Any]
) -> Steps | None:
    if builtin is range and not kwargs and not all(map(is_concrete, args)):
        return _traced_range(args, real)
    if builtin is itertools.count:
        return _count(real, *args, **kwargs)
    if builtin is zip:
        parts = [steps for each in args if (steps := steps_of(each))]
        return _zipped(parts, real, **kwargs) if 0 < len(parts) == len(args) else None
    if builtin is enumerate and args and (steps := steps_of(args[0])):
        counter = _counter(real, *args[1:], **kwargs)
        return counter and _zipped([counter, steps], real)
    if builtin is reversed and len(args) == 1 and (steps := steps_of(args[0])):
        # Python can reverse a range, which has no sources, but not a zip.
        is_iterator = type(args[0]) is Steps and steps.sources
        return None if is_iterator else _reversed(steps, real)
    return None


def _is_integer(x: Any) -> bool:
    if isinstance(x, BatchedMatrix):
        return not x._is_ragged and not x._shape and x.dtype.kind in "iu"
    return isinstance(x, int | np.integer) and abs(int(x)) < _LARGEST_BOUND


def _counter(real: Callable[[], Any], start: Any = 0, step: Any = 1) -> Steps | None:
    if not _is_integer(start) or not _is_integer(step):
        return None
    return _progression(as_count(start), as_count(step), None, real)


def _count(real: Callable[[], Any], start: Any = 0, step: Any = 1) -> Steps | None:
    """Unlike ``enumerate``, ``itertools.count`` keeps the type of a NumPy integer."""
    steps = _counter(real, start, step)
    if steps is None or (_is_python(start) and _is_python(step)):
        return steps
    if _is_python(start) or not (_is_python(step) or step.dtype == start.dtype):
        return None  # The first element is of another type than the rest.

    def at(position: Count) -> Any:
        return wrap(data.cast(contents_of(steps.at(position)), start.dtype), "scalar")

    return replace(steps, at=at)


def _is_python(x: Any) -> bool:
    return x._kind == "python" if isinstance(x, BatchedMatrix) else isinstance(x, int)


def _traced_range(args: tuple[Any, ...], real: Callable[[], Any]) -> Steps | None:
    if not 1 <= len(args) <= 3 or not all(map(_is_integer, args)):
        return None
    bounds = list(map(as_count, args))
    start, stop = (0, *bounds) if len(bounds) == 1 else bounds[:2]
    stride = bounds[2] if len(bounds) == 3 else 1
    fail_if(integer("equal", stride, 0), ValueError, "range() arg 3 must not be zero")
    from_zero = type(start) is int and start == 0
    length = stop if from_zero else integer("subtract", stop, start)
    if type(stride) is not int or stride != 1:  # -(-a // b) is a / b, rounded up.
        quotient = integer("floor_divide", integer("negative", length), stride)
        length = integer("negative", quotient)
    steps = _progression(start, stride, as_count(length), real)
    return replace(steps, extent=_extent_as_long_as(value_of(length)))


def _extent_as_long_as(length: Value) -> Extent | None:
    """For ``range(1, len(y))``, that of ``y[1:]``."""
    trace = branching_trace()
    for x in trace.arguments.values() if trace else ():
        if isinstance(x, RaggedArray):
            fewer = constant_difference(x._extent.length, length)
            if fewer is not None and fewer >= 0:
                return x._extent.after(Cut(fewer, None, 1))
    return None


def rows_dropped(extent: Extent) -> int | None:
    """By how many it is shorter than its argument, if always by the same."""
    match extent.cuts:
        case ():
            return 0
        case [Cut(int(dropped), None, 1)] if dropped >= 0:
            return dropped
    return None


def _zipped(
    parts: list[Steps], real: Callable[[], Any], strict: bool = False
) -> Steps | None:
    def length() -> Count | None:
        lengths = dict.fromkeys(n for part in parts if (n := part.length()) is not None)
        least, *others = lengths or [None]
        for other in others:
            least = as_count(integer("minimum", least, other))
        return least

    lengths = [part.length() for part in parts]
    if strict and len(set(lengths)) > 1:
        if None in lengths or not any(isinstance(n, Value) for n in lengths):
            return None  # They surely differ, and Python's own zip will say so.
        first, *others = (integer("maximum", n, 0) for n in lengths)  # As of range(-1).
        for other in others:
            differs = integer("not_equal", first, other)
            fail_if(differs, ValueError, "zip() arguments differ in length")
    extents = [part.extent for part in parts if part.length() is not None]
    extent = _shortest(extents, strict)
    sources = tuple(parts)
    return Steps(
        length, lambda at: tuple([x.at(at) for x in parts]), real, sources, extent
    )


def _shortest(extents: list[Extent | None], are_equal: bool) -> Extent | None:
    """As long as the shortest of these, if that is the same one for every item."""
    known = [x for x in extents if x]
    if not known or are_equal or len(set(extents)) == 1:
        return next(iter(known), None)
    dropped = [
        rows_dropped(x) if x and x.source == known[0].source else None for x in extents
    ]
    return None if None in dropped else max(known, key=lambda x: rows_dropped(x) or 0)


def _reversed(part: Steps, real: Callable[[], Any]) -> Steps | None:
    if (length := part.length()) is None:
        return None

    def at(position: Count) -> Any:
        if type(length) is type(position) is int:
            return part.at(length - 1 - position)
        last = integer("subtract", length, 1)
        return part.at(as_count(integer("subtract", last, position)))

    return Steps(lambda: length, at, real, (part,), part.extent)
