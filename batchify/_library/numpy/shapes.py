"""Functions that rearrange an array, and return a view where NumPy does."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from batchify._ir import Shape, real_dtype
from batchify._library.numpy.define import Array, Axes, axes_of, defines, zeros
from batchify._tracing import as_matrix, data, implements, view_of, wrap
from batchify._tracing.views import (
    Broadcast,
    ComplexPart,
    Gather,
    Reshape,
    Slice,
    Transpose,
    common_layout,
)


def reshaped(a: Array, shape: Shape) -> Array:
    """A view with these lengths, even where NumPy's strides could not make one."""
    return view_of(a, shape, Reshape(shape))


def transposed(a: Array, axes: Any) -> Array:
    return view_of(a, tuple(a.shape[axis] for axis in axes), Transpose(tuple(axes)))


@defines(np.transpose, arrays="a", views=True)
def transpose(a: Array, axes: Any = None) -> Array:
    if axes is None:
        return transposed(a, range(a.ndim)[::-1])
    return transposed(a, normalize_axis_tuple(axes, a.ndim))


@defines(np.swapaxes, arrays="a", views=True)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transposed(a, axes)


@defines(np.matrix_transpose, np.linalg.matrix_transpose, arrays="x", views=True)
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@defines(np.moveaxis, arrays="a", views=True)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    sources = normalize_axis_tuple(source, a.ndim)
    moved = dict(zip(normalize_axis_tuple(destination, a.ndim), sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return transposed(
        a, [moved[i] if i in moved else next(others) for i in range(a.ndim)]
    )


@defines(np.rollaxis, arrays="a", views=True)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis, start = axis % a.ndim, start + a.ndim * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


@defines(np.reshape, arrays="a", ignore="shape newshape", views=True)
def reshape(
    a: Array, result: Array, order: str = "C", copy: bool | None = None
) -> Array:
    layout = a._view.layout()
    if order == "F" or (order == "A" and np.isfortran(layout)):
        return transpose(reshape(transpose(a), result.T, copy=copy))
    if not copy and np.may_share_memory(layout, layout.reshape(result.shape)):
        return reshaped(a, result.shape)
    if copy is False and a.size:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return wrap(data.reshape(a._read(), result.shape), "array")


@defines(np.ravel, arrays="a", views=True)
def ravel(a: Array, order: str = "C") -> Array:
    layout = a._view.layout()
    if order == "F" or (order == "A" and np.isfortran(layout)):
        a = transpose(a)
    elif order == "K":
        strides = common_layout([layout]).strides
        a = transposed(a, sorted(range(a.ndim), key=lambda axis: -strides[axis]))
    flat = reshaped(a, (a.size,))
    return flat if a._view.layout().flags.c_contiguous else wrap(flat._read())


@defines(np.squeeze, np.expand_dims, arrays="a", ignore="axis", views=True)
def squeeze(a: Array, result: Array) -> Array:
    return reshaped(a, np.shape(result))


@defines(np.atleast_1d, np.atleast_2d, np.atleast_3d, arrays="*arys", views=True)
def atleast(result: Any, arys: list[Array]) -> Any:
    if len(arys) == 1:
        return reshaped(arys[0], result.shape)
    return [reshaped(a, like.shape) for a, like in zip(arys, result, strict=True)]


@defines(np.broadcast_to, arrays="array", ignore="shape", views=True)
def broadcast_to(array: Array, result: Array) -> Array:
    return view_of(array, result.shape, Broadcast(result.shape), writeable=False)


@defines(np.broadcast_arrays, arrays="*args", views=True)
def broadcast_arrays(result: Any, args: list[Array]) -> list[Array]:
    return [
        a if a.shape == result[0].shape else broadcast_to(a, result[0]) for a in args
    ]


@defines(np.flip, arrays="m", views=True)
def flip(m: Array, axis: Axes = None) -> Array:
    flipped = axes_of(axis, m.ndim)
    ranges = (range(n)[:: -1 if i in flipped else 1] for i, n in enumerate(m.shape))
    return view_of(m, m.shape, Slice(tuple(ranges)))


defines(np.flipud, arrays="m", views=True)(lambda m: flip(m, 0))
defines(np.fliplr, arrays="m", views=True)(lambda m: flip(m, 1))


@defines(np.rot90, arrays="m", views=True)
def rot90(m: Array, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


def diagonal_view(
    a: Array, offset: int, axis1: int, axis2: int, writeable: bool
) -> Array:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    *stack, rows, columns = a.shape
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    taken = range(start, start + length * (columns + 1), columns + 1)
    steps = Reshape((*stack, rows * columns)), Slice((*map(range, stack), taken))
    return view_of(a, (*stack, length), *steps, writeable=writeable)


@defines(np.diagonal, arrays="a", views=True)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal_view(a, offset, axis1, axis2, writeable=False)


@defines(np.linalg.diagonal, arrays="x", views=True)
def last_diagonal(x: Array, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


def along(a: Array, axis: int, key: Any) -> Array:
    """``a[key]``, on `axis` instead of the first."""
    return a[(slice(None),) * (axis % a.ndim) + (key,)]


@defines(np.split, np.array_split, arrays="ary", views=True)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    pieces = np.array_split(np.arange(ary.shape[axis]), indices_or_sections)
    return [
        along(ary, axis, slice(p[0], p[-1] + 1) if len(p) else slice(0)) for p in pieces
    ]


@defines(np.vsplit, arrays="ary", views=True)
def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 0)


@defines(np.hsplit, arrays="ary", views=True)
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


@defines(np.dsplit, arrays="ary", views=True)
def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):
    defines(np.unstack, arrays="x", views=True)(lambda x, axis=0: moveaxis(x, axis, 0))


@defines(np.lib.stride_tricks.sliding_window_view, arrays="x", views=True)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    positions = np.arange(x.size).reshape(x.shape)
    windows, layout = (
        np.lib.stride_tricks.sliding_window_view(array, window_shape, axis)
        for array in (positions, x._view.layout())
    )
    steps = Reshape((x.size,)), Gather(windows.copy(), layout)
    return view_of(x, windows.shape, *steps, writeable=False)


def _complex_part(x: Array, name: str) -> Array:
    x = as_matrix(x)
    if x._kind == "python" and x.dtype == bool:  # ``True.real`` is the int 1.
        x = as_matrix(+x)
    if x.dtype.kind == "c":
        part = view_of(x, x.shape, ComplexPart(name), dtype=real_dtype(x.dtype))
    elif name == "real":
        part = x
    else:
        part = view_of(zeros(x.shape, x.dtype), x.shape, writeable=False)
    return part if x._kind == "array" else wrap(part._read(), x._kind)


implements(np.real, views=True)(lambda val: _complex_part(val, "real"))
implements(np.imag, views=True)(lambda val: _complex_part(val, "imag"))
