"""The cotangent of a ragged array, which is no value of the graph, only an address.

It is kept as a list of terms, one for each ``read_row`` of the array. A term can give
its share of any row's cotangent, and `row_of` adds those up.

A read in a loop has a cotangent for each step, and stores them in a new ragged array.
Each row of that is written once and never added to, so engines may still treat memory
as a function of the address. That takes a position which moves by a fixed stride in
each step, as it does in reductions, scans and slices.
"""

from collections.abc import Sequence
from typing import NamedTuple

from batchify._ir import BOOL, ArrayType, Graph, Node, Value, carried, live_nodes
from batchify._transforms.derivatives import masked
from batchify._transforms.derivatives.activity import NoDerivativeError
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.masked import Derivative


class IrregularRowsError(NoDerivativeError):
    """Reverse mode cannot follow a read of a ragged array. Forward mode can."""

    def __init__(self, node: Node) -> None:
        super().__init__(
            "a gradient by a ragged array needs each loop to read its rows in order, "
            "and not from an inner loop",
            "Go along it with a reduction, scan or one for loop, or pad it to a fixed "
            "length.",
            node.source,
        )


class OneRow(NamedTuple):
    """What one ``read_row`` contributes."""

    read: Node
    length: Expr
    position: Expr
    cotangent: Derivative

    def at(self, position: Expr) -> Derivative:
        is_hit = position.equals(self.position) & (position < self.length)
        return masked.where(self.cotangent, is_hit)


class StoredRows(NamedTuple):
    """What a ``read_row`` contributes in all the steps of a loop.

    Step k of the `steps` read the position ``first + k * stride``. `values` and `masks`
    are the addresses of the cotangents that it stored there.
    """

    type: ArrayType
    values: Expr
    masks: Expr
    length: Expr
    first: Expr
    stride: int
    steps: Expr

    def at(self, position: Expr) -> Derivative:
        g, step = position.g, (position - self.first) // self.stride
        is_hit = (self.first + step * self.stride).equals(position)
        # With a length of 0, a row that was never written reads as not selected.
        length = self.length.where(is_hit & (step >= 0) & (step < self.steps))
        flags = self.type._replace(dtype=BOOL)
        return masked.masked(
            g.emit("read_row", self.values, length, position, type=self.type),
            g.emit("read_row", self.masks, length, position, type=flags),
            is_cleared=True,
        )


Term = OneRow | StoredRows


def row_of(terms: Sequence[Term], position: Expr) -> Derivative:
    return masked.sum_of([term.at(position) for term in terms])


class ReadInLoop:
    """A ``read_row`` of active rows in a loop's body, and where its cotangents go."""

    def __init__(self, loop: Node, read: Node, operands: Sequence[Expr]) -> None:
        (body,), (address, length, position) = loop.regions, read.inputs
        self.node, self.operand = read, body.inputs.index(address)
        self._g, self._type = operands[0].g, read.outputs[0].type
        strides = _strides(loop)
        if not strides.get(position) or strides.get(length) != 0:
            raise IrregularRowsError(read)
        steps, reverse = loop.attrs["steps"], loop.attrs["reverse"]
        self._stride = -strides[position] if reverse else strides[position]
        first_step = self._g.constant(steps - 1 if reverse else 0, position.dtype)
        inputs = [first_step, *operands[1:]]
        self._length, self._first = _evaluate(self._g, body, inputs, length, position)
        self._room = self._g.room_at(operands[self.operand])

    def reserve(self) -> list[Expr]:
        """The addresses to carry back through the loop: of values, and of masks."""
        types = self._type, self._type._replace(dtype=BOOL)
        return [self._g.reserve(self._room._replace(row=type)) for type in types]

    def write(
        self,
        addresses: Sequence[Expr],
        terms: Sequence[Term],
        position: Expr,
        runs: Expr,
    ) -> list[Expr]:
        """Store this step's cotangent, for the items for which it `runs`.

        Others are dragged through the step by their tile, and must write nothing.
        """
        g = self._g
        own = [x for x in terms if isinstance(x, OneRow) and x.read is self.node]
        row = masked.sum_of([x.cotangent for x in own]) or masked.nothing(g, self._type)
        rows = row.cleared(), row.flags().broadcast(self._type.shape)
        return [
            g.emit("write_row", address, self._length.where(runs), position, row)
            for address, row in zip(addresses, rows, strict=True)
        ]

    def stored(self, addresses: Sequence[Expr], count: Expr) -> StoredRows:
        values, masks = addresses
        return StoredRows(
            self._type, values, masks, self._length, self._first, self._stride, count
        )


def reads_in_loop(
    loop: Node, operands: Sequence[Expr], active: set[Value]
) -> list[ReadInLoop]:
    (body,), reads = loop.regions, []
    addresses = {x for x in body.inputs[carried(loop) :] if is_address(x)} & active
    for node in body.nodes:
        if not addresses.isdisjoint(node.inputs):
            if node.op != "read_row":
                raise IrregularRowsError(node)
            reads.append(ReadInLoop(loop, node, operands))
    return reads


def is_address(active: Value) -> bool:
    """No other integer is ever active."""
    return active.dtype.kind == "i"


def _strides(loop: Node) -> dict[Value, int]:
    """For values that grow by a fixed amount with the step's number: that amount."""
    (body,) = loop.regions
    strides = {body.inputs[0]: 1} | dict.fromkeys(body.inputs[carried(loop) :], 0)
    for node in body.nodes:
        if not all(x in strides for x in node.inputs):
            continue
        given = [strides[x] for x in node.inputs]
        factors = [
            c.attrs["value"] for x in node.inputs if (c := x.made_by("constant"))
        ]
        if not any(given):
            strides.update(dict.fromkeys(node.outputs, 0))
        elif node.op in ("add", "subtract"):
            sign = 1 if node.op == "add" else -1
            strides[node.outputs[0]] = given[0] + sign * given[1]
        elif node.op == "multiply" and factors:
            strides[node.outputs[0]] = sum(given) * int(factors[0])
    return strides


def _evaluate(
    g: Builder, body: Graph, inputs: Sequence[Expr], *targets: Value
) -> list[Expr]:
    """Those values of a loop's body, computed outside it from these inputs."""
    values = dict(zip(body.inputs, inputs, strict=True))
    pure = tuple(node for node in body.nodes if node.outputs and not node.regions)
    for node in live_nodes(Graph(body.inputs, pure, targets)):
        results = g.repeat(node, [values[x] for x in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
    return [values[x] for x in targets]
