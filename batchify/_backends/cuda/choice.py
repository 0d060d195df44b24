"""Chooses how many threads share an item, without compiling anything.

A rough count on the graph ranks the sizes of a team. The best few are lowered, and
`cost.py` predicts their speed from the kernel IR.
"""

import math
from collections.abc import Iterator

from batchify._backends.cuda.cost import cycles, memory_cycles, stalling
from batchify._backends.cuda.mapping import WARP, Mapping
from batchify._backends.cuda.planner import (
    ALONE_UNROLL_LIMIT,
    SCHEDULERS,
    Plan,
    make_plan,
)
from batchify._backends.cuda.workload import ASSUMED_STEPS
from batchify._ir import MATRIX_OPS, VIEW_OPS, Graph, Node, ceil_div, known_steps
from batchify._kernel.ir import walk
from batchify._kernel.linalg import FACTORISATIONS
from batchify._kernel.tiling import tile_product

_SURELY_FITS = 230  # Registers. With more, spills are weighed against sharing the item.
_LONGEST_STRAIGHT_CODE = 12_000  # Longer takes NVRTC more than about five seconds.
# Even, so that neighbouring threads can load the same data.
_TEAM_SIZES = (2, 4, 6, 8, 10, 16, 32, 64, 128, 256)
_SHORTLIST = 3
_OTHER_SKEWS = (2, 0)
_STATEMENTS_TO_TRY = 50_000  # Bounds the time spent on choosing.
_CLOSE_TO_MEMORY = 1.1  # A plan within this factor of the copying time ends the search.
_HOPELESS = 2  # So does a team that is this many times slower than one thread.
_PIVOT_INSTRUCTIONS = 30
_CUBLAS_FACTOR_BYTES = 128 * 128 * 4  # Here the two took equally long, on an H100.


def choose_plan(graph: Graph, shared_limit: int) -> Plan:
    """One thread if the item fits its registers; else the best of a few lowerings."""
    work = list(_work(graph, 1))
    alone = [make_plan(graph, 1, shared_limit)] if _suits_one_thread(work) else []
    if alone and alone[0].work.code > _LONGEST_STRAIGHT_CODE:
        alone = []
    if alone and alone[0].registers.peak <= _SURELY_FITS:
        return alone[0]
    item_bytes = _working_set(graph)
    ranked = sorted(
        _TEAM_SIZES, key=lambda size: _rough_time(work, size, item_bytes, shared_limit)
    )
    plans: list[Plan] = []

    def candidates() -> Iterator[Plan]:
        for team_size in ranked[:_SHORTLIST]:
            yield make_plan(graph, team_size, shared_limit)
        best = min(plans, key=cycles)
        for skew in _OTHER_SKEWS:
            yield make_plan(graph, best.mapping.team_size, shared_limit, skew)

    statements = 0
    for plan in candidates():
        plans.append(plan)
        statements += sum(1 for _ in walk(plan.kernel.body))
        good_enough = cycles(plan) <= _CLOSE_TO_MEMORY * memory_cycles(plan)
        hopeless = bool(alone) and cycles(plan) > _HOPELESS * cycles(alone[0])
        if good_enough or hopeless or statements > _STATEMENTS_TO_TRY:
            break
    return min(alone + plans, key=cycles)


def why_cublas_wins(graph: Graph) -> str | None:
    """The reason, if most of the work is in products too large for shared memory."""
    work = list(_work(graph, 1))
    # Replay is slow at factorising, so then it needs larger products to make up for it.
    factorises = any(node.op in FACTORISATIONS for node, _ in work)
    least = _CUBLAS_FACTOR_BYTES * (16 if factorises else 1)
    total = large = 0
    for node, repeats in work:
        total += _steps(node) * repeats
        if node.op == "matmul" and (dtype := node.outputs[0].dtype).kind in "fc":
            side = min(*node.outputs[0].shape[-2:], node.inputs[0].shape[-1])
            large += _steps(node) * repeats * (side**2 * dtype.itemsize >= least)
    if 2 * large <= total:
        return None
    return "its matrices are too large for registers, so cuBLAS multiplies them faster"


def _work(graph: Graph, repeats: int) -> Iterator[tuple[Node, int]]:
    """Each node that computes, and how often it does."""
    for node in graph.nodes:
        for region in node.regions:
            yield from _work(region, repeats * (known_steps(node) or ASSUMED_STEPS))
        only_moves = node.regions or node.op in (*VIEW_OPS, "gather")
        if node.outputs and node.inputs and not only_moves:
            yield node, repeats


def _steps(node: Node) -> int:
    """About how many scalar operations it takes."""
    result = node.outputs[0]
    if node.op in ("matmul", "triangular_solve"):
        return result.size * node.inputs[0].shape[-1]
    if node.op in FACTORISATIONS:
        return node.inputs[0].size * min(node.inputs[0].shape[-2:]) // 2
    if node.op == "update":
        return node.inputs[1].size
    return max(result.size, node.inputs[0].size)


def _suits_one_thread(work: list[tuple[Node, int]]) -> bool:
    """Whether most of the work is in operations small enough to unroll."""
    code = small = large = 0
    for node, repeats in work:
        steps = _steps(node)
        if steps <= ALONE_UNROLL_LIMIT:
            code, small = code + steps, small + steps * repeats
        else:
            large += steps * repeats
    return code <= 2 * _LONGEST_STRAIGHT_CODE and large <= small


def _working_set(graph: Graph) -> int:
    inputs = sum(value.nbytes for value in graph.inputs if value.batched)
    largest = max((v.nbytes for n in graph.walk() for v in n.outputs), default=1)
    return max(inputs + largest, 3 * largest)


def _rough_time(
    work: list[tuple[Node, int]], team_size: int, item_bytes: int, limit: int
) -> float:
    """A first guess: instructions per item, and more if few warps are resident."""
    mapping = Mapping(team_size)
    warps = mapping.crew_threads / WARP
    instructions = sum(
        _instructions(node, team_size) * repeats for node, repeats in work
    )
    resident = warps * limit / (item_bytes * mapping.tile_items)
    return instructions * warps / mapping.tile_items * stalling(resident)


def _instructions(node: Node, team_size: int) -> float:
    """About how many each thread of the team runs."""
    result = node.outputs[0]
    if not result.size or node.op not in MATRIX_OPS:
        return 2 * ceil_div(_steps(node), team_size)
    *stack, m, terms = node.inputs[0].shape
    layers, n = math.prod(stack), result.shape[-1]
    if node.op == "matmul":
        tiling = tile_product(layers, m, n, result.dtype.itemsize, team_size)
        return tiling.cycles * SCHEDULERS * terms
    if node.op == "triangular_solve":
        return layers * m * m / 2 * (ceil_div(n, team_size) + 2)
    return layers * terms * (_PIVOT_INSTRUCTIONS + (ceil_div(m, team_size) + 1) * terms)
