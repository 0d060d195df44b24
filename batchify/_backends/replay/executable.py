"""The replay engine: one NumPy or CuPy operation at a time, on blocks of items."""

import sys
from collections.abc import Sequence
from typing import Literal

import numpy as np

from batchify._backends.replay.device import CuPyLibrary
from batchify._backends.replay.host import NumPyLibrary
from batchify._backends.replay.interpreter import Interpreter
from batchify._backends.replay.lifetimes import direct_writes
from batchify._backends.replay.memory import peak_bytes_per_item
from batchify._backends.threads import in_blocks
from batchify._config import config
from batchify._devices import Array
from batchify._ir import VIEW_OPS, Graph, format_graph, known_steps

# On the CPU a thread takes items in blocks of about this many bytes, so that what one
# operation writes is still in a cache when the next reads it.
_BLOCK_BYTES = 4 << 20
# More would only queue for the GIL, and could use up OpenBLAS's buffers.
_MOST_THREADS = 16


def _threads() -> int:
    return min(config.threads, _MOST_THREADS)


class ReplayExecutable:
    """Follows `Executable`. On a GPU it also waits at each branch or uncounted step.

    Attributes:
        peak_bytes_per_item: One item's temporaries at their largest, beside the inputs
            and the outputs.
        block: How many items a thread takes at once.
    """

    def __init__(self, graph: Graph, device: Literal["cpu", "cuda"]) -> None:
        self._graph = graph
        self._library = NumPyLibrary() if device == "cpu" else CuPyLibrary()
        self._interpreter = Interpreter(graph, self._library)
        self.peak_bytes_per_item = peak_bytes_per_item(graph)
        self.block = self._block_with_copies = sys.maxsize
        if device == "cpu":
            read = sum(value.nbytes for value in graph.inputs if value.batched)
            self.block = self._items_per_block(0)
            self._block_with_copies = self._items_per_block(read)

    @property
    def kernels(self) -> int:
        """One for each operation or copy. An uncounted loop counts as one step."""
        copies = len(self._graph.outputs) - len(direct_writes(self._graph))
        return _operations(self._graph) + copies

    @property
    def source(self) -> str:
        return format_graph(self._graph)

    def scratch_bytes(self, count: int) -> int:
        """The temporaries of a `run` of `count` items at their largest."""
        return min(count, self.block * _threads()) * self.peak_bytes_per_item

    def _items_per_block(self, copied: int) -> int:
        budget, each = _BLOCK_BYTES, self.peak_bytes_per_item + copied
        if self._graph.holds("loop"):
            budget *= 4  # Every step of a loop pays Python's overhead again.
        else:
            each += sum(value.nbytes for value in self._graph.outputs)
        return max(budget // max(each, 1), 1)

    def run(
        self,
        count: int,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        *,
        alone: bool = False,
    ) -> bool:
        adopt, block = self._library.adopt, self.block
        pairs = [
            (x if value.batched else adopt(x)[None], value.batched)
            for x, value in zip(inputs, self._graph.inputs, strict=True)
        ]
        stacks = (x for x, mapped in pairs if mapped)
        if count > self._block_with_copies and any(map(_may_be_copied, stacks)):
            block = self._block_with_copies

        def run_block(start: int, stop: int) -> bool:
            operands = [adopt(x[start:stop]) if mapped else x for x, mapped in pairs]
            results = [x[start:stop] for x in outputs]
            with np.errstate(all="ignore"):
                return self._interpreter.fill(stop - start, operands, results)

        return in_blocks(lambda: run_block, count, block, 1 if alone else _threads())


def _may_be_copied(stack: Array) -> bool:
    """Whether `Library.adopt` or a reshape has to copy it, which takes memory."""
    flags = stack[:1].flags
    return not (stack.dtype.isnative and flags.aligned and flags.c_contiguous)


def _operations(graph: Graph) -> int:
    total = 0
    for node in graph.nodes:
        if node.regions:
            total += sum(map(_operations, node.regions)) * (known_steps(node) or 1)
        elif node.op not in VIEW_OPS and any(v.batched for v in node.inputs):
            total += 1
    return total
