"""A list that a rolled loop appends to or assigns into, kept as the rows of arrays.

There is one *column* for each array in an element, so a list of ``(t, x)`` has two. If
the list's length has no known bound, the columns are ring buffers of its last rows.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from types import CellType
from typing import Any, NoReturn

import numpy as np

from batchify._control.attempts import Signal
from batchify._control.branches import BranchingTrace
from batchify._control.numbers import is_numeric
from batchify._control.rolling.counts import as_python_int, integer
from batchify._control.rolling.forms import (
    Form,
    Numbers,
    Parts,
    Struct,
    build,
    types_of,
)
from batchify._control.rolling.widening import MisfitError, Widener
from batchify._ir import INDEX_TYPE, PathStep, number_kind
from batchify._sandbox.impure import Refused
from batchify._sandbox.proxies import HasTracedLength
from batchify._sandbox.snapshot import Holder
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Kind,
    Refusal,
    as_matrix,
    call_numpy,
    contents_of,
    data,
    fail_if,
    is_concrete,
    wrap,
)
from batchify._tracing.convert import split_rows, stack_nested
from batchify._tracing.ragged import RaggedArray

LAST_ROWS = 4  # How many are kept of a list whose length has no known bound.
# An iterator or a half-finished expression may hold the real list unseen. With so many,
# its ``xs[1:]`` or ``xs[-2]`` meets one too.
_TOMBSTONES = 256
_AT_ROW = (PathStep("gather"),)
_OUT_OF_RANGE = "list index out of range"
_AS_AN_ARRAY = (
    "Make an array before the loop and fill it in, as in out = np.zeros((most, n)) and "
    "out[k] = x, and keep a count beside it."
)
VARYING_LENGTH = Refusal(
    "the length of this list differs from item to item, so only its length and its "
    f"last {LAST_ROWS} elements can be read",
    _AS_AN_ARRAY,
)


@dataclass
class ListPlan:
    """What is known of a list. `capacity` is None if only its last rows are kept."""

    real: list[Any]
    form: Form
    capacity: int | None


@dataclass
class Replan(Signal):
    """Starts the rolling of a loop again, with these plans for some of its lists."""

    site: Hashable
    plans: list[ListPlan]


def _kinds_of(form: Form) -> list[Kind]:
    if isinstance(form, Struct):
        return [kind for part in form.parts for kind in _kinds_of(part)]
    return [form.kind] if isinstance(form, Numbers) else []


def columns_of(
    widener: Widener, form: Form, elements: Iterable[Any]
) -> tuple[list[Data], Parts]:
    """For each array of `form`, those of all the elements stacked."""
    parts, elements = Parts(), list(elements)
    if isinstance(form, Numbers):  # This is quick for a list that a loop has filled.
        dtype = form.type.dtype
        parts.buffers = [x._view.buffer for x in elements if form.kind == "array"]
        if not any(isinstance(x, BatchedMatrix) for x in elements):
            return [np.array(elements, dtype)], parts
        return [
            stack_nested(elements, lambda x: data.cast(contents_of(x), dtype))
        ], parts
    for element in elements:
        widener.take_apart(form, element, parts)
    width = len(types_of(form))
    return [
        stack_nested(parts.contents[i::width], lambda x: x) for i in range(width)
    ], parts


class ListInLoop(Holder, HasTracedLength):
    """Stands for the list wherever the loop can reach it.

    The real list holds tombstones meanwhile, so that no other name for it reads on.

    Attributes:
        needs_all: Whether more than its last rows have been asked for.
        ragged: All its rows if a loop along a ragged axis has appended them, and
            what its last rows were then.
    """

    __class__ = list  # type: ignore[assignment] # For `isinstance`.
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, trace: BranchingTrace, site: Hashable, plan: ListPlan, widener: Widener
    ) -> None:
        self._trace, self._site, self._widener = trace, site, widener
        self.plan, self.head = plan, list(plan.real)
        self.count = CellType(len(self.head))
        self._rows = LAST_ROWS if plan.capacity is None else max(plan.capacity, 1)
        self.needs_all = self._was_assigned = self._repeats_objects = False
        self.is_open = True
        self.ragged: tuple[RaggedArray, Data] | None = None
        self.columns = [
            wrap(np.broadcast_to(np.zeros((), dtype), (self._rows, *shape)), "array")
            for shape, dtype in types_of(plan.form)
        ]
        for column in self.columns:
            column._view.buffer.layout = None
        if plan.capacity is None:
            for position, element in list(enumerate(self.head))[-LAST_ROWS:]:
                self._store(position, element)
        elif self.head:
            stacks, parts = columns_of(widener, plan.form, self.head)
            for column, stack in zip(self.columns, stacks, strict=True):
                column[: len(self.head)] = wrap(stack, "array")
            arrays = [
                x for x in trace.snapshot_of(self.head).matrices if x._kind == "array"
            ]
            has_repeats = len(set(map(id, arrays))) < len(arrays)  # As in ``[a] * n``.
            for column in self.columns:
                itself = [column._view.buffer] if has_repeats else []
                self._link(column, [*parts.buffers, *itself])
            self._watch(parts.objects)
        plan.real[:] = [Tombstone(self)] * _TOMBSTONES

    def contents(self) -> Iterable[Any]:
        return self.count, *self.columns

    def traced_length(self) -> Any:
        return self.count.cell_contents

    def keeps_its_length(self) -> bool:
        count = self.count.cell_contents
        return self.is_open and type(count) is int and count == len(self.head)

    def append(self, element: Any) -> None:
        count = self.count.cell_contents
        self._store(count, element)
        self.count.cell_contents = as_python_int(integer("add", count, 1))

    def extend(self, elements: Iterable[Any]) -> None:
        for element in list(elements):
            self.append(element)

    def __iadd__(self, elements: Iterable[Any]) -> Any:  # type: ignore[misc]
        self.extend(elements)
        return self

    def __getitem__(self, key: Any) -> Any:
        row, parts = self._row(self._position(key)), Parts()
        rows = (data.gather(column._read(), row) for column in self.columns)
        element = build(self._trace, self._site, self.plan.form, rows, parts)
        aliases = self._trace.aliases
        for column, copy in zip(self.columns, parts.buffers, strict=True):
            if copy is not None:
                aliases.link(copy, aliases.overlapping(column._view.buffer), self._site)
        self._watch(parts.objects)
        return element

    def __setitem__(self, key: Any, element: Any) -> None:
        self._was_assigned = True
        self._store(self._position(key), element)

    def update(self, key: Any) -> Any:
        """The element for ``xs[key] += ...``, which changes an array in place."""
        if not isinstance(self.plan.form, Numbers) or self.plan.form.kind != "array":
            return self[key]
        return self.columns[0][wrap(self._row(self._position(key)))]

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        rows = self.as_ragged()
        return self.give_up() if rows is None else rows

    def as_ragged(self) -> RaggedArray | None:
        """A copy of all its rows, if they are those that a ragged loop appended."""
        if self.ragged is None or self._was_assigned:
            return None
        rows, last_rows = self.ragged
        is_intact = self.columns[0]._view.buffer.data is last_rows
        if not is_intact or self._trace.aliases.is_stale(last_rows):
            return None
        return RaggedArray(wrap(rows._row._read(), "array"), rows._extent)

    def _position(self, key: Any) -> Any:
        if isinstance(key, slice):
            self._give_up(self._unsupported("a slice"))
        count, size = self.count.cell_contents, len(self.head)
        if is_concrete(key) and -LAST_ROWS <= key < 0:
            if -key > size:
                fail_if(integer("less", count, -key), IndexError, _OUT_OF_RANGE)
            return integer("add", count, key)
        self.needs_all = True
        if not self.is_open:
            self._give_up(VARYING_LENGTH)
        return _position_in(count, key)

    def _row(self, position: Any) -> Data:
        if self.plan.capacity is None:
            return integer("remainder", position, LAST_ROWS)
        return contents_of(position)

    def _store(self, position: Any, element: Any) -> None:
        trace, parts, plan, self.ragged = self._trace, Parts(), self.plan, None
        if isinstance(element, BatchedMatrix) and any(
            not element._is_ragged and element._view.buffer is x._view.buffer
            for x in self.columns
        ):
            return  # It came from `update`, and has been changed where it lies.
        try:
            form = self._widener.widen(plan.form, element)
        except MisfitError as error:
            if not self._may_start_over(element):
                cause = f"an element of this list is {error}"
                self._give_up(Refusal(cause, _AS_AN_ARRAY))
            form = self._widener.describe(element)
        if form is not plan.form:
            if not self.is_open:
                self._give_up(VARYING_LENGTH)
            wider = ListPlan(plan.real, form, plan.capacity)
            trace.abandon(Replan(self._site, [wider]))
        self._widener.take_apart(form, element, parts)
        for column, contents, source in zip(
            self.columns, parts.contents, parts.buffers, strict=True
        ):
            assert contents is not None
            column._view.require_writeable()
            changed = data.update(
                column._read(), contents, [self._row(position)], _AT_ROW
            )
            trace.write(column._view.buffer, changed)
            self._link(column, [source])
        self._watch(parts.objects)

    def _may_start_over(self, element: Any) -> bool:
        """For ``[0] * n``, whose elements are going to be floats."""
        is_float = is_numeric(element) and number_kind(as_matrix(element).dtype) == "f"
        return is_float and self.plan.form == Numbers(INDEX_TYPE, "python")

    def _link(self, column: BatchedMatrix, sources: Iterable[Any]) -> None:
        """A list holds the very array. If it holds one twice, rows share memory."""
        aliases, buffer = self._trace.aliases, column._view.buffer
        aliases.link(buffer, aliases.overlapping(*filter(None, sources)), self._site)

    def _watch(self, objects: Iterable[Any]) -> None:
        for obj in objects:
            self._repeats_objects |= self._trace.aliases.is_substitute(obj)
            self._trace.aliases.watch(obj, [], self._site)

    def close(self, count: int) -> None:
        """Give the real list its elements back."""
        kept = [] if self._was_assigned else self.head
        form = self.plan.form
        columns = list(map(split_rows, self.columns, _kinds_of(form)))
        made = [Parts() for _ in range(count)]
        new = [
            build(self._trace, self._site, form, (x[row] for x in columns), parts)
            for row, parts in enumerate(made)
        ]
        self.plan.real[:] = kept + new[len(kept) :]
        # A variable may still name the last one. Any may be the same as an earlier one.
        for parts in made[len(kept) :] if self._repeats_objects else made[-1:]:
            self._watch(parts.objects)

    def _give_up(self, why: Refusal) -> NoReturn:
        join = [] if self.is_open else [(self._site, "join")]  # See `Landing.join`.
        self._trace.give_up({self._site, *join}, why)

    def _unsupported(self, what: str) -> Refusal:
        cause = f"{what} of a list that a loop is filling cannot be traced"
        return Refusal(cause, _AS_AN_ARRAY) if self.is_open else VARYING_LENGTH

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        self._give_up(self._unsupported(f"the method {name}"))

    def give_up(self, *args: Any) -> NoReturn:
        self._give_up(self._unsupported("this use of the whole"))

    __iter__ = __len__ = __reversed__ = __contains__ = __delitem__ = give_up
    __add__ = __radd__ = __mul__ = __rmul__ = __imul__ = __eq__ = __ne__ = give_up
    __lt__ = __le__ = __gt__ = __ge__ = __copy__ = __deepcopy__ = give_up


class Tombstone(Refused, HasTracedLength):
    """Every element of the real list, while `rows` stands for that."""

    is_tombstone = True

    def __init__(self, rows: ListInLoop) -> None:
        self.rows = rows

    def give_up(self) -> NoReturn:
        self.rows.give_up()

    traced_length = give_up


def _position_in(count: Any, key: Any) -> Data:
    """`key` as a position from 0, in a list of `count` elements."""
    if isinstance(key, BatchedMatrix):
        is_index = key.dtype.kind in "biu" and not key.ndim
    else:
        is_index = isinstance(key, int | np.integer)
    if not is_index:
        raise TypeError("list indices must be integers or slices")
    is_below = wrap(integer("less", key, integer("negative", count)))
    is_above = wrap(integer("less_equal", count, key))
    fail_if(is_below | is_above, IndexError, _OUT_OF_RANGE)
    from_end, from_start = (wrap(integer("add", key, x)) for x in (count, 0))
    is_negative = wrap(integer("less", key, 0))
    return contents_of(call_numpy(np.where, is_negative, from_end, from_start))
