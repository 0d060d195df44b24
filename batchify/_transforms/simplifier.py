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
    SMALL_ARRAY,
    Graph,
    GraphBuilder,
    Node,
    Ranges,
    Source,
    Value,
    carried,
    compare_bounds,
    emit_like,
    has_effect,
    input_like,
    live_nodes,
    may_not_end,
    node_key,
    result_types,
    scatters,
)
from batchify._transforms.constants import compact, fold
from batchify._transforms.counters import (
    as_range,
    constant_stride,
    lies_within,
    position_at,
    positions_taken,
)
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.flops import is_cheap
from batchify._transforms.joins import join
from batchify._transforms.rewrites import RULES, compute_before_broadcast
from batchify._transforms.streaming import Stream

_COMPARISONS = {op for op, rule in SCALAR_OPS.items() if rule.result == "bool"}
# A rule emits nodes, to which rules apply in turn. Along a long chain of nodes that
# would go on until Python's stack overflows.
_MOST_NESTED_RULES = 40


def simplify(graph: Graph) -> Graph:
    """An equivalent graph on the same inputs, with less work in it."""
    simplifier = _Simplifier()
    outputs = simplifier.rebuild(graph, graph.inputs)
    nodes = tuple(simplifier.scopes[0].builder.nodes)
    return remove_dead_code(Graph(graph.inputs, nodes, tuple(outputs)))


@dataclass
class _Scope:
    """The graph itself, or a region under construction.

    Attributes:
        floor: The depth of the innermost side of a branch. Work for each item does not
            move out of it, or items that take the other side would pay for it.
        step, steps: In the body of a loop, its first input and how often it may run.
        keys: Of the nodes that were emitted here, which are of no use outside.
    """

    floor: int = 0
    step: Value | None = None
    steps: int = 0
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    checked: set[Value] = field(default_factory=set)
    keys: list[Hashable] = field(default_factory=list)


