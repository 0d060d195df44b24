"""Computes a shared value while tracing, for when a shape or a count depends on it."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._backends.replay import evaluate_shared
from batchify._devices import CPU, move
from batchify._ir import Graph, GraphBuilder, Node, Value, known_steps
from batchify._tracing.trace import current_trace
from batchify._transforms.dead_code import remove_dead_code

_MOST_STEPS = 10_000_000


def evaluate(target: Value) -> NDArray[Any] | None:
    """The value of `target`, or None if it differs between items or steps of a loop.

    The shared parameters that it reads are marked as specialised.
    """
    trace = current_trace()
    if target.batched:
        return None
    target = trace.builder.local(target)

    builder = GraphBuilder()
    copies: dict[Value, Value] = {}
    inputs: dict[int, Any] = {}
    unfinished: list[Value] = []
    pending = [target]
    while pending:
        value = pending.pop()
        if value in copies:
            continue
        node = value.node
        if node and node.regions:
            node, result = _part_that_gives(node, value)
        needs = node.inputs if node else ()
        if any(operand.batched for operand in needs):
            return None
        if missing := [operand for operand in needs if operand not in copies]:
            pending += [value, *missing]
        elif node is not None:
            results = builder.repeat(node, [copies[operand] for operand in needs])
            copies.update(zip(node.outputs, results, strict=True))
            if node.regions:
                copies[value] = copies[result]
                was_cut = node.attrs.get("steps") == _MOST_STEPS
                unfinished += results[:1] if was_cut else ()
        elif value in trace.shared_values:
            position, given = trace.shared_values[value]
            copies[value] = builder.input(value.type, batched=False)
            inputs[position] = np.asarray(move(given, CPU), value.dtype)
        else:
            return None

    trace.specialised.update(inputs)
    graph = builder.finish([copies[target], *unfinished])
    found, *flags = evaluate_shared(graph, list(inputs.values()))
    return None if any(flags) else np.array(found)


def _part_that_gives(node: Node, value: Value) -> tuple[Node, Value]:
    """A loop without its checks and the items' own work, and its result for `value`."""
    builder = GraphBuilder()
    attrs = dict(_without_checks(node).attrs)
    if attrs.get("steps", 0) > _MOST_STEPS and known_steps(node) is None:
        attrs["steps"] = _MOST_STEPS  # A check may be all that would end it.
    results = builder.emit_all(node.op, *node.inputs, **attrs)
    graph = remove_dead_code(builder.finish([results[node.outputs.index(value)]]))
    return graph.nodes[0], graph.outputs[0]


def _without_checks(node: Node) -> Node:
    regions = tuple(
        Graph(
            region.inputs,
            tuple(
                _without_checks(x) if x.regions else x
                for x in region.nodes
                if x.outputs
            ),
            region.outputs,
        )
        for region in node.regions
    )
    return dataclasses.replace(node, attrs={**node.attrs, "regions": regions})
