"""Traces one step of a loop with a traced counter, until its state has settled."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from batchify._control.attempts import CannotRoll, Signal
from batchify._control.branches import deliver
from batchify._control.hidden import Origin
from batchify._control.jumps import exits_for, run_towards
from batchify._control.numbers import select
from batchify._control.rolling.filling import Filling
from batchify._control.rolling.iterables import affine, integer
from batchify._control.rolling.loop import Loop, Remainder
from batchify._control.rolling.state import KEEP_SHAPE, LoopState
from batchify._control.rolling.widening import MisfitError, UncarriableError
from batchify._control.route import Jump, JumpKind, Target
from batchify._control.truth import Truth
from batchify._control.variables import DEAD
from batchify._errors import TraceError
from batchify._ir import FLAG_TYPE, ArrayType, Graph, Value
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Data, Refusal, contents_of, data, value_of, wrap

_MOST_PASSES = 40
_WAY_OUT = ArrayType((), np.dtype(np.int32))


@dataclass
class Misfit(CannotRoll):
    """The state changes its form. It may settle once a step has been unrolled."""


@dataclass
class _Widened(Signal):
    site: Hashable


class Body:
    """The body's state is that of `state`, and last a number if there are `ways_out`.

    Attributes:
        ways_out: The jumps that leave the loop. An item's number is 1 + the position
            of its jump among these, or 0 if it has taken none.
    """

    def __init__(
        self, loop: Loop, rest: Remainder, state: LoopState, filling: Filling
    ) -> None:
        self._loop, self._trace, self._site = loop, loop.trace, loop.site
        self._rest, self._state, self._filling = rest, state, filling
        self._kinds: list[JumpKind] = ["break", "return"]
        self._kinds += ["raise"] if self._trace.may_be_caught() else []
        self._twins: list[int] = []
        self.ways_out: dict[Hashable, Jump] = {}

    def settle(self) -> tuple[list[Value], Graph]:
        """The first state, and a body that leaves the state in the form it finds it."""
        trace, state = self._trace, self._state
        types: list[ArrayType] = []
        for _ in range(_MOST_PASSES):
            first = self._first_state()
            before, types = types, [value.type for value in first]
            if types != before:
                self._twins = _find_twins([0] * len(first), first)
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

    def with_twins(self, values: Sequence[Value]) -> list[Value]:
        """Flags that are always equal become one, so a branch on one settles all.

        After ``best, where = x, i`` both are None for the same items.
        """
        return [values[position] for position in self._twins]

    def _first_state(self) -> list[Value]:
        try:
            given = [*self._state.first_contents(), None]
        except MisfitError as error:
            self._give_up(error)
        types = [*self._state.types(), *[_WAY_OUT] * bool(self.ways_out)]
        return [
            data.to_value(np.zeros(*type) if contents is None else contents)
            for type, contents in zip(types, given, strict=False)
        ]

    def _trace_once(self, types: Sequence[ArrayType]) -> Graph:
        trace, rest, state = self._trace, self._rest, self._state
        with trace.loop_body(rest.most_steps) as (scope, step):
            scope.carries_writes = True
            if rest.can_unroll:
                trace.hidden.by_loop[step] = Origin(self._site)
            given = self.with_twins([scope.input(x, batched=True) for x in types])
            state.install(iter(given), step, may_be_first=True)
            position = data.to_value(affine(rest.taken, 1, step))
            snapshot = state.snapshot.retaken(*self._loop.blocks)
            refusals = len(trace.refusals)
            outcome = trace.attempt(
                trace.call_root, lambda: self._step(position, given, snapshot), snapshot
            )
            if type(outcome) is Jump:
                del trace.refusals[refusals:]
                self._fail_every_item(outcome.value)
            outputs = list(map(value_of, outcome))
            if (twins := _find_twins(self._twins, outputs[1:])) != self._twins:
                self._twins = twins
                raise _Widened(self._site)
            if rest.extent and not self.ways_out:
                self._filling.write_ragged_rows(rest.extent, step, state, outputs)
            return trace.finish(outputs)

    def _fail_every_item(self, error: BaseException) -> NoReturn:
        """An unrolled step will show whether the plain loop raises that too."""
        trace = self._trace
        if isinstance(error, TraceError) and trace.last_refusal:
            raise Misfit(self._site, trace.last_refusal)
        cause = f"the steps of this loop raise {trace.in_words(error.__repr__)}"
        why = Refusal(cause, "Correct that line.", trace.source_of(error))
        raise Misfit(self._site, why)

    def _step(
        self, position: Value, given: list[Value], snapshot: Snapshot
    ) -> tuple[Any, ...]:
        """Whether the loop goes on, and its next state, however the step ends."""
        trace, loop, state = self._trace, self._loop, self._state
        mark, refusals = trace.snapshot(), len(trace.refusals)
        links = self._filling.count_links(state.start)
        running: Truth = True

        def step_and_test() -> Jump | None:
            nonlocal running
            if (jump := loop.step(position)) is None and self._rest.length is None:
                running = loop.goes_on(data.to_value(integer("add", position, 1)))
            return jump

        target = Target(self._site, self._kinds, loop.blocks, snapshot)
        outcome = run_towards(trace, target, step_and_test)
        exits, last = exits_for(trace, target), []
        if outcome and (outcome.kind not in self._kinds or trace.refusals[refusals:]):
            if not exits:
                deliver(outcome)
            trace.end_path(outcome)
        else:
            last = [self._outputs(outcome, not outcome and running, given)]
        trace.route.take_exits(target.start)
        choices = [self._outputs(each.resume(), False, given) for each in exits] + last
        trace.check_aliases()
        if state.has_widened or self._filling.count_links(state.start) != links:
            trace.abandon(_Widened(self._site))
        flags = [*(each.flag for each in exits), value_of(True)][: len(choices)]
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
        return [contents_of(running), *kept, *[way_out] * bool(self.ways_out)]

    def _payload(self, jump: Jump | None) -> Any:
        """What the code after the loop needs of a jump."""
        if jump and jump.kind == "raise":
            held = jump.value.args, vars(jump.value)
            return held if self._trace.reach(held).matrices else DEAD
        return jump.value if jump and jump.kind == "return" else DEAD

    def _number_of(self, jump: Jump) -> int:
        key: Hashable = jump.kind
        if jump.kind == "raise":
            error, trace = jump.value, self._trace
            key = id(type(error)), trace.in_words(error.__str__), trace.source_of(error)
        self._state.has_widened |= not self.ways_out
        self.ways_out[key] = jump
        return 1 + list(self.ways_out).index(key)

    def _give_up(self, error: MisfitError) -> NoReturn:
        signal = CannotRoll if isinstance(error, UncarriableError) else Misfit
        why = Refusal(str(error), KEEP_SHAPE, self._loop.source)
        self._trace.abandon(signal(self._site, why))


def _find_twins(so_far: Sequence[int], values: Sequence[Value]) -> list[int]:
    """For each position, the first that has held the same flag at all times."""
    firsts: dict[Hashable, int] = {}
    return [
        firsts.setdefault((twin, value), position)
        if value.type == FLAG_TYPE
        else position
        for position, (twin, value) in enumerate(zip(so_far, values, strict=True))
    ]
