"""Chooses how a graph is lowered for a processor, and how many items share a vector."""

from collections import Counter
from typing import NamedTuple

from batchify._backends.cpu.placement import Usage, measure_usage
from batchify._backends.cpu.target import Target
from batchify._ir import Graph
from batchify._kernel import Kernel, Schedule, lower
from batchify._kernel.memory_plan import assign_offsets

_UNROLL_LIMIT = 130
_LARGEST_TILE_SCRATCH = 4 << 20


class Plan(NamedTuple):
    kernel: Kernel
    usage: Usage
    lanes: int


def plan(graph: Graph, target: Target) -> Plan:
    block = (3, 4) if target.vector_registers == 16 else (4, 6)
    kernel = lower(graph, Schedule(_UNROLL_LIMIT, block))
    lanes = target.vector_bytes // _main_itemsize(graph)
    private = {a: a.nbytes for a in kernel.scratch if a.space == "private"}
    if assign_offsets(kernel.body, private).total * lanes > _LARGEST_TILE_SCRATCH:
        lanes = 1
    return Plan(kernel, measure_usage(kernel), lanes)


def _main_itemsize(graph: Graph) -> int:
    """The width of the floats that most of the work is done in."""
    elements: Counter[int] = Counter()
    for node in graph.walk():
        for value in node.outputs:
            if value.dtype.kind in "fc":
                parts = 2 if value.dtype.kind == "c" else 1
                elements[value.dtype.itemsize // parts] += value.size
    return 8 if elements[8] > elements[4] else 4
