"""The triangular Schur form, on which matrix equations and functions are built."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from batchify._library.derivatives import derivative_order, differentiate_as, stopped
from batchify._library.numpy.linalg.operands import Matrix, adjoint, diagonal
from batchify._tracing import bind_all, fail_if


class Schur(NamedTuple):
    """``a = z @ t @ adjoint(z)``. To a derivative both are constants."""

    t: Matrix
    z: Matrix

    @classmethod
    def of(cls, a: Matrix, *, triangular: bool = True, permute: bool = True) -> "Schur":
        """All NaN if `a` is not finite, or the QR algorithm does not converge."""
        triangular = triangular and a.dtype.kind != "c"  # So that equal calls merge.
        options = {"vectors": True, "triangular": triangular, "permute": permute}
        return cls(*bind_all("schur", stopped(a), **options))

    def checked(self) -> "Schur":
        message = "Schur form not found. Possibly ill-conditioned."
        fail_if(np.isnan(self.t[..., 0, 0].real), LinAlgError, message)
        return self

    @property
    def values(self) -> Matrix:
        return diagonal(self.t)

    def of_adjoint(self) -> "Schur":
        """In reverse order, so that `t` is upper triangular again."""
        return Schur(adjoint(self.t)[::-1, ::-1], self.z[:, ::-1])


def as_solution(x: Matrix, correction: Callable[[Matrix], Matrix]) -> Matrix:
    """`x`, with the derivatives of the solution of an equation.

    `correction` gives a Newton step: the equation's residual at its argument, divided
    by the constant slope at `x`. If the equation changes by h, that slope is off by the
    order of h, so a step multiplies the error by h. `x` itself is off by h, and after k
    steps by ``h ** (k + 1)``: the first k derivatives are exact.
    """

    def refined() -> Matrix:
        y = stopped(x)
        for _ in range(derivative_order()):
            y = y + correction(y)
        return y

    return differentiate_as(x, refined)


def real_like(x: Matrix, model: Matrix) -> Matrix:
    """`x`, but real if `model` is. Its imaginary part is then a rounding error."""
    return x if model.dtype.kind == "c" else x.real.copy()
