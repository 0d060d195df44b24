"""Exact scaling, which keeps sums of squares clear of overflow and underflow."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchify._ir import real_dtype
from batchify._kernel.indexing import At, Position
from batchify._kernel.linalg.ranges import tasks_for
from batchify._kernel.scalars import Scalar, apply, select
from batchify._kernel.tensors import Stored, Tensor
from batchify._kernel.workspace import Workspace


class Scale(NamedTuple):
    """A power of two and its reciprocal."""

    factor: Scalar
    inverse: Scalar


def magnitude(x: Scalar) -> Scalar:
    """LAPACK's cheap measure of size. With it, LU chooses the same rows."""
    return abs(x.real) + abs(x.imag) if x.im else abs(x)


def largest_part(x: Scalar, so_far: Scalar) -> Scalar:
    """The greatest of `so_far` and the sizes of the parts of `x`. NaN wins."""
    largest = apply("maximum", so_far, abs(x.real))
    return apply("maximum", largest, abs(x.imag)) if x.im else largest


def scale_to(largest: Scalar, exponent: int) -> Scale:
    """What brings `largest` near ``2**exponent``, or as near as a normal number can."""
    info = np.finfo(largest.dtype)
    headroom = info.nmant + 2
    assert exponent >= 2
    smallest = 2.0 ** (max(exponent, headroom) + info.minexp)
    x = apply("maximum", largest, smallest) * 2.0**-headroom
    # Veltkamp's splitting, here to a single bit: it rounds `x` to a power of two.
    spread = x * (2.0**info.nmant + 1)
    power = spread - (spread - x)
    shift = 2.0 ** (exponent - headroom)
    return Scale(shift / power, power * (1 / shift))


def safe_exponent(a: Tensor, power: int) -> int:
    """For `normalise`: the greatest that leaves room for sums of such powers of `a`.

    The greater it is, the smaller the elements whose powers do not underflow.
    """
    return int(np.finfo(a.dtype).maxexp) // power - 16


class Normalised(NamedTuple):
    """How a matrix was made safe to work on."""

    finite: Scalar  # If not, it was replaced by zeros, which need no rotation.
    inverses: tuple[Scalar, Scalar]  # Of its two factors, whose product may overflow.

    def unscaled(self, x: Scalar) -> Scalar:
        return self.finished(x * self.inverses[0] * self.inverses[1])

    def finished(self, x: Scalar) -> Scalar:
        """`x` as a result: NaN unless the matrix was finite, and never -0.0."""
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
    # No one factor reaches from a tiny matrix to the goal, so it is lifted first.
    tiny, lift = largest[()] < 2.0 ** -(maxexp // 2), 2.0 ** (maxexp * 3 // 4)
    first, undo = (select(tiny, x, largest[()].like(1)) for x in (lift, 1 / lift))
    scale = scale_to(largest[()] * first, exponent)
    w.barrier()
    for position in positions(tasks_for(w, a, a.shape[0])):
        a[position] = select(finite, a[position] * first * scale.factor, 0)
    w.barrier()
    return Normalised(finite, (scale.inverse, undo))
