"""Functions that find positions or values, and so make a selection."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from batchify._library.masks.aligning import move_axis, operand
from batchify._library.masks.rules import delegate, if_it_varies, rule, varies
from batchify._library.numpy import joining
from batchify._library.numpy.define import Array, astype
from batchify._library.numpy.selection import (
    Selection,
    all_of,
    length_of,
    masks_of,
    numbers_under,
    selected,
    whole_of,
)
from batchify._tracing import (
    BatchedMatrix,
    Function,
    call_concretely,
    call_numpy,
    fail_if,
    implements,
    known_value,
    refuse_argument,
    static_value,
    value_of,
)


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
    mask = value_of((flags & all_of(masks) if any(masks) else flags).flatten())
    grids = np.meshgrid(*map(numbers_under, masks, flags.shape), indexing="ij")
    return tuple(selected(grid.flatten(), [mask]) for grid in grids)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    return nonzero(operand(a).flatten())[0]


@if_it_varies(np.argwhere)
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
    return compress(operand(condition).flatten(), arr)


@rule("numpy", "place")
def place(_: Function, arr: Any, mask: Any, vals: Any) -> Any:
    if isinstance(arr, Selection) or isinstance(mask, Selection):
        return NotImplemented
    flags, vals = astype(operand(mask), bool).flatten(), vals.flatten()
    count = length_of(masks_of(vals)[0], whole_of(vals).size)
    fail_if(
        flags.any() & (count == 0), ValueError, "Cannot insert from an empty array!"
    )
    # The extra element is for the items that have nothing to place.
    turns = (np.cumsum(flags) - 1) % np.maximum(count, 1)
    values = call_numpy(np.append, vals, np.zeros(1, vals.dtype))[turns]
    return call_numpy(np.putmask, arr, flags, values)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    arr = operand(arr)
    is_single = isinstance(obj, BatchedMatrix) and not obj._is_ragged and obj.size == 1
    is_plain = not isinstance(arr, Selection)
    if is_plain and ((is_single and obj.dtype != bool) or not varies(obj)):
        return joining.delete(arr, obj, axis)
    if axis is None:
        arr, axis = arr.flatten(), 0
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


@if_it_varies(np.unique)
def unique(ar: Any, *, return_counts: bool = False) -> Any:
    ordered = np.sort(operand(ar).flatten())
    whole, masks = whole_of(ordered), masks_of(ordered)
    # NaNs sort last and count as one.
    is_new = (whole[1:] != whole[:-1]) & (whole[:-1] == whole[:-1])
    first = call_numpy(np.concatenate, [np.ones(min(len(whole), 1), bool), is_new])
    starts = flatnonzero(selected(first, masks))
    if not return_counts:
        return ordered[starts]
    return ordered[starts], np.diff(starts, append=length_of(masks[0], len(whole)))


@if_it_varies(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Array:
    """Of a vector."""
    x, trim = operand(filt), trim.lower()
    if x.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        refuse_argument(np.trim_zeros, f"{x.ndim} axes and trim={trim!r}")
    is_set = x != 0
    start = np.sum(np.cumsum(is_set) == 0) if "f" in trim else None
    stop = np.sum(np.cumsum(is_set[::-1]) > 0) if "b" in trim else None
    return x[start:stop]


rule("numpy", "flatnonzero argwhere ix_ compress extract delete")(delegate)


@if_it_varies(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(call_numpy(np.concatenate, [ar1, ar2], None))


@if_it_varies(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    values = operand(call_numpy(np.unique, ar1))
    found = values[call_numpy(np.isin, values, ar2)]
    return found.astype(np.result_type(values.dtype, operand(ar2).dtype))


@if_it_varies(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    values = operand(ar1 if assume_unique else call_numpy(np.unique, ar1)).flatten()
    return values[~call_numpy(np.isin, values, ar2)]


rule("numpy", "unique union1d intersect1d setdiff1d trim_zeros")(delegate)
