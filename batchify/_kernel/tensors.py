"""An array of the graph during lowering: a rule that gives its elements.

Views and elementwise operations compose rules and emit nothing until someone reads, so
they fuse into their reader. Elements are read a block at a time, which lets a product
keep the whole block in registers.

Any position may be read. One outside the shape gives some value and touches no foreign
memory, so a block may overhang the edge.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from batchify._ir import Shape, real_parts
from batchify._kernel.builder import KernelBuilder
from batchify._kernel.indexing import (
    At,
    Position,
    clamp,
    divide,
    from_scalar,
    ravel,
    unravel,
)
from batchify._kernel.ir import ROWS_PER_BAND, Array
from batchify._kernel.scalars import Scalar

Reader = Callable[[Sequence[Position]], list[Scalar]]


class Tensor:
    """Elements on demand.

    Attributes:
        steps: Scalar operations that one element costs.
        rules: How many rules a read goes through.
        sums: Whether an element is a sum, so that reading a block saves loads.
        arrays: Those that a read loads from.
    """

    def __init__(
        self,
        builder: KernelBuilder,
        shape: Shape,
        dtype: np.dtype[Any],
        read: Reader,
        sources: Sequence["Tensor"] = (),
        *,
        steps: int = 0,
        sums: bool = False,
    ) -> None:
        self.builder, self.shape, self.dtype, self.read = builder, shape, dtype, read
        self.steps: int = steps + sum(source.steps for source in sources)
        self.rules: int = 1 + sum(source.rules for source in sources)
        self.sums: bool = sums or any(source.sums for source in sources)
        self.arrays: frozenset[Array] = frozenset().union(*(s.arrays for s in sources))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, position: Position | At) -> Scalar:
        return self.read([position if isinstance(position, tuple) else (position,)])[0]

    def view(self, shape: Shape, to_source: Callable[[Position], Position]) -> Self:
        """The elements at `to_source` of each position in `shape`."""
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, shape=shape, rules=self.rules + 1)
        view.read = lambda positions: self.read([to_source(p) for p in positions])
        return view

    def reshape(self, shape: Shape) -> Self:
        if shape == self.shape:
            return self
        groups = _matching_axes(self.shape, shape)

        def to_source(position: Position) -> Position:
            source: list[At] = [0] * len(self.shape)
            for old, new in groups:
                flat = ravel([position[i] for i in new], [shape[i] for i in new])
                parts = unravel(self.builder, flat, [self.shape[i] for i in old])
                for axis, at in zip(old, parts, strict=True):
                    source[axis] = at
            return tuple(source)

        return self.view(shape, to_source)

    def transpose(self, axes: Shape) -> Self:
        inverse = [axes.index(axis) for axis in range(len(axes))]
        shape = tuple(self.shape[axis] for axis in axes)
        return self.view(shape, lambda p: tuple([p[axis] for axis in inverse]))

    def broadcast(self, shape: Shape) -> Self:
        kept = list(enumerate(self.shape, start=len(shape) - len(self.shape)))
        return self.view(
            shape, lambda p: tuple([p[i] if n > 1 else 0 for i, n in kept])
        )

    def slice(self, ranges: Sequence[range]) -> Self:
        def to_source(position: Position) -> Position:
            pairs = zip(position, ranges, strict=True)
            return tuple([at * taken.step + taken.start for at, taken in pairs])

        return self.view(tuple(map(len, ranges)), to_source)

    def part(self, *leading: At) -> Self:
        """``self[*leading]``."""
        return self.view(self.shape[len(leading) :], lambda p: leading + p)

    def take(self, indices: "Tensor") -> Self:
        """``self[indices]``, with the indices clipped."""
        rank, last = len(indices.shape), self.shape[0] - 1
        view = self.view(
            indices.shape + self.shape[1:],
            lambda p: (from_scalar(indices[p[:rank]], 0, last), *p[rank:]),
        )
        view.rules += indices.rules
        view.arrays |= indices.arrays
        return view


class Stored(Tensor):
    """Elements in memory, or a view of them. Reading is free and writing is possible.

    Attributes:
        slack: How many elements past the end of a row may be overwritten.
    """

    def __init__(
        self, builder: KernelBuilder, shape: Shape, dtype: np.dtype[Any], array: Array
    ) -> None:
        layout, parts = array.layout, real_parts(dtype)
        axes = [axis for axis, length in enumerate(shape) if length != 1]
        row_axes = axes[:-1]

        def locate(position: Position) -> At:
            row: At = 0
            for axis in row_axes:
                row = row * shape[axis] + clamp(
                    builder, position[axis], 0, shape[axis] - 1
                )
            last = layout.pitch // parts - 1
            column = clamp(builder, position[axes[-1]], 0, last) if axes else 0
            at = row * layout.pitch + column * parts
            if layout.skew:
                at += divide(builder, row, ROWS_PER_BAND)[0] * layout.skew
            return at

        def load(position: Position) -> Scalar:
            at = locate(position)
            re = builder.load(array, at)
            return Scalar(
                builder, re, builder.load(array, at + 1) if parts > 1 else None
            )

        super().__init__(builder, shape, dtype, lambda ps: [load(p) for p in ps])
        self.array, self.arrays, self.locate = array, frozenset([array]), locate
        self.slack = (layout.pitch - layout.columns) // parts

    def __setitem__(self, position: Position | At, value: Scalar) -> None:
        at = self.locate(position if isinstance(position, tuple) else (position,))
        self.builder.store(self.array, at, value.re)
        if self.dtype.kind == "c":
            self.builder.store(self.array, at + 1, value.imag.re)

    def view(self, shape: Shape, to_source: Callable[[Position], Position]) -> Self:
        view = super().view(shape, to_source)
        view.locate = lambda position: self.locate(to_source(position))
        view.slack = 0
        return view


def elementwise(
    function: Callable[..., Scalar], dtype: np.dtype[Any], *operands: Tensor
) -> Tensor:
    """`function` of the elements of operands that have one shape."""
    distinct = list(dict.fromkeys(operands))

    def read(positions: Sequence[Position]) -> list[Scalar]:
        blocks = {operand: operand.read(positions) for operand in distinct}
        return list(map(function, *(blocks[operand] for operand in operands)))

    first = operands[0]
    return Tensor(first.builder, first.shape, dtype, read, distinct, steps=1)


def filled(shape: Shape, value: Scalar) -> Tensor:
    return Tensor(value.builder, shape, value.dtype, lambda ps: [value] * len(ps))


def _matching_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    left = [axis for axis, length in enumerate(old) if length > 1]
    right = [axis for axis, length in enumerate(new) if length > 1]
    groups = []
    while left and right:
        a, b = [left.pop(0)], [right.pop(0)]
        while excess := math.prod(old[i] for i in a) - math.prod(new[i] for i in b):
            (b if excess > 0 else a).append((right if excess > 0 else left).pop(0))
        groups.append((a, b))
    return groups
