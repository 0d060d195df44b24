"""Checks that a graph is closed, ordered and well typed."""

from batchify._ir.graph import Graph, Node
from batchify._ir.sharing import make_node
from batchify._ir.typing_rules import InvalidGraphError, result_types


def verify(graph: Graph) -> None:
    """Raise `InvalidGraphError` at the first broken rule."""
    defined = set(graph.inputs)
    if len(defined) != len(graph.inputs):
        raise InvalidGraphError("an input is listed twice")
    for node in graph.nodes:
        if not defined.issuperset(node.inputs):
            raise InvalidGraphError(f"{node.op} uses a value that is not yet defined")
        if not defined.isdisjoint(node.outputs):
            raise InvalidGraphError(f"{node.op} defines a value again")
        _verify_results(node)
        for region in node.regions:
            verify(region)
            if region.holds("alarm"):
                raise InvalidGraphError(f"a region of {node.op} holds an alarm")
        defined.update(node.outputs)
    if not defined.issuperset(graph.outputs):
        raise InvalidGraphError("an output is not defined")


def _verify_results(node: Node) -> None:
    types = result_types(node.op, [value.type for value in node.inputs], node.attrs)
    expected = make_node(node.op, node.inputs, node.attrs, types, None)
    found = [(value.type, value.batched, value.node) for value in node.outputs]
    if found != [(value.type, value.batched, node) for value in expected.outputs]:
        raise InvalidGraphError(f"the results of {node.op} do not follow its rule")
    if node.regions != expected.regions:
        raise InvalidGraphError(f"a region of {node.op} mistakes what is batched")
