"""When two computations are equal: the keys by which repeated work is found.

Names and source lines play no part.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from batchify._ir.graph import Graph, Value

_COMMUTATIVE = {"add", "multiply", "equal", "not_equal", "bitwise_and", "bitwise_or"}


def node_key(op: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Hashable:
    """Equal for nodes that must give the same bits: common subexpressions."""
    which = frozenset(operands) if op in _COMMUTATIVE else tuple(operands)
    return op, which, frozenset(_attributes_key(attrs))


def _attributes_key(attrs: Mapping[str, Any]) -> tuple[Hashable, ...]:
    if "value" in attrs:  # A constant, by its bits: 0.0 is not -0.0.
        table = attrs["value"]
        return ((table.dtype, table.shape, table.tobytes()),)
    if "regions" in attrs:
        attrs = {**attrs, "regions": tuple(map(graph_key, attrs["regions"]))}
    return tuple(attrs.items())


def graph_key(graph: Graph) -> Hashable:
    """Equal for graphs with the same nodes in the same order."""
    values = [*graph.inputs, *(v for node in graph.nodes for v in node.outputs)]
    number = {value: position for position, value in enumerate(values)}.__getitem__
    nodes = [
        (node.op, *map(number, node.inputs), _attributes_key(node.attrs))
        for node in graph.nodes
    ]
    inputs = tuple((value.type, value.batched) for value in graph.inputs)
    return inputs, tuple(nodes), tuple(map(number, graph.outputs))
