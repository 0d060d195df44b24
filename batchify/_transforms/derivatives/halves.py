"""Keeps derivatives in float32 where the function's own values are halves.

A derivative has the dtype of its value. In a half, one that is summed over many steps
or reads would soon stop growing, and a small one would underflow. So each half becomes
a float32 that is rounded as before, and that rounding is given the derivative 1.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from batchify._ir import FLOAT32, Graph, Node, Value, arithmetic_dtype, is_half
from batchify._transforms.rewriter import Rewriter

# These have the dtype of memory, or of a graph, that is outside the one rewritten.
_FIXED_TYPES = "read_row", "write_row", "custom_jvp"


def widen_halves(graph: Graph) -> Graph:
    """A graph with the same inputs, outputs and values."""
    if not any(is_half(value.dtype) for value in graph.values()):
        return graph
    return _Widener().rewrite(graph)


class _Widener(Rewriter):
    def rewrite(self, graph: Graph) -> Graph:
        self.root.inputs += graph.inputs
        outputs = self.inline(graph, list(map(self._widened, graph.inputs)))
        return self.root.finish(self._like(outputs, graph.outputs))

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.regions:
            return super().visit(node, operands)
        if node.op == "constant" or node.op in _FIXED_TYPES:
            results = self.builder.repeat(node, self._like(operands, node.inputs))
            return list(map(self._widened, results))
        if node.op == "cast" and is_half(half := node.attrs["dtype"]):
            rounded = self._widened(self._cast(operands[0], half))
            exact = self._cast(operands[0], FLOAT32)
            return self.builder.emit_all("differentiate_as", rounded, exact)
        return self.builder.emit_all(node.op, *operands, **node.attrs)

    @contextmanager
    def inside(
        self, node: Node, region: Graph, operands: list[Value]
    ) -> Iterator[list[Value]]:
        with super().inside(node, region, operands) as inputs:
            for state in self.builder.inputs:  # These were just made.
                state.dtype = arithmetic_dtype(state.dtype)
            yield inputs

    def _widened(self, x: Value) -> Value:
        return self._cast(x, arithmetic_dtype(x.dtype))

    def _like(self, values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
        return [self._cast(x, m.dtype) for x, m in zip(values, models, strict=True)]

    def _cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        return x if x.dtype == dtype else self.builder.emit("cast", x, dtype=dtype)
