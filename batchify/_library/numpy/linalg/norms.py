"""``np.linalg``: norms and condition numbers."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from batchify._ir import is_half, real_dtype
from batchify._library.derivatives import differentiate_as, root_of_squares
from batchify._library.numpy.linalg.decompositions import svdvals
from batchify._library.numpy.linalg.factors import LU
from batchify._library.numpy.linalg.operands import (
    Matrix,
    diagonal,
    inexact_operands,
    numpy_operands,
    require_square,
    squared_magnitude,
)
from batchify._tracing import cast, implements, static_value

Axes = tuple[int, ...]


def _axes(x: Matrix, axis: Any) -> Axes:
    axis = static_value(axis, "the axis")
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _restore_axes(result: Matrix, x: Matrix, axes: Axes, keepdims: bool) -> Matrix:
    if not keepdims or not axes:
        return result
    return result.reshape([1 if k in axes else n for k, n in enumerate(x.shape)])


def _largest(sizes: Matrix, axes: Axes | int) -> Matrix:
    return np.max(sizes, axis=axes) if sizes.size else np.sum(sizes, axis=axes)


def _vector_norm(x: Matrix, ord: Any, axes: Axes) -> Matrix:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if is_half(x.dtype):
        return cast(_vector_norm(cast(x, np.float32), ord, axes), x.dtype)
    if ord is None or ord == 2:
        return root_of_squares(np.sum(squared_magnitude(x), axis=axes))
    if ord == 0:
        return np.sum(cast(x != 0, real_dtype(x.dtype)), axis=axes)
    sizes = np.abs(x)
    if ord == 1:
        return np.sum(sizes, axis=axes)
    if ord == np.inf:
        return _largest(sizes, axes)
    if ord == -np.inf:
        return np.min(sizes, axis=axes)
    powers = np.sum(sizes ** float(ord), axis=axes)
    length = powers ** (1 / float(ord))
    return differentiate_as(length, lambda: np.where(powers == 0, 0 * powers, length))


def _matrix_norm(x: Matrix, ord: Any) -> Matrix:
    """Over the last two axes."""
    if ord in (None, "fro", "f"):
        return _vector_norm(x, 2, (-2, -1))
    if ord == "nuc":
        return np.sum(svdvals(x), axis=-1)
    if ord in (2, -2):
        sizes = svdvals(x)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(x), axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return _largest(sizes, -1) if ord > 0 else np.min(sizes, axis=-1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Matrix:
    (x,) = inexact_operands(x)
    ord, axes = static_value(ord, "the order of the norm"), _axes(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return _restore_axes(result, x, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(
    x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Matrix:
    (x,) = inexact_operands(x)
    ord, axes = static_value(ord, "the order of the norm"), _axes(x, axis)
    return _restore_axes(_vector_norm(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Matrix:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Matrix:
    (x,) = numpy_operands(x)
    p = static_value(p, "the order of the norm")
    if 0 in x.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        require_square(x)
        lu = LU.of(x)
        singular = np.any(diagonal(lu.factors) == 0, axis=-1)
        ratio = _matrix_norm(x, p) * _matrix_norm(lu.inverse(), p)
        ratio = np.where(singular, np.nan, ratio)
    unbounded = np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1))
    return np.where(unbounded, np.inf, ratio)[()]
