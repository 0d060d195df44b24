"""Predicts how often each element is read, to decide what is worth storing."""

import math
from collections import Counter

from batchify._ir import ELEMENTWISE_OPS, VIEW_OPS, Graph, Node, Value, has_effect


def reads_per_element(graph: Graph) -> dict[Value, float]:
    """How often each element of a value would be computed, were it never stored.

    Values that nothing reads are left out.
    """
    reads: dict[Value, float] = dict(Counter(graph.outputs))
    for node in reversed(graph.nodes):
        if not any(value in reads for value in node.outputs) and not has_effect(node):
            continue
        # An elementwise operation reads a repeated operand, as in x * x, only once.
        operands = (
            dict.fromkeys(node.inputs) if node.op in ELEMENTWISE_OPS else node.inputs
        )
        for place, operand in enumerate(operands):
            reads[operand] = reads.get(operand, 0) + _reads(node, place, reads)
    return reads


def _reads(node: Node, place: int, reads: dict[Value, float]) -> float:
    if node.op in VIEW_OPS:
        source, result = node.inputs[0], node.outputs[0]
        return reads[result] * max(1, result.size / max(1, source.size))
    if node.op == "matmul":
        # The left operand once for each column of the result, the right for each row.
        return node.outputs[0].shape[-1 - place]
    is_array_or_part = node.op == "update" and place < 2
    is_what_is_added = node.op == "scatter" and place > 2
    if is_array_or_part or is_what_is_added:
        return 1
    if node.op in ELEMENTWISE_OPS or node.op in ("reduce", "concatenate", "alarm"):
        return 1
    return math.inf
