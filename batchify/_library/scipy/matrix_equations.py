"""``scipy.linalg``: the equations of Sylvester, Lyapunov and Riccati."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._ir import keeping_doubles
from batchify._library.derivatives import may_be_active, stopped
from batchify._library.numpy.linalg.norms import matrix_norm
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    in_double,
    require_finite,
    require_square,
    scipy_operands,
)
from batchify._library.numpy.linalg.per_item import implements_per_item
from batchify._library.numpy.linalg.schur_form import Schur, as_solution, real_like
from batchify._library.numpy.linalg.solvers import general_solve
from batchify._library.textbook import riccati, sylvester
from batchify._library.textbook.stacks import for_each_matrix
from batchify._tracing import as_matrix, cast, current_trace, fail_if, wrap

# Above this size, a system of n * n unknowns costs more than the Schur form.
_LARGEST_DIRECT = 2


def on_stacks(f: Callable[..., Matrix], *arrays: Matrix) -> Matrix:
    if all(x.ndim == 2 for x in arrays):
        return f(*arrays)
    return current_trace().enter(for_each_matrix)(f, *arrays)


def _as_2d(*objects: Any) -> list[Matrix]:
    return [np.atleast_2d(as_matrix(obj)) for obj in objects]


def _require_shapes(a: Matrix, b: Matrix, q: Matrix) -> None:
    require_square(a, ValueError)
    require_square(b, ValueError)
    if q.shape[-2:] != (wanted := (a.shape[-1], b.shape[-1])):
        raise ValueError(f"Matrix q should have the shape {wanted}, not {q.shape}")


@implements_per_item("scipy.linalg.solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Matrix:
    a, b, q = scipy_operands(a, b, q, check_finite=False)
    require_finite(a)
    require_finite(b)
    _require_shapes(a, b, q)
    return on_stacks(_sylvester, a, b, q) if q.size else q


@implements_per_item("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Matrix:
    a, q = scipy_operands(*_as_2d(a, q), check_finite=True)
    _require_shapes(a, a, q)
    return on_stacks(lambda a, q: _sylvester(a, None, q), a, q) if q.size else q


def _sylvester(a: Matrix, b: Matrix | None, q: Matrix) -> Matrix:
    """``a X + X b = q``, where None stands for the adjoint of `a`."""
    left = Schur.of(a).checked()
    right = left.of_adjoint() if b is None else Schur.of(b).checked()
    b, info = adjoint(a) if b is None else b, np.finfo(q.dtype)
    size = np.maximum(*(np.max(np.abs(stopped(x))) for x in (a, b)))
    least = np.maximum(info.eps * size, info.smallest_normal / info.eps)
    solve = partial(current_trace().enter(sylvester.solve_sylvester), left, right)
    x = real_like(solve(stopped(q), least), q)
    return as_solution(x, lambda x: real_like(solve(q - a @ x - x @ b), q))


@implements_per_item("scipy.linalg.solve_discrete_lyapunov")
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Matrix:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    a, q = map(in_double, scipy_operands(*_as_2d(a, q), check_finite=True))
    _require_shapes(a, a, q)
    return on_stacks(_discrete_lyapunov, a, q) if q.size else q


def _discrete_lyapunov(a: Matrix, q: Matrix) -> Matrix:
    """``X - a X a' = q``."""
    n, enter = len(a), current_trace().enter
    if n <= _LARGEST_DIRECT:
        system = np.eye(n * n) - np.kron(a, np.conjugate(a))
        return general_solve(system, q.reshape(n * n, 1)).reshape(n, n)
    d = enter(sylvester.balancing)(stopped(a))
    a, q = a * d / d[:, None], q / d / d[:, None]
    form = Schur.of(a).checked()
    products = form.values[:, None] * np.conjugate(form.values)
    fail_if(products == 1, LinAlgError, "Singular matrix")
    solve = partial(enter(sylvester.solve_stein), form, form.of_adjoint())
    x = real_like(solve(stopped(q)), q)
    x = as_solution(x, lambda x: real_like(solve(q - x + a @ x @ adjoint(a)), q))
    return x * d * d[:, None]


@implements_per_item("scipy.linalg.solve_continuous_are")
def solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Matrix:
    return _riccati_on_stacks(False, a, b, q, r, e, s)


@implements_per_item("scipy.linalg.solve_discrete_are")
def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Matrix:
    return _riccati_on_stacks(True, a, b, q, r, e, s)


@keeping_doubles()
def _riccati_on_stacks(
    is_discrete: bool, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any
) -> Matrix:
    a, b, q, r = _as_2d(a, b, q, r)
    n, m = b.shape[-2:]
    s = wrap(np.zeros((n, m))) if s is None else s
    given = [a, b, q, r, *_as_2d(s, *([] if e is None else [e]))]
    shapes = (n, n), (n, m), (n, n), (m, m), (n, m), (n, n)
    for name, x, shape in zip("abqrse", given, shapes, strict=False):
        require_finite(x)
        if x.shape[-2:] != shape:
            raise ValueError(
                f"Matrix {name} should have the shape {shape}, since b has {b.shape}"
            )
    _require_hermitian("q", q)
    _require_hermitian("r", r)
    if not is_discrete:
        _require_invertible("r", r)
    if e is not None:
        _require_invertible("e", given[-1])
    dtype = np.result_type(np.float64, *(x.dtype for x in given))
    return on_stacks(partial(_riccati, is_discrete), *(cast(x, dtype) for x in given))


def _require_hermitian(name: str, x: Matrix) -> None:
    (x,) = scipy_operands(x, check_finite=False)
    allowed = 100 * np.finfo(x.dtype).eps * matrix_norm(x, ord=1)
    message = f"Matrix {name} should be symmetric/hermitian."
    fail_if(matrix_norm(x - adjoint(x), ord=1) > allowed, ValueError, message)


def _require_invertible(name: str, x: Matrix) -> None:
    x = in_double(stopped(x))
    least = np.linalg.svdvals(x)[..., -1]
    message = f"Matrix {name} is numerically singular."
    fail_if(least <= np.finfo(x.dtype).eps * matrix_norm(x, ord=1), ValueError, message)


def _riccati(
    is_discrete: bool,
    a: Matrix,
    b: Matrix,
    q: Matrix,
    r: Matrix,
    s: Matrix,
    e: Matrix | None = None,
) -> Matrix:
    if e is not None:  # ``e' X e`` solves the equation of the system divided by e.
        y = _riccati(is_discrete, general_solve(e, a), general_solve(e, b), q, r, s)
        half = general_solve(adjoint(e), y)
        return riccati.hermitian_part(general_solve(adjoint(e), adjoint(half)))

    enter = current_trace().enter
    matrices = a, b, riccati.hermitian_part(q), riccati.hermitian_part(r), s
    constant = riccati.Problem(is_discrete, *map(stopped, matrices))
    name = "solve_discrete_are" if is_discrete else "solve_continuous_are"
    failure = (
        f"Failed to find a finite solution. {name} needs the input to reach every mode "
        "that is not stable, and a problem that is not too ill-conditioned"
    )
    d, x = enter(riccati.solve_riccati)(constant, failure)
    if any(map(may_be_active, matrices)):
        problem = riccati.rescaled(riccati.Problem(is_discrete, *matrices), d)
        form = Schur.of(riccati.residual(problem, x)[1])
        step = partial(enter(riccati.correction), problem, form)
        x = as_solution(x, lambda x: step(riccati.residual(problem, x)[0]))
    return x / d / d[:, None]
