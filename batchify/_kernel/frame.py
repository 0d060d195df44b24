"""The live values of a graph or region that is being lowered, and their memory.

An ``update`` or a loop may overwrite an array once no live value needs what it holds.
Tensors are read lazily, so that means no live tensor may still read from it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from batchify._ir import Graph, Node, Value
from batchify._kernel.scalars import Scalar, select
from batchify._kernel.tensors import Stored, Tensor, elementwise, filled
from batchify._kernel.workspace import Workspace


class Writable(NamedTuple):
    """An array that may be overwritten, for the items that have `mask`, or for all.

    Items in one vector or warp run a region together if any of them must. The mask
    keeps those that are only dragged along from changing an array from outside it.
    """

    stored: Stored
    mask: Scalar | None = None

    def masked(self, new: Tensor) -> Tensor:
        if self.mask is None:
            return new
        return elementwise(
            select, new.dtype, filled(new.shape, self.mask), new, self.stored
        )


class Frame:
    """One graph, or one run of a region.

    Args:
        lent: The arrays from outside that it may overwrite.
        active: Whether the item really runs it; None if all do.
    """

    def __init__(
        self,
        w: Workspace,
        graph: Graph,
        inputs: Sequence[Tensor],
        lent: Iterable[Writable] = (),
        active: Scalar | None = None,
    ) -> None:
        self.w, self.active = w, active
        self.tensors = dict(zip(graph.inputs, inputs, strict=True))
        self._writable: dict[Tensor, Writable] = {each.stored: each for each in lent}
        self._last_reader: Mapping[Value, Node | None] = {
            **{value: node for node in graph.nodes for value in node.inputs},
            **dict.fromkeys(graph.outputs),
        }

    def operands(self, node: Node) -> list[Tensor]:
        return [self.tensors[value] for value in node.inputs]

    def forget_dead(self, node: Node) -> None:
        """After `node`: drop the values that nothing later reads."""
        for value in (*node.inputs, *node.outputs):
            if self._last_reader.get(value, node) is node:
                self.tensors.pop(value, None)

    def allocate(self, like: Value) -> Stored:
        """A new array, which later nodes may take over."""
        stored = self.w.allocate(like.shape, like.dtype)
        self._writable[stored] = Writable(stored)
        return stored

    def copy(self, node: Node, position: int) -> Writable:
        value = node.inputs[position]
        stored = self.allocate(value)
        self.w.write(stored, self.tensors[value])
        return Writable(stored)

    def take_over(self, node: Node, position: int) -> Writable | None:
        """The array that holds an operand, if `node` may overwrite it.

        Values that still read from it are copied out, unless that costs as much as to
        copy the array itself. So ask for `operands` only afterwards.
        """
        value = node.inputs[position]
        writable = self._writable.get(self.tensors[value])
        is_last_use = self._last_reader[value] is node and node.inputs.count(value) == 1
        if writable is None or not is_last_use:
            return None
        readers = [
            other
            for other, tensor in self.tensors.items()
            if other is not value and writable.stored.array in tensor.arrays
        ]
        if sum(reader.size for reader in readers) >= value.size:
            return None
        for reader in readers:
            self.tensors[reader] = self.w.copy(self.tensors[reader])
        self.w.barrier()  # Another thread may still be reading the old contents.
        return writable
