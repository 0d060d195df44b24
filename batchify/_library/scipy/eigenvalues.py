"""``scipy.linalg``: general eigenvalues, and the Schur form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._library.derivatives import (
    derivative_order,
    differentiate_as,
    may_be_active,
    stopped,
)
from batchify._library.numpy.linalg.decompositions import hermitian_eigen
from batchify._library.numpy.linalg.eigenvalues import general_eigen, nan_if, phases_of
from batchify._library.numpy.linalg.factors import LU
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    require_square,
    scipy_operands,
)
from batchify._library.numpy.linalg.per_item import implements_per_item
from batchify._library.numpy.linalg.schur_form import Schur
from batchify._library.textbook.reordering import chosen_first
from batchify._tracing import as_matrix, cast, current_trace, fail_if, refuse, wrap

_REGIONS: dict[str, Callable[[Matrix], Matrix]] = {
    "lhp": lambda w: w.real < 0,
    "rhp": lambda w: w.real >= 0,
    "iuc": lambda w: np.abs(w) <= 1,
    "ouc": lambda w: np.abs(w) > 1,
}


@implements_per_item("scipy.linalg.eig")
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    _refuse_generalised("eig", b)
    if left:
        refuse(
            "scipy.linalg.eig cannot be batched with left=True",
            "The left eigenvectors are the columns of np.linalg.inv(vr).conj().T, each "
            "divided by its norm.",
        )
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_square(a, ValueError)
    values, vectors = general_eigen(a)
    if homogeneous_eigvals:
        values = np.stack([values, np.ones_like(values)], axis=-2)
    return (values, vectors) if right else values


@implements_per_item("scipy.linalg.eigvals")
def eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Matrix:
    _refuse_generalised("eigvals", b)
    return eig(
        a,
        right=False,
        check_finite=check_finite,
        homogeneous_eigvals=homogeneous_eigvals,
    )


def _refuse_generalised(name: str, b: Any) -> None:
    if b is not None:
        refuse(
            f"scipy.linalg.{name} cannot be batched with a second matrix b",
            f"If b is well conditioned, use {name}(np.linalg.solve(b, a)). If both are "
            "Hermitian and b is positive definite, use scipy.linalg.eigh(a, b).",
        )


@implements_per_item("scipy.linalg.schur")
def schur(
    a: Any,
    output: str = "real",
    lwork: int | None = None,
    overwrite_a: bool = False,
    sort: Any = None,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    if output not in ("real", "complex", "r", "c"):
        raise ValueError("argument must be 'real', or 'complex'")
    a = cast(a, float) if as_matrix(a).dtype.kind in "iu" else a
    (a,) = scipy_operands(a, check_finite=check_finite)
    require_square(a, ValueError)
    if callable(sort) or (sort is not None and a.ndim > 2):
        refuse(
            "scipy.linalg.schur cannot be batched with a function as sort, or with "
            "sort on a stack",
            "Sort one matrix by 'lhp', 'rhp', 'iuc' or 'ouc'. For another line or "
            "circle, shift or scale the matrix first.",
        )
    if sort is not None and sort not in _REGIONS:
        raise ValueError(f"'sort' parameter must be None or one of {tuple(_REGIONS)}")
    is_complex = output[0] == "c" or a.dtype.kind == "c"
    if not a.size:
        dtype = np.promote_types(a.dtype, np.complex64) if is_complex else a.dtype
        empty = [wrap(np.empty(a.shape, dtype)) for _ in range(2)]
        return (*empty,) if sort is None else (*empty, 0)

    t, z = Schur.of(a, triangular=is_complex or sort is not None).checked()
    extra = []
    if sort is not None:
        chosen = _REGIONS[sort](np.diagonal(t))
        t, z = current_trace().enter(chosen_first)(t, z, chosen)
        extra.append(np.sum(chosen).item())
        if not is_complex:
            t, z = _real_form(stopped(a), z, np.arange(len(a)) < extra[0])
    rows = np.argmax(np.abs(z), axis=-2)
    if is_complex:  # Left to the algorithm, the phases would have no derivative.
        phases = phases_of(z, rows)
        is_above = ~np.tri(a.shape[-1], dtype=bool)
        t, z = np.where(is_above, adjoint(phases) * t * phases, t), z * phases
    if may_be_active(a):
        moving_t, moving_z = _refined_form(a, t, z, rows)
        t = differentiate_as(t, lambda: moving_t)
        z = differentiate_as(z, lambda: moving_z)
    return t, z, *extra


def _real_form(a: Matrix, z: Matrix, is_leading: Matrix) -> Schur:
    """A real Schur form whose leading columns span what those of the complex `z` do."""
    projector = (np.where(is_leading, z, 0) @ adjoint(z)).real
    basis = hermitian_eigen(-projector)[1]
    blocks, is_below = basis.T @ a @ basis, ~is_leading[:, None] & is_leading
    noise = 100 * len(a) * np.finfo(a.dtype).eps * np.max(np.abs(a))
    message = "Eigenvalues could not be separated for reordering."
    fail_if(is_below & (np.abs(blocks) > noise), LinAlgError, message)
    form = Schur.of(np.where(is_below, 0, blocks), triangular=False, permute=False)
    return Schur(form.checked().t, basis @ form.z)


def _refined_form(a: Matrix, t: Matrix, z: Matrix, rows: Matrix) -> Schur:
    """Newton's steps from the constant form, each of which makes a derivative exact.

    Z turns by ``I + L - L'``, with one unknown for each place below the diagonal. There
    T must stay zero, or, inside a real block, keep its two diagonal elements equal.
    """
    n, eps = a.shape[-1], float(np.finfo(a.dtype).eps)
    if n == 1:
        return Schur(cast(a, t.dtype), z)
    i, j = np.tril_indices(n, -1)
    units = np.zeros((len(i), n, n), t.dtype)
    units[np.arange(len(i)), i, j] = 1
    in_block = (t[..., i, j] != 0)[..., None, :]

    def conditions(x: Matrix) -> Matrix:
        """A column of them for each matrix of a stack."""
        return np.where(in_block, x[..., j, j] - x[..., i, i], x[..., i, j]).mT

    # In a triangular form, what is above the diagonal of the turn changes no condition.
    turns = units if t.dtype.kind == "c" else units - units.mT
    changes_of_t = t[..., None, :, :] @ turns - turns @ t[..., None, :, :]
    inverse = LU.of(conditions(changes_of_t)).inverse()
    largest = [np.max(np.abs(x), axis=(-2, -1), keepdims=True) for x in (inverse, t)]
    is_well_conditioned = largest[0] * largest[1] < eps ** (-2 / 3)
    inverse = inverse * nan_if(~is_well_conditioned)
    eye = np.eye(n, dtype=t.dtype)
    for _ in range(derivative_order()):
        z = z - z @ (adjoint(z) @ z - eye) / 2  # Unitary again, to one more order.
        angles = -inverse @ conditions((adjoint(z) @ a @ z)[..., None, :, :])
        lower = (angles.mT @ units.reshape(len(i), n * n)).reshape(a.shape)
        z = z + z @ (lower - adjoint(lower))
    if t.dtype.kind == "c":
        z = z * phases_of(z, rows)
    is_zero = np.tri(n, k=-1, dtype=bool) & (t == 0)
    return Schur(np.where(is_zero, 0, adjoint(z) @ a @ z), z)
