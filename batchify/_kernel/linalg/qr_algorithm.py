"""The implicitly shifted QR algorithm, which brings a matrix to triangular form.

Golub and Van Loan's "Matrix Computations", section 7.5, derives it. The shifts and the
test for a negligible element are those of LAPACK's ``xLAHQR``. A real matrix stays real
by taking two conjugate shifts at once, and keeps blocks of 2 by 2 on its diagonal.

Items that run together work on the same last row, until it has split off for all of
them. An item's *window* is the block that ends there and has no zero on its
subdiagonal. An item that is done, or whose window starts lower, reflects by the
identity. So its bits never depend on its neighbours, but for the sign of a zero, which
is not read.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import BOOL, real_dtype
from batchify._kernel.builder import bounds
from batchify._kernel.complex_math import COMPLEX_FUNCTIONS
from batchify._kernel.indexing import At, clamp, divide, from_scalar, is_same, to_scalar
from batchify._kernel.linalg.balancing import balance
from batchify._kernel.linalg.matrices import identity
from batchify._kernel.linalg.qr import make_reflector, reflect
from batchify._kernel.linalg.ranges import pairs, tasks_between
from batchify._kernel.linalg.scaling import magnitude, normalise, safe_exponent
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace

# For one eigenvalue, of which three are usual. A defective one converges only linearly.
_MAX_STEPS = 300
_EXCEPTIONAL_PERIOD = 10
# After so many steps an element need only be small beside its neighbours on the
# diagonal, and then only beside the whole matrix. Both tests are backward stable.
_STRICT_STEPS, _LOCAL_STEPS = 12, 40


class Reflector(NamedTuple):
    """``I - tau * v @ v.conj().T``, where v is 1 followed by `tail`."""

    tau: Scalar
    tail: list[Scalar]
    head: Scalar  # What the first element of its own vector becomes.

    @classmethod
    def clearing(cls, x: Sequence[Scalar], needed: Scalar) -> "Reflector":
        """Its adjoint makes ``x[1:]`` zero. It is the identity unless `needed`."""
        first, *rest = x
        squares = first.abs_squared()
        for element in rest:
            squares = fma(element.real, element.real, squares)
            if element.im:
                squares = fma(element.imag, element.imag, squares)
        needed &= squares > underflow(first.dtype) ** 2
        length = apply("sqrt", squares)
        beta = select(first.real < 0, length, -length)
        gap = first - beta
        inverse = gap.conj() * (1 / gap.abs_squared()) if gap.im else 1 / gap
        tail = [select(needed, element * inverse, 0) for element in rest]
        return cls(select(needed, -gap / beta, 0), tail, select(needed, beta, first))

    def conj(self) -> "Reflector":
        return Reflector(self.tau.conj(), [x.conj() for x in self.tail], self.head)

    def apply_to(self, a: Stored, i: At, k: At) -> None:
        """Multiply row `i` of `a` by it, from column `k` on."""
        overlap = a[i, k]
        for j, element in enumerate(self.tail, 1):
            overlap = fma(a[i, k + j], element, overlap)
        step = overlap * -self.tau
        a[i, k] += step
        for j, element in enumerate(self.tail, 1):
            a[i, k + j] = fma(step, element.conj(), a[i, k + j])


def underflow(dtype: np.dtype[Any]) -> float:
    """The least number whose square is safely normal. Anything less counts as zero."""
    return 16 * math.sqrt(np.finfo(dtype).smallest_normal)


class Triangulation:
    """Reduces a copy of `a` to `t`, with ``a @ Z = Z @ t`` up to `scaling`.

    Attributes:
        bases: Z, if there are to be `vectors`. It is unitary unless `scale` is set.
        whole: If not, only the blocks on the diagonal of `t` are right.
        is_symmetric: Whether `t` was so at the start.
        scaling: Of the whole matrix. Where QR failed, it gives NaN.
    """

    def __init__(
        self,
        w: Workspace,
        a: Tensor,
        *,
        vectors: bool,
        whole: bool,
        permute: bool = True,
        scale: bool = False,
    ) -> None:
        self.w, self.t, self.n, self.whole = w, w.copy(a), a.shape[0], whole
        self.bases = [identity(w, a)] if vectors else []
        self._shifts = 1 if a.dtype.kind == "c" else 2
        if permute:
            balance(w, self.t, self.bases, scale=scale)
        self._exponent = safe_exponent(a, 2)
        scaling = normalise(w, self.t, self._exponent)
        self.is_symmetric = self._is_symmetric()
        self._to_hessenberg()
        converged = w.variable(scaling.finite)
        for done in w.range(self.n - self._shifts):
            split_off = self._converge(self.n - 1 - done)
            converged[()] &= split_off
        if self.n == self._shifts == 2:
            self._deflate(1, 0, w.constant(True, BOOL))
        self.scaling = scaling._replace(finite=converged[()])

    def _is_symmetric(self) -> Scalar:
        same = self.w.variable(self.w.constant(True, BOOL))
        for i, j in pairs(self.w, self.n):
            same[()] &= self.t[i, j].equals(self.t[j, i])
        return same[()]

    def _to_hessenberg(self) -> None:
        """Householder's reflections clear all that is below the subdiagonal."""
        w, n = self.w, self.n
        lower = self.t.slice((range(1, n), range(n)))
        conjugated = elementwise(Scalar.conj, lower.dtype, lower)
        for j in w.range(max(n - 2, 0)):
            tau = make_reflector(w, lower, j)
            w.barrier()
            for column in tasks_between(w, j + 1, n):
                reflect(w, lower, j, tau.conj(), lower, column, lower[j, column])
            w.barrier()
            for matrix in self.t, *self.bases:
                rows = matrix.slice((range(n), range(1, n))).transpose((1, 0))
                for i in w.tasks(n):
                    reflect(w, conjugated, j, tau, rows, i, rows[j, i])
            w.barrier()
            for i in tasks_between(w, j + 2, n):
                self.t[i, j] = w.constant(0, lower.dtype)
            w.barrier()

    def _converge(self, last: At) -> Scalar:
        """Iterate until a block splits off that ends in row `last`, and say if so."""
        w = self.w
        going = w.variable(w.constant(True, BOOL))
        for step in w.loop(0, _MAX_STEPS):
            first = self._deflate(last, step, going[()])
            going[()] &= first <= to_scalar(w.builder, last - self._shifts)
            w.leave_loop_if(~going[()])
            top = from_scalar(first, 0, bounds(last)[1] - self._shifts)
            start = self._first_column(top, last, step)
            first = select(going[()], first, self.n)  # No window: no reflection.
            for k in w.range(last + 1 - self._shifts):
                self._chase(k, first, last, start)
            if self._shifts == 2:
                self._chase(last - 1, first, last, start[:2])
        return ~going[()]

    def _deflate(self, last: At, step: At, going: Scalar) -> Scalar:
        """Zero what is negligible on the subdiagonal. Give the row of the last zero."""
        w, t, eps = self.w, self.t, float(np.finfo(self.t.dtype).eps)
        count, real = to_scalar(w.builder, step), real_dtype(t.dtype)
        least = w.constant(underflow(t.dtype), real)
        floor = select(count < _LOCAL_STEPS, least, eps * 2.0**self._exponent)
        first = w.variable(to_scalar(w.builder, 0))
        for k in w.range(1, last + 1):
            entry, before, after = t[k, k - 1], t[k - 1, k - 1], t[k, k]
            size = magnitude(entry)
            small = size <= (magnitude(before) + magnitude(after)) * eps
            # Ahues and Tisseur's test: the eigenvalue below would keep its digits.
            harmless = size * magnitude(t[k - 1, k]) <= (
                magnitude(after) * magnitude(before - after) * eps
            )
            negligible = (size <= floor) | small & (harmless | (count >= _STRICT_STEPS))
            first[()] = select(negligible, to_scalar(w.builder, k), first[()])
            w.barrier()
            w.put(t, (k, k - 1), select(negligible & going, 0, entry))
        w.barrier()
        return first[()]

    def _first_column(self, top: At, last: At, step: At) -> list[Scalar]:
        """Of the product of ``t - shift`` over the shifts, in the window from `top`."""
        w, t = self.w, self.t
        # The shifts are eigenvalues of the window's last block, ``[[a, b], [c, d]]``.
        a, b, c, d = (t[last - i, last - j] for i in (1, 0) for j in (1, 0))
        corner, below = t[top, top], t[top + 1, top]
        # The usual shifts can cycle, as they do for a permutation. Now and then an
        # exceptional one breaks that. It is taken from each end of the window in turn.
        period, phase = divide(w.builder, step, _EXCEPTIONAL_PERIOD)
        is_due = is_same(w.builder, phase, _EXCEPTIONAL_PERIOD - 1)
        from_top = is_same(w.builder, divide(w.builder, period, 2)[1], 1)
        size = magnitude(select(from_top, below, c))
        exceptional = select(from_top, corner, d) + size * 0.75
        half_gap, product = (a - d) * 0.5, b * c
        discriminant = fma(half_gap, half_gap, product)

        if self._shifts == 1:
            root = COMPLEX_FUNCTIONS["sqrt"](discriminant)
            far = half_gap + select((half_gap.conj() * root).real < 0, -root, root)
            nearest = d - select(far.equals(0), 0, product / far)
            return [corner - select(is_due, exceptional, nearest), below]

        # A conjugate pair, or twice the real eigenvalue that is nearer to d.
        is_pair, root = discriminant < 0, apply("sqrt", abs(discriminant))
        nearest = d + half_gap - select(is_pair, 0, select(half_gap < 0, -root, root))
        shift = select(is_due, exceptional, nearest)
        imag_squared = select(is_pair, -discriminant, 0)
        imag_squared = select(is_due, size * size * 0.4375, imag_squared)
        offset = corner - shift
        column = [
            fma(below, t[top, top + 1], fma(offset, offset, imag_squared)),
            below * (offset + (t[top + 1, top + 1] - shift)),
            below * t[top + 2, top + 1],
        ]
        inverse = 1 / (abs(column[0]) + abs(column[1]) + abs(column[2]))
        return [x * inverse for x in column]

    def _chase(self, k: At, first: Scalar, last: At, start: list[Scalar]) -> None:
        """Make a bulge in row `k` if the window starts there, else push it one down."""
        w, t, row = self.w, self.t, to_scalar(self.w.builder, k)
        has_bulge = first < row if bounds(k)[1] else w.constant(False, BOOL)
        places = [
            (k + i, clamp(w.builder, k - 1, 0, self.n)) for i in range(len(start))
        ]
        old = [t[place] for place in places]
        vector = [select(has_bulge, x, y) for x, y in zip(old, start, strict=True)]
        reflector = Reflector.clearing(vector, first <= row)
        w.barrier()
        for index, (place, x) in enumerate(zip(places, old, strict=True)):
            w.put(t, place, select(has_bulge, 0 if index else reflector.head, x))
        w.barrier()
        adjoint, columns = reflector.conj(), t.transpose((1, 0))
        for j in tasks_between(w, k, self.n if self.whole else last + 1):
            adjoint.apply_to(columns, j, k)
        w.barrier()
        below_bulge = clamp(w.builder, k + len(start) + 1, 0, self.n)
        for i in tasks_between(w, 0, below_bulge):
            reflector.apply_to(t, i, k)
        for basis in self.bases:
            for i in w.tasks(self.n):
                reflector.apply_to(basis, i, k)
        w.barrier()
