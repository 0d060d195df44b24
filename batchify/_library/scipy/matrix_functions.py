"""``scipy.linalg``: the principal square root and logarithm of a matrix.

For a real matrix with a negative eigenvalue SciPy turns to complex numbers. A dtype
cannot differ between items, so such an item fails.
"""

from functools import partial
from typing import Any

import numpy as np

from batchify._library.derivatives import differentiate_as, stopped
from batchify._library.numpy.linalg.factors import triangular_solve
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    is_not_finite,
    require_finite,
    require_square,
    squared_magnitude,
)
from batchify._library.numpy.linalg.per_item import (
    fail_if_unlike_others,
    implements_per_item,
)
from batchify._library.numpy.linalg.schur_form import Schur, as_solution, real_like
from batchify._library.numpy.linalg.solvers import general_solve
from batchify._library.scipy.matrix_equations import on_stacks
from batchify._library.textbook.matrix_functions import logarithm, triangular_root
from batchify._library.textbook.sylvester import solve_sylvester
from batchify._tracing import as_matrix, cast, current_trace, fail_if, wrap
from batchify._tracing.registry import imported

_ZERO_FOR_LOGARITHM = 1e-20  # What SciPy puts in the place of a zero eigenvalue.
_MOST_ROOTS = 1100  # Each halves the logarithm, which may be as large as any float.
# Each root needs room on a tape. A matrix that would take more gets derivatives of NaN.
_MOST_ROOTS_FOR_DERIVATIVES = 64


def _operand(name: str, obj: Any) -> Matrix:
    """In the dtype of the result, which differs between versions of SciPy."""
    a: Matrix = as_matrix(obj)
    model = imported(f"scipy.linalg.{name}")(np.eye(2, dtype=a.dtype))
    is_complex = a.dtype.kind == "c"
    return cast(a, np.result_type(model, 1j) if is_complex else model.real.dtype)


def _noise(a: Matrix) -> Matrix:
    """How far rounding may move an element of the Schur form."""
    info = np.finfo(a.dtype)
    return 4 * len(a) * info.eps * np.max(np.abs(stopped(a))) + info.smallest_normal


def _principal_form(name: str, a: Matrix, tolerance: Matrix) -> Schur:
    """With negative eigenvalues on the upper side of the cut, if they are allowed."""
    t, z = form = Schur.of(a)
    values = form.values
    if a.dtype.kind != "c":
        message = (
            f"scipy.linalg.{name} of this item is complex, since it has a negative "
            f"eigenvalue, and a dtype cannot differ between items. Write {name}(a + 0j)"
        )
        fail_if_unlike_others((values.imag == 0) & (values.real < -tolerance), message)
        return form
    # Real numbers in a complex array: rounding must not choose the side.
    is_real = np.all(a.imag == 0)
    on_cut = is_real & (values.real < 0) & (np.abs(values.imag) <= _noise(a))
    return Schur(np.where(np.eye(len(a), dtype=bool) & on_cut, t.real, t), z)


@implements_per_item("scipy.linalg.sqrtm")
def sqrtm(A: Any, disp: bool = True, blocksize: int = 64) -> Any:
    a = _operand("sqrtm", A)
    require_square(a)
    root = on_stacks(_square_root, a) if a.size else a
    if disp:
        return root
    return root, np.sum(squared_magnitude(root @ root - a)) / np.linalg.norm(a)


def _square_root(a: Matrix) -> Matrix:
    noise = _noise(a)
    t, z = _principal_form("sqrtm", a, noise)
    message = "scipy.linalg.sqrtm did not find the Schur form"
    fail_if(np.isnan(t[0, 0].real) & ~is_not_finite(a), np.linalg.LinAlgError, message)
    # The form of a Hermitian matrix is diagonal. If that is singular, what rounding has
    # left above the diagonal would be divided by almost nothing.
    is_noise = np.all(a == adjoint(a)) & ~np.eye(len(a), dtype=bool)
    u = current_trace().enter(triangular_root)(np.where(is_noise, 0, t), noise)
    return _as_root(real_like(z @ u @ adjoint(z), a), a, Schur(u, z))


def _as_root(x: Matrix, a: Matrix, form: Schur) -> Matrix:
    """`x`, whose Schur form is `form`, with derivatives from ``x @ x = a``."""
    solve = partial(current_trace().enter(solve_sylvester), form, form)
    return as_solution(x, lambda x: real_like(solve(a - x @ x), a))


@implements_per_item("scipy.linalg.logm")
def logm(A: Any) -> Matrix:
    a = _operand("logm", A)
    require_square(a, ValueError)
    require_finite(a)
    return on_stacks(_logarithm, a) if a.size else a


def _logarithm(a: Matrix) -> Matrix:
    enter, eye = current_trace().enter, np.eye(len(a), dtype=bool)
    form = _principal_form("logm", a, 0).checked()
    is_zero, z = form.values == 0, form.z
    values = np.where(is_zero, _ZERO_FOR_LOGARITHM, form.values)
    solve = partial(triangular_solve, lower=False)
    log = enter(logarithm)(np.where(eye, values, form.t), _root, solve, _MOST_ROOTS)
    log = np.where(eye, np.log(values), log)  # Repeated roots lose digits there.

    def general() -> Matrix:
        """For derivatives. A change of `a` does not keep its form triangular."""
        t = differentiate_as(form.t, lambda: adjoint(z) @ a @ z)
        log = enter(logarithm)(
            t, _moving_root, general_solve, _MOST_ROOTS_FOR_DERIVATIVES
        )
        return real_like(z @ log @ adjoint(z), a) * np.where(np.any(is_zero), np.nan, 1)

    return differentiate_as(real_like(z @ log @ adjoint(z), a), general)


def _root(t: Matrix) -> Matrix:
    return current_trace().enter(triangular_root)(t, wrap(np.zeros((), t.real.dtype)))


def _moving_root(t: Matrix) -> Matrix:
    u = _root(stopped(t))
    return _as_root(u, t, Schur(u, wrap(np.eye(len(u), dtype=u.dtype))))
