"""The data structures of the graph.

A graph describes one item. It is pure and typed: casts and broadcasts are nodes, and
there is no batch axis, only a flag that says whether a value differs between items.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchify._ir.cuts import Cut
from batchify._ir.dtypes import BOOL, INT64
from batchify._ir.sizes import Shape

MAX_ROWS = 2**31 - 1  # Of one item of a ragged array: kernels count steps in int32.


class ArrayType(NamedTuple):
    """The shape and dtype of one item's array."""

    shape: Shape
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


FLAG_TYPE = ArrayType((), BOOL)
INDEX_TYPE = ArrayType((), INT64)  # Of a position, a count or an address.


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str


class Failure(NamedTuple):
    """What the plain loop would raise for an item that fails a ``check``."""

    exception: type[BaseException]
    message: str
    source: Source | None


class UncatchableFailure(Failure):
    """One that the loop does not have, so no ``except`` may turn it into a result."""


class Reservation(NamedTuple):
    """Asks for memory in which a loop can write a new ragged array.

    Attributes:
        operand: Which operand of the loop is to be the address of that memory.
        source: The input of the whole graph whose ragged array says how many rows.
        cuts: Slices of that array, if the new one is as long as what they leave.
    """

    operand: int
    source: int
    row: ArrayType
    cuts: tuple[Cut, ...] = ()


@dataclass(eq=False, slots=True)
class Value:
    """An input of a graph (``node`` is None) or a result of a node."""

    shape: Shape
    dtype: np.dtype[Any]
    batched: bool
    node: "Node | None" = field(default=None, repr=False)
    name: str = ""  # An input's path, such as "bar.foo.A". Only ever shown to people.

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def made_by(self, *ops: str) -> "Node | None":
        """The node that defines this value, if it is one of `ops`."""
        return self.node if self.node and self.node.op in ops else None


@dataclass(eq=False, slots=True)
class Node:
    """One application of a primitive. `typing_rules` defines each of them."""

    op: str
    inputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    outputs: tuple[Value, ...]
    source: Source | None

    @property
    def regions(self) -> tuple["Graph", ...]:
        """The body of a ``loop``, or the two sides of a ``cond``."""
        return self.attrs.get("regions", ())  # type: ignore[no-any-return]


@dataclass(eq=False, frozen=True, slots=True)
class Graph:
    """Nodes in program order. Neither it nor its nodes change once they are made."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    def walk(self) -> Iterator[Node]:
        """Every node, those of regions included."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def values(self) -> list[Value]:
        """The inputs and every result, those in regions included."""
        return [*self.inputs, *(v for node in self.walk() for v in node.outputs)]

    def holds(self, op: str) -> bool:
        return any(node.op == op for node in self.walk())
