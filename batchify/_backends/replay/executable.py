"""The replay engine, and the evaluation of work that all items share."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from batchify._backends.executable import Array
from batchify._backends.replay.device import CuPyLibrary
from batchify._backends.replay.host import NumPyLibrary
from batchify._backends.replay.library import Library
from batchify._backends.replay.memory import peak_bytes_per_item
from batchify._backends.replay.program import Program, direct_writes
from batchify._config import config
from batchify._ir import Graph, format_graph
from batchify._passes import VIEW_OPS

# On the CPU a thread takes items in blocks of about this many bytes, so that what one
# operation writes is still in a cache when the next reads it.
_BLOCK_BYTES = 4 << 20


def _library(device: str) -> Library:
    return NumPyLibrary() if device == "cpu" else CuPyLibrary()


class ReplayExecutable:
    """Follows `Executable`. On a GPU it also waits once per step of a ``while``."""

    def __init__(self, graph: Graph, device: Literal["cpu", "cuda"]) -> None:
        self._graph = graph
        self._on_host = device == "cpu"
        self._library = _library(device)

    @property
    def kernels(self) -> int:
        """One for each operation or copy. A ``while`` loop counts as one step."""
        copies = len(self._graph.outputs) - len(direct_writes(self._graph))
        return _operations(self._graph) + copies

    @property
    def source(self) -> str:
        return format_graph(self._graph)

    @cached_property
    def peak_bytes_per_item(self) -> int:
        """The temporaries of one item at their largest, beside inputs and outputs."""
        return peak_bytes_per_item(self._graph)

    def peak_bytes(self, count: int) -> int:
        """The temporaries of a `run` of `count` items at their largest."""
        at_once = min(count, self._block * config.threads) if self._on_host else count
        return at_once * self.peak_bytes_per_item

    @cached_property
    def _block(self) -> int:
        streamed = sum(v.nbytes for v in self._graph.outputs)
        # Each step of a loop costs Python's overhead again, so those want wide blocks.
        if any("body" in node.attrs for node in self._graph.nodes):
            return max(4 * _BLOCK_BYTES // max(self.peak_bytes_per_item, 1), 1)
        return max(_BLOCK_BYTES // max(self.peak_bytes_per_item + streamed, 1), 1)

    @cached_property
    def _program(self) -> Program:
        return Program(self._graph, self._library)

    def run(
        self, count: int, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> bool:
        adopt, program = self._library.adopt, self._program
        pairs = [
            (x if value.batched else adopt(x)[None], value.batched)
            for x, value in zip(inputs, self._graph.inputs, strict=True)
        ]
        block = self._block if self._on_host else count

        def run_block(start: int) -> bool:
            part = slice(start, min(start + block, count))
            operands = [adopt(x[part]) if batched else x for x, batched in pairs]
            with np.errstate(all="ignore"):
                return program.fill(
                    part.stop - start, operands, [x[part] for x in outputs]
                )

        starts = range(0, count, block)
        threads = min(config.threads, len(starts))
        if threads == 1:
            return sum(map(run_block, starts)) > 0
        with ThreadPoolExecutor(threads, "batchify-replay") as pool:
            return sum(pool.map(run_block, starts)) > 0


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
    on_gpu = any(hasattr(x, "__cuda_array_interface__") for x in inputs)
    library, program = _shared_program(graph, "cuda" if on_gpu else "cpu")
    with np.errstate(all="ignore"):
        results = program.evaluate(1, [library.adopt(x)[None] for x in inputs])
    return [x[0, ...] for x in results]


@lru_cache(maxsize=256)
def _shared_program(graph: Graph, device: str) -> tuple[Library, Program]:
    library = _library(device)
    return library, Program(graph, library)
