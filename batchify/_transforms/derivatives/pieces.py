"""Cotangents as sums of pieces, each for a part of the array.

The transpose of reading ``x[i]`` is an array of zeros with one row filled in. To make
that array in each step of a loop would cost as much as all of ``x``. So the row stays a
piece, which is later added in place.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchify._ir import ArrayType, Path, PathStep, Value
from batchify._transforms.derivatives import masked
from batchify._transforms.derivatives.expressions import Expr
from batchify._transforms.derivatives.masked import Derivative, Masked
from batchify._transforms.derivatives.regions import Bundle, counted_loop

_MOST_UNROLLED_ROWS = 8


class Piece(NamedTuple):
    """A cotangent for what `path` reads from an array: by default, for all of it."""

    part: Masked
    path: Path = ()
    indices: tuple[Expr, ...] = ()

    def inside(self, step: PathStep, *indices: Expr) -> "Piece":
        """For the array from which `step` takes the one that this piece is for."""
        return Piece(self.part, (step, *self.path), (*indices, *self.indices))


def whole(x: Derivative) -> list[Piece]:
    """`x` as the pieces of an array: one for all of it, or none."""
    return [Piece(x)] if x else []


def summed(pieces: Sequence[Piece], type: ArrayType) -> Derivative:
    """Their sum, for an array of that type."""
    if not pieces:
        return None
    common = pieces[0].part.mask
    same = all(piece.part.mask is common for piece in pieces)
    if common is not None and not common.shape and same and pieces[1:]:
        # One flag, as on one side of a branch, stays one flag.
        plain = [piece._replace(part=Masked(piece.part.value)) for piece in pieces]
        return masked.where(summed(plain, type), common)
    total = masked.sum_of([piece.part for piece in pieces if not piece.path])
    for piece in pieces:
        if piece.path:
            total = _add_at(total, type, piece)
    return total


def _add_at(total: Derivative, type: ArrayType, piece: Piece) -> Derivative:
    part, path, indices = piece
    if indices and may_repeat(indices[-1], rows_gathered_from(type, path)):
        return _add_row_by_row(total, type, piece)
    both = masked.add(masked.read(total, path, indices), part)
    assert both is not None
    return masked.write(
        total or masked.nothing(part.value.g, type), path, indices, both
    )


def rows_gathered_from(type: ArrayType, path: Path) -> int:
    """The length of the array that the last step of `path` applies to."""
    shape = type.shape
    for step in path[:-1]:
        shape = step.shape_after(shape)
    return shape[0] if shape else 1


def may_repeat(indices: Expr, rows: int) -> bool:
    """Whether they may name one of so many rows twice."""
    if indices.known is None:
        return indices.size > 1
    return len(np.unique(indices.known.clip(0, rows - 1))) < indices.size


def _add_row_by_row(total: Derivative, type: ArrayType, piece: Piece) -> Derivative:
    """For ``x[rows]`` with repeats. One write would keep only the last term."""
    part, path, (*leading, rows) = piece
    g = rows.g

    def add_row(total: Derivative, at: Expr) -> Derivative:
        row = masked.view("gather", part, at)
        if row is None:
            return total
        return _add_at(total, type, Piece(row, path, (*leading, rows.row(at))))

    if rows.size <= _MOST_UNROLLED_ROWS:
        for at in np.arange(rows.size):
            total = add_row(total, g.constant(at))
        return total

    def step(at: Expr, state: Bundle) -> Bundle:
        return Bundle([], [add_row(state.derivatives[0], at)])

    return counted_loop(g, Bundle([], [total]), step, steps=rows.size).derivatives[0]


Sums: TypeAlias = defaultdict[Value, list[Any]]
"""For one direction, the pieces of each value's cotangent, or an address's terms."""


def new_sums() -> Sums:
    return defaultdict(list)


def pop_cotangents(
    directions: Sequence[Sums], values: Sequence[Value]
) -> list[Derivative]:
    """Take out those of `values`, each in one piece, to send through a region.

    The list has all of the first direction's, then all of the second's, and so on.
    """
    return [summed(sums.pop(x, ()), x.type) for sums in directions for x in values]


def add_cotangents(
    directions: Sequence[Sums], values: Sequence[Value], given: Sequence[Derivative]
) -> None:
    """The reverse of `pop_cotangents`."""
    remaining = iter(given)
    for sums in directions:
        for value in values:
            sums[value] += whole(next(remaining))
