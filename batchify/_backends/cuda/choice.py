"""Chooses how many threads share an item, from the IR alone."""

import math
from collections.abc import Iterator

from batchify._backends.cuda.mapping import WARP, Mapping
from batchify._backends.cuda.planner import ALONE_UNROLL_LIMIT, Plan, make_plan
from batchify._backends.cuda.registers import peak_registers
from batchify._ir import Graph, Node
from batchify._kernel.demand import VIEWS
from batchify._kernel.linalg import FACTORISATIONS
from batchify._kernel.tiling import ceil_div, tile_product

_MAX_REGISTERS = 240
_LONGEST_STRAIGHT_CODE = 30_000
_LANE_COUNTS = (2, 3, 4, 5, 6, 8, 10, 16, 32, 64, 128, 256)
_ASSUMED_WHILE_STEPS = 10


def choose_plan(graph: Graph, shared_limit: int) -> Plan:
    work = list(_work(graph, 1))
    if _may_fit_one_thread(work):
        plan = make_plan(graph, 1, shared_limit)
        if peak_registers(plan.kernel) <= _MAX_REGISTERS:
            return plan
    item_bytes = _working_set(graph)
    lanes = min(_LANE_COUNTS, key=lambda n: _time(work, n, item_bytes, shared_limit))
    return make_plan(graph, lanes, shared_limit)


def _work(graph: Graph, repeats: int) -> Iterator[tuple[Node, int]]:
    """Each node that computes, and how often it does."""
    for node in graph.nodes:
        if "body" in node.attrs:
            steps = node.attrs.get("length", _ASSUMED_WHILE_STEPS)
            yield from _work(node.attrs["body"], repeats * steps)
        elif node.outputs and node.inputs and node.op not in (*VIEWS, "gather"):
            yield node, repeats


def _steps(node: Node) -> int:
    result = node.outputs[0]
    if node.op in ("matmul", "triangular_solve"):
        return result.size * node.inputs[0].shape[-1]
    if node.op in FACTORISATIONS:
        return node.inputs[0].size * min(node.inputs[0].shape[-2:]) // 2
    return max(result.size, node.inputs[0].size)


def _may_fit_one_thread(work: list[tuple[Node, int]]) -> bool:
    """Whether most of the work is in operations small enough to unroll."""
    code = small = large = 0
    for node, repeats in work:
        steps = _steps(node)
        if steps <= ALONE_UNROLL_LIMIT:
            code, small = code + steps, small + steps * repeats
        else:
            large += steps * repeats
    return code <= _LONGEST_STRAIGHT_CODE and large <= small


def _working_set(graph: Graph) -> int:
    inputs = sum(value.nbytes for value in graph.inputs if value.batched)
    largest = max((v.nbytes for n in graph.walk() for v in n.outputs), default=1)
    return max(inputs + largest, 3 * largest)


def _time(
    work: list[tuple[Node, int]], lanes: int, item_bytes: int, limit: int
) -> float:
    """Warp instructions per item, and more if few warps fit in shared memory."""
    mapping = Mapping(lanes)
    warps = mapping.crew_threads / WARP
    instructions = sum(_instructions(node, lanes) * repeats for node, repeats in work)
    resident = warps * limit / (item_bytes * mapping.tile_items)
    return instructions * warps / mapping.tile_items * (1 + 8 / resident)


def _instructions(node: Node, lanes: int) -> float:
    result = node.outputs[0]
    if node.op != "matmul" and node.op not in FACTORISATIONS:
        return 2 * ceil_div(_steps(node), lanes)
    *stack, m, n = (
        result if node.op in ("matmul", "triangular_solve") else node.inputs[0]
    ).shape
    layers, terms = math.prod(stack), node.inputs[0].shape[-1]
    if not layers * m * n:
        return 0
    if node.op == "matmul":
        return tile_product(layers, m, n, result.dtype.itemsize, lanes).cost * terms
    if node.op == "triangular_solve":
        return layers * m * m / 2 * (ceil_div(n, lanes) + 2)
    return layers * n * (30 + ceil_div(m, lanes) * n + n)
