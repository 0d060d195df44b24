"""Estimates what one item's work costs. Flops follow the textbook formulas."""

import math

from batchify._ir import SCALAR_OPS, VIEW_OPS, Graph, Node, known_steps, live_nodes
from batchify._ir.scalar_ops import ELEMENTARY_FUNCTIONS

_REARRANGING = frozenset({"real", "imag", "complex"})
# Testing whether any item takes a branch, and guessing wrong, costs about this much.
_STEPS_OF_A_BRANCH = 32
_STEPS_OF_AN_ELEMENTARY_FUNCTION = 20
_STEPS_OF_A_SCATTER = 12  # The items of a vector take turns.
# Small factorisations wait for divisions and square roots, or iterate.
_STEPS_PER_FLOP = {
    **dict.fromkeys(("cholesky", "lu", "triangular_solve", "qr"), 4),
    **dict.fromkeys(("eigh", "svd", "eig", "schur"), 10),
}


def count_flops(graph: Graph) -> int:
    """Real floating-point operations for one item.

    A sine counts as one, a loop that may stop early as a single step, and a branch
    as both its sides. The figures for factorisations that iterate are typical.
    """
    return round(sum(map(flops_of, graph.nodes)))


def is_cheap(side: Graph) -> bool:
    """Whether to compute a side of a branch for all items costs less than to ask."""
    return count_steps(side) <= _STEPS_OF_A_BRANCH


def count_steps(graph: Graph) -> float:
    return sum(map(steps_of, live_nodes(graph)))


def steps_of(node: Node) -> float:
    """About how many simple instructions it takes. A region may take any number."""
    if node.regions:
        return math.inf
    if node.op == "scatter":
        return _STEPS_OF_A_SCATTER * node.inputs[-1].size
    if not node.outputs or not node.inputs or node.op in VIEW_OPS:
        return 0
    if node.op in _STEPS_PER_FLOP:
        return _STEPS_PER_FLOP[node.op] * flops_of(node)
    size = node.inputs[1].size if node.op == "update" else node.outputs[0].size
    is_slow = node.op in ELEMENTARY_FUNCTIONS
    return max(size, flops_of(node)) * (
        _STEPS_OF_AN_ELEMENTARY_FUNCTION if is_slow else 1
    )


def flops_of(node: Node) -> float:
    if node.regions:
        return sum(map(count_flops, node.regions)) * (known_steps(node) or 1)
    if node.op == "scatter":
        return node.inputs[-1].size
    if not node.inputs or node.inputs[0].dtype.kind not in "fc":
        return 0
    first, is_complex = node.inputs[0], node.inputs[0].dtype.kind == "c"
    if node.op in SCALAR_OPS:
        if node.op in _REARRANGING or SCALAR_OPS[node.op].result == "bool":
            return 0
        parts = 6 if node.op in ("multiply", "divide") else 2
        return first.size * (parts if is_complex else 1)
    if node.op == "reduce":
        return max(first.size - node.outputs[0].size, 0) * (2 if is_complex else 1)
    if first.ndim < 2:
        return 0
    return _matrix_flops(node) * math.prod(first.shape[:-2]) * (4 if is_complex else 1)


def _matrix_flops(node: Node) -> float:
    m, n = node.inputs[0].shape[-2:]
    columns = math.prod(node.inputs[-1].shape[-1:])
    long, short = max(m, n), min(m, n)
    householder = 2 * long * short**2 - 2 * short**3 / 3
    vectors = node.attrs.get("vectors")
    return {
        "matmul": 2 * m * n * columns,
        "triangular_solve": n * n * columns,
        "cholesky": n**3 / 3,
        "lu": 2 * n**3 / 3,
        "qr": 2 * householder,
        "eigh": 9 * n**3 if vectors else 4 * n**3 / 3,
        **dict.fromkeys(("eig", "schur"), (25 if vectors else 10) * n**3),
        "svd": 14 * long * short**2 + 8 * short**3 if vectors else 2 * householder,
    }.get(node.op, 0)
