"""Keeps as arrays the lists that one loop fills, and finds how long they get.

A list needs a *plan* before the body is traced: the form of its elements, and its
capacity. Only tracing shows those, so a wrong or missing plan raises `Replan`, and the
loop is rolled again.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from batchify._control.attempts import CannotRoll
from batchify._control.branches import BranchingTrace
from batchify._control.rolling.counts import integer, known_count
from batchify._control.rolling.forms import Numbers
from batchify._control.rolling.iterables import rows_dropped
from batchify._control.rolling.lists import (
    LAST_ROWS,
    VARYING_LENGTH,
    ListInLoop,
    ListPlan,
    Replan,
    Tombstone,
)
from batchify._control.rolling.state import KEEP_SHAPE, LoopState
from batchify._control.rolling.tables import form_of
from batchify._control.rolling.widening import MisfitError, Widener
from batchify._ir import INDEX_TYPE, ArrayType, Graph, Value
from batchify._ir.cuts import Cut
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state
from batchify._structs.state import State
from batchify._tracing import Mark, Refusal, cast, contents_of, data, fail_if, wrap
from batchify._tracing.ragged import Extent, RaggedArray, RowLoop, shift_rows

_FEW_ELEMENTS = 16  # So many of a list can be carried one by one.
_MOST_PLANS = 24
_SECOND_NAME = Refusal(
    "the list that this loop fills is also held where the loop cannot update it: by "
    "another variable, a tuple or the calling function",
    "Make the list in the function that has the loop, keep it under one name, and "
    "return it. Or fill an array, as in out[k] = x, and keep a count beside it.",
)


class Filling:
    """The lists of one loop.

    Args:
        before: What was there before the loop.
        steps: How many it takes, unless it is left early.
    """

    def __init__(
        self, trace: BranchingTrace, site: Hashable, before: Snapshot, steps: int | None
    ) -> None:
        self._trace, self._site, self._before, self._steps = trace, site, before, steps
        self._widener = Widener(trace, before, lenient=False)
        self._plans: dict[int, ListPlan] = {}
        self._lists: list[ListInLoop] = []
        self._ragged: list[tuple[ListInLoop, ArrayType]] = []
        self._appended: dict[int, RaggedArray] = {}
        self._after_exits: list[tuple[ListInLoop, int]] = []
        self._adopted = 0

    def adopt(self, plan: ListPlan) -> None:
        """Call this when all is as it was before the loop."""
        self._adopted += 1
        try:
            if self._adopted > _MOST_PLANS + 3 * len(self._plans):
                raise MisfitError("never the same")
            plan.form = form_of(self._widener, plan.real, plan.form)
        except MisfitError as error:
            why = Refusal(f"the elements of a list are {error}", KEEP_SHAPE)
            raise CannotRoll(self._site, why) from None
        self._plans[id(plan.real)] = plan

    def open_lists(self, *blocks: Any) -> None:
        """Put a `ListInLoop` wherever `blocks` would find a list that has a plan."""
        self._lists = [
            ListInLoop(self._trace, self._site, plan, self._widener)
            for plan in self._plans.values()
        ]
        self._replace({id(each.plan.real): each for each in self._lists})
        self._require_out_of_reach(self._lists, blocks)

    def _require_out_of_reach(
        self, lists: list[ListInLoop], roots: Iterable[Any]
    ) -> None:
        """A list is emptied while it has a proxy, so ``xs[1:]`` would be wrong."""
        if lists:
            reached = self._trace.snapshot_of(*roots)
            if any(each.plan.real in reached for each in lists):
                self._trace.give_up({self._site}, _SECOND_NAME)

    def _replace(self, replacements: dict[int, Any]) -> None:
        for holder in self._before.objects() if replacements else ():
            items, attributes = held = state.read(holder)
            if not replacements.keys().isdisjoint(map(id, held.values)):
                new = tuple(replacements.get(id(x), x) for x in items)
                named = {k: replacements.get(id(x), x) for k, x in attributes.items()}
                state.write(holder, State(new, named))

    def look_for_lists(self, snapshot: Snapshot, has_exits: bool) -> None:
        """Start again if the step has appended to a list, or changed much of one."""
        found = []
        for key, now in snapshot.changed().items():
            real, before = snapshot.before(key)
            if type(real) is not list or key in self._plans or real not in self._before:
                continue
            growth = len(now.items) - len(before.items)
            changed = sum(
                a is not b for a, b in zip(now.items, before.items, strict=False)
            )
            if now.items and type(now.items[0]) is Tombstone:  # By an inner loop.
                found.append(ListPlan(real, now.items[0].rows.plan.form, None))
            elif growth > 0 or (growth == 0 and changed > _FEW_ELEMENTS):
                total = len(before.items) + growth * (self._steps or 0)
                is_known = not growth or (self._steps is not None and not has_exits)
                form = form_of(self._widener, now.items[::-1])
                found.append(ListPlan(real, form, total if is_known else None))
        if found:
            self._trace.abandon(Replan(self._site, found))

    def count_links(self, start: Mark) -> int:
        """How many arrays from before the loop are known to be in the lists."""
        columns = [x._view.buffer for each in self._lists for x in each.columns]
        linked = (self._trace.aliases.linked_to(buffer) for buffer in columns)
        return sum(x.born < start.epoch for each in linked for x in each)

    def close_lists(self, loop: LoopState, *, only_jumps_end_it: bool) -> None:
        """Give each list its elements, now that the loop has shown how many.

        If only a ``return`` or an error can end the loop early, the length is known
        for the other items. `close_after_exits` is then for when they are alone.
        """
        replans, known, self._after_exits = [], [], []
        for each in self._lists:
            plan, count = each.plan, contents_of(each.traced_length())
            capacity = known_count(count if isinstance(count, Value) else int(count))
            growth = loop.stride_of(each.count) if only_jumps_end_it else None
            if capacity is not None:
                known.append((each, capacity))
            elif growth is not None and self._steps is not None:
                length = len(each.head) + growth * self._steps
                self._after_exits.append((each, length))
                capacity = length + LAST_ROWS  # A step that jumps may append more.
            if capacity != plan.capacity:
                replans.append(ListPlan(plan.real, plan.form, capacity))
            elif capacity is None and each.needs_all:
                raise CannotRoll(self._site, VARYING_LENGTH)
            each.is_open = False
            if (rows := self._appended.pop(id(each), None)) is not None:
                each.ragged = rows, each.columns[0]._view.buffer.data
        if replans:
            raise Replan(self._site, replans)
        self._close(known)
        staying = [x for x in self._lists if not any(x is y for y, _ in known)]
        self._require_out_of_reach(staying, self._trace.variables_of_callers())

    def close_after_exits(self) -> None:
        self._close(self._after_exits)

    def _close(self, lists: list[tuple[ListInLoop, int]]) -> None:
        for each, length in lists:
            each.close(length)
        self._replace({id(each): each.plan.real for each, _ in lists})

    # A list with one element for each row of a ragged array is a ragged array too.

    def write_ragged_rows(
        self, extent: Extent, step: Value, loop: LoopState, outputs: list[Value]
    ) -> None:
        """Add the writes of such lists' rows to the body's `outputs`."""
        self._ragged = [
            (each, form.type)
            for each in self._lists
            if isinstance(form := each.plan.form, Numbers)
            and len(each.head) <= (rows_dropped(extent) or 0)
            and each.plan.capacity is None
            and loop.stride_of(each.count) == 1
        ]
        for each, _ in self._ragged:
            # The first output is the flag that says whether the loop goes on.
            column = outputs[1 + loop.position_of(each.columns[0]._view.buffer)]
            position = integer("add", step, len(each.head))
            row = data.gather(column, integer("remainder", position, LAST_ROWS))
            address = self._trace.builder.input(INDEX_TYPE, batched=True)
            outputs.append(data.emit("write_row", address, extent.length, step, row))

    def emit_with_ragged_rows(
        self, extent: Extent, first: list[Value], body: Graph
    ) -> Sequence[Value]:
        types = [type for _, type in self._ragged]
        last, arrays = RowLoop(extent, body, types).emit(first)
        for (each, type), rows in zip(self._ragged, arrays, strict=True):
            self._appended[id(each)] = _after_head(each.head, rows, type)
        return last


def _after_head(head: list[Any], rows: RaggedArray, type: ArrayType) -> RaggedArray:
    """``head + rows``, which is no longer than the argument that `rows` came from."""
    if not head:
        return rows
    source, whole = rows._extent[:2]
    dropped = rows_dropped(rows._extent) or 0
    problem = "a list that began with some elements is longer than its series"
    fail_if(wrap(whole) < dropped, ValueError, problem)
    extent = Extent(source, whole, (), whole).after(Cut(dropped - len(head), None, 1))
    rows = RaggedArray(rows._row, extent)
    for element in reversed(head):
        rows = shift_rows(rows, -1, cast(element, type.dtype))
    return rows
