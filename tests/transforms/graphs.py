"""Small graphs written by hand, and a way to run them."""

from collections import Counter

import numpy as np

from batchify._backends.replay import ReplayExecutable
from batchify._ir import ArrayType, Failure, Graph, GraphBuilder, verify


class Builder(GraphBuilder):
    def take(self, *shape, dtype="float64", batched=True):
        return self.input(ArrayType(shape, np.dtype(dtype)), batched=batched)

    def full(self, like, number):
        return self.emit(
            "broadcast", self.constant(number, like.dtype), shape=like.shape
        )

    def apply(self, op, x, number):
        return self.emit(op, x, self.full(x, number))

    def check(self, flag, message="failed"):
        self.emit_all("check", flag, failure=Failure(ValueError, message, None))

    def step(self):
        return self.take(dtype="int64", batched=False)

    def scan(self, body, *operands, states, length, reverse=False):
        """`body` maps ``(step, *operands)`` to the next state, then any rows."""
        true = Builder().constant(True)
        body = Graph(body.inputs, (true.node, *body.nodes), (true, *body.outputs))
        attrs = {"carried": 1 + states, "steps": length, "reverse": reverse}
        running = self.constant(True)
        return self.emit_all("loop", running, *operands, regions=(body,), **attrs)[1:]

    def repeat_while(self, body, running, *operands, steps):
        """`body` maps `operands` to the next flag and state."""
        body = Graph((Builder().step(), *body.inputs), body.nodes, body.outputs)
        attrs = {"carried": len(body.outputs), "steps": steps, "reverse": False}
        return self.emit_all("loop", running, *operands, regions=(body,), **attrs)


def operations(graph):
    """How often each primitive occurs, leaving out constants and broadcasts."""
    verify(graph)
    ops = (node.op for node in graph.walk())
    return Counter(op for op in ops if op not in ("constant", "broadcast"))


def run(graph, *inputs, executable=None, xp=np):
    """The outputs, and whether an alarm was raised."""
    verify(graph)
    count = next(len(x) for x, v in zip(inputs, graph.inputs, strict=True) if v.batched)
    outputs = [xp.empty((count, *v.shape), v.dtype) for v in graph.outputs]
    executable = executable or ReplayExecutable(graph, "cpu")
    return outputs, executable.run(count, inputs, outputs)


def assert_same_bits(actual, expected):
    """Except that any NaN is as good as another."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    for part in (np.real, np.imag) if expected.dtype.kind in "fc" else ():
        numbers = ~np.isnan(part(expected))
        signs = [np.signbit(part(x))[numbers] for x in (actual, expected)]
        np.testing.assert_array_equal(*signs)
