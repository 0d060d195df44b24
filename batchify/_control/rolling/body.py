"""Traces one step of a loop with a traced counter, until its state has settled.

The first pass assumes that a step changes nothing. Whatever it does change becomes an
input of the body, and the step is traced again.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from batchify._control.attempts import CannotRoll, Signal
from batchify._control.branches import deliver
from batchify._control.hidden import Origin
from batchify._control.jumps import exits_for, run_towards
from batchify._control.numbers import select
from batchify._control.rolling.counts import affine, integer
from batchify._control.rolling.filling import Filling
from batchify._control.rolling.loop import Loop, Remainder
from batchify._control.rolling.state import KEEP_SHAPE, LoopState
from batchify._control.rolling.widening import MisfitError, UncarriableError
from batchify._control.route import Jump, JumpKind, Landing
from batchify._control.truth import Truth
from batchify._control.variables import DEAD
from batchify._errors import TraceError
from batchify._ir import FLAG_TYPE, ArrayType, Graph, Value
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Data, Refusal, contents_of, data, value_of, wrap

_MOST_PASSES = 40
_WAY_OUT = ArrayType((), np.dtype(np.int32))


@dataclass
class Unsettled(CannotRoll):
    """The state changes its form. It may settle once a step has been unrolled."""


@dataclass
class _Widened(Signal):
    """Abandons a pass that assumed too much of the state."""

    site: Hashable


class Body:
    """The graph of one step. It carries the arrays of `state`.

    Attributes:
        ways_out: The jumps that leave the loop. If there are any, the body also carries
            a last number: 1 + the position of the item's jump among these, or 0.
        is_endless: Whether the loop's test is always true, as in ``while True``.
    """

    def __init__(
        self, loop: Loop, rest: Remainder, state: LoopState, filling: Filling
    ) -> None:
        self._loop, self._trace, self._site = loop, loop.trace, loop.site
        self._rest, self._state, self._filling = rest, state, filling
        self._kinds: list[JumpKind] = ["break", "return"]
        self._kinds += ["raise"] if self._trace.may_be_caught() else []
        self._same_as: list[int] = []  # For each array, the first that equals it.
        self.ways_out: dict[Hashable, Jump] = {}
        self.is_endless = rest.running is True and rest.length is None

    def settle(self) -> tuple[list[Value], Graph]:
        """The first state, and a body that leaves the state in the form it finds it."""
        trace, state = self._trace, self._state
        types: list[ArrayType] = []
        for _ in range(_MOST_PASSES):
            first = self._first_state()
            before, types = types, [value.type for value in first]
            if types != before:
                self._same_as = _find_equal_flags([0] * len(first), first)
            watched, state.has_widened = trace.aliases.progress(), False
            trace.rolling.append(self._site)
            try:
                return first, self._trace_once(types)
            except _Widened as signal:
                if signal.site is not self._site:
                    raise
                trace.recover()
                trace.aliases.rewind(watched)
            finally:
                trace.rolling.pop()
                state.undo()
        self._give_up(MisfitError("the state of this loop does not settle"))

    def unify_flags(self, values: Sequence[Value]) -> list[Value]:
        """Flags that are always equal become one, so a branch on one settles all.

        After ``best, where = x, i`` both are None for the same items.
        """
        return [values[position] for position in self._same_as]

    def _first_state(self) -> list[Value]:
        try:
            given = self._state.first_contents()
        except MisfitError as error:
            self._give_up(error)
        first = [
            np.zeros(*type) if contents is None else contents
            for type, contents in zip(self._state.types(), given, strict=True)
        ]
        if self.ways_out:
            first.append(np.zeros(*_WAY_OUT))
        return list(map(data.to_value, first))

    def _trace_once(self, types: Sequence[ArrayType]) -> Graph:
        trace, rest, state = self._trace, self._rest, self._state
        with trace.loop_body(rest.most_steps) as (scope, step):
            scope.carries_writes = True
            if rest.can_unroll:
                trace.hidden.by_loop[step] = Origin(self._site)
            given = self.unify_flags([scope.input(x, batched=True) for x in types])
            state.install(iter(given), step, may_be_first=True)
            position = data.to_value(affine(rest.taken, 1, step))
            snapshot = state.snapshot.retaken(*self._loop.blocks)
            refusals = len(trace.refusals)
            outcome = trace.outcome_of(
                trace.call_root, lambda: self._step(position, given, snapshot), snapshot
            )
            if type(outcome) is Jump:
                del trace.refusals[refusals:]
                self._fail_every_item(outcome.value)
            outputs = list(map(value_of, outcome))
            same_as = _find_equal_flags(self._same_as, outputs[1:])
            if same_as != self._same_as:
                self._same_as = same_as
                raise _Widened(self._site)
            if rest.extent and not self.ways_out:
                self._filling.write_ragged_rows(rest.extent, step, state, outputs)
            return trace.finish(outputs)

    def _fail_every_item(self, error: BaseException) -> NoReturn:
        """An unrolled step will show whether the plain loop raises that too."""
        trace = self._trace
        if isinstance(error, TraceError) and trace.last_refusal:
            raise Unsettled(self._site, trace.last_refusal)
        cause = f"the steps of this loop raise {trace.make_message(error.__repr__)}"
        why = Refusal(cause, "Correct that line.", trace.source_of(error))
        raise Unsettled(self._site, why)

    def _step(
        self, position: Value, given: list[Value], snapshot: Snapshot
    ) -> tuple[Any, ...]:
        """Whether the loop goes on, and its next state, however the step ends."""
        trace, loop, state = self._trace, self._loop, self._state
        mark, refusals = trace.mark(), len(trace.refusals)
        links = self._filling.count_links(state.start)
        running: Truth = True

        def step_and_test() -> Jump | None:
            nonlocal running
            if (jump := loop.step(position)) is None and self._rest.length is None:
                running = loop.goes_on(data.to_value(integer("add", position, 1)))
                self.is_endless &= running is True
            return jump

        landing = Landing(self._site, self._kinds, loop.blocks, snapshot)
        outcome = run_towards(trace, landing, step_and_test)
        exits, last = exits_for(trace, landing), []
        # `last` is for the items that took no exit, unless all of those fail.
        if outcome and (outcome.kind not in self._kinds or trace.refusals[refusals:]):
            if not exits:
                deliver(outcome)
            trace.end_path(outcome)
        else:
            last = [self._outputs(outcome, not outcome and running, given)]
        trace.route.take_exits(landing.start)
        choices = [self._outputs(each.resume(), False, given) for each in exits] + last
        trace.check_aliases()
        if state.has_widened or self._filling.count_links(state.start) != links:
            trace.abandon(_Widened(self._site))
        flags = [each.flag for each in exits] + [value_of(True)] * len(last)
        outputs = [select(flags, column) for column in zip(*choices, strict=True)]
        trace.restore(mark)
        snapshot.restore()
        return tuple(wrap(x, "array") for x in outputs)

    def _outputs(
        self, jump: Jump | None, running: Truth, given: list[Value]
    ) -> list[Data]:
        """Those of the body, for the items whose step ends in this way."""
        state = self._state
        self._loop.forget(jump.kind if jump else "continue")
        state.payload.cell_contents = self._payload(jump)
        way_out = np.array(self._number_of(jump) if jump else 0, _WAY_OUT.dtype)
        try:
            self._filling.look_for_lists(state.snapshot, bool(self.ways_out))
            contents = state.next_contents(goes_on=jump is None)
        except MisfitError as error:
            self._give_up(error)
        if state.has_widened:
            return []
        pairs = zip(contents, given, strict=False)
        kept = [old if new is None else new for new, old in pairs]
        return [contents_of(running), *kept, *([way_out] if self.ways_out else [])]

    def _payload(self, jump: Jump | None) -> Any:
        """What the code after the loop needs of a jump."""
        if jump and jump.kind == "raise":
            held = jump.value.args, vars(jump.value)
            return held if self._trace.snapshot_of(held).matrices else DEAD
        return jump.value if jump and jump.kind == "return" else DEAD

    def _number_of(self, jump: Jump) -> int:
        key: Hashable = jump.kind
        if jump.kind == "raise":
            error, trace = jump.value, self._trace
            key = (
                id(type(error)),
                trace.make_message(error.__str__),
                trace.source_of(error),
            )
        self._state.has_widened |= not self.ways_out  # The first adds to the state.
        self.ways_out[key] = jump
        return 1 + list(self.ways_out).index(key)

    def _give_up(self, error: MisfitError) -> NoReturn:
        signal = CannotRoll if isinstance(error, UncarriableError) else Unsettled
        why = Refusal(str(error), KEEP_SHAPE, self._loop.source)
        self._trace.abandon(signal(self._site, why))


def _find_equal_flags(so_far: Sequence[int], values: Sequence[Value]) -> list[int]:
    """For each position, the first that has held the same flag `so_far`, and now."""
    firsts: dict[Hashable, int] = {}
    return [
        firsts.setdefault(key, position) if key[1].type == FLAG_TYPE else position
        for position, key in enumerate(zip(so_far, values, strict=True))
    ]
