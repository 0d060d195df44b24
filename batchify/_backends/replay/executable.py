"""The replay engine, and the evaluation of work that all items share."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from batchify._backends.replay.device import CuPyLibrary
from batchify._backends.replay.host import NumPyLibrary
from batchify._backends.replay.interpreter import Interpreter, direct_writes
from batchify._backends.replay.library import Library
from batchify._backends.replay.memory import peak_bytes_per_item
from batchify._backends.threads import in_blocks
from batchify._config import config
from batchify._devices import Array, is_cupy
from batchify._ir import VIEW_OPS, Graph, format_graph

# On the CPU a thread takes items in blocks of about this many bytes, so that what one
# operation writes is still in a cache when the next reads it.
_BLOCK_BYTES = 4 << 20
# More would only queue for the GIL, and could use up OpenBLAS's buffers.
_MOST_THREADS = 16


def _threads() -> int:
    return min(config.threads, _MOST_THREADS)


def _library(device: str) -> Library:
    return NumPyLibrary() if device == "cpu" else CuPyLibrary()


class ReplayExecutable:
    """Follows `Executable`. On a GPU it also waits once per step of a ``while``.

    Attributes:
        peak_bytes_per_item: One item's temporaries at their largest, beside the inputs
            and the outputs.
        block: How many items a thread takes at once.
    """

    def __init__(self, graph: Graph, device: Literal["cpu", "cuda"]) -> None:
        self._graph = graph
        self._library = _library(device)
        self._interpreter = Interpreter(graph, self._library)
        self.peak_bytes_per_item = peak_bytes_per_item(graph)
        self.block = self._block_with_copies = sys.maxsize
        if device == "cpu":
            read = sum(value.nbytes for value in graph.inputs if value.batched)
            self.block = self._items_per_block(0)
            self._block_with_copies = self._items_per_block(read)

    @property
    def kernels(self) -> int:
        """One for each operation or copy. A ``while`` loop counts as one step."""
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
        if any("body" in node.attrs for node in self._graph.nodes):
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
        if count > self._block_with_copies and any(
            mapped and _may_be_copied(x) for x, mapped in pairs
        ):
            block = self._block_with_copies

        def run_block(start: int, stop: int) -> bool:
            operands = [adopt(x[start:stop]) if mapped else x for x, mapped in pairs]
            results = [x[start:stop] for x in outputs]
            with np.errstate(all="ignore"):
                return self._interpreter.fill(stop - start, operands, results)

        return in_blocks(lambda: run_block, count, block, 1 if alone else _threads())


def _may_be_copied(stack: Array) -> bool:
    """To be adopted, or by a reshape that is a view of an item in C order."""
    flags = stack[:1].flags
    return not (stack.dtype.isnative and flags.aligned and flags.c_contiguous)


def _operations(graph: Graph) -> int:
    total = 0
    for node in graph.nodes:
        if "body" in node.attrs:
            total += _operations(node.attrs["body"]) * node.attrs.get("length", 1)
        elif node.op not in VIEW_OPS and any(v.batched for v in node.inputs):
            total += 1
    return total


def evaluate_shared(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a graph of shared values: on the GPU if any input is there."""
    if not graph.nodes:
        return [inputs[graph.inputs.index(value)] for value in graph.outputs]
    on_gpu = any(map(is_cupy, inputs))
    library, interpreter = _shared_interpreter(graph, "cuda" if on_gpu else "cpu")
    with np.errstate(all="ignore"):
        results = interpreter.evaluate(1, [library.adopt(x)[None] for x in inputs])
    return [x[0, ...] for x in results]


@lru_cache(maxsize=256)
def _shared_interpreter(graph: Graph, device: str) -> tuple[Library, Interpreter]:
    library = _library(device)
    return library, Interpreter(graph, library)
