"""The linear operations that rules are made of, each with its transpose.

A rule says only how tangents go forward. Applied to symbolic `Tangent` objects it
leaves a record of these operations, which `evaluation.py` runs forward (*push*) or
transposed (*pull*). The rule ``da @ b + a @ db`` records two products and a sum.
Pulling a cotangent ``c`` through them gives ``c @ b.H`` for ``da``, and ``a.H @ c`` for
``db``.

For complex numbers the transpose is taken in the real inner product ``Re(vdot(a, b))``,
so that of multiplying by ``c`` is multiplying by ``conj(c)``.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from batchify._ir import INT64, ArrayType, Path, PathStep, Shape, real_dtype
from batchify._transforms.derivatives import masked
from batchify._transforms.derivatives.expressions import (
    Builder,
    Expr,
    Operand,
    along,
    swapped_axes,
)
from batchify._transforms.derivatives.masked import Derivative, Masked
from batchify._transforms.derivatives.pieces import (
    Piece,
    may_repeat,
    rows_gathered_from,
    summed,
    whole,
)

Pieces: TypeAlias = list[Piece]
Map: TypeAlias = Callable[[Masked], Derivative]

_serials = itertools.count()


class Tangent:
    """A linear function of the tangents of a node's operands.

    Args:
        forward: Gives its value from those of `operands`, not all of which are None.
        backward: Gives the operands' cotangents from its own, which is not empty.

    Attributes:
        serial: Counts up, so that a tangent sorts after its operands.
    """

    __array_ufunc__ = None

    def __init__(
        self,
        g: Builder,
        type: ArrayType,
        operands: Sequence["Tangent"] = (),
        forward: Callable[..., Derivative] | None = None,
        backward: Callable[[Pieces], Sequence[Pieces]] | None = None,
    ) -> None:
        self.g, self.type, (self.shape, self.dtype) = g, type, type
        self.operands, self.forward, self.backward = operands, forward, backward
        self.serial = next(_serials)

    def _then(
        self, forward: Map, backward: Map, type: ArrayType | None = None
    ) -> "Tangent":
        """An operation of one operand, which needs its cotangent in one piece."""
        result = type or self.type

        def pull(pieces: Pieces) -> list[Pieces]:
            cotangent = summed(pieces, result)
            return [whole(cotangent and backward(cotangent))]

        return Tangent(self.g, result, [self], forward, pull)

    def _elementwise(
        self,
        forward: Callable[[Expr], Expr],
        backward: Callable[[Expr], Expr],
        dtype: np.dtype[Any] | None = None,
    ) -> "Tangent":
        type = ArrayType(self.shape, dtype or self.dtype)
        return self._then(lambda x: x.map(forward), lambda x: x.map(backward), type)

    def _shaped(self, shape: Shape) -> ArrayType:
        return ArrayType(shape, self.dtype)

    # Arithmetic

    def __add__(self, other: "Tangent") -> "Tangent":
        return Tangent(self.g, self.type, [self, other], masked.add, lambda p: [p, p])

    def __sub__(self, other: "Tangent") -> "Tangent":
        return self + -other

    def __neg__(self) -> "Tangent":
        return self._elementwise(Expr.__neg__, Expr.__neg__)

    def __mul__(self, factor: Operand) -> "Tangent":
        c = factor if isinstance(factor, Expr) else self.g.constant(factor, self.dtype)
        return self._elementwise(lambda x: x * c, lambda x: x * c.conj())

    def __truediv__(self, divisor: Expr) -> "Tangent":
        return self * (1 / divisor)  # One division serves every direction.

    def conj(self) -> "Tangent":
        return self._elementwise(Expr.conj, Expr.conj)

    def astype(self, dtype: np.dtype[Any]) -> "Tangent":
        """A real `dtype` takes the real part."""
        before = self.dtype
        return self._elementwise(
            lambda x: x.astype(dtype), lambda x: x.astype(before), dtype
        )

    @property
    def real(self) -> "Tangent":
        return self.astype(real_dtype(self.dtype))

    @property
    def imag(self) -> "Tangent":
        return self._elementwise(_imag, _times_i, real_dtype(self.dtype))

    def times_i(self) -> "Tangent":
        """Of a real tangent."""
        dtype = np.promote_types(self.dtype, np.complex64)
        return self._elementwise(_times_i, _imag, dtype)

    def where(self, flag: Expr, otherwise: "Tangent | None" = None) -> "Tangent":
        """Where `flag` is false this is not selected, which is more than to be zero."""
        if otherwise is None:
            keep = partial(masked.where, flag=flag)
            return self._then(keep, keep)

        def pull(pieces: Pieces) -> list[Pieces]:
            cotangent = summed(pieces, self.type)
            return [whole(masked.where(cotangent, side)) for side in (flag, ~flag)]

        select = partial(masked.select, flag)
        return Tangent(self.g, self.type, [self, otherwise], select, pull)

    # Views

    def _rearranged(self, step: PathStep, undo: Map, **attrs: Any) -> "Tangent":
        """A view that keeps every element, and that `undo` reverses."""

        def pull(pieces: Pieces) -> list[Pieces]:
            pulled: Pieces = []
            for piece in pieces:
                pulled += (
                    [piece.inside(step)] if piece.path else whole(undo(piece.part))
                )
            return [pulled]

        type = self._shaped(step.shape_after(self.shape))
        forward = partial(masked.view, step.op, **attrs)
        return Tangent(self.g, type, [self], forward, pull)

    def reshape(self, shape: Shape) -> "Tangent":
        if shape == self.shape:
            return self
        undo = partial(masked.reshape, shape=self.shape)
        return self._rearranged(PathStep("reshape", shape), undo, shape=shape)

    def transpose(self, axes: Shape) -> "Tangent":
        undo = partial(masked.view, "transpose", axes=tuple(np.argsort(axes).tolist()))
        return self._rearranged(PathStep("transpose", axes), undo, axes=axes)

    @property
    def mT(self) -> "Tangent":
        return self.transpose(swapped_axes(len(self.shape)))

    @property
    def H(self) -> "Tangent":
        return self.mT.conj()

    def slice(self, ranges: tuple[range, ...]) -> "Tangent":
        step = PathStep("slice", ranges)
        return Tangent(
            self.g,
            self._shaped(step.shape_after(self.shape)),
            [self],
            partial(masked.view, "slice", ranges=ranges),
            lambda pieces: [[piece.inside(step) for piece in pieces]],
        )

    def take(self, axis: int, positions: range) -> "Tangent":
        return self.slice(along(self.shape, axis, positions))

    def gather(self, indices: Expr) -> "Tangent":
        row, step = self.shape[1:], PathStep("gather")
        type = self._shaped(indices.shape + row)

        def pull(pieces: Pieces) -> list[Pieces]:
            if not indices.shape:
                return [[piece.inside(step, indices) for piece in pieces]]
            # A path ends where it takes several rows.
            rows = masked.reshape(summed(pieces, type), (indices.size, *row))
            flat = indices.reshape((indices.size,))
            return [[piece.inside(step, flat) for piece in whole(rows)]]

        return Tangent(
            self.g, type, [self], lambda x: masked.view("gather", x, indices), pull
        )

    def broadcast(self, shape: Shape) -> "Tangent":
        padded = (1,) * (len(shape) - len(self.shape)) + self.shape
        axes = tuple(axis for axis, n in enumerate(padded) if n == 1)

        def reduced(x: Derivative, axes: Shape) -> Pieces:
            return whole(masked.reshape(masked.total(x, axes), self.shape))

        def pull(pieces: Pieces) -> list[Pieces]:
            if math.prod(self.shape) > 1:
                return [reduced(summed(pieces, self._shaped(shape)), axes)]
            # One number went everywhere, so it does not matter where a piece lies.
            pulled: Pieces = []
            for part, _, _ in pieces:
                pulled += reduced(part, tuple(range(part.value.ndim)))
            return [pulled]

        forward = partial(masked.view, "broadcast", shape=shape)
        return Tangent(self.g, self._shaped(shape), [self], forward, pull)

    def sum(self, axes: Shape) -> "Tangent":
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(self.shape))
        total = self._then(
            partial(masked.total, axes=axes),
            partial(masked.view, "broadcast", shape=self.shape),
            self._shaped(kept),
        )
        others = tuple(n for axis, n in enumerate(self.shape) if axis not in axes)
        return total.reshape(others)

    def write(self, path: Path, indices: Sequence[Expr], part: "Tangent") -> "Tangent":
        g = self.g

        def push(old: Derivative, new: Derivative) -> Derivative:
            old = old or masked.nothing(g, self.type)
            return masked.write(old, path, indices, new or masked.nothing(g, part.type))

        def pull(pieces: Pieces) -> list[Pieces]:
            cotangent = summed(pieces, self.type)
            written = masked.read(cotangent, path, indices)
            rows = rows_gathered_from(self.type, path)
            if indices and may_repeat(indices[-1], rows):
                is_last = _is_last_of_its_value(indices[-1], rows)
                ones = (1,) * (len(part.shape) - 1)
                written = masked.where(written, is_last.reshape(is_last.shape + ones))
            not_overwritten = cotangent and push(cotangent, None)
            return [whole(not_overwritten), whole(written)]

        return Tangent(g, self.type, [self, part], push, pull)

    # Matrices

    def __matmul__(self, matrix: Expr) -> "Tangent":
        return self._then(
            lambda x: masked.product(x, matrix, on_left=False),
            lambda x: masked.product(x, matrix.H, on_left=False),
            self._shaped(self.shape[:-1] + matrix.shape[-1:]),
        )

    def __rmatmul__(self, matrix: Expr) -> "Tangent":
        return self._then(
            lambda x: masked.product(x, matrix, on_left=True),
            lambda x: masked.product(x, matrix.H, on_left=True),
            self._shaped(matrix.shape[:-1] + self.shape[-1:]),
        )

    def solve(self, triangle: Expr, *, lower: bool, unit: bool = False) -> "Tangent":
        """``inv(triangle) @ self``."""
        return self._then(
            lambda x: masked.solve(x, triangle, lower=lower, unit_diagonal=unit),
            lambda x: masked.solve(x, triangle.H, lower=not lower, unit_diagonal=unit),
        )

    def over_upper(self, triangle: Expr) -> "Tangent":
        """``self @ inv(triangle)``, for an upper one."""
        return self.mT.solve(triangle.mT, lower=True).mT


def _imag(z: Expr) -> Expr:
    return z.apply("imag")


def _times_i(x: Expr) -> Expr:
    return x.like(0).apply("complex", x)


def _is_last_of_its_value(indices: Expr, rows: int) -> Expr:
    """Where several writes name one row, only the last has an effect."""
    turns = indices.positions(0)
    writers = indices.g.full(ArrayType((rows,), INT64))
    return writers.with_row(indices, turns).row(indices).equals(turns)


def concatenate(parts: Sequence[Tangent], axis: int) -> Tangent:
    g, first = parts[0].g, parts[0]
    ends = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    shape = (*first.shape[:axis], ends[-1], *first.shape[axis + 1 :])
    type = ArrayType(shape, first.dtype)

    def push(*given: Derivative) -> Derivative:
        pairs = zip(given, parts, strict=True)
        return masked.concatenate(
            [x or masked.nothing(g, p.type) for x, p in pairs], axis
        )

    def pull(pieces: Pieces) -> list[Pieces]:
        cotangent = summed(pieces, type)
        cuts = (along(shape, axis, range(*span)) for span in itertools.pairwise(ends))
        return [whole(masked.view("slice", cotangent, ranges=cut)) for cut in cuts]

    return Tangent(g, type, parts, push, pull)
