"""Derivatives that know which of their elements were selected.

In ``np.where(x > 0, np.sqrt(x), 0)`` at a negative ``x``, the root gets a cotangent of
zero and has a slope of NaN. Their product must be zero, since the root was not used.
But in ``np.sqrt(x) ** 2`` at 0 the cotangent is a zero that was computed, and the slope
is infinite: there zero would be wrong. A mask tells the two apart.

An element outside the mask counts as exactly zero, whatever it holds. It is cleared
only where it would mix with others, so a chain of products needs no select. A
derivative with no element selected is None, and costs nothing.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchify._ir import ArrayType, Path, Shape, follow
from batchify._transforms.constants import compact
from batchify._transforms.derivatives.expressions import Builder, Expr


class Masked(NamedTuple):
    """A tangent or a cotangent.

    Attributes:
        mask: One flag, or flags of the value's rank that broadcast to it. None is all.
        is_cleared: Whether the value is known to be zero outside the mask.
    """

    value: Expr
    mask: Expr | None = None
    is_cleared: bool = False

    def cleared(self, zero: float = 0.0) -> Expr:
        """The plain array, with `zero` outside the mask.

        A term of a sum asks for -0.0, since a compiler drops ``x + -0.0``. It must keep
        ``x + 0.0``, which changes an ``x`` of -0.0.
        """
        if self.mask is None or self.is_cleared:
            return self.value
        return self.value.where(self.mask, zero)

    def flags(self) -> Expr:
        """The mask, even if it is all true."""
        return self.value.g.constant(True) if self.mask is None else self.mask

    def map(self, function: Callable[[Expr], Expr]) -> "Masked":
        """After a function that keeps each element in its place."""
        return Masked(function(self.value), self.mask)


Derivative: TypeAlias = Masked | None


def masked(value: Expr, mask: Expr | None, is_cleared: bool = False) -> Derivative:
    """With the mask in its smallest form, in which equal masks are one object."""
    if not value.size:
        return None
    if mask is None:
        return Masked(value)
    g = value.g
    if mask.known is not None:
        table = compact(mask.known)
        if table.all() or not table.any():
            return Masked(value) if table.any() else None
        mask = g.constant(table)
    while view := mask.value.made_by("broadcast", "reshape"):
        if view.op == "reshape" and mask.size > 1:
            break
        mask = g.expr(view.inputs[0])  # The same flags, without their repeats.
    shape = (1,) * (value.ndim - mask.ndim) + mask.shape if mask.size > 1 else ()
    return Masked(value, mask.reshape(shape), is_cleared)


def dense(g: Builder, x: Derivative, type: ArrayType) -> Expr:
    """The plain array, with zeros where nothing is selected."""
    return x.cleared() if x else g.full(type)


def nothing(g: Builder, type: ArrayType) -> Masked:
    """The derivative None, for where an array is needed."""
    return Masked(g.full(type), g.constant(False), True)


def where(x: Derivative, flag: Expr) -> Derivative:
    """`x`, selected only where `flag` is true."""
    if x is None or (chosen := masked(x.value, flag)) is None:
        return None
    if chosen.mask is None or chosen.mask is x.mask:
        return x
    return chosen if x.mask is None else masked(x.value, x.mask & chosen.mask)


def add(a: Derivative, b: Derivative) -> Derivative:
    if a is None or b is None:
        return a or b
    if a.mask is b.mask:
        return Masked(a.value + b.value, a.mask, a.is_cleared and b.is_cleared)
    if a.mask is None or b.mask is None:
        return Masked(a.cleared(-0.0) + b.cleared(-0.0))
    if a.mask is ~b.mask:  # The two sides of a branch.
        return Masked(a.value.where(a.mask, b.value))
    total = a.cleared(-0.0) + b.cleared(-0.0)
    return masked(total, a.mask | b.mask, a.is_cleared or b.is_cleared)


def select(flag: Expr, yes: Derivative, no: Derivative) -> Derivative:
    if yes is None or no is None:
        return where(yes, flag) if yes else where(no, ~flag)
    value = yes.value.where(flag, no.value)
    if yes.mask is no.mask:
        return Masked(value, yes.mask)
    chosen, others = where(yes, flag), where(no, ~flag)
    if chosen is None or others is None:
        return chosen or others
    return masked(value, chosen.flags() | others.flags())


def view(op: str, x: Derivative, *indices: Expr, **attrs: Any) -> Derivative:
    """A view or a gather."""
    if x is None:
        return None
    g, mask = x.value.g, x.mask
    value = g.emit(op, x.value, *indices, **attrs)
    if mask is not None and mask.shape and op != "broadcast":
        mask = _viewed_mask(op, mask, x.value.shape, indices, attrs)
    return masked(value, mask, x.is_cleared)


def _viewed_mask(
    op: str, mask: Expr, shape: Shape, indices: Sequence[Expr], attrs: dict[str, Any]
) -> Expr:
    """The same view of a mask, which stays unbroadcast where it can."""
    if op == "gather" and mask.shape[0] == 1:
        return mask.reshape(mask.shape[1:])
    if op == "slice":
        pairs = zip(attrs["ranges"], mask.shape, strict=True)
        attrs = {"ranges": tuple(taken if n > 1 else range(1) for taken, n in pairs)}
    if op == "reshape":
        mask = mask.broadcast(shape)
    return mask.g.emit(op, mask, *indices, **attrs)


def reshape(x: Derivative, shape: Shape) -> Derivative:
    return x if x is None or x.value.shape == shape else view("reshape", x, shape=shape)


def read(x: Derivative, path: Path, indices: Sequence[Expr]) -> Derivative:
    return follow(path, view, x, indices)  # type: ignore[return-value]


def write(
    whole: Masked, path: Path, indices: Sequence[Expr], part: Masked
) -> Derivative:
    """`whole` with `part` at `path`. The work is only as large as the part."""
    value = whole.value.write(
        path, indices, part.cleared() if whole.is_cleared else part.value
    )
    if whole.mask is part.mask and not whole.flags().shape:
        return masked(value, whole.mask, whole.is_cleared)
    mask = _spread(whole).write(path, indices, _spread(part))
    return masked(value, mask, whole.is_cleared)


def _spread(x: Masked) -> Expr:
    return x.flags().broadcast(x.value.shape)


def concatenate(parts: Sequence[Masked], axis: int) -> Derivative:
    g, first = parts[0].value.g, parts[0]
    value = g.emit("concatenate", *(part.value for part in parts), axis=axis)
    if all(part.mask is first.mask for part in parts) and not first.flags().shape:
        return masked(value, first.mask)
    return masked(value, g.emit("concatenate", *map(_spread, parts), axis=axis))


def _collapsed(x: Masked, axes: Shape) -> tuple[Expr, Expr | None]:
    """A value whose elements may be mixed along `axes`, and the mask of the mixture."""
    if x.mask is None or not x.mask.shape:
        return x.value, x.mask
    mask = x.mask.reduce("any", axes)
    varies_along_axes = mask is not x.mask
    return x.cleared(-0.0) if varies_along_axes else x.value, mask


def total(x: Derivative, axes: Shape) -> Derivative:
    """The sum over those axes, which stay with length 1."""
    if x is None:
        return None
    value, mask = _collapsed(x, axes)
    return masked(value.reduce("sum", axes), mask)


def product(x: Derivative, matrix: Expr, *, on_left: bool) -> Derivative:
    """``matrix @ x`` or ``x @ matrix``.

    The part of the matrix that meets nothing selected is cleared: it may hold NaN.
    """
    if x is None:
        return None
    inner, outer = (-2, -1) if on_left else (-1, -2)
    value, mask = _collapsed(x, (inner,))
    if x.mask is not None and x.mask.shape and x.mask.shape[inner] > 1:
        used = masked(matrix, x.mask.reduce("any", (outer,)).mT)
        matrix = dense(matrix.g, used, matrix.type)
    return masked(matrix @ value if on_left else value @ matrix, mask)


def solve(x: Derivative, triangle: Expr, **attrs: bool) -> Derivative:
    """``inv(triangle) @ x``."""
    if x is None:
        return None
    value, mask = _collapsed(x, (-2,))
    return masked(value.g.emit("triangular_solve", triangle, value, **attrs), mask)


def sum_of(terms: Sequence[Derivative]) -> Derivative:
    return reduce(add, terms, None)


def one_hot(g: Builder, type: ArrayType, position: Expr, unit: complex) -> Derivative:
    """`unit` at a flat position, if the array has it. Nothing else is selected."""
    numbers = g.constant(np.arange(np.prod(type.shape, dtype=int)).reshape(type.shape))
    return masked(g.full(type, unit), numbers.equals(position))
