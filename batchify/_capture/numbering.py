"""Gives equal computations one value, however often the function is run again."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from batchify._ir import Graph, Value
from batchify._tracing import Scope


class NumberingScope(Scope):
    """Emits each distinct node once, so that values can be compared by identity.

    `on_use` sees every use of a value, in a repeated operation too.
    """

    def __init__(self, parent: Scope | None, on_use: Callable[[Value], None]) -> None:
        super().__init__(parent)
        self._on_use = on_use
        self._emitted: dict[Hashable, tuple[Value, ...]] = {}

    def local(self, value: Value) -> Value:
        self._on_use(value)
        return super().local(value)

    def emit_all(self, op: str, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        key = (op, *map(self.local, inputs), *map(_attribute_key, attrs.items()))
        if key not in self._emitted:
            self._emitted[key] = super().emit_all(op, *inputs, **attrs)
        return self._emitted[key]


def _attribute_key(attribute: tuple[str, Any]) -> Hashable:
    name, value = attribute
    if isinstance(value, np.ndarray):
        return name, value.dtype, value.shape, value.tobytes()
    return (name, graph_key(value)) if isinstance(value, Graph) else attribute


def graph_key(graph: Graph) -> Hashable:
    """Equal for graphs with the same nodes in the same order."""
    values = [*graph.inputs, *(v for node in graph.nodes for v in node.outputs)]
    number = {value: position for position, value in enumerate(values)}.__getitem__
    nodes = [
        (node.op, *map(number, node.inputs), *map(_attribute_key, node.attrs.items()))
        for node in graph.nodes
    ]
    inputs = tuple((value.type, value.batched) for value in graph.inputs)
    return inputs, tuple(nodes), tuple(map(number, graph.outputs))
