"""Copying, rearranging and joining selections."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from batchify._library.masks.aligning import align, broadcast, operand
from batchify._library.masks.rules import delegate, instead_of_a_view, rule
from batchify._library.numpy.define import Array, axes_of
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    all_of,
    length_of,
    masks_of,
    selected,
    whole_of,
)
from batchify._tracing import (
    BatchedMatrix,
    Function,
    call_numpy,
    contents_of,
    fail_if,
    known_value,
    map_matrices,
    may_alias,
    value_of,
    wrap,
)
from batchify._tracing.views import Reshape

rule("numpy.ndarray", "reshape transpose ravel swapaxes squeeze take")(delegate)
rule("numpy.ndarray", "diagonal compress repeat")(delegate)


@rule("numpy", "shape ndim size")
def measure(function: Function, a: Any, axis: Any = None) -> Any:
    a = operand(a)
    return getattr(a, function.__name__) if axis is None else a.shape[axis]


@rule("numpy", "result_type iscomplexobj isrealobj can_cast common_type")
def about_the_dtype(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    args = map_matrices(lambda x: getattr(x, "_whole", x), args)
    return call_numpy(function, *args, **kwargs)


@rule("numpy", "array asarray asanyarray ascontiguousarray copy")
@rule("numpy", "zeros_like ones_like empty_like full_like")
def same_shape(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = (*args, *kwargs.values())
    has_array = any(np.ndim(x) for x in options if isinstance(x, BatchedMatrix | list))
    if has_array or "shape" in kwargs or kwargs.get("ndmin"):
        return NotImplemented
    a = operand(a)
    whole = call_numpy(function, whole_of(a), *args, **kwargs)
    if function is np.ascontiguousarray and not _is_contiguous(whole_of(a)):
        return instead_of_a_view(function, selected(whole.copy(), masks_of(a)), a)
    return a if whole is whole_of(a) else selected(whole, masks_of(a))


@rule("numpy", "transpose matrix_transpose linalg.matrix_transpose swapaxes moveaxis")
@rule("numpy", "expand_dims atleast_1d atleast_2d atleast_3d")
def rearranged(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.__name__.startswith("atleast") and args:
        return tuple(call_numpy(function, x) for x in (a, *args))
    # On an array whose axis k has k + 2 elements, NumPy shows where each axis goes.
    a = operand(a)
    probe = np.broadcast_to(False, range(2, a.ndim + 2))
    lengths = function(probe, *map_matrices(known_value, args), **kwargs).shape
    whole, masks = call_numpy(function, whole_of(a), *args, **kwargs), masks_of(a)
    return selected(whole, [masks[n - 2] if n > 1 else None for n in lengths])


@rule("numpy", "flip")
def flip(_: Function, m: Any, axis: Any = None) -> Array:
    m = operand(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@rule("numpy", "ravel ndarray.flatten")
def ravel(function: Function, a: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        return NotImplemented
    x = operand(a) if order == "C" else operand(a).T
    whole, masks = whole_of(x), masks_of(x)
    mask = masks[0] if x.ndim == 1 else _flat_mask(masks, whole.shape)
    if function is np.ravel and _is_contiguous(whole):
        return selected(whole.ravel(), [mask])
    copy = selected(whole.flatten(), [mask])
    return instead_of_a_view(function, copy, x) if function is np.ravel else copy


def _is_contiguous(whole: Array) -> bool:
    """Whether the selection is for all items. A slice or a column is for some."""
    view = whole._view
    return view.buffer.layout is None and all(type(x) is Reshape for x in view.steps)


def _flat_mask(masks: list[Mask], bounds: Any) -> Mask:
    varying = [mask for mask in masks if mask is not None]
    if len(varying) == 1 and varying[0].size == math.prod(bounds):
        return varying[0]
    return value_of(np.broadcast_to(all_of(masks), bounds).ravel())


@rule("numpy", "reshape")
def reshape(_: Function, a: Any, shape: Any) -> Any:
    """Where one axis varies, and the sizes before and after it keep their products."""
    a = operand(a)
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
    known = list(map(known_value, sizes))
    free = [i for i, n in enumerate(known) if n is None or n < 0]
    if len(free) != 1 or not whole_of(a).size:
        return NotImplemented
    before, after = known[: free[0]], known[free[0] + 1 :]
    is_vector = sum(n != 1 for n in whole_of(a).shape) <= 1
    if math.prod(before) == math.prod(after) == 1 and not is_vector:
        a = a.ravel()
    whole, masks = whole_of(a), masks_of(a)
    axis, *others = (k for k, mask in enumerate(masks) if mask is not None)
    around = math.prod(whole.shape[:axis]), math.prod(whole.shape[axis + 1 :])
    if others or around != (math.prod(before), math.prod(after)):
        return NotImplemented
    if known[free[0]] is None:
        size, length = sizes[free[0]], length_of(masks[axis])
        if contents_of(size) is not contents_of(length):
            fail_if((size != length) & (size >= 0), ValueError, "cannot reshape array")
    whole = whole.reshape(*before, whole.shape[axis], *after)
    if not may_alias(whole, a):
        instead_of_a_view(np.reshape, whole, a)
    return selected(whole, [None] * len(before) + [masks[axis]] + [None] * len(after))


@rule("numpy", "broadcast_arrays")
def broadcast_arrays(_: Function, /, *args: Any) -> Any:
    arrays, masks = broadcast(list(map(operand, args)))
    wholes = call_numpy(np.broadcast_arrays, *map(whole_of, arrays))
    return tuple(selected(whole, masks) for whole in wholes)


@rule("numpy", "concatenate")
def concatenate(_: Function, arrays: Any, /, axis: Any = 0, **options: Any) -> Any:
    if options.get("out") is not None or isinstance(arrays, Selection):
        return NotImplemented
    arrays = list(map(operand, arrays))
    if axis is None:
        arrays, axis = [x.flatten() for x in arrays], 0
    if len({x.ndim for x in arrays}) > 1:
        raise ValueError("all the input arrays must have same number of dimensions")
    axis = normalize_axis_index(known_value(axis), arrays[0].ndim)
    labels = [
        [(k, i) if k == axis else k for k in range(x.ndim)]
        for i, x in enumerate(arrays)
    ]
    arrays, common = align(arrays, labels)
    masks = [common[k] for k in range(arrays[0].ndim)]
    wholes = list(map(whole_of, arrays))
    parts = [common[axis, i] for i in range(len(arrays))]
    if any(parts):
        flags = [
            np.ones(whole.shape[axis], bool) if mask is None else wrap(mask)
            for whole, mask in zip(wholes, parts, strict=True)
        ]
        masks[axis] = value_of(call_numpy(np.concatenate, flags))
    return selected(call_numpy(np.concatenate, wholes, axis, **options), masks)


@rule("numpy", "stack")
def stack(function: Function, arrays: Any, axis: int = 0, **options: Any) -> Any:
    if isinstance(arrays, Selection):
        return NotImplemented
    arrays = [np.expand_dims(operand(x), axis) for x in arrays]
    return concatenate(function, arrays, axis, **options)


@rule("numpy", "hstack vstack column_stack")
def stacked(function: Function, tup: Any, **options: Any) -> Any:
    if isinstance(tup, Selection):
        return NotImplemented
    arrays = [np.atleast_1d(operand(x)) for x in tup]
    if function is np.hstack:
        return concatenate(function, arrays, int(arrays[0].ndim > 1), **options)
    axis = int(function is np.column_stack)
    arrays = [x if x.ndim > 1 else np.expand_dims(x, axis) for x in arrays]
    return concatenate(function, arrays, axis, **options)


@rule("numpy", "append")
def append(function: Function, arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate(function, [arr, values], axis)


@rule("numpy", "block")
def block(function: Function, arrays: Any) -> Any:
    """Of vectors or of matrices."""
    if not isinstance(arrays, list) or not arrays:
        return NotImplemented
    rows = arrays if isinstance(arrays[0], list) else [arrays]
    pieces = [piece for row in rows for piece in row]
    if any(isinstance(x, list) or operand(x).ndim > 2 for x in pieces):
        return NotImplemented
    is_flat = rows is not arrays and all(operand(x).ndim < 2 for x in pieces)
    widen = np.atleast_1d if is_flat else np.atleast_2d
    joined = [
        concatenate(function, [widen(operand(x)) for x in row], -1) for row in rows
    ]
    return concatenate(function, joined, 0)


@rule("numpy", "vander")
def vander(function: Function, x: Any, N: Any = None, increasing: bool = False) -> Any:
    if N is None:
        return NotImplemented
    x = operand(x)
    return selected(function(whole_of(x), N, increasing), [*masks_of(x), None])


@rule("numpy", "squeeze")
def squeeze(_: Function, a: Any, axis: Any) -> Any:
    masks = masks_of(a := operand(a))
    if axis is None or any(masks[k] for k in axes_of(axis, a.ndim)):
        return NotImplemented
    kept = [mask for k, mask in enumerate(masks) if k not in axes_of(axis, a.ndim)]
    return selected(np.squeeze(whole_of(a), axis), kept)


@rule("numpy", "tile")
def tile(function: Function, A: Any, reps: Any) -> Any:
    reps = np.atleast_1d(known_value(reps)).tolist()
    if not all(type(n) is int and n > 0 for n in reps):
        return NotImplemented
    a = operand(A)
    a = a[(None,) * (len(reps) - a.ndim)]
    for axis in range(-len(reps), 0):
        a = concatenate(function, [a] * reps[axis], axis)
    return a
