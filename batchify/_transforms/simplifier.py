"""Rebuilds a graph node by node, leaving out whatever need not be computed."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import (
    ELEMENTWISE_OPS,
    SCALAR_OPS,
    Graph,
    GraphBuilder,
    Node,
    Source,
    Value,
    result_types,
)
from batchify._transforms.bounds import Bounds, compare, result_bounds, widest_bounds
from batchify._transforms.constants import compact, fold
from batchify._transforms.copying import GraphCopy
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.rewrites import RULES, compute_before_broadcast
from batchify._transforms.streaming import Stream

_COMPARISONS = {op for op, rule in SCALAR_OPS.items() if rule.result == "bool"}
_COMMUTATIVE = {"add", "multiply", "equal", "not_equal", "bitwise_and", "bitwise_or"}


def simplify(graph: Graph) -> Graph:
    """An equivalent graph on the same inputs, with less work in it."""
    simplifier = _Simplifier()
    outputs = simplifier.rebuild(graph, graph.inputs)
    nodes = tuple(simplifier.scopes[0].builder.nodes)
    return remove_dead_code(Graph(graph.inputs, nodes, tuple(outputs)))


@dataclass
class _Scope:
    """The graph itself, or a loop body under construction."""

    builder: GraphBuilder = field(default_factory=GraphBuilder)
    checked: set[Value] = field(default_factory=set)


class _Simplifier:
    """Emits each node into the outermost scope that has its operands.

    That moves invariants out of loops. Until a body is closed it uses outer values
    directly, so constants, bounds and common subexpressions reach into it.
    """

    def __init__(self) -> None:
        self.scopes = [_Scope()]
        self.known: dict[Value, NDArray[Any]] = {}
        self._bounds: dict[Value, Bounds] = {}
        self._depths: dict[Value, int] = {}
        self._emitted: dict[Hashable, tuple[Value, ...]] = {}
        self._streams: dict[Value, Stream] = {}
        self._source: Source | None = None

    def rebuild(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        new = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._source = node.source
            operands = [new[value] for value in node.inputs]
            results: Sequence[Value] = ()
            if node.op == "constant":
                results = [self.constant(node.attrs["value"])]
            elif "body" in node.attrs:
                results = self._loop(node, operands)
            elif not node.outputs:
                self._effect(node, operands[0])
            elif node.op == "gather" and self._streams_at(*operands):
                results = [self._streams[operands[1]].row(operands[0])]
            elif len(node.outputs) == 1:
                results = [self.emit(node.op, *operands, **node.attrs)]
            else:
                results = self._append(node.op, operands, dict(node.attrs))
            new.update(zip(node.outputs, results, strict=True))
        return [new[value] for value in graph.outputs]

    def _streams_at(self, x: Value, index: Value) -> bool:
        """Whether a scan steps along `x`, which is made once for each run of it."""
        depths = self._depths
        return index in self._streams and depths.get(x, 0) + 1 == depths[index]

    def emit(self, op: str, *operands: Value, **attrs: Any) -> Value:
        value = self._as_constant(op, operands, attrs)
        if not value and op in RULES:
            value = RULES[op](self, *operands, **attrs)
        if not value and op in ELEMENTWISE_OPS:
            value = compute_before_broadcast(self, op, operands, attrs)
        return value or self._append(op, operands, attrs)[0]

    def constant(self, array: NDArray[Any]) -> Value:
        table = np.array(compact(array), order="C")
        table.flags.writeable = False
        key = (table.dtype, table.shape, table.tobytes())
        (value,) = self._append("constant", (), {"value": table}, key)
        self.known[value] = table
        if table.shape != array.shape:
            op = "reshape" if table.size == array.size else "broadcast"
            (value,) = self._append(op, [value], {"shape": array.shape})
            self.known[value] = np.broadcast_to(table, array.shape)
        return value

    def _as_constant(
        self, op: str, operands: Sequence[Value], attrs: dict[str, Any]
    ) -> Value | None:
        ((shape, dtype),) = result_types(op, [x.type for x in operands], attrs)
        if 0 in shape:
            return self.constant(np.empty(shape, dtype))
        if all(x in self.known for x in operands):
            arrays = [self.known[x] for x in operands]
            folded = fold(op, arrays, attrs, math.prod(shape))
            if folded is not None:
                return self.constant(folded.astype(dtype, copy=False))
        if op in _COMPARISONS:
            exact = operands[0].dtype.kind in "biu"
            decided = compare(op, *map(self._bounds_of, operands), exact=exact)
            if decided is not None:
                return self.constant(np.broadcast_to(decided, shape))
        return None

    def _bounds_of(self, value: Value) -> Bounds:
        return self._bounds.get(value) or widest_bounds(value.dtype)

    def _append(
        self,
        op: str,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        key: Hashable = None,
    ) -> tuple[Value, ...]:
        """The results of this very node, which is added unless it is there already."""
        if key is None:
            which = frozenset(operands) if op in _COMMUTATIVE else tuple(operands)
            key = (op, which, frozenset(attrs.items()))
        if key not in self._emitted:
            depth = max((self._depths.get(x, 0) for x in operands), default=0)
            if "body" in attrs and attrs["body"].holds("check"):
                depth = len(self.scopes) - 1
            builder = self.scopes[depth].builder
            builder.source = self._source
            self._emitted[key] = builder.emit_all(op, *operands, **attrs)
            node, bounds = builder.nodes[-1], [self._bounds_of(x) for x in operands]
            for value in node.outputs:
                self._depths[value] = depth
                self._bounds[value] = result_bounds(node, value, bounds)
        return self._emitted[key]

    def _effect(self, node: Node, flag: Value) -> None:
        if self._cannot_fire(flag):
            return
        scope = self.scopes[-1]
        scope.builder.source = node.source
        scope.builder.emit_all(node.op, flag, **node.attrs)
        if node.op == "check":
            scope.checked.add(flag)

    def _cannot_fire(self, flag: Value, levels: int = 4) -> bool:
        """Whether `flag` is false for every item that has not failed yet."""
        if flag in self.known:
            return not self.known[flag]
        if any(flag in scope.checked for scope in self.scopes):
            return True
        for op, combine in (("bitwise_and", any), ("bitwise_or", all)):
            if levels and (node := flag.made_by(op)):
                return combine(self._cannot_fire(x, levels - 1) for x in node.inputs)
        return False

    def _loop(self, loop: Node, operands: Sequence[Value]) -> list[Value]:
        body: Graph = loop.attrs["body"]
        counted = loop.op == "scan"
        # `first` operands come before the state: a while loop's flag.
        first = 0 if counted else 1
        end = loop.attrs["states"] if counted else len(loop.outputs)
        own = [Value(*v.type, v.batched) for v in body.inputs[: end + counted - first]]
        self._depths.update(dict.fromkeys(own, len(self.scopes)))
        if counted:
            self._bounds[own[0]] = Bounds(0, max(loop.attrs["length"] - 1, 0))
            self._streams[own[0]] = Stream(self, own[0], loop.attrs["length"])

        # A state that the body hands on untouched is an invariant like any other.
        offset = counted - first
        inputs = [*own, *operands[end:]]
        fixed = [
            i for i in range(first, end) if body.outputs[i] is body.inputs[i + offset]
        ]
        for i in fixed:
            inputs[i + offset] = operands[i]
        self.scopes.append(_Scope())
        outputs = self.rebuild(body, inputs)
        for i in fixed:
            outputs[i] = own[i + offset]

        closed = GraphCopy(own, repeated=("constant", "broadcast"))
        for node in self.scopes.pop().builder.nodes:
            closed.copy(node)
        attrs = {**loop.attrs, "body": closed.finish(outputs)}
        self._source = loop.source
        results = list(
            self._append(loop.op, [*operands[:end], *closed.captured], attrs)
        )
        for i in fixed:
            results[i] = operands[i]
        return results
