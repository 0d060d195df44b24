"""The walk that passes share: it builds a new graph from an old one, node by node."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from batchify._ir import (
    Graph,
    GraphBuilder,
    Node,
    Value,
    carried,
    emit_like,
    input_like,
)


class Rewriter:
    """Copies a graph, regions included. A pass overrides `visit` to change it.

    Regions are open while they are copied, so any node can use any outer value.
    """

    def __init__(self) -> None:
        self.root = self.builder = GraphBuilder()

    def rewrite(self, graph: Graph) -> Graph:
        self.root.inputs += graph.inputs
        return self.root.finish(self.inline(graph, graph.inputs))

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Visit the nodes of `graph` for these inputs, and return its outputs."""
        new = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self.builder.source = node.source
            results = self.visit(node, [new.get(x, x) for x in node.inputs])
            new.update(zip(node.outputs, results, strict=True))
        return [new.get(value, value) for value in graph.outputs]

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        """What stands for the results of `node`, given what stands for its operands."""
        if not node.regions:
            return self.builder.repeat(node, operands)
        regions = [self.opened(node, region, operands) for region in node.regions]
        return emit_like(self.builder.emit_all, node, leading(node, operands), regions)

    def opened(self, node: Node, region: Graph, operands: list[Value]) -> Graph:
        with self.inside(node, region, operands) as inputs:
            return self.builder.finish(self.inline(region, inputs))

    @contextmanager
    def inside(
        self, node: Node, region: Graph, operands: list[Value]
    ) -> Iterator[list[Value]]:
        """Build an open region in the place of `region`, whose inputs this yields."""
        outer, self.builder = self.builder, GraphBuilder()
        self.builder.inputs += map(input_like, region.inputs[: carried(node)])
        yield [*self.builder.inputs, *operands[carried(node) :]]
        self.builder = outer


def leading(node: Node, operands: Sequence[Value]) -> list[Value]:
    """The flag and any state: the operands that are not merely captured."""
    return list(operands[: max(carried(node), 1)])
