"""Sums, extremes and running totals, and the methods of ufuncs."""

import math
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from batchify._ir import PathStep, Value, arithmetic_dtype, emit_loop
from batchify._library.numpy.accumulation import combine_at, target_behind
from batchify._library.numpy.define import (
    Array,
    Axes,
    as_array,
    astype,
    axes_of,
    defines,
    from_front,
    store,
    to_front,
    zeros,
)
from batchify._library.numpy.keys import varies_in_length
from batchify._library.numpy.selection import call_masked
from batchify._library.numpy.shapes import moveaxis, reshaped
from batchify._tracing import (
    as_matrix,
    bind,
    call_numpy,
    current_trace,
    data,
    implements,
    is_concrete,
    known_value,
    refuse_argument,
    stand_in,
    static_value,
    value_of,
    wrap,
)
from batchify._tracing.convert import map_arguments

_PRIMITIVES: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
}
_ON_BOOLS: dict[np.ufunc, str] = {
    **dict.fromkeys((np.add, np.maximum, np.logical_or, np.bitwise_or), "any"),
    **dict.fromkeys((np.multiply, np.minimum, np.logical_and, np.bitwise_and), "all"),
}
_ASSOCIATIVE = {
    *_ON_BOOLS,
    np.fmax,
    np.fmin,
    np.logaddexp,
    np.logical_xor,
    np.bitwise_xor,
}
_FEW_BINS = 16  # To compare a position with each of them is faster than to index.
_LONGEST_UNROLLED = 32  # Longer runs are combined as a tree, to keep the graph small.


def merge_axes(a: Array, axis: Axes) -> Array:
    """`a` with the axes to be reduced joined into the first."""
    axes = axes_of(axis, a.ndim)
    a = moveaxis(a, axes, range(len(axes)))
    return reshaped(a, (math.prod(a.shape[: len(axes)]), *a.shape[len(axes) :]))


def reduce_with(
    ufunc: np.ufunc,
    a: Array,
    axis: Axes = None,
    initial: Array = None,
    where: Array = None,
) -> Array:
    """``ufunc.reduce`` in the dtype of `a`."""
    axes = axes_of(axis, a.ndim)
    if where is not None:
        neutral = initial if ufunc.identity is None else np.array(ufunc.identity)
        a = np.where(where, a, astype(neutral, a.dtype))
    kind = (_ON_BOOLS if a.dtype == bool else _PRIMITIVES).get(ufunc)
    if not all(a.shape[axis] for axis in axes):
        empty = np.array(ufunc.identity) if initial is None else initial
        return np.broadcast_to(astype(empty, a.dtype), merge_axes(a, axes).shape[1:])
    if is_concrete(a):
        total = ufunc.reduce(a, axes, a.dtype)
    elif kind and (a.dtype.kind != "c" or kind in ("sum", "prod")):
        total = bind("reduce", a, kind=kind, axes=axes) if axes else a
    elif ufunc in _ASSOCIATIVE:
        total = _reduce_as_tree(ufunc, merge_axes(a, axes))
    else:
        starts_at_identity = initial is None and ufunc.identity is not None
        total = a.dtype.type(ufunc.identity) if starts_at_identity else initial
        for row in merge_axes(a, axes):
            total = row if total is None else ufunc(total, row)
        return total
    return total if initial is None else ufunc(initial, total)


def _reduce_as_tree(ufunc: np.ufunc, rows: Array) -> Array:
    while len(rows) > 1:
        paired = len(rows) // 2 * 2
        rows = np.concatenate([ufunc(rows[:paired:2], rows[1:paired:2]), rows[paired:]])
    return rows[0]


for _function, _ufunc in (
    *((np.sum, np.add), (np.prod, np.multiply)),
    *((np.max, np.maximum), (np.amax, np.maximum)),
    *((np.min, np.minimum), (np.amin, np.minimum)),
    *((np.nanmax, np.fmax), (np.nanmin, np.fmin)),
    *((np.any, np.logical_or), (np.all, np.logical_and)),
):
    defines(_function, arrays="where", operands="a initial")(
        partial(reduce_with, _ufunc)
    )


