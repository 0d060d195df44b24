"""What the two Jacobi methods share: plane rotations, sweeps of them, and sorting.

Items that run together sweep until the slowest is done. A rotation that an item does
not need is the identity for it, exactly but for the sign of a zero, which `finished`
drops. So an item's bits never depend on its neighbours.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from batchify._ir import BOOL, real_dtype
from batchify._kernel.indexing import At, Position, is_same
from batchify._kernel.linalg.ranges import pairs, tasks_for
from batchify._kernel.linalg.scaling import largest_part, scale_to
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.tensors import Stored, Tensor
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
        """For ``[[first, off], [conj(off), second]]``; the identity unless `needed`."""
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


def sweep_steps(w: Workspace, a: Tensor) -> int:
    """About the size of one sweep over the columns of `a`."""
    if w.team_size > 1:  # The matrix is not in registers: unrolling would gain nothing.
        return sys.maxsize
    return a.size * a.shape[1] * (8 if a.dtype.kind == "c" else 2)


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


def skipped_unless(w: Workspace, needed: Scalar) -> AbstractContextManager[None]:
    """For a block that is harmless anyway. Threads must all reach its barriers."""
    return w.when(needed) if w.team_size == 1 else nullcontext()


def sort_columns(
    w: Workspace, keys: Stored, matrices: list[Stored], *, descending: bool
) -> None:
    for p, q in pairs(w, keys.size):
        swap = keys[p] < keys[q] if descending else keys[q] < keys[p]
        w.barrier()
        with nullcontext() if w.unrolled else skipped_unless(w, swap):
            for a in [keys.reshape((1, keys.size)), *matrices]:
                for i in w.tasks(a.shape[0]):
                    x, y = a[i, p], a[i, q]
                    a[i, p], a[i, q] = select(swap, y, x), select(swap, x, y)
        w.barrier()


def identity(w: Workspace, like: Tensor) -> Stored:
    """As wide as `like`, and of its dtype."""
    n = like.shape[1]
    eye = w.allocate((n, n), like.dtype)
    for i in w.range(n):
        for j in tasks_for(w, eye, n):
            eye[i, j] = is_same(w.builder, i, j).astype(like.dtype)
    w.barrier()
    return eye


class Normalised(NamedTuple):
    """How a matrix was made safe to work on."""

    finite: Scalar  # If not, it was replaced by zeros, which need no rotation.
    inverses: tuple[Scalar, Scalar]  # Of its two factors, whose product may overflow.

    def unscaled(self, x: Scalar) -> Scalar:
        return self.finished(x * self.inverses[0] * self.inverses[1])

    def finished(self, x: Scalar) -> Scalar:
        nan = x * math.nan if x.im else math.nan
        return select(self.finite, x + 0, nan)


def normalise(
    w: Workspace, a: Stored, exponent: int, *, lower_only: bool = False
) -> Normalised:
    """Scale `a` in place, so that its largest element is near ``2**exponent``."""

    def positions(rows: Iterator[At]) -> Iterator[Position]:
        for i in rows:
            for j in w.range(i + 1 if lower_only else a.shape[1]):
                yield i, j

    largest = w.variable(w.constant(0, real_dtype(a.dtype)))
    for position in positions(w.range(a.shape[0])):
        largest[()] = largest_part(a[position], largest[()])
    finite, maxexp = largest[()] < math.inf, np.finfo(a.dtype).maxexp
    tiny, lift = largest[()] < 2.0 ** -(maxexp // 2), 2.0 ** (maxexp * 3 // 4)
    first, undo = (select(tiny, x, largest[()].like(1)) for x in (lift, 1 / lift))
    scale = scale_to(largest[()] * first, exponent)
    w.barrier()
    for position in positions(tasks_for(w, a, a.shape[0])):
        a[position] = select(finite, a[position] * first * scale.factor, 0)
    w.barrier()
    return Normalised(finite, (scale.inverse, undo))
