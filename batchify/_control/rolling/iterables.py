"""The things that a loop can step along without Python's iterators, by position."""

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchify._control.truth import following
from batchify._ir import INT64, NO_STEP_LIMIT, Value, fixed_difference
from batchify._ir.cuts import Cut
from batchify._sandbox.snapshot import Holder
from batchify._sandbox.stand_ins import HasTracedLength, real_of, traced_length
from batchify._tracing import (
    BatchedMatrix,
    Data,
    contents_of,
    data,
    fail_if,
    is_concrete,
    known_value,
    value_of,
    wrap,
)
from batchify._tracing.ragged import Extent, RaggedArray, row_at

Count = int | Value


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


def integer(op: str, *operands: Any) -> Data:
    """Arithmetic on counts, which cannot overflow and so needs no checks."""
    arrays = [data.cast(contents_of(x), INT64) for x in operands]
    if any(isinstance(x, Value) for x in arrays):
        return data.emit(op, *arrays)
    return np.asarray(getattr(np, op)(*arrays))


def affine(start: Any, stride: Any, position: Any) -> Data:
    """``start + stride * position``."""
    if type(stride) is not int or stride != 1:
        position = integer("multiply", position, stride)
    is_zero = type(start) is int and start == 0
    return contents_of(position) if is_zero else integer("add", position, start)


def _count(x: Any) -> Count:
    contents = data.cast(contents_of(x), INT64)
    return contents if isinstance(contents, Value) else int(contents)


def _number(x: Count | Data) -> Any:
    """The Python int that the user's code gets."""
    return wrap(x, "python") if isinstance(x, Value) else int(x)


def real_iterable(obj: Any) -> Any:
    return obj.real() if type(obj) is Steps else obj


def steps_of(obj: Any, element_at: Callable[[Any, Any], Any]) -> Steps | None:
    """None if only Python's own iterator can step along `obj`."""
    if type(obj) is Steps:
        return obj
    if type(obj) is range and max(abs(obj.start), abs(obj.stop)) < NO_STEP_LIMIT // 2:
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
        return len(obj) if traced is None else _count(traced)

    return Steps(length, lambda at: element_at(obj, _number(at)), lambda: obj, (obj,))


def _ragged_rows(x: RaggedArray) -> Steps:
    def at(position: Count) -> BatchedMatrix:
        return row_at(x, value_of(_number(position)), "a row of a ragged array")

    return Steps(lambda: x._extent.length, at, lambda: x, (x,), x._extent)


def _progression(
    start: Any, stride: Any, length: Count | None, real: Callable[[], Any]
) -> Steps:
    def at(position: Count) -> Any:
        if type(position) is type(start) is type(stride) is int:
            return start + stride * position
        return _number(affine(start, stride, position))

    return Steps(lambda: length, at, real)


def describe_call(
    element_at: Callable[[Any, Any], Any], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """``function(*args, **kwargs)``, as `Steps` for ``range``, ``zip`` and so on."""

    def real() -> Any:
        return function(*map(real_iterable, args), **kwargs)

    if following() is None:
        return real()
    builtin, found = real_of(function), None
    if builtin is range and not kwargs and not all(map(is_concrete, args)):
        found = _traced_range(args, real)
    elif builtin is itertools.count:
        found = _counter(real, *args, **kwargs)
    elif builtin is zip or builtin is enumerate or builtin is reversed:
        iterables = args if builtin is zip else args[:1]
        parts = [x for each in iterables if (x := steps_of(each, element_at))]
        if parts and len(parts) == len(iterables):
            if builtin is zip:
                found = _zipped(parts, real, **kwargs)
            elif builtin is enumerate:
                counter = _counter(real, *args[1:], **kwargs)
                found = counter and _zipped([counter, *parts], real)
            elif len(args) == 1 and (
                type(args[0]) is not Steps or not parts[0].sources
            ):
                found = _reversed(parts[0], real)
    return found or real()


def _is_integer(x: Any) -> bool:
    if isinstance(x, BatchedMatrix):
        return not x._is_ragged and not x._shape and x.dtype.kind in "iu"
    return isinstance(x, int | np.integer) and abs(int(x)) < NO_STEP_LIMIT // 2


def _counter(real: Callable[[], Any], start: Any = 0, step: Any = 1) -> Steps | None:
    if not _is_integer(start) or not _is_integer(step):
        return None
    return _progression(_count(start), _count(step), None, real)


def _traced_range(args: tuple[Any, ...], real: Callable[[], Any]) -> Steps | None:
    if not 1 <= len(args) <= 3 or not all(map(_is_integer, args)):
        return None
    bounds = list(map(_count, args))
    start, stop, stride = [0, *bounds, 1] if len(args) == 1 else [*bounds, 1][:3]
    fail_if(integer("equal", stride, 0), ValueError, "range() arg 3 must not be zero")
    length = (
        stop if type(start) is int and not start else integer("subtract", stop, start)
    )
    if type(stride) is not int or stride != 1:  # Rounds up.
        length = integer(
            "negative", integer("floor_divide", integer("negative", length), stride)
        )
    steps = _progression(start, stride, _count(length), real)
    return replace(steps, extent=_extent_as_long_as(value_of(length)))


def _extent_as_long_as(length: Value) -> Extent | None:
    """For ``range(1, len(y))``, that of ``y[1:]``."""
    trace = following()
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


def constant_difference(a: Value, b: Value) -> int | None:
    def constant(x: Value) -> int | None:
        node = x.made_by("constant")
        return int(node.attrs["value"]) if node else None

    return fixed_difference(a, b, constant)


def _zipped(
    parts: list[Steps], real: Callable[[], Any], strict: bool = False
) -> Steps | None:
    def length() -> Count | None:
        lengths = dict.fromkeys(n for part in parts if (n := part.length()) is not None)
        least, *others = lengths or [None]
        for other in others:
            least = _count(integer("minimum", least, other))
        return least

    lengths = [part.length() for part in parts]
    if strict and len(set(lengths)) > 1:
        if not all(isinstance(n, Value | int) for n in lengths) or all(
            type(n) is int for n in lengths
        ):
            return None
        for other in lengths[1:]:
            differs = integer("not_equal", lengths[0], other)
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
        return part.at(
            _count(integer("subtract", integer("subtract", length, 1), position))
        )

    return Steps(lambda: length, at, real, (part,), part.extent)


def known_count(count: Count) -> int | None:
    """Its value, if all items share it. The trace then depends on that."""
    known = count if isinstance(count, int) else known_value(wrap(count))
    return None if known is None else operator.index(known)
