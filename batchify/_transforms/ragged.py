"""Gives loops over ragged rows the memory that they write, and blanks failed items'."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from batchify._ir import (
    INDEX_TYPE,
    INT64,
    MAX_ROWS,
    ArrayType,
    Graph,
    GraphBuilder,
    Node,
    Reservation,
    Value,
    emit_loop,
    number_kind,
)
from batchify._ir.cuts import length_after
from batchify._transforms.failures import BLANKS
from batchify._transforms.rewriter import Rewriter


def supply_addresses(graph: Graph) -> tuple[Graph, dict[Value, Reservation]]:
    """`graph` with one more input for each reservation of a loop, however deep.

    Only here do they get an identity: until now equal loops had to look equal.
    """
    if not any(node.attrs.get("reserved") for node in graph.walk()):
        return graph, {}
    supplier = _Supplier()
    return supplier.rewrite(graph), supplier.added


class _Supplier(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.added: dict[Value, Reservation] = {}

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        attrs = dict(node.attrs)
        for reservation in attrs.pop("reserved", ()):
            address = self.root.input(INDEX_TYPE, batched=True)
            operands[reservation.operand], self.added[address] = address, reservation
        return super().visit(replace(node, attrs=attrs), operands)


def blank_failed_rows(graph: Graph, ragged: Mapping[int, Reservation]) -> Graph:
    """After `resolve_failures`: fill the rows behind the outputs at these positions."""
    g, outputs = GraphBuilder.after(graph), list(graph.outputs)

    def apply(op: str, *operands: Value | int) -> Value:
        values = (x if isinstance(x, Value) else g.constant(x, INT64) for x in operands)
        return g.emit(op, *values)

    for position, (_, source, row, cuts) in ragged.items():
        select = outputs[position].node
        assert select is not None
        failed, _, address = select.inputs
        span = g.emit("slice", graph.inputs[source], ranges=(range(1, 2),))
        length = length_after(cuts, g.emit("reshape", span, shape=()), apply)
        # Items that did not fail may be dragged through the loop, so they get no rows.
        length = apply("select", failed, length, 0)
        body = _filling(row, length)
        _, outputs[position] = emit_loop(
            g.emit_all, failed, [address], body, steps=MAX_ROWS
        )
    return g.finish(outputs)


def _filling(row: ArrayType, length: Value) -> Graph:
    g = GraphBuilder()
    step, address = (g.input(INDEX_TYPE, batched=flag) for flag in (False, True))
    blank = g.emit(
        "broadcast",
        g.constant(BLANKS[number_kind(row.dtype)], row.dtype),
        shape=row.shape,
    )
    address = g.emit("write_row", address, length, step, blank)
    following = g.emit("add", step, g.constant(1, INT64))
    return g.finish([g.emit("less", following, length), address])
