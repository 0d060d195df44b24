"""The factorisation primitives, for stacks that broadcast and vectors on the right."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from batchify._library.derivatives import with_rule
from batchify._library.numpy.linalg.operands import Matrix, adjoint, diagonal
from batchify._tracing import bind, bind_all, cast, fail_if


def cholesky_factor(a: Matrix, *, lower: bool) -> Matrix:
    """Reads the triangle that it returns."""
    if not a.size:
        return a
    factor, failed = bind_all("cholesky", a if lower else a.mT)
    fail_if(failed, LinAlgError, "Matrix is not positive definite")
    return factor if lower else factor.mT


def triangular_solve(
    a: Matrix, b: Matrix, *, lower: bool, unit: bool = False
) -> Matrix:
    a, b = _on_one_stack(a, b)
    if not b.size:
        return b.copy()
    return bind("triangular_solve", a, b, lower=lower, unit_diagonal=unit)


def cholesky_solve(factor: Matrix, b: Matrix, *, lower: bool) -> Matrix:
    left = factor if lower else adjoint(factor)
    y = triangular_solve(left, b, lower=True)
    return triangular_solve(adjoint(left), y, lower=False)


def require_nonsingular(triangular: Matrix) -> None:
    fail_if(diagonal(triangular) == 0, LinAlgError, "Singular matrix")


class LU(NamedTuple):
    """``a[order] == L @ U``, with both triangles packed into `factors`."""

    factors: Matrix
    order: Matrix
    swaps: Matrix

    @classmethod
    def of(cls, a: Matrix) -> "LU":
        return cls(*bind_all("lu", a))

    def solve(self, b: Matrix) -> Matrix:
        return self._substitute(take_rows(b, self.order))

    def inverse(self) -> Matrix:
        permutation = self.order[..., None] == np.arange(self.order.shape[-1])
        return self._substitute(cast(permutation, self.factors.dtype))

    def _substitute(self, b: Matrix) -> Matrix:
        y = triangular_solve(self.factors, b, lower=True, unit=True)
        return triangular_solve(self.factors, y, lower=False)


def inverse_by(lu: LU, a: Matrix) -> Matrix:
    """The inverse of `a`, of which `lu` is the factorisation."""
    return with_rule(lu.inverse(), [a], lambda inverse, da: -(inverse @ da @ inverse))


def take_rows(b: Matrix, order: Matrix) -> Matrix:
    """``b[order]`` for each matrix of a stack. `order` is trusted to be in range."""
    b, order = _on_one_stack(b, order[..., None])
    *stack, rows, columns = b.shape
    if not b.size:
        return b
    count = math.prod(stack)
    starts = rows * np.arange(count).reshape(*stack, 1)
    return bind("gather", b.reshape(count * rows, columns), order[..., 0] + starts)


def on_columns(solve: Callable[[Matrix], Matrix], a: Matrix, b: Matrix) -> Matrix:
    """`solve` applied to `b`, which counts as one column if it is a vector."""
    columns = b[:, None] if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-2]:
        raise ValueError(f"shapes of a {a.shape} and b {b.shape} are incompatible")
    x = solve(columns)
    return x[..., 0].copy() if b.ndim == 1 else x


def _on_one_stack(*matrices: Matrix) -> list[Matrix]:
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [
        x if x.shape[:-2] == stack else np.broadcast_to(x, stack + x.shape[-2:])
        for x in matrices
    ]
