"""Mutable arrays on top of a pure graph.

A `Buffer` holds its current contents. A view is a chain of steps from a buffer: it is
read by following the chain, and written by an ``update`` along the same path.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from batchify._ir import PathStep, Shape, Value, real_dtype, with_precision
from batchify._tracing import data
from batchify._tracing.targets import add_by_writing, refuse_write, require_precision
from batchify._tracing.trace import (
    Buffer,
    Data,
    StridedModel,
    Target,
    current_trace,
    refuse,
)


class Step(Protocol):
    def read(self, whole: Data) -> Data: ...


@dataclass(frozen=True, slots=True)
class Slice:
    ranges: tuple[range, ...]

    def read(self, whole: Data) -> Data:
        return data.take_ranges(whole, self.ranges)


@dataclass(frozen=True, slots=True)
class Reshape:
    shape: Shape

    def read(self, whole: Data) -> Data:
        return data.reshape(whole, self.shape)


@dataclass(frozen=True, slots=True)
class Transpose:
    axes: Shape

    def read(self, whole: Data) -> Data:
        return data.transpose(whole, self.axes)


@dataclass(frozen=True, slots=True)
class Broadcast:
    shape: Shape

    def read(self, whole: Data) -> Data:
        return data.broadcast(whole, self.shape)


@dataclass(frozen=True, slots=True, eq=False)
class Gather:
    """Rows by position: a traced index, or a view that no other step describes."""

    indices: Data
    layout: StridedModel  # Of the view that the loop would have.

    def read(self, whole: Data) -> Data:
        return data.gather(whole, self.indices)


@dataclass(frozen=True, slots=True)
class ComplexPart:
    name: str

    def read(self, whole: Data) -> Data:
        return data.complex_part(whole, self.name)

    def replace(self, whole: Data, part: Data) -> Data:
        real = part if self.name == "real" else data.complex_part(whole, "real")
        imag = part if self.name == "imag" else data.complex_part(whole, "imag")
        if isinstance(real, Value) or isinstance(imag, Value):
            return data.emit("complex", real, imag)
        joined = np.empty(whole.shape, whole.dtype)
        joined.real, joined.imag = real, imag
        return joined


@dataclass(frozen=True, slots=True, eq=False)
class View:
    buffer: Buffer
    steps: tuple[Step, ...] = ()
    writeable: bool = True

    @property
    def is_concrete(self) -> bool:
        return not isinstance(self.buffer.data, Value) and not any(
            isinstance(step, Gather) and isinstance(step.indices, Value)
            for step in self.steps
        )

    def read(self) -> Data:
        return _read(self.buffer.read(), self.steps)

    def write(self, part: Data, rows: Data | None = None) -> None:
        """Replace the view's contents, or these `rows` of it, with `part`."""
        self.require_writeable()
        steps = self.steps if rows is None else (*self.steps, Gather(rows, np.empty(0)))
        if isinstance(self.buffer, Target):
            return add_by_writing(self.buffer, _read(self.buffer.read(), steps), part)
        current_trace().before_write(self.buffer)
        whole = self.buffer.data
        if whole.dtype != part.dtype:  # One of them is from under a chosen precision.
            whole = data.cast(
                whole, with_precision(whole.dtype, real_dtype(part.dtype))
            )
        current_trace().write(self.buffer, _updated(whole, steps, part))

    def require_writeable(self) -> None:
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        if isinstance(self.buffer, Target):
            return require_precision(self.buffer)
        if self.buffer.frozen:
            current_trace().before_frozen_write(self.buffer)
            refuse_write(self.buffer)
        if not current_trace().builder.can_write(self.buffer.scope):
            refuse(
                "this writes to an array made outside this call or loop body",
                "Work on a copy, or carry the array in the loop's state.",
            )

    def layout(self) -> StridedModel:
        """Lets NumPy itself say whether a reshape would be a view or a copy."""
        layout: Any = self.buffer.layout
        if layout is None:
            layout = np.empty(self.buffer.data.shape, np.uint8)
        for step in self.steps:
            if isinstance(step, Gather):
                layout = step.layout
            elif isinstance(step, ComplexPart):
                layout = np.empty_like(layout, np.complex64).real
            else:
                layout = step.read(layout)
        return np.asarray(layout)

    @property
    def is_row_major(self) -> bool:
        """Whether the axes surely lie in C order, gaps or not."""
        reordered = any(isinstance(step, Transpose | Gather) for step in self.steps)
        return self.buffer.layout is None and not reordered


def _read(whole: Data, steps: Sequence[Step]) -> Data:
    for step in steps:
        whole = step.read(whole)
    return whole


def _updated(whole: Data, steps: Sequence[Step], part: Data) -> Data:
    """`whole` with `part` in the place of what `steps` read from it."""
    if not part.size or not whole.size:
        return whole
    path: list[PathStep] = []
    shapes, indices = [whole.shape], []
    for position, step in enumerate(steps):
        before, after = steps[:position], steps[position + 1 :]
        match step:
            case Slice(ranges):
                link = PathStep("slice", ranges)
            case Reshape(shape):
                link = PathStep("reshape", shape)
            case Transpose(axes):
                link = PathStep("transpose", axes)
            case Gather(rows) if rows.ndim and after:
                # An update's path ends where it gathers several rows.
                taken = _read(whole, [*before, step])
                return _updated(whole, [*before, step], _updated(taken, after, part))
            case Gather(rows):
                link = PathStep("gather")
                if rows.ndim:
                    rows = data.reshape(rows, (rows.size,))
                    part = data.reshape(part, (rows.size, *shapes[-1][1:]))
                indices.append(rows)
            case ComplexPart():
                numbers = _read(whole, [*before, *after])
                return _updated(whole, [*before, *after], step.replace(numbers, part))
            case _:
                raise ValueError("assignment destination is read-only")
        if not _changes_nothing(link, shapes[-1]):
            path.append(link)
            shapes.append(link.shape_after(shapes[-1]))
    # To rearrange the part instead leaves a shorter path, which passes understand.
    while path and path[-1].op in ("reshape", "transpose"):
        (op, axes), _ = path.pop(), shapes.pop()
        if op == "transpose":
            part = data.transpose(part, tuple(np.argsort(axes).tolist()))
        part = data.reshape(part, shapes[-1])
    return data.update(whole, part, indices, tuple(path))


def _changes_nothing(step: PathStep, shape: Shape) -> bool:
    return step in (
        ("slice", tuple(map(range, shape))),
        ("reshape", shape),
        ("transpose", tuple(range(len(shape)))),
    )


def layout_like(array: NDArray[Any]) -> StridedModel | None:
    """The layout of a new array whose axes lie in the order of those of `array`."""
    if array.flags.c_contiguous:
        return None
    layout = np.empty_like(array, np.uint8)
    return None if layout.flags.c_contiguous else layout


def is_fortran(argument: Any) -> bool:
    """Whether a shared argument is traced in Fortran order, and not in C order."""
    return isinstance(argument, np.ndarray) and argument.flags.fnc


def common_layout(layouts: list[StridedModel]) -> StridedModel:
    """How NumPy lays out the result of an elementwise operation on these."""
    operands: list[Any] = [*layouts, None]
    return np.nditer(operands, ["zerosize_ok"]).operands[-1]
