"""Functions that make a selection from plain arrays and counts.

``np.eye(ok.sum())`` gets the mask `ok` itself, so that it lines up with ``z[ok]``.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from batchify._ir import Value
from batchify._library.masks.aligning import conform, move_axis, operand
from batchify._library.masks.rules import F, forward, rule
from batchify._library.numpy import joining
from batchify._library.numpy.define import Array, as_array, astype
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    all_of,
    length_of,
    masks_of,
    may_vary,
    prefix,
    ranks,
    selected,
    whole_of,
)
from batchify._tracing import (
    BatchedMatrix,
    Function,
    call_concretely,
    call_numpy,
    current_trace,
    data,
    fail_if,
    implements,
    known_value,
    lookup,
    map_matrices,
    matrices_in,
    name_of,
    refuse,
    refuse_argument,
    static_value,
    value_of,
    wrap,
)
from batchify._tracing.advice import rewrite_for

_LARGEST_BOUND = 1 << 14  # More is no count of elements, but the range of a dtype.


def _varies(*objects: Any) -> bool:
    found = matrices_in(objects)
    return any(isinstance(x, Selection) or known_value(x) is None for x in found)


def _if_it_varies(function: Function) -> Callable[[F], F]:
    """Register a definition. On values that all items share, NumPy itself answers."""

    def register(definition: F) -> F:
        @wraps(definition)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _varies(args, *kwargs.values()):
                return definition(*args, **kwargs)
            return call_concretely(function, *args, **kwargs)

        implements(function)(call)
        return definition

    return register


def _axis_of(function: Function, count: Any) -> tuple[Mask, int]:
    """The mask and the bound of an axis with `count` elements."""
    if not _varies(count):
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


def _uniform(function: Function, /, shape: Any, *args: Any, **kwargs: Any) -> Array:
    masks, bounds = _axes_of(function, shape)
    kwargs.pop("like", None)
    args = static_value(args, f"an argument of {name_of(function)}")
    return selected(call_numpy(function, bounds, *args, **kwargs), masks)


for _function in (np.zeros, np.ones, np.empty):
    implements(_function)(partial(_uniform, _function))

_plain_full, _plain_linspace = lookup(np.full), lookup(np.linspace)


@implements(np.full)
def full(shape: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Array:
    assert _plain_full is not None
    if not _varies(shape):
        return _plain_full(shape, fill_value, *args, **kwargs)
    masks, bounds = _axes_of(np.full, shape)
    if (array := operand(fill_value)).ndim:
        fill_value = conform(array, masks, bounds, broadcasts=True)
    return selected(call_numpy(np.full, bounds, fill_value, *args, **kwargs), masks)


@_if_it_varies(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    masks, bounds = _axes_of(np.eye, (N, N if M is None else M))
    if masks[0] is masks[1] and not _varies(k) and (not k or not masks[0]):
        return selected(call_numpy(np.eye, *bounds, known_value(k), dtype), masks)
    rows, columns = map(_numbers, masks, bounds)
    return selected(astype(rows[:, None] + k == columns, dtype), masks)


@_if_it_varies(np.identity)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype or float)


def _numbers(mask: Mask, bound: int) -> Array:
    return wrap(np.arange(bound)) if mask is None else ranks(mask)


@_if_it_varies(np.arange)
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
    return selected(astype(_numbers(mask, bound) + start, dtype).copy(), [mask])


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, *args: Any, **kwargs: Any) -> Any:
    assert _plain_linspace is not None
    has_options = args or kwargs.keys() - {"endpoint"}
    if not _varies(num) or has_options or np.ndim(start) or np.ndim(stop):
        return _plain_linspace(start, stop, num, *args, **kwargs)
    mask, bound = _axis_of(np.linspace, num)
    dtype = call_numpy(np.linspace, start, stop, 2).dtype
    start, stop, numbers = (
        astype(start, dtype),
        astype(stop, dtype),
        _numbers(mask, bound),
    )
    intervals = np.maximum(num - bool(kwargs.get("endpoint", True)), 1)
    points = (
        astype(numbers, dtype) * ((stop - start) / astype(intervals, dtype)) + start
    )
    return selected(np.where(numbers == intervals, stop, points), [mask])


@rule("numpy", "nonzero ndarray.nonzero")
def _nonzero(_: Function, a: Any) -> tuple[Array, ...]:
    return nonzero(a)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    a = operand(a)
    flags, masks = astype(whole_of(a), bool), masks_of(a)
    if not flags.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if not any(masks) and known_value(flags) is not None:
        return tuple(call_concretely(np.nonzero, flags))
    mask = value_of((flags & all_of(masks) if any(masks) else flags).ravel())
    grids = np.meshgrid(*map(_numbers, masks, flags.shape), indexing="ij")
    return tuple(selected(grid.flatten(), [mask]) for grid in grids)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    return nonzero(operand(a).ravel())[0]


@_if_it_varies(np.argwhere)
def argwhere(a: Any) -> Array:
    a = operand(a)
    return np.stack(nonzero(a), axis=1) if a.ndim else argwhere(a[None])[:, :0]


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    indices = []
    for axis, x in enumerate(map(operand, args)):
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if x.dtype == bool:
            x = operand(flatnonzero(x))
        elif not whole_of(x).size:
            x = astype(x, np.intp)
        indices.append(
            x[tuple(slice(None) if k == axis else None for k in range(len(args)))]
        )
    return tuple(indices)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Array:
    if (condition := operand(condition)).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    options = {} if out is None else {"out": out}
    return call_numpy(np.take, a, flatnonzero(condition), axis, **options)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    return compress(operand(condition).ravel(), arr)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    arr = operand(arr)
    is_single = isinstance(obj, BatchedMatrix) and not obj._is_ragged and obj.size == 1
    is_plain = not isinstance(arr, Selection)
    if is_plain and ((is_single and obj.dtype != bool) or not _varies(obj)):
        return joining.delete(arr, obj, axis)
    if axis is None:
        arr, axis = arr.ravel(), 0
    axis = normalize_axis_index(
        static_value(axis, "the axis of numpy.delete"), arr.ndim
    )
    mask, bound = masks_of(arr)[axis], whole_of(arr).shape[axis]
    if not isinstance(obj, slice) and (obj := operand(obj)).dtype == bool:
        if obj.ndim != 1:
            raise ValueError("boolean array argument obj to delete must be a vector")
        kept = ~move_axis(obj, 0, mask, bound, broadcasts=False)
    else:
        kept = selected(np.ones(bound, bool), [mask])
        kept[obj] = False
    return arr[(slice(None),) * axis + (kept,)]


@_if_it_varies(np.unique)
def unique(ar: Any, *, return_counts: bool = False) -> Any:
    ordered = np.sort(operand(ar).ravel())
    whole, masks = whole_of(ordered), masks_of(ordered)
    # NaNs sort last and count as one.
    is_new = (whole[1:] != whole[:-1]) & (whole[:-1] == whole[:-1])
    first = call_numpy(np.concatenate, [np.ones(min(len(whole), 1), bool), is_new])
    starts = flatnonzero(selected(first, masks))
    if not return_counts:
        return ordered[starts]
    return ordered[starts], np.diff(starts, append=length_of(masks[0], len(whole)))


@_if_it_varies(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Array:
    """Of a vector."""
    x, trim = operand(filt), trim.lower()
    if x.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        refuse_argument(np.trim_zeros, f"{x.ndim} axes and trim={trim!r}")
    is_set = x != 0
    start = np.sum(np.cumsum(is_set) == 0) if "f" in trim else None
    stop = np.sum(np.cumsum(is_set[::-1]) > 0) if "b" in trim else None
    return x[start:stop]


rule("numpy", "full flatnonzero argwhere ix_ compress extract delete")(forward)
rule("numpy", "unique trim_zeros")(forward)
