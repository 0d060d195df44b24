"""Converts and checks arguments the way NumPy and SciPy do."""

from typing import Any, TypeAlias

import numpy as np
from numpy.linalg import LinAlgError

from batchify._ir import Value, is_bfloat16, number_kind
from batchify._tracing import (
    as_matrix,
    cast,
    fail_if,
    is_concrete,
    refuse,
    value_of,
    wrap,
)

# A BatchedMatrix. NumPy's type stubs do not know that its functions take one.
Matrix: TypeAlias = Any


def numpy_operands(*objects: Any) -> list[Matrix]:
    """In the dtype in which ``np.linalg`` calls LAPACK."""
    if any(as_matrix(obj).dtype == np.float16 for obj in objects):
        refuse(
            "np.linalg does not take float16",
            "Convert the array first: x.astype(np.float32).",
        )
    return inexact_operands(*objects)


def inexact_operands(*objects: Any) -> list[Matrix]:
    """In one dtype. As in ``np.linalg``, integers and bfloat16 count as doubles."""
    arrays = [as_matrix(obj) for obj in objects]
    dtypes = (x.dtype if x.dtype.kind in "fc" else np.float64 for x in arrays)
    dtype = np.result_type(*dtypes)
    return [cast(x, dtype) for x in arrays]


def scipy_operands(*objects: Any, check_finite: Any) -> list[Matrix]:
    """In the dtype of ``scipy.linalg``, where small integers count as singles.

    bfloat16, which it does not know, counts as a double.
    """
    arrays = [as_matrix(obj) for obj in objects]
    if check_finite:
        for x in arrays:
            require_finite(x)
    dtypes = (np.float64 if is_bfloat16(x.dtype) else x.dtype for x in arrays)
    dtype = np.result_type(*(np.promote_types(each, np.float32) for each in dtypes))
    return [cast(x, dtype) for x in arrays]


def in_double(x: Matrix) -> Matrix:
    return cast(x, np.promote_types(x.dtype, np.float64))


def require_matrices(a: Matrix, error: type[Exception] = LinAlgError) -> None:
    if a.ndim < 2:
        raise error(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )


def require_square(a: Matrix, error: type[Exception] = LinAlgError) -> None:
    require_matrices(a, error)
    if a.shape[-1] != a.shape[-2]:
        raise error(f"Last 2 dimensions of the array must be square, not {a.shape}")


def require_finite(x: Matrix) -> None:
    """SciPy's ``check_finite``, at one multiply-add per element that can matter."""
    if number_kind(x.dtype) not in "fc":
        return
    if not is_concrete(x):
        value = _before_transposes(value_of(x))
        # What is not finite anywhere in a Cholesky factor reaches its diagonal.
        x = diagonal(wrap(value)) if value.made_by("cholesky") else wrap(value)
    fail_if(is_not_finite(x), ValueError, "array must not contain infs or NaNs")


def is_not_finite(x: Matrix) -> Matrix:
    """Anywhere in `x`. Only infinity and NaN give NaN when they are multiplied by 0."""
    return np.sum(x * 0) != 0


def _before_transposes(value: Value) -> Value:
    while node := value.made_by("transpose", "conjugate"):
        value = node.inputs[0]
    return value


def cholesky_triangle(a: Matrix) -> str | None:
    """``"lower"`` or ``"upper"`` if `a` is a Cholesky factor or its transpose.

    Such a matrix is triangular, and has no zero on its diagonal unless the item failed.
    """
    if is_concrete(a):
        return None
    value, lower = value_of(a), True
    swap = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    while node := value.node:
        if node.op == "transpose" and node.attrs["axes"] == swap:
            lower = not lower
        elif node.op != "conjugate":
            break
        value = node.inputs[0]
    return ("lower" if lower else "upper") if value.made_by("cholesky") else None


def diagonal(a: Matrix) -> Matrix:
    return np.diagonal(a, axis1=-2, axis2=-1)


def adjoint(a: Matrix) -> Matrix:
    return np.conjugate(a.mT) if a.dtype.kind == "c" else a.mT


def hermitian_from(a: Matrix, lower: bool) -> Matrix:
    """The Hermitian matrix that one triangle of `a` stands for."""
    a = a if lower else adjoint(a)
    triangle = np.tri(a.shape[-1], dtype=bool)
    return np.where(triangle & triangle.T, a.real, np.where(triangle, a, adjoint(a)))


def identity_like(a: Matrix) -> Matrix:
    eye = np.eye(a.shape[-1], dtype=a.dtype)
    return wrap(np.broadcast_to(eye, a.shape).copy())


def squared_magnitude(x: Matrix) -> Matrix:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
