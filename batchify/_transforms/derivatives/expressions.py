"""Graph values with operators, so that a rule reads like mathematics.

``1 / (1 + x * x)`` on an `Expr` adds three nodes to its `Builder`, which is called `g`
throughout this folder, and whatever casts and broadcasts they need.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchify._ir import (
    INDEX_TYPE,
    INT64,
    ArrayType,
    Graph,
    GraphBuilder,
    Node,
    Path,
    PathStep,
    Reservation,
    Shape,
    Source,
    Value,
    follow,
    node_key,
    result_types,
    scatters,
)
from batchify._transforms.constants import compact, fold

Operand: TypeAlias = "Expr | NDArray[Any] | complex"

_LARGEST_FOLDED_UPDATE = 1024


class Builder:
    """Builds a graph. Equal expressions are one object, so ``is`` compares them.

    Constants are folded at once: constant masks say which parts of a derivative are
    zero, and the tangents of a unit vector are often constants.

    Attributes:
        reserved: The addresses of new ragged arrays. No node defines them: each stands
            for memory that the runtime will reserve.
        given_rows: For each input that is the address of a ragged array, how to reserve
            another of its length.
    """

    def __init__(self, onto: GraphBuilder | None = None) -> None:
        self.reserved: dict[Value, Reservation] = {}
        self.given_rows: dict[Value, Reservation] = {}
        self.source: Source | None = None
        self._scopes = [onto or GraphBuilder()]
        self._emitted: dict[Hashable, tuple[Value, ...]] = {}
        self._expressions: dict[Value, Expr] = {}

    def expr(self, value: Value) -> "Expr":
        if value not in self._expressions:
            self._expressions[value] = Expr(self, value)
        return self._expressions[value]

    def input(self, type: ArrayType, *, batched: bool = True) -> "Expr":
        return self.expr(self._scopes[-1].input(type, batched=batched))

    def reserve(self, reservation: Reservation) -> "Expr":
        """An address for the first state of a loop that writes such rows."""
        address = Value(*INDEX_TYPE, batched=True)
        self.reserved[address] = reservation
        return self.expr(address)

    def room_at(self, address: "Expr") -> Reservation:
        """How to reserve a ragged array as long as the one at `address`."""
        value = address.value
        while loop := value.node:  # A loop that writes rows hands their address on.
            value = loop.inputs[loop.outputs.index(value)]
        return self.reserved.get(value) or self.given_rows[value]

    def finish(self, outputs: Sequence["Expr"]) -> Graph:
        return self._scopes[-1].finish(x.value for x in outputs)

    @contextmanager
    def region(self) -> Iterator[None]:
        """Build an open region. Its nodes cannot be reused once it has ended."""
        visible = len(self._emitted)
        self._scopes.append(GraphBuilder())
        try:
            yield
        finally:
            self._scopes.pop()
            while len(self._emitted) > visible:
                self._emitted.popitem()

    def append(self, op: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
        """Add a node unless an equal one exists, and fold nothing. It is an `Emit`."""
        key = object() if scatters(op, attrs) else node_key(op, operands, attrs)
        if key not in self._emitted:
            self._scopes[-1].source = self.source
            self._emitted[key] = self._scopes[-1].emit_all(op, *operands, **attrs)
        return self._emitted[key]

    def emit_all(self, op: str, *operands: "Expr", **attrs: Any) -> list["Expr"]:
        results = self.append(op, *(x.value for x in operands), **attrs)
        return list(map(self.expr, results))

    def emit(self, op: str, *operands: "Expr", **attrs: Any) -> "Expr":
        tables = [x.known for x in operands if x.known is not None]
        if len(tables) == len(operands):
            (type,) = result_types(op, [x.type for x in operands], attrs)
            if (table := _folded(op, tables, attrs, type)) is not None:
                return self.constant(table, type.dtype)
        return self.emit_all(op, *operands, **attrs)[0]

    def repeat(self, node: Node, operands: Sequence["Expr"]) -> list["Expr"]:
        """A node of another graph, on these operands."""
        self.source = node.source
        if node.op == "constant":
            return [self.constant(node.attrs["value"])]
        if len(node.outputs) == 1 and not node.regions:
            return [self.emit(node.op, *operands, **node.attrs)]
        return self.emit_all(node.op, *operands, **node.attrs)

    def constant(self, value: Any, dtype: np.dtype[Any] | None = None) -> "Expr":
        array = np.asarray(value, dtype)
        table = np.array(compact(array), order="C")
        table.flags.writeable = False
        (result,) = self.append("constant", value=table)
        self.expr(result).known = table
        if table.shape != array.shape:
            (result,) = self.append("broadcast", result, shape=array.shape)
            self.expr(result).known = np.broadcast_to(table, array.shape)
        return self.expr(result)

    def full(self, type: ArrayType, number: complex = 0) -> "Expr":
        filler = np.array(number, type.dtype)
        return self.constant(np.broadcast_to(filler, type.shape))


def _folded(
    op: str, tables: list[NDArray[Any]], attrs: dict[str, Any], result: ArrayType
) -> NDArray[Any] | None:
    """The result of `op` on constants, or None if it is better left to run time."""
    size = math.prod(result.shape)
    if op == "broadcast":
        return np.broadcast_to(tables[0], result.shape)
    if op != "update":
        return fold(op, tables, attrs, size)
    if size > _LARGEST_FOLDED_UPDATE:
        return None
    whole, part, *indices = tables
    numbered: Any = np.arange(size).reshape(result.shape)
    places = follow(
        attrs["path"], lambda op, *xs, **kw: fold(op, xs, kw, 0), numbered, indices
    )
    changed = whole.copy()
    changed.flat[places] = part
    return changed


class Expr:
    """A value of the graph. Operands broadcast, and numbers take its dtype.

    Attributes:
        known: Its contents, if it is a constant.
    """

    __slots__ = ("dtype", "g", "known", "ndim", "shape", "size", "type", "value")
    __array_ufunc__ = None  # So that NumPy leaves ``table * expr`` to `__rmul__`.

    def __init__(self, g: Builder, value: Value) -> None:
        self.g, self.value, self.type = g, value, value.type
        self.shape, self.dtype = value.shape, value.dtype
        self.ndim, self.size = value.ndim, value.size
        self.known: NDArray[Any] | None = None

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value yet: use where()")

    def like(self, other: Operand) -> "Expr":
        """`other` as an expression. A number gets the dtype of this one."""
        return other if isinstance(other, Expr) else self.g.constant(other, self.dtype)

    def apply(self, op: str, *others: Operand) -> "Expr":
        """An elementwise primitive, such as ``x.apply("sqrt")``."""
        return self.g.emit(op, *_alike([self, *map(self.like, others)]))

    def where(self, flag: "Expr", otherwise: Operand = 0) -> "Expr":
        """``np.where(flag, self, otherwise)``."""
        yes, no = _alike([self, self.like(otherwise)])
        shape = np.broadcast_shapes(flag.shape, yes.shape)
        return self.g.emit("select", *(x.broadcast(shape) for x in (flag, yes, no)))

    def __add__(self, other: Operand) -> "Expr":
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> "Expr":
        return self.apply("subtract", other)

    def __rsub__(self, other: Operand) -> "Expr":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Expr":
        return self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> "Expr":
        return self.apply("divide", other)

    def __rtruediv__(self, other: Operand) -> "Expr":
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> "Expr":
        return self.apply("floor_divide", other)

    def __neg__(self) -> "Expr":
        return self.apply("negative")

    def __abs__(self) -> "Expr":
        return self.apply("absolute")

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: "Expr") -> "Expr":
        if not isinstance(other, Expr):  # A `Tangent` records the product itself.
            return NotImplemented
        return self.g.emit("matmul", self, other)

    def __lt__(self, other: Operand) -> "Expr":
        return self.apply("less", other)

    def __le__(self, other: Operand) -> "Expr":
        return self.apply("less_equal", other)

    def __gt__(self, other: Operand) -> "Expr":
        return self.like(other) < self

    def __ge__(self, other: Operand) -> "Expr":
        return self.like(other) <= self

    def equals(self, other: Operand) -> "Expr":
        return self.apply("equal", other)

    def __and__(self, other: Operand) -> "Expr":
        return self.apply("bitwise_and", other)

    def __or__(self, other: Operand) -> "Expr":
        return self.apply("bitwise_or", other)

    def __invert__(self) -> "Expr":
        if inverted := self.value.made_by("invert"):
            return self.g.expr(inverted.inputs[0])
        return self.apply("invert")

    def conj(self) -> "Expr":
        return self.apply("conjugate") if self.dtype.kind == "c" else self

    def astype(self, dtype: np.dtype[Any]) -> "Expr":
        """A real `dtype` takes the real part."""
        x = self.apply("real") if self.dtype.kind == "c" and dtype.kind != "c" else self
        return x if x.dtype == dtype else self.g.emit("cast", x, dtype=dtype)

    def reshape(self, shape: Shape) -> "Expr":
        return self._view("reshape", shape)

    def broadcast(self, shape: Shape) -> "Expr":
        return self._view("broadcast", shape)

    def _view(self, op: str, shape: Shape) -> "Expr":
        return self if shape == self.shape else self.g.emit(op, self, shape=shape)

    def expand(self, axis: int) -> "Expr":
        """``np.expand_dims(self, axis)``."""
        axis %= self.ndim + 1
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def transpose(self, axes: Shape) -> "Expr":
        if list(axes) == sorted(axes):
            return self
        return self.g.emit("transpose", self, axes=axes)

    @property
    def mT(self) -> "Expr":
        return self.transpose(swapped_axes(self.ndim))

    @property
    def H(self) -> "Expr":
        """The conjugate transpose of each matrix."""
        return self.mT.conj()

    def take(self, axis: int, positions: range) -> "Expr":
        """A slice of one axis."""
        return self.g.emit("slice", self, ranges=along(self.shape, axis, positions))

    def row(self, index: "Expr") -> "Expr":
        return self.g.emit("gather", self, index)

    def read(self, path: Path, indices: Sequence["Expr"]) -> "Expr":
        return follow(path, self.g.emit, self, indices)

    def with_row(self, index: "Expr", row: "Expr") -> "Expr":
        """A copy after ``self[index] = row``."""
        return self.write((PathStep("gather"),), [index], row)

    def write(self, path: Path, indices: Sequence["Expr"], part: "Expr") -> "Expr":
        return self.g.emit("update", self, part, *indices, path=path)

    def reduce(self, kind: str, axes: Shape) -> "Expr":
        """Over those axes, which stay with length 1."""
        long = tuple(sorted(a % self.ndim for a in axes if self.shape[a] != 1))
        if not long:
            return self
        kept = tuple(1 if axis in long else n for axis, n in enumerate(self.shape))
        return self.g.emit("reduce", self, kind=kind, axes=long).reshape(kept)

    def positions(self, axis: int) -> "Expr":
        """The numbers along an axis, shaped to broadcast against this value."""
        return self.g.constant(np.indices(self.shape, INT64, sparse=True)[axis])


def _alike(operands: list[Expr]) -> list[Expr]:
    """In one shape and one dtype, as an elementwise primitive needs them."""
    if all(x.type == operands[0].type for x in operands):
        return operands
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    dtype = np.result_type(*(x.dtype for x in operands))
    return [x.astype(dtype).broadcast(shape) for x in operands]


def swapped_axes(ndim: int) -> Shape:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def along(shape: Shape, axis: int, positions: range) -> tuple[range, ...]:
    """The ranges of a slice that cuts one axis only."""
    ranges = list(map(range, shape))
    ranges[axis] = positions
    return tuple(ranges)
