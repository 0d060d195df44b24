"""Reductions of ragged arrays: the fixed axes in each row, then a loop over rows."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._ir import is_bfloat16, is_half, is_single, number_kind
from batchify._library.derivatives import root_of_squares, stopped
from batchify._library.numpy.define import Array, as_array, astype, axes_of
from batchify._library.numpy.ragged_rows import by_row
from batchify._tracing import (
    Function,
    as_matrix,
    fail_if,
    name_of,
    refuse_argument,
    static_value,
    value_of,
)
from batchify._tracing.ragged import RaggedArray, fold, refuse_ragged, row_at

Axes = tuple[int, ...]

REDUCTIONS: dict[Function, Function] = {}


def _reduces(*functions: Function) -> Callable[[Function], Function]:
    """Register ``rule(function, x, axes, **options)``, for the ragged axis and more."""

    def register(rule: Function) -> Function:
        accepted = list(inspect.signature(rule).parameters)[3:]
        for function in functions:

            def call(*args: Any, _f: Function = function, **kwargs: Any) -> Any:
                return _reduce(_f, rule, accepted, args, kwargs)

            REDUCTIONS[function] = call
        return rule

    return register


def _reduce(
    function: Function, rule: Function, accepted: list[str], args: Any, kwargs: Any
) -> Any:
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    x = given.pop(next(iter(given)))
    given = {name: value for name, value in given.items() if value is not None}
    if not isinstance(x, RaggedArray) or "out" in given:
        refuse_ragged(f"this use of {name_of(function)}")
    whole = "axis" not in given
    axis = static_value(given.pop("axis", None), "the axis")
    axes = axes_of(axis, x.ndim)
    keepdims = static_value(given.pop("keepdims", False), "keepdims")
    if x._axis not in axes:
        return by_row(function, x, axis=axis, keepdims=keepdims, **given)
    for name in given.keys() - accepted:
        refuse_argument(function, f"{name} along a ragged axis")
    if is_half(x.dtype):
        result = _of_halves(function, rule, x, axes, given)
    else:
        result = as_array(rule(function, x, axes, **given))
    if keepdims:
        return np.expand_dims(result, axes)
    # Older versions of NumPy count in a Python int, which is weak in promotion.
    model: object = np.count_nonzero([1])
    is_weak = function is np.count_nonzero and whole and type(model) is int
    return result.item() if is_weak else result[()]


def _of_halves(
    function: Function, rule: Function, x: Any, axes: Axes, options: dict[str, Any]
) -> Array:
    """Computed in float32, and rounded once to the dtype that NumPy gives."""
    typed = {"dtype": options["dtype"]} if "dtype" in options else {}
    if "weights" in options:
        typed["weights"] = np.ones(1, as_matrix(options["weights"]).dtype)
    dtype = np.result_type(function(np.ones(1, x.dtype), **typed))
    if is_bfloat16(x.dtype) and function not in _EXTREMES:  # NumPy skips no NaN there.
        function = getattr(np, function.__name__.removeprefix("nan"), function)
    working = np.float64 if dtype == np.float64 else np.float32
    return astype(rule(function, x.astype(working), axes, **options), dtype)


def _in_each_row(function: Function, x: Any, axes: Axes, **options: Any) -> Any:
    """The rows' own results, along a first axis that is ragged."""
    fixed = tuple(axis for axis in axes if axis != x._axis)
    partial = by_row(function, x, fixed, **options)
    return np.moveaxis(partial, partial._axis, 0)


def _fold(ufunc: np.ufunc, rows: RaggedArray, first: Any, dtype: Any) -> Array:
    start = np.broadcast_to(astype(first, dtype), rows._row.shape[1:])
    return fold(rows, lambda _, row, old: [ufunc(old, astype(row, dtype))], start)[0]


def _first_row(function: Function, rows: RaggedArray) -> Array:
    fail_if(rows._length == 0, ValueError, f"{name_of(function)} of an empty array")
    return row_at(rows, value_of(np.int64(0)))


_TOTALS: dict[Function, np.ufunc] = {
    **dict.fromkeys((np.sum, np.nansum, np.count_nonzero), np.add),
    **dict.fromkeys((np.prod, np.nanprod), np.multiply),
    np.any: np.logical_or,
    np.all: np.logical_and,
}
_EXTREMES: dict[Function, np.ufunc] = {
    **dict.fromkeys((np.max, np.amax), np.maximum),
    **dict.fromkeys((np.min, np.amin), np.minimum),
    np.nanmax: np.fmax,
    np.nanmin: np.fmin,
}


@_reduces(*_TOTALS)
def _total(
    function: Function,
    x: Any,
    axes: Axes,
    dtype: Any = None,
    initial: Any = None,
    where: Any = None,
) -> Array:
    options = {k: v for k, v in (("dtype", dtype), ("where", where)) if v is not None}
    ufunc, rows = _TOTALS[function], _in_each_row(function, x, axes, **options)
    first = ufunc.identity if initial is None else astype(initial, rows.dtype)
    if ufunc is not np.add or number_kind(rows.dtype) not in "fc":
        return _fold(ufunc, rows, first, rows.dtype)
    # Terms are added one by one, which single precision cannot afford.
    if is_single():
        return _compensated_sum(rows, first)
    wide = np.promote_types(rows.dtype, np.float64)
    return astype(_fold(ufunc, rows, first, wide), rows.dtype)


