"""Arrays with one axis whose length differs between items, and loops along that axis.

Such an array is traced as a single row that stands for any of its rows: an ordinary
array, of length 1 on that axis, computed from rows read at the position `_ANY`. Views,
writes and branches therefore need nothing new. A loop that wants the rows computes that
one again from its own position, so elementwise work fuses and the original is dead.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from batchify._ir import (
    INDEX_TYPE,
    INT64,
    MAX_ROWS,
    ArrayType,
    Emit,
    Graph,
    Reservation,
    Value,
    emit_loop,
)
from batchify._tracing import data
from batchify._tracing.convert import fail_if, value_of
from batchify._tracing.matrix import BatchedMatrix, TracedArray, parameter, wrap
from batchify._tracing.trace import Scope, current_trace, refuse

_ANY = -1
_SPAN = ArrayType((2,), INT64)


def refuse_ragged(what: str = "this") -> NoReturn:
    refuse(
        f"{what} is not available on a ragged array, whose length differs from item to "
        "item",
        "Along its ragged axis use batchify.scan, elementwise operations, reductions "
        "such as sum or max, and x[i]. Select with np.where; x.shape[0] is the length.",
    )


class Extent(NamedTuple):
    """A ragged axis. It is as long as that of input number `source` of the graph."""

    source: int
    length: Value


class _NoView:
    """Refuses whatever would treat a ragged array as one of a fixed shape."""

    is_concrete = False

    def require_writeable(self) -> None:
        """The row decides that."""

    def __getattr__(self, name: str) -> NoReturn:
        refuse_ragged()


class RaggedArray(TracedArray):
    """`row` stands for each of the slices along `axis`."""

    __slots__ = ("_axis", "_extent", "_row")
    _is_ragged = True

    def __init__(self, row: BatchedMatrix, extent: Extent, axis: int = 0) -> None:
        self._row, self._extent, self._axis = row, extent, axis
        self._view, self._dtype = _NoView(), row.dtype  # type: ignore[assignment]

    @property
    def _length(self) -> BatchedMatrix:
        return wrap(self._extent.length, "python")

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Any, ...]:
        sizes = enumerate(self._row.shape)
        return tuple(self._length if i == self._axis else n for i, n in sizes)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            refuse_ragged(f"setting {name}")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[BatchedMatrix]:
        refuse_ragged("a Python loop")
        yield  # Only its first step is refused, since ``iter(x)`` tests for arrays.

    def __bool__(self) -> bool:
        refuse_ragged("a truth value")

    def __repr__(self) -> str:
        sizes = (str(n) if isinstance(n, int) else "ragged" for n in self.shape)
        return f"BatchedMatrix({self.dtype}[{', '.join(sizes)}])"

    def __format__(self, spec: str) -> str:
        return repr(self)


def ragged_parameter(row: ArrayType, name: str) -> RaggedArray:
    """The array behind the next input of the graph: an address and a length."""
    trace = current_trace()
    source = len(trace.builder.inputs)
    span = parameter(_SPAN, batched=True, kind="array", name=name)
    extent = Extent(source, value_of(span[1]))
    return _stored(value_of(span[0]), extent, row, f"the argument {name}".rstrip())


def _stored(
    address: Value, extent: Extent, type: ArrayType, frozen: str | None = None
) -> RaggedArray:
    row = data.emit("read_row", address, extent.length, np.array(_ANY), type=type)
    row = data.emit("reshape", row, shape=(1, *type.shape))
    return RaggedArray(wrap(row, "array", frozen=frozen), extent)


def as_output(x: RaggedArray) -> Value:
    """The input that `x` is, or else the address that a loop has written it to."""
    if x._axis:
        refuse_ragged("returning it with the ragged axis anywhere but first")
    view = value_of(x._row).made_by("reshape")
    read = view.inputs[0].node if view else None
    if read and _reads_any_row(read.outputs[0]):
        address, same_shape = read.inputs[0], read.outputs[0].shape == x._row.shape[1:]
        if same_shape and address.made_by("loop"):
            return address
        span = current_trace().builder.inputs[x._extent.source]
        is_argument = same_shape and x._row._view.buffer.frozen  # And no copy of one.
        if is_argument and address is value_of(wrap(span)[0]):
            return span
    loop = trace_rows(x._extent, lambda _, at: ([], [value_of(row_at(x, at))]))
    assert loop is not None
    return as_output(loop.emit([])[1][0])


def common_extent(arrays: Sequence[RaggedArray]) -> Extent:
    """Fails the items in which the arrays differ in length."""
    first = arrays[0]
    for other in arrays:
        if other._extent.source != first._extent.source:
            message = "two ragged arrays that are used together differ in length"
            fail_if(other._length != first._length, ValueError, message)
    return first._extent


def _reads_any_row(value: Value) -> bool:
    read = value.made_by("read_row")
    position = read.inputs[2].made_by("constant") if read else None
    return bool(position and position.attrs["value"] == _ANY)


def at_position(target: Value, position: Value) -> Value:
    """`target` for one row. It is `target` itself if that is the same for all rows."""
    trace = current_trace()
    copies: dict[Value, Value] = {}
    pending = [target]
    while pending:
        value = pending.pop()
        node = value.node
        needs = node.inputs if node and value.batched else ()
        if node and _reads_any_row(value):
            copies[value] = data.emit("read_row", *needs[:2], position, **node.attrs)
        elif missing := [operand for operand in needs if operand not in copies]:
            pending += [value, *missing]
        elif node is None or all(copies[operand] is operand for operand in needs):
            copies[value] = value
        else:
            results = trace.emit(node.op, *map(copies.__getitem__, needs), **node.attrs)
            copies.update(zip(node.outputs, results, strict=True))
    return copies[target]


def row_at(x: RaggedArray, position: Value, frozen: str | None = None) -> BatchedMatrix:
    """The slice of `x` at a position on its ragged axis."""
    shape = x._row.shape[: x._axis] + x._row.shape[x._axis + 1 :]
    row = at_position(value_of(x._row), position)
    return wrap(data.reshape(row, shape), frozen=frozen)


class RowLoop(NamedTuple):
    """A loop over rows. Its state is the caller's, then the addresses to write."""

    extent: Extent
    body: Graph
    written: list[ArrayType]

    def emit(
        self, first: Sequence[Value], emit: Emit | None = None
    ) -> tuple[Sequence[Value], list[RaggedArray]]:
        """The last state, and an array for each row that the steps gave."""
        zero = value_of(np.int64(0))
        reserved = tuple(
            Reservation(position, self.extent.source, type)
            for position, type in enumerate(self.written, start=1 + len(first))
        )
        results = emit_loop(
            emit or current_trace().emit,
            data.emit("less", zero, self.extent.length),
            [*first, *[zero] * len(reserved)],
            self.body,
            steps=MAX_ROWS,
            reserved=reserved,
        )
        arrays = [_stored(results[at], self.extent, row) for at, _, row in reserved]
        return results[1 : 1 + len(first)], arrays


