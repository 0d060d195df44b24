"""Gives loops over ragged rows the memory that they write, and blanks failed items'."""

from collections.abc import Mapping

from batchify._ir import (
    INDEX_TYPE,
    INT64,
    MAX_ROWS,
    ArrayType,
    Graph,
    GraphBuilder,
    Reservation,
    Value,
)
from batchify._transforms.failures import BLANKS


def supply_addresses(graph: Graph) -> tuple[Graph, dict[Value, Reservation]]:
    """`graph` with one more input for each reservation of a loop, however deep.

    Only here do they get an identity: until now equal loops had to look equal. It
    edits the loops, which the caller must therefore own.
    """
    added: dict[Value, Reservation] = {}
    for node in graph.nodes:
        if "body" not in node.attrs:
            continue
        attrs, operands = dict(node.attrs), list(node.inputs)
        attrs["body"], inner = supply_addresses(attrs["body"])
        for reservation in attrs.pop("reserved", ()):
            operands[reservation.operand] = address = Value(*INDEX_TYPE, batched=True)
            added[address] = reservation
        for reservation in inner.values():
            operands.append(Value(*INDEX_TYPE, batched=True))
            added[operands[-1]] = reservation
        node.attrs, node.inputs = attrs, tuple(operands)
    return Graph((*graph.inputs, *added), graph.nodes, graph.outputs), added


def blank_failed_rows(graph: Graph, ragged: Mapping[int, Reservation]) -> Graph:
    """After `resolve_failures`: fill the rows behind the outputs at these positions."""
    g, outputs = GraphBuilder.after(graph), list(graph.outputs)
    for position, (_, source, row) in ragged.items():
        select = outputs[position].node
        assert select is not None
        failed, _, address = select.inputs
        span = g.emit("slice", graph.inputs[source], ranges=(range(1, 2),))
        length, zero = g.emit("reshape", span, shape=()), g.constant(0, INT64)
        # Items that did not fail may be dragged through the loop, so they get no rows.
        length = g.emit("select", failed, length, zero)
        _, _, outputs[position] = g.emit_all(
            "while",
            failed,
            zero,
            address,
            length,
            body=_filling(row),
            max_steps=MAX_ROWS,
        )
    return g.finish(outputs)


def _filling(row: ArrayType) -> Graph:
    g = GraphBuilder()
    at, address, length = (g.input(INDEX_TYPE, batched=True) for _ in range(3))
    blank = g.emit(
        "broadcast", g.constant(BLANKS[row.dtype.kind], row.dtype), shape=row.shape
    )
    address = g.emit("write_row", address, length, at, blank)
    at = g.emit("add", at, g.constant(1, INT64))
    return g.finish([g.emit("less", at, length), at, address])