def without_nan(a: Array, replacement: Any) -> Array:
    """As for NumPy's ``nansum`` and its kin, which leave the NaN in a bfloat16."""
    return np.where(np.isnan(a), replacement, a) if a.dtype.kind in "fc" else a


def _skipping_nan(
    ufunc: np.ufunc,
    result: Array,
    a: Array,
    axis: Axes = None,
    initial: Array = None,
    where: Array = None,
) -> Array:
    a = astype(without_nan(a, ufunc.identity), result.dtype)
    return reduce_with(ufunc, a, axis, initial, where)


for _function, _ufunc in ((np.nansum, np.add), (np.nanprod, np.multiply)):
    defines(_function, arrays="a where", operands="initial")(
        partial(_skipping_nan, _ufunc)
    )


@defines(np.ptp, operands="a")
def ptp(a: Array, axis: Axes = None) -> Array:
    return np.max(a, axis) - np.min(a, axis)


@defines(np.count_nonzero, arrays="a")
def count_nonzero(a: Array, axis: Axes = None) -> Array:
    return np.sum(astype(a, bool), axis)


def accumulate_with(ufunc: np.ufunc, a: Array, axis: int | None = None) -> Array:
    rows = to_front(a, axis)
    if ufunc is np.add:
        rows = astype(rows, arithmetic_dtype(rows.dtype))
    if ufunc in _ASSOCIATIVE and len(rows) > _LONGEST_UNROLLED:
        reach = 1  # Hillis and Steele's scan: each row holds the total of so many.
        while reach < len(rows):
            rows = np.concatenate([rows[:reach], ufunc(rows[:-reach], rows[reach:])])
            reach *= 2
        return from_front(rows, axis)
    totals = [rows[:1]]
    for i in range(1, len(rows)):
        totals.append(ufunc(totals[-1], rows[i : i + 1]))
    return from_front(np.concatenate(totals), axis)


def _accumulate_skipping_nan(
    ufunc: np.ufunc, result: Array, a: Array, axis: int | None = None
) -> Array:
    return accumulate_with(
        ufunc, astype(without_nan(a, ufunc.identity), result.dtype), axis
    )


def _cumulative(
    ufunc: np.ufunc, x: Array, axis: int | None = None, include_initial: bool = False
) -> Array:
    totals = accumulate_with(ufunc, to_front(x, axis), 0)
    if include_initial:
        start = np.full((1, *totals.shape[1:]), ufunc.identity, x.dtype)
        totals = np.concatenate([start, totals])
    return from_front(totals, axis)


for _name, _ufunc in (("sum", np.add), ("prod", np.multiply)):
    defines(getattr(np, f"cum{_name}"), operands="a")(partial(accumulate_with, _ufunc))
    defines(getattr(np, f"nancum{_name}"), arrays="a")(
        partial(_accumulate_skipping_nan, _ufunc)
    )
    if _newer := getattr(np, f"cumulative_{_name}", None):
        defines(_newer, operands="x")(partial(_cumulative, _ufunc))


def _rehearse(method: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_arguments(stand_in, args, kwargs)
    with np.errstate(all="ignore"):
        return method(*args, **kwargs)


def _operand(array: Any, model: Any, dtype: Any, out: Any) -> Array:
    """`array` in the dtype of the work, which a narrow `out` does not narrow."""
    array = as_array(array)
    narrows = dtype is None and out is not None and model.dtype.kind != "b"
    return astype(array, np.result_type(array, model) if narrows else model.dtype)


def _deliver(value: Array, model: Any, out: Any) -> Array:
    value = reshaped(astype(value, model.dtype), model.shape)
    if out is None:
        return value.copy()[()]
    (out,) = out if isinstance(out, tuple) else (out,)
    store(out, value)
    return out


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Axes = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    **options: Any,
) -> Array:
    axis = static_value(axis, "the axis of a reduction")
    model = _rehearse(ufunc.reduce, array, axis, dtype, out, keepdims, **options)
    initial = options.get("initial")
    initial = None if initial is None else astype(initial, model.dtype)
    where = options.get("where", True)
    if where is not True and ufunc not in _ASSOCIATIVE:
        refuse_argument(ufunc.reduce, "the argument where")
    mask = None if where is True else as_array(where)
    total = reduce_with(ufunc, _operand(array, model, dtype, out), axis, initial, mask)
    return _deliver(total, model, out)


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    axis = static_value(axis, "the axis of a reduction")
    model = _rehearse(ufunc.accumulate, array, axis, dtype, out)
    return _deliver(
        accumulate_with(ufunc, _operand(array, model, dtype, out), axis), model, out
    )


