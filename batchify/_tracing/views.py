"""Mutable arrays on top of a pure graph.

A `Buffer` holds its current contents. A view is a chain of steps from a buffer: it is
read by following the chain, and written by rebuilding each link on the way back.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from batchify._ir import Shape, Value
from batchify._tracing import data
from batchify._tracing.trace import Buffer, Data, StridedModel, current_trace, refuse


class Step(Protocol):
    def read(self, whole: Data) -> Data: ...

    def write(self, whole: Data, part: Data) -> Data: ...


@dataclass(frozen=True, slots=True)
class Slice:
    ranges: tuple[range, ...]

    def read(self, whole: Data) -> Data:
        return data.take_ranges(whole, self.ranges)

    def write(self, whole: Data, part: Data) -> Data:
        return data.put_ranges(whole, self.ranges, part)


@dataclass(frozen=True, slots=True)
class Reshape:
    shape: Shape

    def read(self, whole: Data) -> Data:
        return data.reshape(whole, self.shape)

    def write(self, whole: Data, part: Data) -> Data:
        return data.reshape(part, whole.shape)


@dataclass(frozen=True, slots=True)
class Transpose:
    axes: Shape

    def read(self, whole: Data) -> Data:
        return data.transpose(whole, self.axes)

    def write(self, whole: Data, part: Data) -> Data:
        return data.transpose(part, tuple(map(self.axes.index, range(whole.ndim))))


@dataclass(frozen=True, slots=True)
class Broadcast:
    shape: Shape

    def read(self, whole: Data) -> Data:
        return data.broadcast(whole, self.shape)

    def write(self, whole: Data, part: Data) -> Data:
        raise ValueError("assignment destination is read-only")


@dataclass(frozen=True, slots=True, eq=False)
class Gather:
    """Rows by position: a traced index, or a view that no other step describes."""

    indices: Data
    layout: StridedModel  # Of the view that the loop would have.

    def read(self, whole: Data) -> Data:
        return data.gather(whole, self.indices)

    def write(self, whole: Data, part: Data) -> Data:
        return data.scatter(whole, self.indices, part)


@dataclass(frozen=True, slots=True)
class ComplexPart:
    name: str

    def read(self, whole: Data) -> Data:
        return data.complex_part(whole, self.name)

    def write(self, whole: Data, part: Data) -> Data:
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
        contents = self.buffer.data
        for step in self.steps:
            contents = step.read(contents)
        return contents

    def write(self, part: Data) -> None:
        """Replace the view's contents with `part`, which has its shape and dtype."""
        self.require_writeable()
        current_trace().before_write(self.buffer)
        links = [self.buffer.data]
        for step in self.steps[:-1]:
            links.append(step.read(links[-1]))
        for step, whole in zip(reversed(self.steps), reversed(links), strict=False):
            part = step.write(whole, part)
        current_trace().write(self.buffer, part)

    def require_writeable(self) -> None:
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        if self.buffer.frozen:
            refuse(
                f"this writes to {self.buffer.frozen}",
                "Work on a copy (x = x.copy()), or write x = x + y for x += y.",
            )
        if self.buffer.scope is not current_trace().builder:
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


def layout_like(array: NDArray[Any]) -> StridedModel | None:
    """The layout of a new array whose axes lie in the order of those of `array`."""
    if array.flags.c_contiguous:
        return None
    layout = np.empty_like(array, np.uint8)
    return None if layout.flags.c_contiguous else layout


def common_layout(layouts: list[StridedModel]) -> StridedModel:
    """How NumPy lays out the result of an elementwise operation on these."""
    operands: list[Any] = [*layouts, None]
    return np.nditer(operands, ["zerosize_ok"]).operands[-1]
