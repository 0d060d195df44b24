"""Removes what no output, check or alarm depends on."""

from collections.abc import Iterable, Sequence
from itertools import compress

from batchify._ir import Graph, Node, Value


def remove_dead_code(graph: Graph) -> Graph:
    """The live part of `graph`. It edits nodes, which the caller must therefore own."""
    nodes, live = _live_part(graph, graph.outputs)
    for node in nodes:
        if "body" in node.attrs:
            _trim_loop(node, live)
        elif node.attrs.get("vectors") and live.isdisjoint(node.outputs[1:]):
            node.attrs = {**node.attrs, "vectors": False}
            node.outputs = node.outputs[:1]
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def _live_part(graph: Graph, wanted: Iterable[Value]) -> tuple[list[Node], set[Value]]:
    live = set(wanted)
    nodes = []
    for node in reversed(graph.nodes):
        body = node.attrs.get("body")
        has_effect = not node.outputs or (body is not None and body.holds("check"))
        if has_effect or not live.isdisjoint(node.outputs):
            nodes.append(node)
            if body is None:
                live.update(node.inputs)
            else:
                live.update(compress(node.inputs, _loop_needs(node, live)[0]))
    return nodes[::-1], live


def _state_count(loop: Node) -> int:
    """The flag of a ``while`` counts as a state."""
    return int(loop.attrs.get("states", len(loop.outputs)))


def _loop_needs(loop: Node, live: set[Value]) -> tuple[list[bool], list[bool]]:
    """Which operands and which results must stay. One state may feed another."""
    body: Graph = loop.attrs["body"]
    states = _state_count(loop)
    results = [value in live for value in loop.outputs]
    while True:
        if loop.op == "while":
            results[0] = True
        _, used = _live_part(body, compress(body.outputs, results))
        read = [value in used for value in body.inputs]
        operands = read[1:] if loop.op == "scan" else [True, *read]
        carried = [operands[i] or results[i] for i in range(states)]
        if carried == results[:states]:
            return carried + operands[states:], results
        results[:states] = carried


def _trim_loop(loop: Node, live: set[Value]) -> None:
    def kept(values: Sequence[Value], flags: Sequence[bool]) -> tuple[Value, ...]:
        return tuple(compress(values, flags))

    body: Graph = loop.attrs["body"]
    operands, results = _loop_needs(loop, live)
    attrs = dict(loop.attrs)
    if loop.op == "scan":
        attrs["states"] = sum(results[: attrs["states"]])
    takes = [True, *operands] if loop.op == "scan" else operands[1:]
    attrs["body"] = remove_dead_code(
        Graph(kept(body.inputs, takes), body.nodes, kept(body.outputs, results))
    )
    loop.attrs = attrs
    loop.inputs, loop.outputs = kept(loop.inputs, operands), kept(loop.outputs, results)
