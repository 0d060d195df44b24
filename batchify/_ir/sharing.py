"""Decides which results of a node differ between items, and which all items share.

For most nodes that is plain: a result is per item if an operand is. In a loop one part
of the state may feed another, so the answer is found by trying until nothing changes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from batchify._ir.graph import ArrayType, Graph, Node, Source, Value


def make_node(
    op: str,
    inputs: Sequence[Value],
    attrs: Mapping[str, Any],
    types: Sequence[ArrayType],
    source: Source | None,
) -> Node:
    """A node with new results. Its regions learn which operands are per item."""
    operands = [value.batched for value in inputs]
    if "regions" not in attrs:
        results = [any(operands)] * len(types)
    elif carried := attrs.get("carried"):
        body, results = _settle_loop(attrs["regions"][0], operands, carried)
        attrs = {**attrs, "regions": (body,)}
    else:
        sides = tuple(with_sharing(side, operands) for side in attrs["regions"])
        choices = zip(*(side.outputs for side in sides), strict=True)
        results = [operands[0] or a.batched or b.batched for a, b in choices]
        attrs = {**attrs, "regions": sides}
    node = Node(op, tuple(inputs), attrs, (), source)
    pairs = zip(types, results, strict=True)
    node.outputs = tuple([Value(*type, batched, node) for type, batched in pairs])
    return node


def copy_node(node: Node, inputs: Sequence[Value]) -> Node:
    """The same operation on other operands of the same types."""
    pairs = zip(inputs, node.inputs, strict=True)
    if any(new.batched != old.batched for new, old in pairs):
        types = [value.type for value in node.outputs]
        return make_node(node.op, inputs, node.attrs, types, node.source)
    copy = Node(node.op, tuple(inputs), node.attrs, (), node.source)
    copy.outputs = tuple(
        [Value(v.shape, v.dtype, v.batched, copy) for v in node.outputs]
    )
    return copy


def _settle_loop(
    body: Graph, operands: list[bool], carried: int
) -> tuple[Graph, list[bool]]:
    """The body with as much shared state as can be, and which results are per item."""
    state, captured = operands[:carried], operands[carried:]
    while True:
        # Items that stop at different steps end with different states.
        stops_apart = state[0]
        state = [stops_apart or batched for batched in state]
        settled = with_sharing(body, [False, *state[1:], *captured])  # False: the step.
        results = [stops_apart or value.batched for value in settled.outputs]
        widened = [a or b for a, b in zip(state, results, strict=False)]
        if widened == state:
            return settled, state + results[carried:]
        state = widened


def with_sharing(region: Graph, batched: list[bool]) -> Graph:
    """The same graph, for inputs of which just those marked differ between items."""
    if batched == [value.batched for value in region.inputs]:
        return region
    inputs = tuple(
        Value(*value.type, flag, name=value.name)
        for value, flag in zip(region.inputs, batched, strict=True)
    )
    copies, nodes = dict(zip(region.inputs, inputs, strict=True)), []
    for node in region.nodes:
        nodes.append(copy_node(node, [copies[value] for value in node.inputs]))
        copies.update(zip(node.outputs, nodes[-1].outputs, strict=True))
    return Graph(inputs, tuple(nodes), tuple(copies[v] for v in region.outputs))
