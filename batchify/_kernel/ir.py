"""The kernel IR: one item's work as scalar operations, flat arrays and loops.

It says nothing of how items are spread over SIMD lanes or threads. Values are assigned
once; whatever changes in a loop lives in a private array, which the target's compiler
turns back into registers. Complex numbers are already split into pairs of reals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

INDEX_DTYPE = np.dtype(np.int32)
ROWS_PER_BAND = 4
WRITES = "poke", "scatter"  # The operations that change memory outside the arrays.

Space: TypeAlias = Literal["input", "shared", "output", "table", "private", "team"]


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the elements of a ``(rows, columns)`` array lie.

    Element ``(r, c)`` is at ``r * pitch + r // ROWS_PER_BAND * skew + c``. With one
    thread per item, every layout is dense.
    """

    rows: int
    columns: int
    pitch: int
    skew: int = 0

    @property
    def elements(self) -> int:
        """Without the padding, which `size` includes."""
        return self.rows * self.columns

    @property
    def dense(self) -> bool:
        return self.pitch == self.columns and not self.skew

    @property
    def size(self) -> int:
        return (
            self.rows * self.pitch + max(self.rows - 1, 0) // ROWS_PER_BAND * self.skew
        )


@dataclass(eq=False, slots=True)
class Array:
    """Flat memory of a real dtype. Every access lies inside it, for any data.

    The spaces:

    - ``input``, ``output``: this item's part of a batched operand, in C order unless
      its layout is padded. An output is written in full, and may be read back.
    - ``shared``: an operand that is the same for all items.
    - ``table``: constants, in `data`.
    - ``private``: scratch space of one thread.
    - ``team``: scratch space common to the threads of one item, if it has several.
    """

    space: Space
    dtype: np.dtype[Any]
    layout: Layout
    data: NDArray[Any] | None = None

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Index:
    """``offset + sum(op * factor for op, factor in terms)``, which never overflows.

    Arithmetic gives a plain int once no term is left.
    """

    offset: int
    terms: tuple[tuple["Op", int], ...] = ()

    @property
    def varying(self) -> bool:
        return any(op.varying for op, _ in self.terms)

    def __add__(self, other: "Index | int") -> "Index | int":
        if isinstance(other, int):
            return Index(self.offset + other, self.terms)
        factors = dict(self.terms)
        for op, factor in other.terms:
            factors[op] = factors.get(op, 0) + factor
        terms = sorted((t for t in factors.items() if t[1]), key=lambda t: t[0].serial)
        offset = self.offset + other.offset
        return Index(offset, tuple(terms)) if terms else offset

    def __mul__(self, scale: int) -> "Index | int":
        terms = tuple((op, factor * scale) for op, factor in self.terms)
        return Index(self.offset * scale, terms) if scale else 0

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Index | int") -> "Index | int":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index | int":
        return self * -1 + other


@dataclass(eq=False, slots=True)
class Op:
    """A scalar, and the statement that computes it.

    `name` is a real elementwise primitive of the graph, or one of:

    - ``constant``: `value`, a NumPy scalar. It stands in no body.
    - ``cast``, ``select``: as in the graph.
    - ``bits_of_float``, ``float_from_bits``: a float32 as a uint32, and back.
    - ``pack_float16``, ``unpack_float16``: a float32 rounded to the bits of a float16,
      in a uint16, and back.
    - ``fma``: ``args[0] * args[1] + args[2]`` on floats, rounded once where the target
      can. No other operations may be contracted.
    - ``load``: ``array[index]``. A varying index differs from item to item.
    - ``peek``: what lies at the int64 address ``args[0]`` if ``args[1]``, else 0.
    - ``poke``: stores ``args[2]`` there if ``args[1]``. It has no value.
    - ``scatter``: if ``args[1]``, combines ``args[3:]`` into the target with the handle
      ``args[0]``, from position ``args[2]`` on, by the operation `value`. It has none.
    - ``index``: `index` as an int32.
    - ``quotient``, ``modulo``: of `index`, which is not negative, by the int `value`.
    - ``counter``: the variable of a `Loop`. It stands in no body.
    - ``member``: this thread's number in the team that shares the item. Likewise.
    """

    serial: int  # Unique in the kernel.
    name: str
    dtype: np.dtype[Any]
    args: tuple["Op", ...] = ()
    varying: bool = False  # Whether it may differ between items.
    value: Any = None
    array: Array | None = None
    index: Index | None = None
    bounds: tuple[int, int] | None = None  # Inclusive; known for every index term.


@dataclass(eq=False, slots=True)
class Store:
    """``array[index] = value``. A varying index differs from item to item."""

    array: Array
    index: Index
    value: Op


@dataclass(eq=False, slots=True)
class Loop:
    """``for counter in range(start, stop)``. The bounds do not vary between items.

    The counter is an int32, unless it needs an int64. It is then no term of an index.
    """

    counter: Op
    start: Index
    stop: Index
    body: list["Statement"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class If:
    """Runs the body if the condition holds.

    Items in SIMD lanes all run it if any of them must, so it is harmless to the others.
    It holds no `Break` of a loop outside it. With teams it may hold a `Barrier` or a
    `Break` only if it is run `together`: the threads that share barriers then vote.
    """

    condition: Op
    body: list["Statement"] = field(default_factory=list)
    together: bool = False


@dataclass(eq=False, slots=True)
class Break:
    """Leaves the innermost loop once the condition holds for all items run together.

    Further steps therefore change nothing for an item whose condition holds.
    """

    condition: Op


@dataclass(eq=False, slots=True)
class Barrier:
    """Waits for the other threads of the item, if it has several."""


Statement: TypeAlias = Op | Store | Loop | If | Break | Barrier


@dataclass(eq=False, frozen=True, slots=True)
class Kernel:
    """One array for each input and output of the graph, in order, and the code.

    A value is visible from its statement to the end of the body that holds it.
    """

    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    scratch: tuple[Array, ...]  # The tables, private and team arrays in use.
    body: list[Statement]
    alarm: Op | None  # Visible at the end of the body.


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, in the order of the text."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop | If):
            yield from walk(statement.body)


def operands(statement: Statement) -> list[Op]:
    """The values that a statement itself reads, its body aside."""
    match statement:
        case Op(args=args, index=index):
            return [*args, *_terms(index)] if index else list(args)
        case Store(index=index, value=value):
            return [value, *_terms(index)]
        case Loop(start=start, stop=stop):
            return [*_terms(start), *_terms(stop)]
        case If(condition=condition) | Break(condition=condition):
            return [condition]
    return []


def _terms(index: Index) -> list[Op]:
    return [op for op, _ in index.terms]


Access = Op | Store


def accesses(body: Sequence[Statement]) -> Iterator[tuple[Array, Index, Access]]:
    """Every load and store, in the order of the text."""
    for statement in walk(body):
        if isinstance(statement, Access) and statement.array and statement.index:
            yield statement.array, statement.index, statement


def is_variable(statement: Statement) -> bool:
    """Whether it loads or stores a fixed element of a private array: a register."""
    if isinstance(statement, Access) and statement.array and statement.index:
        return statement.array.space == "private" and not statement.index.terms
    return False
