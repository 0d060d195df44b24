"""Forward mode: computes each value together with its tangents.

There is a tangent for each of several directions. They share the function's own work,
and in a loop they are carried side by side.
"""

from collections.abc import Sequence
from typing import NamedTuple

from batchify._ir import Graph, Node, carried, number_kind
from batchify._transforms.derivatives import evaluation, masked, regions
from batchify._transforms.derivatives.activity import (
    active_in_regions,
    has_active_arguments,
)
from batchify._transforms.derivatives.copying import copy_node
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.masked import Derivative, Masked
from batchify._transforms.derivatives.regions import Bundle, Step
from batchify._transforms.derivatives.rules import FLAT_OPS, linearise


class Dual(NamedTuple):
    value: Expr
    tangents: Sequence[Derivative]


class Forward:
    """Pushes tangents through graphs. See `copy_node` for `effects`."""

    def __init__(self, g: Builder, directions: int, *, effects: bool = True) -> None:
        self._g, self._directions, self._effects = g, directions, effects

    def constant(self, value: Expr) -> Dual:
        return Dual(value, [None] * self._directions)

    def run(self, graph: Graph, inputs: Sequence[Dual]) -> list[Dual]:
        duals = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self._visit(node, [duals[value] for value in node.inputs])
            duals.update(zip(node.outputs, results, strict=False))
        return [duals[value] for value in graph.outputs]

    def _visit(self, node: Node, operands: list[Dual]) -> list[Dual]:
        active = [any(x.tangents) for x in operands]
        if node.regions and any(active):
            return (self._loop if carried(node) else self._cond)(node, operands)
        values = [x.value for x in operands]
        results = copy_node(self._g, node, values, effects=self._effects)
        is_inexact = any(number_kind(x.dtype) in "fc" for x in results)
        if node.op == "custom_jvp" and has_active_arguments(node, active):
            return self._custom(node, operands, results)
        if node.op in ("read_row", "write_row") and active[0]:
            return [Dual(results[0], self._row(node, operands))]
        if node.op in (*FLAT_OPS, "custom_jvp") or not (is_inexact and any(active)):
            return list(map(self.constant, results))
        given, found = linearise(node, values, results)
        pushed = [
            evaluation.push(found, dict(zip(given, tangents, strict=True)))
            for tangents in zip(*(x.tangents for x in operands), strict=True)
        ]
        return list(map(Dual, results, zip(*pushed, strict=True)))

    def _custom(
        self, node: Node, operands: list[Dual], results: list[Expr]
    ) -> list[Dual]:
        """The rule is linear in its tangents, so at zero it is its own derivative.

        To push through it, and not just to run it, keeps the masks.
        """
        rule = node.attrs["rule"]
        end = rule.results + rule.arguments
        arguments, captured = operands[rule.results : end], operands[end:]
        inputs = [
            *map(self.constant, results),
            *(Dual(self._g.full(x.type), dx) for x, dx in arguments),
            *(self.constant(x) for x, _ in captured),
        ]
        found = self.run(rule.graph, inputs)
        return [Dual(y, dy) for y, (_, dy) in zip(results, found, strict=True)]

    def _row(self, node: Node, operands: list[Dual]) -> list[Derivative]:
        """The tangent of an address is the address of its rows' tangents."""
        g, (address, length, position, *written) = self._g, operands
        place = length.value, position.value

        def repeated(address: Masked, direction: int) -> Masked:
            row = [masked.dense(g, dx[direction], x.type) for x, dx in written]
            return Masked(g.emit(node.op, address.value, *place, *row, **node.attrs))

        return [x and repeated(x, i) for i, x in enumerate(address.tangents)]

    def _loop(self, loop: Node, operands: list[Dual]) -> list[Dual]:
        (body,), count = loop.regions, carried(loop)
        first, captured = self._with_room_for_rows(loop, operands), operands[count:]

        def step(number: Expr, state: Bundle) -> Step:
            inputs = [self.constant(number), *self._duals(state), *captured]
            outputs = self.run(body, inputs)
            state, rows = _bundle(outputs[1:count]), _bundle(outputs[count:])
            return Step(outputs[0].value, state, rows)

        running, last, stacked = regions.loop(
            operands[0].value,
            _bundle(first),
            step,
            steps=loop.attrs["steps"],
            reverse=loop.attrs["reverse"],
        )
        return [self.constant(running), *self._duals(last), *self._duals(stacked)]

    def _with_room_for_rows(self, loop: Node, operands: list[Dual]) -> list[Dual]:
        """The first state. If the loop writes active rows, it writes tangents too."""
        g, first = self._g, operands[1 : carried(loop)]
        writers = [i for i, (x, _) in enumerate(first) if x.value in g.reserved]
        if not writers:
            return first
        (active,) = active_in_regions(loop, [any(x.tangents) for x in operands])
        for i in writers:
            if loop.regions[0].outputs[1 + i] in active:
                address, tangents = first[i]
                room = g.reserved[address.value]
                first[i] = Dual(address, [Masked(g.reserve(room)) for _ in tangents])
        return first

    def _cond(self, cond: Node, operands: list[Dual]) -> list[Dual]:
        results = regions.branch(
            operands[0].value,
            lambda side: _bundle(self.run(cond.regions[side], operands)),
        )
        return self._duals(results)

    def _duals(self, bundle: Bundle) -> list[Dual]:
        """The reverse of `_bundle`."""
        n = self._directions
        return [
            Dual(value, bundle.derivatives[i * n : (i + 1) * n])
            for i, value in enumerate(bundle.values)
        ]


def _bundle(duals: Sequence[Dual]) -> Bundle:
    return Bundle([x.value for x in duals], [dx for x in duals for dx in x.tangents])
