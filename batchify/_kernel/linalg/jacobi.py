"""What the two Jacobi methods share: plane rotations, and sweeps of them.

Items that run together sweep until the slowest is done. A rotation that an item does
not need is the identity for it, exactly but for the sign of a zero, which
`Normalised.finished` drops. So an item's bits never depend on its neighbours.
"""

from collections.abc import Callable
from typing import NamedTuple

from batchify._ir import BOOL
from batchify._kernel.indexing import At
from batchify._kernel.linalg.ranges import pairs
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.tensors import Stored
from batchify._kernel.workspace import Workspace

# Convergence is quadratic: ten sweeps are usual for a large matrix.
_MAX_SWEEPS = 100


class Rotation(NamedTuple):
    """``[[c, s], [-conj(s), c]]``, as `sine` and `tau`, which is ``s / (1 + c)``.

    In this form, Rutishauser's, a small rotation makes only a small rounding error.
    """

    sine: Scalar
    tau: Scalar
    shift: Scalar  # What moves from the first diagonal element to the second.

    @classmethod
    def diagonalising(
        cls, first: Scalar, second: Scalar, off: Scalar, needed: Scalar
    ) -> "Rotation":
        """For ``[[first, off], [conj(off), second]]``; the identity unless `needed`.

        The tangent of the angle is the smaller root of ``|off| t² + 2 gap t = |off|``,
        in a form that does not cancel. One division then gives both `sine` and `tau`.
        """
        gap, square = (second - first) * 0.5, off.abs_squared()
        reach = abs(gap) + apply("sqrt", fma(gap, gap, square))
        ratio = select(needed, 1 / select(gap < 0, -reach, reach), 0)
        tangent = off * ratio
        secant = apply("sqrt", 1 + tangent.abs_squared())
        common = tangent * (1 / fma(secant, secant, secant))
        return cls(common * (1 + secant), common * secant, square * ratio)

    def turn(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        """The row ``[x, y]`` times the rotation."""
        return (
            fma(-self.sine.conj(), fma(self.tau, x, y), x),
            fma(self.sine, fma(-self.tau.conj(), y, x), y),
        )

    def turn_columns(self, w: Workspace, a: Stored, p: At, q: At) -> None:
        for i in w.tasks(a.shape[0]):
            a[i, p], a[i, q] = self.turn(a[i, p], a[i, q])


def sweep_until_done(w: Workspace, n: int, visit: Callable[[At, At], Scalar]) -> None:
    """Visit all pairs again and again, until no visit says that it rotated."""
    if n < 2:
        return
    for _ in w.loop(0, _MAX_SWEEPS):
        rotated = w.variable(w.constant(False, BOOL))
        for p, q in pairs(w, n):
            needed = visit(p, q)
            rotated[()] |= needed
        w.leave_loop_if(~rotated[()])