Step = Callable[[Scope, Value], tuple[Sequence[Value], Sequence[Value]] | None]


def trace_rows(extent: Extent, step: Step, *, reverse: bool = False) -> RowLoop | None:
    """Trace ``step(scope, position)``, which declares its state as inputs of the scope.

    It gives the next state and the rows to write, or None to abandon the loop.
    """
    trace, length = current_trace(), wrap(extent.length)
    with trace.loop_body(MAX_ROWS) as (scope, number):
        counter = wrap(number)
        position = value_of(length - 1 - counter if reverse else counter)
        if (given := step(scope, position)) is None:
            return None
        state, rows = given
        place = extent.length, position
        addresses = [
            data.emit("write_row", scope.input(INDEX_TYPE, batched=True), *place, row)
            for row in rows
        ]
        body = trace.finish([value_of(counter + 1 < length), *state, *addresses])
    return RowLoop(extent, body, [row.type for row in rows])


def fold(
    x: RaggedArray, combine: Callable[..., Sequence[Any]], *first: Any
) -> list[BatchedMatrix]:
    """The state after ``state = combine(position, row, *state)`` for every row."""
    start = list(map(value_of, first))

    def step(scope: Scope, at: Value) -> tuple[list[Value], list[Value]]:
        state = [wrap(scope.input(value.type, batched=True)) for value in start]
        return list(map(value_of, combine(wrap(at), row_at(x, at), *state))), []

    loop = trace_rows(x._extent, step)
    assert loop is not None
    return list(map(wrap, loop.emit(start)[0]))
