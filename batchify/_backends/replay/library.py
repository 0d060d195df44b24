"""What replay needs of an array library, and the part that NumPy and CuPy share.

Every array here has one axis more than its value: a first axis with a row for each
item, or with a single row if the value is shared.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from numpy.typing import NDArray

from batchify._backends.executable import Executable, Fused
from batchify._devices import Array
from batchify._ir import MATRIX_OPS, ArrayType, Graph, GraphBuilder, Node, as_slices

# Takes a node's operands and then its results, which are C-contiguous, and fills those.
Operation = Callable[..., object]


class Library(ABC):
    assigns_in_order = False  # Whether the last value wins in ``x[[i, i]] = values``.

    @property
    @abstractmethod
    def xp(self) -> Any:
        """The ``numpy`` or ``cupy`` module."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """An input as an aligned, native array of this library."""

    @abstractmethod
    def constant(self, table: NDArray[Any]) -> Callable[[], Array]:
        """A function that gives `table`, on the device that is current by then."""

    @staticmethod
    @abstractmethod
    def compile(graph: Graph) -> Fused:
        """A generated kernel, for what the library cannot do item by item."""

    @abstractmethod
    def operation(self, node: Node) -> Operation:
        """How to compute `node`, unless the interpreter does that itself."""

    def view(self, node: Node) -> Callable[[Array], Array]:
        shape = node.outputs[0].shape
        if node.op == "reshape":
            return lambda x: x.reshape(len(x), *shape)
        if node.op == "transpose":
            axes = (0, *shifted(node.attrs["axes"]))
            return lambda x: x.transpose(axes)
        if node.op == "slice":
            index = (slice(None), *as_slices(node.attrs["ranges"]))
            return lambda x: x[index]
        padding = (slice(None), *[None] * (len(shape) - node.inputs[0].ndim))
        return lambda x: self.xp.broadcast_to(x[padding], (len(x), *shape))

    def spread(self, array: Array, count: int) -> Array:
        """A view with `count` rows."""
        if len(array) == count:
            return array
        return self.xp.broadcast_to(array, (count, *array.shape[1:]))

    def concatenate(self, *arrays: Array, axis: int) -> None:
        *parts, out = arrays
        before, start = [slice(None)] * (axis + 1), 0
        for part in parts:
            stop = start + part.shape[axis + 1]
            out[(*before, slice(start, stop))] = part
            start = stop

    def clipped(self, indices: Array, length: int) -> Array:
        """Like ``clip``, whose checks in Python would outweigh a step of a loop."""
        return self.xp.minimum(self.xp.maximum(indices, 0), length - 1)

    def gather(self, x: Array, indices: Array, out: Array) -> None:
        positions = self.clipped(indices, x.shape[1])
        if len(indices) == 1:
            out[...] = x[:, positions[0]]
        elif len(x) == 1:
            out[...] = x[0][positions]
        else:
            items = self.xp.arange(len(x)).reshape(-1, *[1] * (indices.ndim - 1))
            out[...] = x[items, positions]

    def common_operation(self, node: Node) -> Operation:
        """Copies for what only moves data, and a kernel of its own for all else."""
        if node.op == "concatenate":
            return partial(self.concatenate, **node.attrs)
        return OneOperationKernel(self, node, _stack_rank(node))


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """An item's axes as axes of the batch."""
    return tuple(axis + 1 for axis in axes)


def _stack_rank(node: Node) -> int:
    """How many leading axes of the operands hold independent problems."""
    if node.op in ("update", "reduce", "read_row", "write_row", "scatter"):
        return 0
    return node.inputs[0].ndim - (2 if node.op in MATRIX_OPS else 0)


class OneOperationKernel:
    """Runs one primitive as a generated kernel.

    The first `stack_rank` axes of an item join the batch. So an elementwise kernel
    works on scalars, and a large item spreads over as many threads as a large batch.
    """

    def __init__(self, library: Library, node: Node, stack_rank: int) -> None:
        self._library = library
        self._node = node
        self._stack_rank = stack_rank
        values = (*node.inputs, *node.outputs)
        self._types = [ArrayType(v.shape[stack_rank:], v.dtype) for v in values]

    def __call__(self, *arrays: Array) -> None:
        arity, rank = len(self._node.inputs), self._stack_rank + 1
        leading = arrays[-1].shape[:rank]
        count = math.prod(leading)
        if not count:
            return
        # At least one operand must be per item, or the kernel would have no work.
        batched = [_varies(x, rank) for x in arrays[:arity]]
        batched[-1] |= not any(batched)
        flat = [
            self._library.spread(x, leading[0]).reshape(count, *type.shape)
            if varies
            else x[(*[0] * rank, ...)]
            for x, type, varies in zip(
                arrays,
                self._types,
                batched + [True] * (len(arrays) - arity),
                strict=True,
            )
        ]
        operands = tuple(zip(self._types, batched, strict=False))
        attrs = tuple(self._node.attrs.items())
        kernel = _kernel(self._library.compile, self._node.op, attrs, operands)
        kernel.run(count, flat[:arity], flat[arity:], alone=self._node.op == "scatter")


@lru_cache(maxsize=512)
def _kernel(
    compile: Callable[[Graph], Executable],
    op: str,
    attrs: tuple[tuple[str, Any], ...],
    operands: tuple[tuple[ArrayType, bool], ...],
) -> Executable:
    builder = GraphBuilder()
    inputs = [builder.input(type, batched=batched) for type, batched in operands]
    return compile(builder.finish(builder.emit_all(op, *inputs, **dict(attrs))))


def _varies(array: Array, rank: int) -> bool:
    """False if its first `rank` axes only repeat one item, as a broadcast does."""
    leading = zip(array.shape[:rank], array.strides, strict=False)
    return any(length > 1 and stride for length, stride in leading)
