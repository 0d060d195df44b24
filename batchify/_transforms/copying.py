"""Copies nodes from one graph to another."""

from collections.abc import Container, Iterable

from batchify._ir import Graph, GraphBuilder, Node, Value


class GraphCopy:
    """A new graph, built from nodes of an old one.

    An old value that is needed but was never copied becomes an input, unless its
    operation is one of `repeated`: then that operation is done again here.
    """

    def __init__(
        self, inputs: Iterable[Value], repeated: Container[str] = frozenset()
    ) -> None:
        self.builder = GraphBuilder()
        self.builder.inputs.extend(inputs)
        self.copies = {value: value for value in self.builder.inputs}
        self.captured: list[Value] = []
        self._repeated = repeated

    def __getitem__(self, old: Value) -> Value:
        missing = [old]
        while old not in self.copies:
            value = missing[-1]
            node = value.node
            if node is None or node.op not in self._repeated:
                self.captured.append(missing.pop())
                self.copies[value] = self.builder.input(
                    value.type, batched=value.batched, name=value.name
                )
            elif operands := [x for x in node.inputs if x not in self.copies]:
                missing.append(operands[0])
            else:
                self.copy(node)
                missing.pop()
        return self.copies[old]

    def copy(self, node: Node) -> None:
        operands = tuple(self[value] for value in node.inputs)
        new = Node(node.op, operands, node.attrs, (), node.source)
        new.outputs = tuple(
            Value(v.shape, v.dtype, v.batched, new) for v in node.outputs
        )
        self.builder.nodes.append(new)
        self.copies.update(zip(node.outputs, new.outputs, strict=True))

    def finish(self, outputs: Iterable[Value]) -> Graph:
        """The new graph, which returns the copies of the old `outputs`."""
        return self.builder.finish([self[value] for value in outputs])