class _Simplifier:
    """Emits each node into the outermost scope that has its operands.

    That moves invariants out of loops. Until a region is closed it uses outer values
    directly, so constants, bounds and common subexpressions reach into it.
    """

    def __init__(self) -> None:
        self.scopes = [_Scope()]
        self.known: dict[Value, NDArray[Any]] = {}
        self._ranges = Ranges()
        self._depths: dict[Value, int] = {}
        self._emitted: dict[Hashable, tuple[Value, ...]] = {}
        self._source: Source | None = None
        self._nested_rules = 0

    def rebuild(
        self, graph: Graph, inputs: Sequence[Value], taken: Value | None = None
    ) -> list[Value]:
        """The outputs of `graph`. Its effects count only for items with `taken`."""
        new = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            self._source = node.source
            operands = [new.get(value, value) for value in node.inputs]
            results: Sequence[Value] = ()
            if node.op == "constant":
                results = [self.constant(node.attrs["value"])]
            elif node.regions:
                results = (self._loop if carried(node) else self._cond)(node, operands)
            elif not node.outputs:
                flag, *rest = operands
                flag = self.emit("bitwise_and", taken, flag) if taken else flag
                self._effect(node, flag, *rest)
            elif node.op == "gather":
                results = [self._gather(*operands)]
            elif len(node.outputs) == 1:
                results = [self.emit(node.op, *operands, **node.attrs)]
            else:
                results = self._append(node.op, *operands, **node.attrs)
            new.update(zip(node.outputs, results, strict=True))
        return [new.get(value, value) for value in graph.outputs]

    def _gather(self, x: Value, index: Value) -> Value:
        """Where a loop steps along `x`, the row may need no array behind it."""
        depth = self._depths.get(index, 0)
        step, steps = self.scopes[depth].step, self.scopes[depth].steps
        positions = positions_taken(index, step, steps) if step and steps > 1 else None
        if step and positions and lies_within(positions, x.shape[0]):
            index = position_at(self, step, positions)  # Its simplest form.
            if numbers := as_range(self.known.get(x)):
                return position_at(self, index, numbers)
            if self._depths.get(x, 0) + 1 == depth:  # It is made once for each run.
                return Stream(self, index, steps).row(x)
        return self.emit("gather", x, index)

    def emit(self, op: str, *operands: Value, **attrs: Any) -> Value:
        value = self._as_constant(op, operands, attrs)
        if not value and self._nested_rules < _MOST_NESTED_RULES:
            self._nested_rules += 1
            if rule := (join if op == "concatenate" else RULES.get(op)):
                value = rule(self, *operands, **attrs)
            if not value and op in ELEMENTWISE_OPS:
                value = compute_before_broadcast(self, op, operands, attrs)
            self._nested_rules -= 1
        return value or self._append(op, *operands, **attrs)[0]

    def constant(self, array: NDArray[Any]) -> Value:
        table = np.array(compact(array), order="C")
        table.flags.writeable = False
        (value,) = self._append("constant", value=table)
        self.known[value] = table
        if table.shape != array.shape:
            op = "reshape" if table.size == array.size else "broadcast"
            (value,) = self._append(op, value, shape=array.shape)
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
            decided = compare_bounds(
                op, *map(self._ranges.bounds, operands), exact=exact
            )
            if decided is not None:
                return self.constant(np.broadcast_to(decided, shape))
        return None

    def _append(self, op: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
        """The results of this very node, which is added unless it is there already."""
        key = object() if scatters(op, attrs) else node_key(op, operands, attrs)
        if key not in self._emitted:
            depth = self._depth_for(Node(op, operands, attrs, (), None))
            scope = self.scopes[depth]
            scope.builder.source = self._source
            scope.keys.append(key)
            self._emitted[key] = scope.builder.emit_all(op, *operands, **attrs)
            self._depths.update(dict.fromkeys(self._emitted[key], depth))
        return self._emitted[key]

    def _depth_for(self, node: Node) -> int:
        if node.regions and (has_effect(node) or may_not_end(node)):
            return len(self.scopes) - 1
        floor = self.scopes[-1].floor if any(x.batched for x in node.inputs) else 0
        return max([floor, *(self._depths.get(x, 0) for x in node.inputs)])

    def _effect(self, node: Node, flag: Value, *operands: Value) -> None:
        if self._cannot_fire(flag):
            return
        scope = self.scopes[-1]
        scope.builder.source = node.source
        scope.builder.emit_all(node.op, flag, *operands, **node.attrs)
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

    def _region(self, region: Graph, inputs: Sequence[Value]) -> Graph:
        """Ends the innermost scope with `region`, open and without inputs."""
        outputs = self.rebuild(region, inputs)
        scope = self.scopes.pop()
        for key in scope.keys:
            del self._emitted[key]
        return Graph((), tuple(live_nodes(scope.builder.finish(outputs))), (*outputs,))

    def _loop(self, loop: Node, operands: Sequence[Value]) -> list[Value]:
        (body,), count, steps = loop.regions, carried(loop), loop.attrs["steps"]
        own = list(map(input_like, body.inputs[:count]))
        self._depths.update(dict.fromkeys(own, len(self.scopes)))
        self._ranges.count_steps(own[0], steps)
        self.scopes.append(_Scope(self.scopes[-1].floor, own[0], steps))

        # A state that the body hands on untouched is an invariant like any other.
        fixed = {i for i in range(1, count) if body.outputs[i] is body.inputs[i]}
        inputs = [
            own[i] if i < count and i not in fixed else x
            for i, x in enumerate(operands)
        ]
        # A counter follows from the step, which all items share and which has bounds.
        for i in range(1, count):
            stride = constant_stride(body, i)
            if (
                stride is not None
                and not operands[i].batched
                and not loop.attrs["reverse"]
            ):
                moved = self.emit("multiply", own[0], self.constant(stride))
                inputs[i] = self.emit("add", moved, operands[i])
        inner = self._region(body, inputs)
        outputs = [own[i] if i in fixed else x for i, x in enumerate(inner.outputs)]
        body = Graph(tuple(own), inner.nodes, tuple(outputs))
        self._source = loop.source
        results = emit_like(self._append, loop, operands[:count], [body])
        return [operands[i] if i in fixed else x for i, x in enumerate(results)]

    def _cond(self, cond: Node, operands: Sequence[Value]) -> list[Value]:
        flag, depth = operands[0], len(self.scopes)
        if flag in self.known:
            return self.rebuild(cond.regions[0 if self.known[flag] else 1], operands)
        then, otherwise = (self._side(side, operands) for side in cond.regions)
        self._source = cond.source
        if all(map(_can_be_blended, (then, otherwise))):
            yes = self.rebuild(then, (), flag)
            no = self.rebuild(otherwise, (), self.emit("invert", flag))
            return [self._select(flag, *pair) for pair in zip(yes, no, strict=True)]
        results = emit_like(self._append, cond, [flag], [then, otherwise])
        # A choice between outer values need not pass through the branch.
        return [
            self._select(flag, yes, no)
            if all(self._depths.get(x, 0) < depth for x in (yes, no))
            else result
            for result, yes, no in zip(
                results, then.outputs, otherwise.outputs, strict=True
            )
        ]

    def _side(self, side: Graph, operands: Sequence[Value]) -> Graph:
        self.scopes.append(_Scope(floor=len(self.scopes)))
        return self._region(side, operands)

    def _select(self, flag: Value, yes: Value, no: Value) -> Value:
        return self.emit(
            "select", self.emit("broadcast", flag, shape=yes.shape), yes, no
        )


def _can_be_blended(side: Graph) -> bool:
    """Not if it writes into a large array, which only a real branch does in place."""
    written = (node.outputs[0] for node in side.nodes if node.op == "update")
    return is_cheap(side) and all(array.size <= SMALL_ARRAY for array in written)
