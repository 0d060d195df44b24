"""Finds what a rolled loop must carry from step to step, by seeing what a step changes.

A step is traced, and the objects and arrays that were there before it are compared with
their snapshot. Each place that has changed becomes a `Field`, which is filled with the
body's inputs when the step is traced again. That goes on until nothing new is seen.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CellType
from typing import Any

from batchify._control.attempts import ALIASED
from batchify._control.branches import BranchingTrace
from batchify._control.hidden import Origin
from batchify._control.numbers import is_numeric
from batchify._control.rolling.carried_aliases import CarriedAliases
from batchify._control.rolling.counts import affine, constant_difference
from batchify._control.rolling.forms import (
    Form,
    Numbers,
    Parts,
    Same,
    build,
    skeleton_of,
    types_of,
)
from batchify._control.rolling.widening import MisfitError, UncarriableError, Widener
from batchify._control.syntax import Site
from batchify._control.variables import DEAD, UNSET, Choice, Lost, content_of
from batchify._ir import FLAG_TYPE, INDEX_TYPE, ArrayType, Value
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state
from batchify._structs.state import State
from batchify._tracing import BatchedMatrix, Data, Mark, Refusal, value_of
from batchify._tracing.ragged import RaggedArray
from batchify._tracing.trace import Buffer

KEEP_SHAPE = (
    "Give it one shape before the loop and fill that in, as in out = np.zeros((most, "
    "n)) and out[k] = x, and keep a count beside it."
)


@dataclass(eq=False)
class Field:
    """A variable, an item or an attribute that steps assign, or an array they write to.

    Attributes:
        key: The position of the item, or the name of the attribute, in `owner`.
        first: What it holds before the loop.
        is_variable: Whether every read of it is seen, so that it can hold a `Choice`.
        stride: By how much each step raises it, if it is such a counter.
        is_known: Whether it depends on no item, so that unrolling would tell its value.
        has_two_kinds: Whether it is a Python number in some steps only.
        lost: Why it cannot be carried, which matters only if it is read.
    """

    owner: Any
    key: int | str
    name: str
    first: Any
    form: Form
    is_variable: bool = False
    stride: int | None = None
    is_known: bool = True
    has_two_kinds: bool = False
    lost: Refusal | None = None
    given: Any = field(default=None, init=False)  # What it holds as a step begins.

    def get(self) -> Any:
        if isinstance(self.owner, Buffer):
            return self.owner.data
        if isinstance(self.owner, CellType):
            return content_of(self.owner)
        held = state.read(self.owner)
        if isinstance(self.key, int):
            return held.items[self.key]
        return held.attributes[self.key]

    def set(self, trace: BranchingTrace, value: Any) -> None:
        if isinstance(self.owner, Buffer):
            trace.write(self.owner, value)
        elif isinstance(self.key, str):
            state.write_attribute(self.owner, self.key, value)
        else:
            items, attributes = state.read(self.owner)
            changed = (*items[: self.key], value, *items[self.key + 1 :])
            state.write(self.owner, State(changed, attributes))


class LoopState:
    """The fields of one loop.

    Args:
        snapshot: What is there when the rolled steps begin.
        entry: What was there before any steps were unrolled.

    Attributes:
        has_widened: Whether the present tracing of the step has assumed too much.
        payload: A variable of our own, for what a step returns or raises.
    """

    def __init__(
        self,
        trace: BranchingTrace,
        site: Site,
        snapshot: Snapshot,
        entry: Snapshot,
        can_unroll: bool,
        lenient: bool,
    ) -> None:
        self._trace, self._site, self.snapshot = trace, site, snapshot
        self._widener = Widener(trace, snapshot, lenient=lenient)
        self._widener.older_arrays = set(map(id, snapshot.matrices))
        self.start: Mark = trace.mark()
        self._fields: dict[tuple[int, int | str], Field] = {}
        self._aliases = CarriedAliases(trace, site, self.start, snapshot, entry)
        self._sums = site.sums
        self._can_unroll, self.has_widened = can_unroll, False
        self.payload = CellType(DEAD)
        self._fields[id(self.payload), 0] = Field(
            self.payload, 0, "the result", DEAD, None, is_variable=True
        )

    def undo(self) -> None:
        self._trace.restore(self.start)
        self.snapshot.restore()
        self.payload.cell_contents = DEAD

    def types(self) -> list[ArrayType]:
        return [type for each in self._fields.values() for type in types_of(each.form)]

    def mixes_floats(self) -> str:
        """The name of a field that is a Python float in some steps only, if any."""
        mixed = (x for x in self._fields.values() if x.has_two_kinds)
        return next((x.name for x in mixed if FLAG_TYPE not in types_of(x.form)), "")

    def stride_of(self, cell: CellType) -> int | None:
        found = self._fields.get((id(cell), 0))
        return found.stride if found else 0

    def position_of(self, buffer: Buffer) -> int:
        """Where an array that the steps write to lies in the loop's state."""
        before = itertools.takewhile(
            lambda x: x.owner is not buffer, self._fields.values()
        )
        return sum(len(types_of(each.form)) for each in before)

    # From the places to the loop's state.

    def first_contents(self) -> list[Data | None]:
        """What the places hold before the loop. Call this after `undo`."""
        found = {}
        for each in self._fields.values():
            if each.is_variable and each.form and self._holds_stale(each.first):
                self._lose(each, ALIASED)
            found[each] = self._take_apart(each, each.first)
            self._recheck_known(each, found[each].contents)
        self._aliases.note(found, at_first=True)
        return [contents for parts in found.values() for contents in parts.contents]

    def next_contents(self, *, goes_on: bool) -> list[Data | None]:
        """What the places hold at the end of a step, or where it leaves the loop."""
        self._discover()
        found = {}
        for each in self._fields.values():
            value = each.get()
            self._widen(each, value, goes_on=goes_on)
            found[each] = self._take_apart(each, value)
            if goes_on and each.is_known:
                self._recheck_known(each, found[each].contents)
        self.has_widened |= self._aliases.note(found, at_first=False)
        return [contents for parts in found.values() for contents in parts.contents]

    def _take_apart(self, each: Field, value: Any) -> Parts:
        parts = Parts()
        self._widener.may_convert = True  # That has been decided by now.
        if not isinstance(each.owner, Buffer):
            self._widener.take_apart(each.form, DEAD if each.lost else value, parts)
        elif not each.lost:
            parts.add(value)
        return parts

    def _discover(self) -> None:
        """Make a field of each place that the step has changed."""
        for key, now in self.snapshot.changed().items():
            owner, before = self.snapshot.before(key)
            if isinstance(owner, CellType):
                first = before.items[0] if before.items else UNSET
                self._add(owner, 0, self.snapshot.variables.get(key), first)
                continue
            if skeleton_of(owner, now) != skeleton_of(owner, before):
                raise MisfitError(
                    f"a {type(owner).__name__} has other entries after a step"
                )
            keys = [*range(len(before.items)), *before.attributes]
            for place, first, new in zip(keys, before.values, now.values, strict=True):
                if new is not first:
                    self._add(owner, place, None, first)
        rows = {
            x._row._view.buffer
            for x in self.snapshot.matrices
            if isinstance(x, RaggedArray)
        }
        for buffer, first in self._trace.written_since(self.start).items():
            if buffer in rows:
                raise UncarriableError("a ragged array is written to")
            if (id(buffer), 0) not in self._fields:
                form = Numbers(ArrayType(first.shape, first.dtype), "array")
                self._fields[id(buffer), 0] = Field(buffer, 0, "an array", first, form)
                self.has_widened = True

    def _add(
        self, owner: Any, key: int | str, variable: str | None, first: Any
    ) -> None:
        if (id(owner), key) in self._fields:
            return
        sandbox, is_attribute = self._trace.sandbox, isinstance(key, str)
        part = f"the attribute {key}" if is_attribute else "an entry"
        name = variable or f"{part} of a {type(owner).__name__}"
        form = None if first is DEAD else Same(first)
        if can_choose := is_attribute and sandbox.sees_reads_of(owner):
            sandbox.before_reading = self._trace.settle_attribute
        new = Field(owner, key, name, first, form, can_choose or bool(variable))
        new.given = first
        self._fields[id(owner), key], self.has_widened = new, True

    def _recheck_known(self, each: Field, contents: Iterable[Data | None]) -> None:
        traced = (x for x in contents if isinstance(x, Value))
        if any(self._trace.hidden.loops_behind(x) is None for x in traced):
            each.is_known = False

    def _widen(self, each: Field, value: Any, *, goes_on: bool) -> None:
        """Make the field's form hold `value` too, or else note it as lost."""
        if each.lost:
            return
        before = each.form
        if isinstance(each.owner, Buffer):
            if any(map(self._trace.aliases.is_stale, (value, each.first))):
                self._lose(each, ALIASED)
            return
        if each.is_variable and self._holds_stale(value):
            self._lose(each, ALIASED)
            return
        widener, lenient = self._widener, self._widener.lenient
        widener.lenient |= not goes_on  # No peeling makes a value at an exit fit.
        is_ours = isinstance(each.owner, CellType) and not each.is_variable  # A sink's.
        widener.may_convert = is_ours or each.name in self._sums
        widener.has_converted = False
        try:
            widen = widener.widen_variable if each.is_variable else widener.widen
            each.form = widen(before, value)
        except UncarriableError as error:
            cause = (
                f"{each.name} is {error}, which a loop cannot hand from step to step"
            )
            if not each.is_variable:
                raise UncarriableError(cause) from None
            self._lose(each, Refusal(cause, "Keep arrays and numbers in it instead."))
        except MisfitError as error:
            raise MisfitError(f"{each.name} is {error}") from None
        finally:
            widener.lenient = lenient
        self.has_widened |= each.form is not before
        changes_kind = widener.has_converted and not widener.may_convert
        if not each.has_two_kinds and (changes_kind or self._is_mixed_bool(value)):
            each.has_two_kinds = True
            self.has_widened |= FLAG_TYPE in types_of(each.form)
        # A stride is guessed from the first change, and dropped once a pass differs.
        is_first_change = isinstance(before, Same) and before.value is each.first
        if goes_on and (is_first_change or each.stride is not None):
            stride = _stride(each, value)
            self.has_widened |= stride != each.stride
            each.stride = stride if is_first_change or stride == each.stride else None

    def _is_mixed_bool(self, value: Any) -> bool:
        is_plain = isinstance(value, BatchedMatrix) and not value._is_ragged
        return is_plain and value._view.buffer in self._trace.aliases.mixed_bools

    def _holds_stale(self, value: Any) -> bool:
        held = value.contents() if isinstance(value, Choice) else [value]
        arrays = (x for x in held if isinstance(x, BatchedMatrix) and not x._is_ragged)
        return any(self._trace.aliases.is_stale(x._view.buffer.data) for x in arrays)

    def _lose(self, each: Field, why: Refusal) -> None:
        each.lost, each.form, each.stride, self.has_widened = why, None, None, True

    # From the loop's state to the places.

    def install(
        self,
        values: Iterator[Value],
        step: Value | int | None,
        *,
        may_be_first: bool,
        in_lockstep: bool = True,
    ) -> None:
        """Fill the places.

        Args:
            step: How many have been taken, if that is at hand.
            in_lockstep: Whether all the items here have taken equally many.
        """
        made, hidden = {}, self._trace.hidden
        for each in self._fields.values():
            own: list[Any] = [next(values) for _ in types_of(each.form)]
            if each.is_known and self._can_unroll:
                origins = hidden.by_loop if in_lockstep else hidden.by_exit
                origins.update(dict.fromkeys(own, Origin(self._site)))
            if each.stride is not None and step is not None:
                own = [affine(each.first, each.stride, step)]
            made[each] = Parts()
            each.given = self._build(each, own, made[each])
            each.set(self._trace, each.given)
        self._aliases.apply(made, may_be_first=may_be_first)

    def _build(self, each: Field, own: list[Any], parts: Parts) -> Any:
        trace, site, why = self._trace, self._site, each.lost
        if isinstance(each.owner, Buffer):
            return trace.aliases.make_stale(each.owner, {site}) if why else own[0]
        if why:
            return Lost(lambda: trace.give_up({site}, why))
        built = build(trace, site, each.form, iter(own), parts)
        is_flag = isinstance(built, BatchedMatrix) and built.dtype == bool
        if is_flag and each.has_two_kinds:
            trace.aliases.mixed_bools[built._view.buffer] = {site}
        return built


def _stride(each: Field, value: Any) -> int | None:
    if not isinstance(each.form, Numbers) or each.form.type != INDEX_TYPE:
        return None
    if each.form.kind == "array" or not is_numeric(value) or not is_numeric(each.first):
        return None
    return constant_difference(value_of(value), value_of(each.given))
