"""Counts the arithmetic of one item, by the textbook formulas."""

import math

from batchify._ir import SCALAR_OPS, Graph, Node

_REARRANGING = frozenset({"real", "imag", "complex"})


def count_flops(graph: Graph) -> int:
    """Real floating-point operations for one item.

    A libm call counts as one, and a ``while`` loop as a single step. The figures for
    ``eigh`` and ``svd``, which iterate, are typical ones.
    """
    return round(sum(map(_flops, graph.nodes)))


def _flops(node: Node) -> float:
    if "body" in node.attrs:
        return count_flops(node.attrs["body"]) * int(node.attrs.get("length", 1))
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
        "svd": 14 * long * short**2 + 8 * short**3 if vectors else 2 * householder,
    }.get(node.op, 0)
