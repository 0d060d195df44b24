"""Removes what no output or effect depends on."""

from collections.abc import Iterable, Sequence
from itertools import compress

from batchify._ir import Graph, GraphBuilder, Node, Value, carried, has_effect


def remove_dead_code(graph: Graph) -> Graph:
    nodes, live = _live_part(graph, graph.outputs)
    builder = GraphBuilder()
    new: dict[Value, Value] = {}
    for node in nodes:
        builder.source = node.source
        operands = [new.get(value, value) for value in node.inputs]
        results: Sequence[Value] = node.outputs
        if node.regions:
            takes, gives = _needs(node, live)
            attrs = {
                **node.attrs,
                "carried": sum(gives[: carried(node)]),
                "regions": tuple(_trimmed(r, takes, gives) for r in node.regions),
            }
            results = list(compress(results, gives))
            copies = builder.emit_all(node.op, *compress(operands, takes), **attrs)
        elif node.attrs.get("vectors") and live.isdisjoint(results[1:]):
            attrs, results = {**node.attrs, "vectors": False}, results[:1]
            copies = builder.emit_all(node.op, *operands, **attrs)
        else:
            copies = builder.repeat(node, operands)
        new.update(zip(results, copies, strict=True))
    outputs = tuple(new.get(value, value) for value in graph.outputs)
    return Graph(graph.inputs, tuple(builder.nodes), outputs)


def _trimmed(region: Graph, takes: list[bool], gives: list[bool]) -> Graph:
    inputs, outputs = compress(region.inputs, takes), compress(region.outputs, gives)
    return remove_dead_code(Graph(tuple(inputs), region.nodes, tuple(outputs)))


def _live_part(graph: Graph, wanted: Iterable[Value]) -> tuple[list[Node], set[Value]]:
    live = set(wanted)
    nodes = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or has_effect(node):
            nodes.append(node)
            if node.regions:
                live.update(compress(node.inputs, _needs(node, live)[0]))
            else:
                live.update(node.inputs)
    return nodes[::-1], live


def _needs(node: Node, live: set[Value]) -> tuple[list[bool], list[bool]]:
    """Which operands and results of a node with regions must stay.

    A loop's state is needed if its last value is, or if a needed state reads it.
    """
    results = [value in live for value in node.outputs]
    while True:
        read = {0}  # The flag.
        for region in node.regions:
            _, used = _live_part(region, compress(region.outputs, results))
            read.update(i for i, value in enumerate(region.inputs) if value in used)
        state = [results[i] or i in read for i in range(carried(node))]
        if state == results[: len(state)]:
            captured = [i in read for i in range(len(state), len(node.inputs))]
            return state + captured, results
        results[: len(state)] = state
