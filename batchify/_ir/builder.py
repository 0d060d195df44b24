"""Appends nodes to a graph under construction, typing each as it goes."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from batchify._ir.dtypes import FLOAT32, is_half, native
from batchify._ir.graph import ArrayType, Graph, Node, Source, Value
from batchify._ir.op_groups import ARITHMETIC_OPS
from batchify._ir.sharing import copy_node, make_node
from batchify._ir.typing_rules import result_types


class GraphBuilder:
    """Builds one graph. New nodes record whatever `source` holds at the time."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.source: Source | None = None

    @classmethod
    def after(cls, graph: Graph) -> Self:
        """A builder that already holds the inputs and nodes of `graph`."""
        builder = cls()
        builder.inputs, builder.nodes = list(graph.inputs), list(graph.nodes)
        return builder

    def input(self, type: ArrayType, *, batched: bool, name: str = "") -> Value:
        self.inputs.append(Value(type.shape, type.dtype, batched, name=name))
        return self.inputs[-1]

    def constant(self, value: ArrayLike, dtype: np.dtype[Any] | None = None) -> Value:
        """A snapshot of `value`: later writes to the original do not reach it."""
        array = np.array(value, dtype, order="C")
        array = array.astype(native(array.dtype), copy=False)
        array.flags.writeable = False
        return self.emit("constant", value=array)

    def emit(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """Apply a primitive that has one result."""
        (result,) = self.emit_all(op, *inputs, **attrs)
        return result

    def emit_all(self, op: str, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        """Apply a primitive that has any number of results.

        Arithmetic on halves becomes casts around the same in float32, so no pass or
        engine meets any.
        """
        if op in ARITHMETIC_OPS and is_half(half := inputs[0].dtype):
            singles = [self.emit("cast", x, dtype=FLOAT32) for x in inputs]
            return tuple(
                self.emit("cast", y, dtype=half) if y.dtype == FLOAT32 else y
                for y in self.emit_all(op, *singles, **attrs)
            )
        types = result_types(op, [value.type for value in inputs], attrs)
        self.nodes.append(make_node(op, inputs, attrs, types, self.source))
        return self.nodes[-1].outputs

    def repeat(self, node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Apply a node of another graph to operands of the same types."""
        self.nodes.append(copy_node(node, inputs))
        return self.nodes[-1].outputs

    def finish(self, outputs: Iterable[Value]) -> Graph:
        return Graph(tuple(self.inputs), tuple(self.nodes), tuple(outputs))