@implements(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc,
    array: Any,
    indices: Any,
    axis: int = 0,
    dtype: Any = None,
    out: Any = None,
) -> Array:
    starts, axis = static_value((indices, axis), "where np.ufunc.reduceat cuts")
    model = _rehearse(ufunc.reduceat, array, starts, axis, dtype, out)
    rows = to_front(_operand(array, model, dtype, out), axis)
    totals = zeros((len(starts), *rows.shape[1:]), rows.dtype)
    for i, (start, stop) in enumerate(
        zip(starts, [*starts[1:], len(rows)], strict=False)
    ):
        totals[i] = reduce_with(ufunc, rows[start : max(stop, start + 1)], 0)
    return _deliver(from_front(totals, axis), model, out)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return call_numpy(ufunc, reshaped(a, a.shape + (1,) * b.ndim), b, **options)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> Any:
    a = as_matrix(a)
    a._view.require_writeable()
    key = indices if isinstance(indices, tuple) else (indices,)
    if any(varies_in_length(entry) and known_value(entry) is None for entry in key):
        return call_masked(ufunc.at, a, indices, b)
    if target := target_behind(a):
        return combine_at(target, ufunc, a[indices], b)
    positions = as_array(as_array(np.arange(a.size).reshape(a.shape))[indices])
    others = (
        [] if b is None else [np.broadcast_to(as_array(b), positions.shape).ravel()]
    )
    flat, positions = a.flatten(), positions.ravel()
    keeps_dtype = all(np.can_cast(other.dtype, a.dtype) for other in others)
    is_long = not is_concrete(positions) and len(positions) > _LONGEST_UNROLLED
    is_histogram = a.size <= _FEW_BINS and ufunc in (np.add, np.multiply)
    if is_long and is_histogram and keeps_dtype:
        hits = positions[:, None] == np.arange(a.size)
        updates = np.broadcast_to(astype(others[0], a.dtype)[:, None], hits.shape)
        flat = ufunc(flat, reduce_with(ufunc, updates, 0, where=hits))
    elif is_long and (flat_after := _one_at_a_time(ufunc, flat, positions, others)):
        flat = wrap(flat_after)
    else:
        for turn in _without_collisions(positions):
            taken = positions[turn]
            flat[taken] = ufunc(flat[taken], *(other[turn] for other in others))
    store(a, reshaped(flat, a.shape))


def _one_at_a_time(
    ufunc: np.ufunc, flat: Array, positions: Array, others: list[Array]
) -> Value | None:
    """``ufunc.at`` as a loop that writes in place, or None if `ufunc` can fail."""
    trace, first = current_trace(), value_of(flat)
    with (
        trace.loop_body(len(positions)) as (scope, step),
        trace.deferring_checks() as checks,
    ):
        state = scope.input(first.type, batched=True)
        at, *operands = (data.gather(value_of(x), step) for x in (positions, *others))
        new = ufunc(*map(wrap, (data.gather(state, at), *operands)))
        part = data.cast(value_of(new), flat.dtype)
        written = data.update(state, part, [at], (PathStep("gather"),))
        body = trace.finish([value_of(True), value_of(written)])
    if checks:
        return None
    return emit_loop(trace.emit, value_of(True), [first], body, steps=len(positions))[1]


def _without_collisions(positions: Array) -> list[Any]:
    """Groups of updates, in order, such that no two of a group hit one element."""
    if not is_concrete(positions):
        return [slice(i, i + 1) for i in range(len(positions))]
    seen: Counter[int] = Counter()
    turns = defaultdict(list)
    for i, position in enumerate(positions.tolist()):
        turns[seen[position]].append(i)
        seen[position] += 1
    return list(turns.values())
