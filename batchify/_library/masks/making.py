"""Functions that make a selection from plain arrays and counts.

``np.eye(ok.sum())`` gets the mask `ok` itself, so that it lines up with ``z[ok]``.
"""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from batchify._ir import Value
from batchify._library.masks.aligning import conform, operand
from batchify._library.masks.rules import delegate, if_it_varies, rule, varies
from batchify._library.numpy.define import Array, as_array, astype
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    may_vary,
    numbers_under,
    prefix,
    selected,
)
from batchify._tracing import (
    Function,
    call_numpy,
    current_trace,
    data,
    fail_if,
    implements,
    known_value,
    lookup,
    map_matrices,
    name_of,
    refuse,
    static_value,
    value_of,
)
from batchify._tracing.advice import rewrite_for

_LARGEST_BOUND = 1 << 14  # More is no count of elements, but the range of a dtype.


def _axis_of(function: Function, count: Any) -> tuple[Mask, int]:
    """The mask and the bound of an axis with `count` elements."""
    if not varies(count):
        return None, map_matrices(known_value, count)
    if count.ndim or count.dtype.kind not in "iu":
        _refuse_shape(function)
    if mask := _counted_by(value_of(count)):
        if may_vary(count):
            return mask, mask.size
    else:
        low, high = current_trace().ranges.bounds(value_of(count))
        if high <= _LARGEST_BOUND and may_vary(count):
            if low < 0:
                fail_if(count < 0, ValueError, "negative dimensions are not allowed")
            return prefix(count, max(int(high), 0)), max(int(high), 0)
    _refuse_shape(function)


def _refuse_shape(function: Function) -> NoReturn:
    cause, fix = rewrite_for(name_of(function))
    refuse(cause.format(name=name_of(function)), fix)


def _counted_by(count: Value) -> Mask:
    """The mask of which `count` is the sum, if it is one."""
    total = count.made_by("reduce")
    if not total or total.attrs["kind"] != "sum":
        return None
    ones = total.inputs[0].made_by("cast")
    if not ones or ones.inputs[0].dtype != bool:
        return None
    return data.to_value(data.reshape(ones.inputs[0], (ones.inputs[0].size,)))


def _axes_of(function: Function, shape: Any) -> tuple[list[Mask], tuple[int, ...]]:
    is_sequence = isinstance(shape, tuple | list) or as_array(shape).ndim
    axes = [_axis_of(function, n) for n in (shape if is_sequence else [shape])]
    return [mask for mask, _ in axes], tuple(bound for _, bound in axes)


def _constant(function: Function, /, shape: Any, *args: Any, **kwargs: Any) -> Array:
    masks, bounds = _axes_of(function, shape)
    kwargs.pop("like", None)
    args = static_value(args, f"an argument of {name_of(function)}")
    return selected(call_numpy(function, bounds, *args, **kwargs), masks)


for _function in (np.zeros, np.ones, np.empty):
    implements(_function)(partial(_constant, _function))

_plain_full, _plain_linspace = lookup(np.full), lookup(np.linspace)


@implements(np.full)
def full(shape: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Array:
    assert _plain_full is not None
    if not varies(shape):
        return _plain_full(shape, fill_value, *args, **kwargs)
    masks, bounds = _axes_of(np.full, shape)
    if (array := operand(fill_value)).ndim:
        fill_value = conform(array, masks, bounds, broadcasts=True)
    return selected(call_numpy(np.full, bounds, fill_value, *args, **kwargs), masks)


@if_it_varies(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    masks, bounds = _axes_of(np.eye, (N, N if M is None else M))
    if masks[0] is masks[1] and not varies(k) and (not k or not masks[0]):
        return selected(call_numpy(np.eye, *bounds, known_value(k), dtype), masks)
    rows, columns = map(numbers_under, masks, bounds)
    return selected(astype(rows[:, None] + k == columns, dtype), masks)


@if_it_varies(np.identity)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype or float)


@if_it_varies(np.arange)
def arange(*args: Any, **kwargs: Any) -> Array:
    """Where the length differs between items, only of integers in steps of 1."""
    dtype = kwargs.pop("dtype", None) or np.int64
    if kwargs or len(args) > 2 or any(as_array(x).dtype.kind not in "iu" for x in args):
        _refuse_shape(np.arange)
    start, stop = (0, *args)[-2:]
    count = stop if len(args) == 1 else astype(stop, int)[()] - astype(start, int)[()]
    if current_trace().ranges.bounds(value_of(count)).low < 0:
        count = np.maximum(count, 0)
    mask, bound = _axis_of(np.arange, count)
    return selected(astype(numbers_under(mask, bound) + start, dtype).copy(), [mask])


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, *args: Any, **kwargs: Any) -> Any:
    assert _plain_linspace is not None
    has_options = args or kwargs.keys() - {"endpoint"}
    if not varies(num) or has_options or np.ndim(start) or np.ndim(stop):
        return _plain_linspace(start, stop, num, *args, **kwargs)
    mask, bound = _axis_of(np.linspace, num)
    dtype = call_numpy(np.linspace, start, stop, 2).dtype
    start, stop = astype(start, dtype), astype(stop, dtype)
    numbers = numbers_under(mask, bound)
    intervals = np.maximum(num - bool(kwargs.get("endpoint", True)), 1)
    spacing = (stop - start) / astype(intervals, dtype)
    points = astype(numbers, dtype) * spacing + start
    return selected(np.where(numbers == intervals, stop, points), [mask])


@if_it_varies(np.diag_indices)
def diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


@if_it_varies(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    masks, bounds = _axes_of(np.tri, (N, N if M is None else M))
    rows, columns = map(numbers_under, masks, bounds)
    return selected(astype(rows[:, None] + k >= columns, dtype), masks)


@if_it_varies(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
    return tuple(np.nonzero(tri(n, m, k, bool)))


@if_it_varies(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
    return tuple(np.nonzero(~tri(n, m, k - 1, bool)))


@rule("numpy", "diag_indices_from")
def diag_indices_from(_: Function, arr: Array) -> Any:
    if arr.ndim != 2:
        return NotImplemented
    fail_if(arr.shape[0] != arr.shape[1], ValueError, "the array must be square")
    return call_numpy(np.diag_indices, arr.shape[0])


_plain_broadcast_to = lookup(np.broadcast_to)


@implements(np.broadcast_to, views=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    assert _plain_broadcast_to is not None
    if not varies(shape) and not isinstance(array, Selection):
        return _plain_broadcast_to(array, shape, subok)
    masks, bounds = _axes_of(np.broadcast_to, shape)
    if (array := operand(array)).ndim > len(masks):
        raise ValueError("input operand has more dimensions than the shape")
    whole = conform(array, masks, bounds, broadcasts=True)
    return selected(np.broadcast_to(whole, bounds), masks)


rule("numpy", "full broadcast_to")(delegate)
