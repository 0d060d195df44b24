"""Choosing, taking and putting elements by condition or position."""

import math
from typing import Any

import numpy as np

from batchify._ir import BOOL, Shape
from batchify._library.numpy.define import (
    Array,
    as_array,
    astype,
    defines,
    result_layout,
    store,
)
from batchify._library.numpy.keys import checked_index
from batchify._library.numpy.shapes import diagonal_view, moveaxis, reshaped
from batchify._tracing import (
    as_matrix,
    call_numpy,
    contents_of,
    data,
    fail_if,
    implements,
    stand_in,
    view_of,
    wrap,
)
from batchify._tracing.views import Reshape


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Array:
    if not choices:
        return call_numpy(np.nonzero, condition)
    inputs = [as_matrix(x) for x in (condition, *choices)]
    with np.errstate(all="ignore"):
        model = np.where(*map(stand_in, inputs))
    flag, yes, no = (
        data.broadcast(data.cast(x._read(), dtype), model.shape)
        for x, dtype in zip(inputs, [BOOL, *[model.dtype] * 2], strict=True)
    )
    if isinstance(flag, np.ndarray) and (flag.all() or not flag.any()):
        chosen = yes if flag.all() else no
    else:
        chosen = data.select(flag, yes, no)
    return wrap(chosen, "array", layout=result_layout(inputs))


@defines(np.select, arrays="*condlist", operands="*choicelist default")
def select(
    result: Array, condlist: list[Array], choicelist: list[Array], default: Array = 0
) -> Array:
    chosen = np.broadcast_to(astype(default, result.dtype), result.shape)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        chosen = np.where(condition, choice, chosen)
    return chosen


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Array:
    """The functions must work element by element."""
    x, conditions = as_array(x), astype(condlist, bool)
    masks = [conditions] if conditions.ndim <= min(x.ndim, 1) else list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(as_matrix(masks), axis=0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"with {len(masks)} condition(s), as many functions are expected"
        )
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return result


def _positions(indices: Array, length: int, mode: str, axis: int = 0) -> Array:
    if mode == "raise":
        return checked_index(astype(indices, np.int64), length, axis)
    indices = astype(indices, np.int64)
    return indices % length if mode == "wrap" else indices  # A gather clips.


@defines(np.take, arrays="a indices")
def take(
    a: Array, indices: Array, axis: int | None = None, mode: str = "raise"
) -> Array:
    if axis is None or not a.ndim:
        a, axis = a.ravel(), 0
    axis %= a.ndim
    rows = contents_of(_positions(indices, a.shape[axis], mode, axis))
    taken = wrap(data.gather(contents_of(moveaxis(a, axis, 0)), rows))
    return moveaxis(taken, range(rows.ndim), range(axis, axis + rows.ndim))


def _along_axis_key(shape: Shape, indices: Array, axis: int) -> tuple[Any, ...]:
    key: list[Any] = list(np.indices(shape, sparse=True))
    key[axis] = indices
    return tuple(key)


@defines(np.take_along_axis, arrays="arr indices")
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    if axis is None:
        return arr.ravel()[indices]
    return arr[_along_axis_key(arr.shape, indices, axis)]


@defines(np.put_along_axis, arrays="arr indices", weak="values")
def put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:
        reshaped(arr, (arr.size,))[indices] = values
    else:
        arr[_along_axis_key(arr.shape, indices, axis)] = values


@defines(np.choose, arrays="a", operands="*choices")
def choose(result: Array, a: Array, choices: list[Array], mode: str = "raise") -> Array:
    a = astype(a, np.int64)
    if mode == "raise":
        fail_if(
            (a < 0) | (a >= len(choices)), ValueError, "invalid entry in choice array"
        )
    elif mode == "wrap":
        a = a % len(choices)
    chosen = np.broadcast_to(choices[0], np.shape(result))
    for position, choice in enumerate(choices[1:], 1):
        chosen = np.where(a >= position, choice, chosen)
    return chosen


@defines(np.put, arrays="a ind v")
def put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    if v.size:
        rows = contents_of(_positions(ind, a.size, mode))
        values = contents_of(astype(np.resize(v, ind.shape), a.dtype))
        view_of(a, (a.size,), Reshape((a.size,)))._view.write(values, rows)


@defines(np.putmask, arrays="a mask values")
def putmask(a: Array, mask: Array, values: Array) -> None:
    if values.size:
        repeated = astype(np.resize(values, a.shape), a.dtype)
        store(a, np.where(mask.reshape(a.shape), repeated, a))


@defines(np.place, arrays="arr mask", nested="vals")
def place(arr: Array, mask: Array, vals: Any) -> None:
    mask, vals = astype(mask, bool).ravel(), astype(vals, arr.dtype)
    values = np.take(vals, np.cumsum(mask) - 1, mode="wrap")
    putmask(arr, mask, values)


@defines(np.copyto, arrays="dst src where")
def copyto(
    dst: Array, src: Array, casting: str = "same_kind", where: Array = True
) -> None:
    src = reshaped(src, src.shape[max(src.ndim - dst.ndim, 0) :])
    store(dst, np.where(where, astype(src, dst.dtype), dst))


@defines(np.fill_diagonal, arrays="a val")
def fill_diagonal(a: Array, val: Array) -> None:
    while a.ndim > 1:
        a = diagonal_view(a, 0, 0, 1, writeable=True)
    if val.size:
        store(a, np.resize(val, a.shape))


@defines(np.unravel_index, arrays="indices")
def unravel_index(indices: Array, shape: Any, order: str = "C") -> list[Array]:
    shape = np.atleast_1d(shape).tolist()
    outside = (indices < 0) | (indices >= math.prod(shape))
    fail_if(outside, ValueError, "index is out of bounds for an array of that size")
    strides = np.empty(shape, np.uint8, order).strides  # type: ignore[call-overload]
    indices = astype(indices, np.int64)
    return [indices // stride % n for stride, n in zip(strides, shape, strict=True)]


@defines(np.ravel_multi_index, arrays="*multi_index")
def ravel_multi_index(multi_index: list[Array], dims: Any, order: str = "C") -> Array:
    pairs = list(zip(multi_index, np.atleast_1d(dims).tolist(), strict=True))
    total = np.int64(0)
    for index, length in pairs if order == "C" else pairs[::-1]:
        fail_if(
            (index < 0) | (index >= length),
            ValueError,
            "invalid entry in coordinates array",
        )
        total = total * length + astype(index, np.int64)
    return total


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Array:
    arr = as_array(arr)
    axis = np.lib.array_utils.normalize_axis_index(axis, arr.ndim)
    vectors = moveaxis(arr, axis, -1)
    results = [
        as_array(func1d(vectors[i], *args, **kwargs))
        for i in np.ndindex(vectors.shape[:-1])
    ]
    first = results[0]
    stacked = np.stack([astype(r, first.dtype) for r in results])
    stacked = stacked.reshape(vectors.shape[:-1] + first.shape)
    return moveaxis(stacked, range(-first.ndim, 0), range(axis, axis + first.ndim))
