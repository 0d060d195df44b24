"""Checks that a graph is closed, ordered and well typed."""

from batchify._ir.builder import results_are_batched
from batchify._ir.graph import Graph, Node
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
        if "body" in node.attrs:
            _verify_body(node)
        defined.update(node.outputs)
    if not defined.issuperset(graph.outputs):
        raise InvalidGraphError("an output is not defined")


def _verify_results(node: Node) -> None:
    types = result_types(node.op, [value.type for value in node.inputs], node.attrs)
    batched = results_are_batched(node.op, node.inputs)
    found = [(value.type, value.batched, value.node) for value in node.outputs]
    if found != [(type, batched, node) for type in types]:
        raise InvalidGraphError(f"the results of {node.op} do not follow its rule")


def _verify_body(loop: Node) -> None:
    body: Graph = loop.attrs["body"]
    verify(body)
    if loop.op == "scan":
        states = loop.attrs["states"]
        leading, captured = [False] + [True] * states, loop.inputs[states:]
    else:
        leading = [True] * (len(loop.outputs) - 1)
        captured = loop.inputs[len(loop.outputs) :]
    expected = leading + [value.batched for value in captured]
    if [value.batched for value in body.inputs] != expected:
        raise InvalidGraphError(f"the body of {loop.op} mistakes what is batched")
    if any(node.op == "alarm" for node in body.nodes):
        raise InvalidGraphError("a loop body holds an alarm")
