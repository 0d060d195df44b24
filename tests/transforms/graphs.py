"""Small graphs written by hand, and a way to run them."""

from collections import Counter

import numpy as np

from batchify._backends.replay import ReplayExecutable
from batchify._ir import ArrayType, Failure, GraphBuilder, verify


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
        attrs = {"states": states, "length": length, "reverse": reverse}
        return self.emit_all("scan", *operands, body=body, **attrs)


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
