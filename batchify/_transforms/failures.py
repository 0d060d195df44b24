"""Turns ``check`` nodes into ordinary values, so that no engine knows of failure."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from batchify._ir import BOOL, Failure, Graph, Node, Value
from batchify._transforms.copying import GraphCopy
from batchify._transforms.reduction import Reduction, neutral

BLANKS = {"f": np.nan, "c": complex(np.nan, np.nan), "b": 0, "i": 0, "u": 0}


def resolve_failures(
    graph: Graph, on_error: str, reduction: Reduction | None = None
) -> tuple[Graph, tuple[Failure, ...]]:
    """A graph without checks, and the ways in which an item can fail.

    If there are any, a failed item's outputs become NaN or 0 and one output is added.
    Under ``"mask"`` it is the bool ``ok``. Under ``"raise"`` it is a status, with an
    ``alarm``: 0, or 1 + the index of the item's first failure. For a
    `reduction`, a failed item's outputs become its neutral value instead.
    """
    checks = (node.attrs["failure"] for node in graph.walk() if node.op == "check")
    failures = tuple(dict.fromkeys(checks))
    if not failures:
        return graph, ()
    dtype = BOOL if on_error == "mask" else np.min_scalar_type(len(failures))
    codes = {failure: index + 1 for index, failure in enumerate(failures)}
    tracker = _StatusTracker(graph.inputs, codes, dtype)
    tracker.copy_nodes(graph)
    builder = tracker.builder
    builder.source = None
    status = tracker.status()
    failed = tracker.is_set(status)
    outputs = []
    for old in graph.outputs:
        fill = neutral(reduction, old.dtype) if reduction else BLANKS[old.dtype.kind]
        blank = builder.constant(fill, old.dtype)
        spread = [
            builder.emit("broadcast", x, shape=old.shape) for x in (failed, blank)
        ]
        outputs.append(builder.emit("select", *spread, tracker[old]))
    if on_error == "mask":
        outputs.append(builder.emit("invert", failed))
    else:
        builder.emit_all("alarm", failed)
        outputs.append(status)
    return builder.finish(outputs), failures


class _StatusTracker(GraphCopy):
    """Copies one graph or loop body, keeping the code of the first failure so far."""

    def __init__(
        self,
        inputs: Iterable[Value],
        codes: Mapping[Failure, int],
        dtype: np.dtype[Any],
    ) -> None:
        super().__init__(inputs)
        self._codes = codes
        self._dtype = dtype
        self._earlier: Value | None = None
        self._pending: list[tuple[Value, int]] = []

    def copy_nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.builder.source = node.source
            if node.op == "check":
                code = self._codes[node.attrs["failure"]]
                self._pending.append((self[node.inputs[0]], code))
            elif "body" in node.attrs and _needs_status(node):
                self._copy_loop(node)
            else:
                self.copy(node)

    def status(self) -> Value:
        # From last to first, each check costs one select and the earliest wins.
        status = self.builder.constant(0, self._dtype)
        while self._pending:
            flag, code = self._pending.pop()
            status = self._either(
                flag, self.builder.constant(code, self._dtype), status
            )
        if self._earlier:
            status = self._either(self.is_set(self._earlier), self._earlier, status)
        self._earlier = status
        return status

    def is_set(self, status: Value) -> Value:
        return self.builder.emit("cast", status, dtype=BOOL)

    def _either(self, flag: Value, code: Value, otherwise: Value) -> Value:
        if self._dtype.kind == "b":
            return self.builder.emit("bitwise_or", flag, otherwise)
        return self.builder.emit("select", flag, code, otherwise)

    def _unless_failed(self, running: Value, status: Value) -> Value:
        healthy = self.builder.emit("invert", self.is_set(status))
        return self.builder.emit("bitwise_and", running, healthy)

    def _copy_loop(self, loop: Node) -> None:
        """Carry the status as the loop's first state. A failed item stops iterating."""
        body: Graph = loop.attrs["body"]
        counted = loop.op == "scan"
        carried = Value((), self._dtype, batched=True)
        takes = list(body.inputs)
        takes.insert(1 if counted else 0, carried)
        inner = _StatusTracker(takes, self._codes, self._dtype)
        inner._earlier = carried
        inner.copy_nodes(body)

        def with_status(tracker: _StatusTracker, olds: Iterable[Value]) -> list[Value]:
            status, values = tracker.status(), [tracker[old] for old in olds]
            if counted:
                return [status, *values]
            return [tracker._unless_failed(values[0], status), status, *values[1:]]

        new_body = inner.builder.finish(with_status(inner, body.outputs))
        attrs = {**loop.attrs, "body": new_body}
        if counted:
            attrs["states"] += 1
        operands = with_status(self, loop.inputs)
        results = list(self.builder.emit_all(loop.op, *operands, **attrs))
        self._earlier = results.pop(0 if counted else 1)
        self.copies.update(zip(loop.outputs, results, strict=True))


def _needs_status(loop: Node) -> bool:
    body: Graph = loop.attrs["body"]
    return body.holds("check") or body.holds("while") or loop.op == "while"
