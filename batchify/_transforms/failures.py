"""Turns ``check`` nodes into ordinary values, so that no engine knows of failure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from batchify._ir import (
    BOOL,
    FLAG_TYPE,
    ArrayType,
    Failure,
    Graph,
    Node,
    Value,
    carried,
    emit_like,
    has_effect,
    holds_open_ended_loop,
    known_steps,
    number_kind,
)
from batchify._transforms.reduction import Reduction, neutral
from batchify._transforms.rewriter import Rewriter, leading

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
    tracker = _StatusTracker(graph, failures, dtype)
    results = tracker.rewrite(graph).outputs
    builder = tracker.builder
    builder.source = None
    status = tracker.status()
    failed = tracker.is_set(status)
    outputs = []
    for old in results:
        fill = (
            neutral(reduction, old.dtype)
            if reduction
            else BLANKS[number_kind(old.dtype)]
        )
        blank = builder.constant(fill, old.dtype)
        spread = [
            builder.emit("broadcast", x, shape=old.shape) for x in (failed, blank)
        ]
        outputs.append(builder.emit("select", *spread, old))
    if on_error == "mask":
        outputs.append(builder.emit("invert", failed))
    else:
        builder.emit_all("alarm", failed)
        outputs.append(status)
    return builder.finish(outputs), failures


@dataclass
class _History:
    """The failures so far in the graph itself, or in one run of a region.

    Attributes:
        events: In order, whether the item failed and the code that it then gets.
        shared: Flags that fail all items alike, those of outer regions included.
        outside: Whether the item failed before it came to this region.
    """

    events: list[tuple[Value, Value]] = field(default_factory=list)
    shared: list[Value] = field(default_factory=list)
    outside: list[Value] = field(default_factory=list)


class _StatusTracker(Rewriter):
    """Keeps the code of each item's first failure, and stops its loops from then on."""

    def __init__(
        self, graph: Graph, failures: Sequence[Failure], dtype: np.dtype[Any]
    ) -> None:
        super().__init__()
        self._codes = {failure: index + 1 for index, failure in enumerate(failures)}
        self._dtype = dtype
        self._history = _History()
        self._read = {value for node in graph.walk() for value in node.inputs}

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.op == "check":
            code = self._codes[node.attrs["failure"]]
            self._note(operands[0], self.builder.constant(code, self._dtype))
            return ()
        if node.op == "scatter":  # What an item adds after it has failed is dropped.
            healthy = self.builder.emit("invert", self._has_failed())
            operands[0] = self.builder.emit("bitwise_and", operands[0], healthy)
        has_loop = self._can_stop(node) or any(map(holds_open_ended_loop, node.regions))
        if node.regions and has_effect(node):
            return self._visit_regions(node, operands)
        if has_loop:
            return self._visit_loops(node, operands)
        return super().visit(node, operands)

    def status(self) -> Value:
        # From last to first, each check costs one select and the earliest wins.
        status = self.builder.constant(0, self._dtype)
        for flag, code in reversed(self._history.events):
            if self._dtype.kind == "b":
                status = self.builder.emit("bitwise_or", flag, status)
            elif status.made_by("constant") and _tests_code(flag, code):
                status = code
            else:
                status = self.builder.emit("select", flag, code, status)
        self._history.events = [(self.is_set(status), status)]
        return status

    def is_set(self, status: Value) -> Value:
        return self.builder.emit("cast", status, dtype=BOOL)

    def _note(self, flag: Value, code: Value) -> None:
        self._history.events.append((flag, code))
        if not flag.batched:
            self._history.shared.append(flag)

    def _any(self, flags: Sequence[Value]) -> Value:
        either = partial(self.builder.emit, "bitwise_or")
        return reduce(either, flags, self.builder.constant(False))

    def _has_failed(self) -> Value:
        return self._any([*self._history.outside, self.is_set(self.status())])

    def _all_have_failed(self) -> Value:
        self._history.shared = [self._any(self._history.shared)]
        return self._history.shared[0]

    def _can_stop(self, node: Node) -> bool:
        """A ``scan`` takes all its steps: to stop would cost more than it saves."""
        if not carried(node):
            return False
        return known_steps(node) is None or node.outputs[0] in self._read

    def _unless_failed(self, loop: Node, running: Value) -> Value:
        """A loop that all items share must not depend on the failures of a few."""
        if not self._can_stop(loop):
            return running
        checks = (node for node in loop.regions[0].walk() if node.op == "check")
        per_item = loop.outputs[0].batched or any(n.inputs[0].batched for n in checks)
        failed = self._has_failed() if per_item else self._all_have_failed()
        healthy = self.builder.emit("invert", failed)
        return self.builder.emit("bitwise_and", running, healthy)

    def _visit_loops(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        """Nothing fails inside, so its loops need only know what failed before."""
        first, outer = leading(node, operands), self._history
        first[0] = self._unless_failed(node, first[0])
        failed, all_failed = self._has_failed(), self._all_have_failed()
        regions = []
        for region in node.regions:
            self._history = _History(shared=[all_failed], outside=[failed])
            regions.append(self.opened(node, region, operands))
        self._history = outer
        return emit_like(self.builder.emit_all, node, first, regions)

    def _visit_regions(self, node: Node, operands: list[Value]) -> list[Value]:
        """Add two results after any state: a status, and whether all items failed."""
        first, outer = leading(node, operands), self._history
        at = carried(node)  # Where the two go. It is 0 for a ``cond``, but not a loop.
        first[0] = self._unless_failed(node, first[0])
        failed, all_failed = self._has_failed(), self._all_have_failed()
        if at:
            first += self.builder.constant(0, self._dtype), self.builder.constant(False)
        regions = []
        for region in node.regions:
            with self.inside(node, region, operands) as inputs:
                self._history = _History(shared=[all_failed], outside=[failed])
                if at:
                    self._remember_earlier_steps()
                outputs = self.inline(region, inputs)
                if at:
                    outputs[0] = self._unless_failed(node, outputs[0])
                outputs[at:at] = self.status(), self._all_have_failed()
                regions.append(self.builder.finish(outputs))
        self._history = outer
        results = list(emit_like(self.builder.emit_all, node, first, regions))
        status, all_failed = results.pop(at), results.pop(at)
        self._note(self.is_set(status), status)
        if not all_failed.batched:
            outer.shared.append(all_failed)
        return results

    def _remember_earlier_steps(self) -> None:
        status = self.builder.input(ArrayType((), self._dtype), batched=True)
        self._note(self.is_set(status), status)
        self._history.shared.append(self.builder.input(FLAG_TYPE, batched=False))


def _tests_code(flag: Value, code: Value) -> bool:
    """Whether `flag` says that `code`, an earlier status, is not 0."""
    cast = flag.made_by("cast")
    return cast is not None and cast.inputs[0] is code
