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

_MOST_STEPS = 10_000_000  # A loop that is still running then counts as unknown.


def evaluate(target: Value) -> NDArray[Any] | None:
    """The value of `target`, or None if it differs between items or steps of a loop.

    The shared parameters that it reads are marked as specialised.
    """
    trace = current_trace()
    if target.batched:
        return None
    return _evaluate(trace.builder.local(target))


def _evaluate(target: Value) -> NDArray[Any] | None:
    """Copies the nodes that `target` needs into a graph of their own, and runs it."""
    trace, builder = current_trace(), GraphBuilder()
    copies: dict[Value, Value] = {}
    inputs: dict[int, Any] = {}
    pending = [target]
    while pending:
        value = pending.pop()
        if value in copies:
            continue
        node = value.node
        if node and node.regions:
            if value not in trace.loop_results:  # Each of its rows may be asked for.
                trace.loop_results[value] = _run_loop(node, value)
            if (result := trace.loop_results[value]) is None:
                return None
            copies[value] = builder.constant(result)
        elif node is not None:
            if missing := [operand for operand in node.inputs if operand not in copies]:
                pending += [value, *missing]
            else:
                results = builder.repeat(node, [copies[x] for x in node.inputs])
                copies.update(zip(node.outputs, results, strict=True))
        elif value in trace.shared_values:
            position, given = trace.shared_values[value]
            copies[value] = builder.input(value.type, batched=False)
            inputs[position] = np.asarray(move(given, CPU), value.dtype)
        else:
            return None

    trace.specialised.update(inputs)
    (found,) = evaluate_shared(builder.finish([copies[target]]), list(inputs.values()))
    return np.array(found)


def _run_loop(loop: Node, value: Value) -> NDArray[Any] | None:
    node, result = _part_that_gives(loop, value)
    builder, operands = GraphBuilder(), []
    for operand in node.inputs:
        if operand.batched or (known := _evaluate(operand)) is None:
            return None
        operands.append(builder.constant(known))
    results = builder.repeat(node, operands)
    graph = builder.finish([results[node.outputs.index(result)], results[0]])
    found, is_running = evaluate_shared(graph, [])
    return None if node.attrs.get("steps") == _MOST_STEPS and is_running else found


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
