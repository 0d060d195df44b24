"""Small graphs, built by hand, and a way to run them."""

import numpy as np

from batchify._ir import ArrayType, GraphBuilder


def build(body, *types, shared=()):
    """`body(builder, *inputs)` returns the outputs. A type is ``(shape, dtype)``."""
    builder = GraphBuilder()
    inputs = [
        builder.input(ArrayType(shape, np.dtype(dtype)), batched=i not in shared)
        for i, (shape, dtype) in enumerate(types)
    ]
    return builder.finish(body(builder, *inputs))


def product(n, dtype=np.float64):
    """``a @ b`` for square matrices."""
    return build(lambda g, a, b: [g.emit("matmul", a, b)], *[((n, n), dtype)] * 2)


def run(executable, graph, *inputs):
    batched = (
        x for x, value in zip(inputs, graph.inputs, strict=True) if value.batched
    )
    count = len(next(batched))
    outputs = [np.empty((count, *value.shape), value.dtype) for value in graph.outputs]
    executable.run(count, inputs, outputs)
    return outputs
