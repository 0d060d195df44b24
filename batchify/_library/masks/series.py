"""Functions for which the order of the selected elements matters."""

from typing import Any

import numpy as np

from batchify._ir import number_kind
from batchify._library.masks.aligning import align, operand
from batchify._library.masks.elementwise import looked_up
from batchify._library.masks.rules import delegate, rule
from batchify._library.numpy.define import Array, as_array, astype
from batchify._library.numpy.selection import (
    Selection,
    all_of,
    distinct_masks,
    extreme,
    filled,
    length_of,
    masks_of,
    positions,
    prefix,
    ranks,
    selected,
    take_along,
    whole_of,
)
from batchify._tracing import Function, call_numpy, fail_if

rule("numpy.ndarray", "cumsum cumprod argsort searchsorted")(delegate)


def _with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    a = operand(a)
    if axis is None:
        return a.flatten(), 0
    return a, np.lib.array_utils.normalize_axis_index(axis, a.ndim)


def _along(a: Array, axis: int, taken: slice) -> Array:
    return a[(slice(None),) * axis + (taken,)]


def packed(a: Array, axis: int = 0) -> Array:
    """The same array, with its selected elements at the front of `axis`."""
    whole, masks = whole_of(a), masks_of(a)
    if (mask := masks[axis]) is None:
        return a
    masks[axis] = prefix(length_of(mask), mask.size)
    return selected(take_along(whole, axis, positions(mask)), masks)


@rule("numpy", "cumsum nancumsum cumprod nancumprod")
def running(function: Function, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    a, axis = _with_axis(a, axis)
    whole = filled(a, 1 if function.__name__.endswith("prod") else 0)
    return selected(function(whole, axis, dtype), masks_of(a))


@rule("numpy", "diff")
def diff(
    _: Function,
    a: Any,
    n: int = 1,
    axis: int = -1,
    prepend: Any = None,
    append: Any = None,
) -> Any:
    a, axis = _with_axis(a, axis)
    parts = [operand(x) for x in (prepend, a, append) if x is not None]
    if n < 1 or (a.ndim > 1 and not all(x.ndim for x in parts)):
        return NotImplemented
    a = packed(call_numpy(np.concatenate, list(map(np.atleast_1d, parts)), axis), axis)
    whole, masks = np.diff(whole_of(a), n, axis), masks_of(a)
    if (mask := masks[axis]) is not None:
        masks[axis] = prefix(length_of(mask) - n, whole.shape[axis])
    return selected(whole, masks)


@rule("numpy", "trapezoid")
def trapezoid(_: Function, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, axis = _with_axis(y, axis)
    if x is not None:
        x = operand(x)
        if x.ndim not in (1, y.ndim):
            return NotImplemented
        dx = np.diff(x, axis=axis if x.ndim > 1 else 0)
        dx = dx[(..., *[None] * (y.ndim - 1 - axis))] if x.ndim == 1 else dx
    y = packed(y, axis)
    whole, masks = whole_of(y), masks_of(y)
    heights = _along(whole, axis, slice(1, None)) + _along(whole, axis, slice(-1))
    if (mask := masks[axis]) is not None:
        masks[axis] = prefix(length_of(mask) - 1, mask.size - 1)
    return np.sum(dx * selected(heights, masks) / 2.0, axis)


def _sorts_last(dtype: np.dtype[Any]) -> Any:
    if number_kind(dtype) in "fc":
        return complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
    return extreme(dtype, largest=True)


@rule("numpy", "sort argsort")
def sort(
    function: Function, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Array:
    a, axis = _with_axis(a, axis)
    whole, masks = whole_of(a), masks_of(a)
    if (mask := masks[axis]) is None:
        return selected(function(whole, axis), masks)
    if function is np.sort:
        whole = np.sort(filled(a, _sorts_last(a.dtype)), axis)
    else:
        own = all_of([mask if k == axis else None for k in range(a.ndim)])
        order = np.lexsort((whole, np.broadcast_to(~own, whole.shape)), axis)
        whole = take_along(ranks(mask), 0, order)
    masks[axis] = prefix(length_of(mask), mask.size)
    return selected(whole, masks)


@rule("numpy.ndarray", "sort")
def sort_in_place(_: Function, a: Array, /, *args: Any, **kwargs: Any) -> None:
    a[...] = np.sort(a, *args, **kwargs)


@rule("numpy", "searchsorted")
def searchsorted(function: Function, a: Any, v: Any, side: str = "left") -> Any:
    a = operand(a)
    found = looked_up(function, filled(packed(a), _sorts_last(a.dtype)), v, side)
    return np.minimum(found, a.shape[0])


@rule("numpy", "isin")
def isin(
    _: Function, element: Any, test_elements: Any, *, invert: Any = False
) -> Array:
    matches = operand(element)[..., None] == operand(test_elements).flatten()
    return np.any(matches, -1) ^ bool(invert)


@rule("numpy", "interp")
def interp(
    function: Function, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None
) -> Any:
    xp, fp = operand(xp), operand(fp)
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("xp and fp must be vectors")
    (xp, fp), _ = align([xp, fp], [[0], [0]])
    if not isinstance(xp, Selection):
        return looked_up(function, x, xp, fp, left, right)
    x, (mask,) = operand(x), distinct_masks([xp])
    has_no_points = (length_of(mask) == 0) & (x.size > 0)
    fail_if(has_no_points, ValueError, "array of sample points is empty")
    last = take_along(positions(mask), 0, length_of(mask) - 1)
    end, height = (as_array(take_along(whole_of(v), 0, last)) for v in (xp, fp))
    # Past the last point, the line goes on level to infinity.
    knots = filled(packed(xp).astype(np.float64), np.inf)
    y = looked_up(function, x, knots, filled(packed(fp), height), left)
    return y if right is None else np.where(x > end, astype(right, y.dtype), y)[()]


@rule("numpy", "roll")
def roll(_: Function, a: Any, shift: Any, axis: Any = None) -> Any:
    a = operand(a)
    if np.ndim(shift) or np.ndim(axis) or (axis is None and a.ndim > 1):
        return NotImplemented
    a, axis = _with_axis(a, axis)
    whole, masks = whole_of(a), masks_of(a)
    if (mask := masks[axis]) is None:
        return selected(np.roll(whole, shift, axis), masks)
    sources = (ranks(mask) - shift) % np.maximum(length_of(mask), 1)
    sources = take_along(positions(mask), 0, sources)
    return selected(take_along(whole, axis, sources), masks)


@rule("numpy", "unwrap")
def unwrap(function: Function, p: Any, /, *, axis: int = -1, **options: Any) -> Array:
    """No element depends on those after it."""
    p = packed(*_with_axis(p, axis))
    return selected(function(filled(p, 0), axis=axis, **options), masks_of(p))


@rule("numpy", "partition argpartition")
def partition(function: Function, a: Any, kth: Any, axis: Any = -1) -> Array:
    a, axis = _with_axis(a, axis)
    kth, length = as_array(kth), a.shape[axis]
    is_outside = ((kth >= length) | (kth < -length)) & (a.size > 0)
    fail_if(is_outside, ValueError, "kth out of bounds")
    return sort(np.sort if function is np.partition else np.argsort, a, axis)
