"""What every engine offers to the front."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from batchify._devices import Array
from batchify._ir import ArrayType, Graph
from batchify._transforms import Reduction

MOST_ELEMENTS = 1 << 30  # Positions are int32, and a complex number takes two.
TOO_MANY_ELEMENTS = "an array of one item has over a billion elements"


class CannotFuseError(Exception):
    """No kernel can be generated for this graph. The message says why."""


def require_small_items(graph: Graph) -> None:
    if any(value.size >= MOST_ELEMENTS for value in graph.values()):
        raise CannotFuseError(TOO_MANY_ELEMENTS)


@dataclass(frozen=True, slots=True)
class Offsets:
    """Stands for an input of addresses on a device that hands none out: OpenCL.

    Attributes:
        numbers: The input, on the host, with bytes from the start of `memory` in place
            of addresses. If it has a row for each item, they are its first column.
        memory: A C-contiguous array on the device.
    """

    numbers: NDArray[np.int64]
    memory: Array

    def __getitem__(self, index: Any) -> "Offsets":
        return Offsets(self.numbers[index], self.memory)

    def counted_from(self, start: int) -> NDArray[np.int64]:
        numbers = self.numbers.copy()
        numbers[np.s_[:, 0] if numbers.ndim == 2 else ...] += start
        return numbers


class Executable(Protocol):
    """A graph without ``check`` nodes, made ready for one kind of device.

    Making one needs no device and compiles nothing: the first `run` does.

    The handle of a ``scatter`` is the address of four int64. The first is the target's
    address. The others are 0, unless several threads of a CPU add into it: then they
    give the positions, the sums and the length of this thread's table of recent sums.
    So on a CPU such a graph must run `alone`.
    """

    @property
    def kernels(self) -> int:
        """How many launches pass over the batch."""

    @property
    def source(self) -> str:
        """The generated code, or the operations that are replayed."""

    def scratch_bytes(self, count: int) -> int:
        """About how much memory a `run` allocates, beside copies of its inputs."""

    def run(
        self,
        count: int,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        *,
        alone: bool = False,
    ) -> bool:
        """Fill `outputs` for `count` items, and say whether an ``alarm`` was raised.

        Args:
            count: The number of items, at least 1.
            inputs: One array for each input of the graph. A batched one has the shape
                ``(count, *item shape)``, lies on the device and may have any strides,
                alignment and byte order. A shared one has the item's shape, and may be
                a host array or NumPy scalar on any device.
            outputs: One native, C-contiguous ``(count, *item shape)`` array for each
                output of the graph. None overlaps another, or any input.
            alone: Whether to keep a CPU's work on the calling thread.

        On CUDA this uses the current device and stream, and waits for them only if the
        graph has an ``alarm``. On OpenCL it uses the current device, and always waits.
        """


class Fused(Executable, Protocol):
    """An executable that is one generated kernel."""

    @property
    def slower_than_replay(self) -> str | None:
        """Why BLAS would run this graph faster, if it would."""


class Folded(NamedTuple):
    """The first `outputs` outputs of a graph are wanted only as their `reduction`.

    Attributes:
        scattered: Those that only hold a place, with their true types. Their sums go
            into targets, whose handles are the graph's last inputs.
    """

    reduction: Reduction
    outputs: int
    scattered: tuple[tuple[int, ArrayType], ...] = ()


@runtime_checkable
class Folds(Executable, Protocol):
    """An executable that can combine the items' outputs as it makes them."""

    def folding(self, folded: Folded) -> Self:
        """A copy whose `run` takes arrays of one item for those outputs."""
