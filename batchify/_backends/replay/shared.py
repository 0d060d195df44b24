"""Evaluates the work that all items share, once for each call."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from batchify._backends.executable import CannotFuseError
from batchify._backends.replay.device import CuPyLibrary
from batchify._backends.replay.host import NumPyLibrary
from batchify._backends.replay.interpreter import Filler, Interpreter
from batchify._backends.replay.library import Library
from batchify._devices import CPU, Array, is_cupy, is_opencl, move
from batchify._ir import Graph, GraphBuilder, Node, carried
from batchify._transforms.derivatives import without_markers


def evaluate_shared(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a graph of shared values: on CUDA if any input is there."""
    if not graph.nodes:
        return [inputs[graph.inputs.index(value)] for value in graph.outputs]
    if any(map(is_opencl, inputs)):
        return _evaluate_on_host(graph, inputs)
    library, interpreter = _prepare(graph, any(map(is_cupy, inputs)))
    with np.errstate(all="ignore"):
        results = interpreter.evaluate(1, [library.adopt(x)[None] for x in inputs])
    return [x[0, ...] for x in results]


def _evaluate_on_host(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """An array that is only handed on stays on its device, since it may be large."""
    given = dict(zip(graph.inputs, inputs, strict=True))
    read = {value for node in graph.nodes for value in node.inputs}
    on_host = [
        move(x, CPU) if v in read else np.broadcast_to(np.zeros((), v.dtype), v.shape)
        for v, x in given.items()
    ]
    results = evaluate_shared(graph, on_host)
    return [given.get(v, x) for v, x in zip(graph.outputs, results, strict=True)]


@lru_cache(maxsize=256)
def _prepare(graph: Graph, on_gpu: bool) -> tuple[Library, Interpreter]:
    graph = without_markers(graph)  # Tracing asks from inside derivatives too.
    library = CuPyLibrary() if on_gpu else NumPyLibrary()
    kernels = {node: _as_kernel(node, library) for node in graph.nodes if carried(node)}
    compiled = {node: kernel for node, kernel in kernels.items() if kernel}
    return library, Interpreter(graph, library, compiled=compiled)


def _as_kernel(loop: Node, library: Library) -> Filler | None:
    """A loop as a kernel for one item: in Python each step would take microseconds."""
    builder = GraphBuilder()
    # The flag stays a constant if it is one, since that makes the loop a counted one.
    constant = loop.inputs[0].made_by("constant")
    given = slice(1 if constant else 0, None)
    flag = builder.repeat(constant, ()) if constant else ()
    inputs = [builder.input(x.type, batched=True) for x in loop.inputs[given]]
    try:
        kernel = library.compile(builder.finish(builder.repeat(loop, [*flag, *inputs])))
    except CannotFuseError:
        return None
    if kernel.slower_than_replay:
        return None
    return lambda _, operands, outs: kernel.run(1, operands[given], outs)
