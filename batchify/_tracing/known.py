"""Computes a shared value while tracing, for when a shape or a count depends on it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._backends.replay import evaluate_shared
from batchify._devices import CPU, move
from batchify._ir import GraphBuilder, Value, has_effect
from batchify._tracing.trace import current_trace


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
    pending = [target]
    while pending:
        value = pending.pop()
        if value in copies:
            continue
        node = value.node
        needs = node.inputs if node else ()
        if node and (has_effect(node) or any(x.batched for x in needs)):
            return None  # A loop that can fail, or that does the items' work too.
        if missing := [operand for operand in needs if operand not in copies]:
            pending += [value, *missing]
        elif node is not None:
            results = builder.repeat(node, [copies[operand] for operand in needs])
            copies.update(zip(node.outputs, results, strict=True))
        elif value in trace.shared_values:
            position, given = trace.shared_values[value]
            copies[value] = builder.input(value.type, batched=False)
            inputs[position] = np.asarray(move(given, CPU), value.dtype)
        else:
            return None

    trace.specialised.update(inputs)
    (result,) = evaluate_shared(builder.finish([copies[target]]), list(inputs.values()))
    return np.array(result)
