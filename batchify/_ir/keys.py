"""Keys that are equal for equal work, whatever its names and source lines."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from batchify._ir.graph import Graph


def attributes_key(attrs: Mapping[str, Any]) -> Hashable:
    return tuple([(name, _key(value)) for name, value in attrs.items()])


def _key(attribute: Any) -> Any:
    if isinstance(attribute, np.ndarray):  # By bits: 0.0 is not -0.0.
        return attribute.dtype, attribute.shape, attribute.tobytes()
    return graph_key(attribute) if isinstance(attribute, Graph) else attribute


def graph_key(graph: Graph) -> Hashable:
    """Equal for graphs with the same nodes in the same order."""
    values = [*graph.inputs, *(v for node in graph.nodes for v in node.outputs)]
    number = {value: position for position, value in enumerate(values)}.__getitem__
    nodes = [
        (node.op, *map(number, node.inputs), attributes_key(node.attrs))
        for node in graph.nodes
    ]
    inputs = tuple((value.type, value.batched) for value in graph.inputs)
    return inputs, tuple(nodes), tuple(map(number, graph.outputs))
