"""Arrays with one axis whose length differs between items, and loops along that axis.

Such an array is traced as a single row that stands for any of its rows: an ordinary
array, of length 1 on that axis, computed from rows read at a placeholder position.
Views, writes and branches therefore need nothing new. A loop that wants the rows
computes that one again from its own position, so elementwise work fuses and the
original is dead. A slice computes it again from ``start + step * placeholder``.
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
    Shape,
    Value,
    emit_loop,
)
from batchify._ir.cuts import Cut, length_after
from batchify._tracing import data
from batchify._tracing.convert import fail_if, value_of
from batchify._tracing.dispatch import call_numpy
from batchify._tracing.matrix import BatchedMatrix, TracedArray, parameter, wrap
from batchify._tracing.trace import Scope, current_trace, refuse, refuse_control_flow

_ARGUMENT = "the argument"
_SPAN = ArrayType((2,), INT64)  # The address of an item's rows, and their number.


def refuse_ragged(what: str = "this") -> NoReturn:
    refuse(
        f"{what} is not available on a ragged array, whose length differs from item to "
        "item",
        "Along its ragged axis use a for loop, elementwise operations, reductions "
        "such as sum or max, cumsum, diff, and reads of x[i] and x[i:j]. Select with "
        "np.where; x.shape[0] is the length.",
    )


class Extent(NamedTuple):
    """A ragged axis: that of an argument, or what slices have left of it.

    Attributes:
        source: The argument's position among the inputs of the graph.
        whole: The argument's length.
        cuts: Slices that take `whole` to `length`, or None if a bound was traced.
    """

    source: int
    whole: Value
    cuts: tuple[Cut, ...] | None
    length: Value

    def after(self, cut: Cut) -> "Extent":
        """Slices that are plainly equally long, as x[1:] and x[:-1], get one extent."""
        if self.cuts is None or any(isinstance(bound, Value) for bound in cut):
            return self._replace(cuts=None, length=cut.rows_left(self.length, _apply))
        cuts = list(self.cuts)
        if cut.start >= 0 and (cut.stop is None or cut.stop < 0):
            # It drops a fixed number of rows. Which end loses them does not matter.
            dropped = cut.start - (cut.stop or 0)
            last = cuts[-1] if cuts else None
            if last and last.start >= 0 and last.stop is None and last.step == 1:
                dropped += cuts.pop().start
            cut = Cut(dropped, None, cut.step)
        if cut != Cut(0, None, 1):
            cuts.append(cut)
        length = length_after(cuts, self.whole, _apply)
        return self._replace(cuts=tuple(cuts), length=length)


def _apply(op: str, *operands: Value | int) -> Value:
    values = (x if isinstance(x, Value) else np.array(x, INT64) for x in operands)
    return data.emit(op, *values)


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

    @property
    def _row_shape(self) -> Shape:
        """Without the ragged axis."""
        return self._row.shape[: self._axis] + self._row.shape[self._axis + 1 :]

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
        refuse_control_flow(
            "a ragged array, whose length differs from item to item, is iterated over "
            "outside a for statement or a comprehension",
            "Write `for row in x:` in an ordinary function, or use batchify.scan.",
        )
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
    length = value_of(span[1])
    extent = Extent(source, length, (), length)
    return stored(value_of(span[0]), extent, row, f"{_ARGUMENT} {name}".rstrip())


def stored(
    address: Value, extent: Extent, type: ArrayType, frozen: str | None = None
) -> RaggedArray:
    row = data.emit("read_row", address, extent.length, placeholder(extent), type=type)
    row = data.emit("reshape", row, shape=(1, *type.shape))
    return RaggedArray(wrap(row, "array", frozen=frozen), extent)


def _stored_at(x: RaggedArray) -> Value | None:
    """The address of its rows, if it is just what `stored` reads there."""
    view = value_of(x._row).made_by("reshape")
    read = view.inputs[0].made_by("read_row") if view else None
    if read is None or read.outputs[0].shape != x._row.shape[1:]:
        return None
    address, length, position = read.inputs
    return address if length is x._extent.length and _is_placeholder(position) else None


def _written_out(x: RaggedArray) -> Value:
    """The address of a new copy of its rows."""
    loop = trace_rows(x._extent, lambda _, at: ([], [value_of(row_at(x, at))]))
    assert loop is not None
    _, (copy,) = loop.emit([])
    address = _stored_at(copy)
    assert address is not None
    return address


def address_of(x: RaggedArray) -> Value:
    """Where its rows lie, after a loop has written them if they lay nowhere."""
    return _stored_at(x) or _written_out(x)


def as_output(x: RaggedArray) -> Value:
    """The input that `x` is, or else the address that a loop has written it to."""
    if x._axis:
        refuse_ragged("returning it with the ragged axis anywhere but first")
    if x._extent.cuts is None:
        refuse(
            "the result is a slice of a ragged array whose bounds differ from item to "
            "item, so its length is not known before the call",
            "Use fixed bounds, as in x[:-1] for x[: len(x) - 1]. Or return the whole "
            "array and the bounds.",
        )
    address = _stored_at(x)
    if address and address.made_by("loop"):
        return address
    span = current_trace().builder.inputs[x._extent.source]
    is_no_copy = (x._row._view.buffer.frozen or "").startswith(_ARGUMENT)
    if is_no_copy and address is value_of(wrap(span)[0]):
        return span
    return _written_out(x)


def common_extent(arrays: Sequence[RaggedArray]) -> Extent:
    """Fails the items in which the arrays differ in length."""
    first = arrays[0]
    for other in arrays:
        if other._extent.length is not first._extent.length:
            message = "two ragged arrays that are used together differ in length"
            fail_if(other._length != first._length, ValueError, message)
    extents = (x._extent for x in arrays if x._extent.cuts is not None)
    return next(extents, first._extent)  # One that can be returned, if there is any.


def placeholder(extent: Extent) -> Value:
    """Stands for any position. It is a read from no rows, which nothing else emits."""
    zero = np.array(0, INT64)
    return data.emit("read_row", extent.whole, zero, zero, type=INDEX_TYPE)


def _is_placeholder(value: Value) -> bool:
    read = value.made_by("read_row")
    return bool(read and read.inputs[1].made_by("constant"))


def at_position(target: Value, position: Value) -> Value:
    """`target` for one row. It is `target` itself if that is the same for all rows."""
    trace = current_trace()
    copies: dict[Value, Value] = {}
    pending = [target]
    while pending:
        value = pending.pop()
        node = value.node
        needs = node.inputs if node and value.batched else ()
        if _is_placeholder(value):
            copies[value] = position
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
    row = at_position(value_of(x._row), position)
    return wrap(data.reshape(row, x._row_shape), frozen=frozen)


def cut_rows(
    x: RaggedArray, cut: Cut, *, backwards: bool, frozen: str | None
) -> RaggedArray:
    """A copy of ``x[cut]`` along the ragged axis, or else of ``x[::-1][cut]``."""
    length, position = x._extent.length, placeholder(x._extent)
    if cut.step != 1:
        position = _apply("multiply", position, cut.step)
    if cut.start != 0:
        position = _apply("add", position, cut.first_row(length, _apply))
    if backwards:
        position = _apply("subtract", _apply("subtract", length, 1), position)
    row = wrap(at_position(value_of(x._row), position), "array", frozen=frozen)
    return RaggedArray(row, x._extent.after(cut), x._axis)


def shift_rows(x: RaggedArray, offset: int, beyond: BatchedMatrix) -> RaggedArray:
    """Row ``i`` is ``x[i + offset]``, or `beyond` where `x` has no such row."""
    position = wrap(placeholder(x._extent)) + offset
    inside = (position >= 0) & (position < x._length)
    row = wrap(at_position(value_of(x._row), value_of(position)), "array")
    return RaggedArray(call_numpy(np.where, inside, row, beyond), x._extent, x._axis)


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
        cuts = self.extent.cuts or ()  # If they are unknown, there is room for all.
        reserved = tuple(
            Reservation(position, self.extent.source, type, cuts)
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
        arrays = [stored(results[at], self.extent, row) for at, _, row, _ in reserved]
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
