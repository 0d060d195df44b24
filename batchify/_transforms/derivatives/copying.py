"""Copies the function's own nodes into its derivative, and tidies the result."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from batchify._ir import INT64, MARKER_OPS, Graph, Node, Reservation, Value, has_effect
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.rewriter import Rewriter

_EFFECTS = "check", "scatter"


def copy_node(
    g: Builder, node: Node, operands: Sequence[Expr], *, effects: bool
) -> list[Expr]:
    """Emit `node` on these operands, and give its results.

    A decomposition gives its vectors even if `node` does not, since its rule needs
    them.

    Work that is done a second time has no `effects`: it has passed its checks, and has
    added into its targets.
    """
    if node.attrs.get("vectors") is False:
        node = replace(node, attrs={**node.attrs, "vectors": True})
        return g.emit_all(node.op, *operands, **node.attrs)
    if has_effect(node) and not effects:
        if not node.regions:
            return []
        regions = tuple(without(_EFFECTS, region) for region in node.regions)
        node = replace(node, attrs={**node.attrs, "regions": regions})
    return g.repeat(node, operands)


def without(ops: Container[str], graph: Graph) -> Graph:
    """`graph` without those effects or markers. A marker's operands take its place."""
    if not any(node.op in ops for node in graph.walk()):
        return graph
    return _Remover(ops).rewrite(graph)


def without_markers(graph: Graph) -> Graph:
    return without(MARKER_OPS, graph)


class _Remover(Rewriter):
    def __init__(self, ops: Container[str]) -> None:
        super().__init__()
        self._ops = ops

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.op in self._ops:
            return operands[: len(node.outputs)]
        return super().visit(node, operands)


def withdraw_addresses(graph: Graph, reserved: Mapping[Value, Reservation]) -> Graph:
    """Undoes `supply_addresses`, which the whole trace has yet to go through."""
    if not reserved:
        return graph
    withdrawer = _Withdrawer(reserved)
    inputs = tuple(value for value in graph.inputs if value not in reserved)
    return withdrawer.rewrite(replace(graph, inputs=inputs))


class _Withdrawer(Rewriter):
    def __init__(self, reserved: Mapping[Value, Reservation]) -> None:
        super().__init__()
        self._reserved = reserved

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        found = [
            self._reserved[x]._replace(operand=position)
            for position, x in enumerate(operands)
            if x in self._reserved
        ]
        for reservation in found:
            operands[reservation.operand] = self.builder.constant(0, INT64)
        if found:
            node = replace(node, attrs={**node.attrs, "reserved": tuple(found)})
        return super().visit(node, operands)