def _compensated_sum(rows: RaggedArray, first: Any) -> Array:
    """Kahan's: what one addition loses is put into the next."""

    def add(_: Array, row: Array, total: Array, lost: Array) -> list[Array]:
        term = row + lost
        new = total + term
        return [new, stopped(np.where(np.isfinite(new), term - (new - total), 0))]

    start = np.broadcast_to(astype(first, rows.dtype), rows._row.shape[1:])
    return fold(rows, add, start, np.zeros(start.shape, rows.dtype))[0]


@_reduces(*_EXTREMES)
def _extreme(
    function: Function, x: Any, axes: Axes, initial: Any = None, where: Any = None
) -> Array:
    given = (("initial", initial), ("where", where))
    if where is not None and initial is None:
        raise ValueError("to use a where mask one has to specify 'initial'")
    rows = _in_each_row(function, x, axes, **{k: v for k, v in given if v is not None})
    first = _first_row(function, rows) if initial is None else initial
    return _fold(_EXTREMES[function], rows, first, rows.dtype)


@_reduces(np.ptp)
def _range(function: Function, x: Any, axes: Axes) -> Array:
    return np.max(x, axes) - np.min(x, axes)


@_reduces(np.argmax, np.argmin)
def _position(function: Function, x: Any, axes: Axes) -> Array:
    if len(axes) > 1 or x.dtype.kind == "c":
        refuse_ragged(f"{name_of(function)} over several axes, or of complex numbers,")
    beats = np.greater if function is np.argmax else np.less

    def keep_best(at: Array, row: Array, best: Array, place: Array) -> list[Array]:
        better = beats(row, best) | (np.isnan(row) & ~np.isnan(best))
        return [np.where(better, row, best), np.where(better, at, place)]

    first = _first_row(function, x)
    return fold(x, keep_best, first, np.zeros(first.shape, np.int64))[1]


def _counted(function: Function, x: Any, axes: Axes, where: Any) -> tuple[Any, Any]:
    """Which elements count, if not all, and how many they are."""
    if function in (np.nanmean, np.nanvar, np.nanstd):
        where = ~np.isnan(x) if where is None else where & ~np.isnan(x)
    if where is None:
        return {}, math.prod(x.shape[axis] for axis in axes)
    ones = np.ones_like(x, np.int64)
    return {"where": where}, np.sum(ones, axes, where=where)


def _inexact(x: Any, dtype: Any) -> Any:
    return dtype or (x.dtype if x.dtype.kind in "fc" else np.float64)


@_reduces(np.mean, np.nanmean)
def _mean(
    function: Function, x: Any, axes: Axes, dtype: Any = None, where: Any = None
) -> Array:
    chosen, count = _counted(function, x, axes, where)
    total = np.sum(x, axes, _inexact(x, dtype), **chosen)
    return astype(total / count, total.dtype)


@_reduces(np.average)
def _average(function: Function, x: Any, axes: Axes, weights: Any = None) -> Array:
    if weights is None:
        return np.mean(x, axes)
    if not isinstance(weights, RaggedArray) or weights._row.shape != x._row.shape:
        refuse_argument(function, "weights of another shape along a ragged axis")
    dtype = np.result_type(_inexact(x, None), weights.dtype)
    scale = np.sum(weights, axes, dtype)
    fail_if(scale == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    return np.sum(x.astype(dtype) * weights, axes) / scale


@_reduces(np.var, np.std, np.nanvar, np.nanstd)
def _spread(
    function: Function,
    x: Any,
    axes: Axes,
    dtype: Any = None,
    ddof: Any = 0,
    where: Any = None,
) -> Array:
    chosen, count = _counted(function, x, axes, where)
    deviation = x - np.mean(x, axes, _inexact(x, dtype), keepdims=True, **chosen)
    total = np.sum((deviation * deviation.conj()).real, axes, dtype, **chosen)
    freedom = np.maximum(as_matrix(count) - ddof, 0)
    variance = astype(total / freedom, total.dtype)
    if function in (np.nanvar, np.nanstd):
        variance = np.where(freedom > 0, variance, np.nan)
    return np.sqrt(variance) if function in (np.std, np.nanstd) else variance


@_reduces(np.linalg.norm)
def _norm(function: Function, x: Any, axes: Axes, ord: Any = None) -> Array:
    order, x = static_value(ord, "the order"), x.astype(_inexact(x, None))
    if order is None or order == (2 if len(axes) == 1 else "fro"):
        return root_of_squares(np.sum((x * x.conj()).real, axes))
    if len(axes) > 1 or order not in (1, np.inf):
        refuse_argument(function, f"ord={order!r} along a ragged axis")
    return np.sum(abs(x), axes) if order == 1 else np.max(abs(x), axes, initial=0)
