"""Traces the body of a Python loop into a ``loop`` node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from batchify._config import config
from batchify._control.attempts import CannotRoll, Signal
from batchify._control.branches import deliver
from batchify._control.jumps import exits_for, run_towards
from batchify._control.merge import select
from batchify._control.rolling.checkpoint import Checkpoint
from batchify._control.rolling.filling import Filling
from batchify._control.rolling.forms import MisfitError, UncarriableError
from batchify._control.rolling.iterables import affine, integer
from batchify._control.rolling.lists import Replan
from batchify._control.rolling.loop import Loop
from batchify._control.rolling.state import KEEP_SHAPE, LoopState
from batchify._control.route import Jump, JumpKind, Target
from batchify._control.truth import Truth
from batchify._control.variables import DEAD
from batchify._errors import TraceError
from batchify._ir import MAX_ROWS, NO_STEP_LIMIT, ArrayType, Graph, Value, emit_loop
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Data, Refusal, contents_of, data, fail_if, value_of, wrap
from batchify._tracing.origins import source_of

_MOST_PASSES = 40
_HOW = ArrayType((), np.dtype(np.int32))  # 0, or 1 + the number of the way out.


@dataclass
class Misfit(CannotRoll):
    """The state changes its form. It may settle once a step has been taken apart."""


@dataclass
class _Widened(Signal):
    site: Any


def too_many_steps() -> str:
    return f"this loop did not end within config.max_steps={config.max_steps} steps"


class Roller:
    """Rolls what is left of a loop.

    Args:
        taken: How many steps have been unrolled.
        running: Whether the next one is taken.
        entry: What was there before the loop's first step.
        lenient: Whether to make do with a state whose form does not settle.
    """

    def __init__(
        self, loop: Loop, taken: int, running: Truth, entry: Snapshot, *, lenient: bool
    ) -> None:
        self._loop, self._trace, self._site = loop, loop.trace, loop.site
        self._taken, self._running = taken, running
        self._entry, self._lenient = entry, lenient
        length = loop.length()
        self._count = length - taken if isinstance(length, int) else None
        most = (
            self._trace.ranges.bounds(length).high
            if isinstance(length, Value)
            else length
        )
        self._limit = NO_STEP_LIMIT if most is None else int(most) - taken
        if loop.steps and loop.steps.extent:
            self._limit = min(self._limit, MAX_ROWS)
        self._is_cut = (
            config.max_steps is not None and config.max_steps - taken < self._limit
        )
        if config.max_steps is not None and self._is_cut:
            self._count, self._limit = None, config.max_steps - taken
        self._limit, self._is_watched = max(self._limit, 1), self._trace.may_be_caught()
        self._ways_out: dict[Any, Jump] = {}

    def run(self, *, can_unroll: bool) -> tuple[Value | None, list[Jump], Any]:
        """Emit the loop. Gives how each item left, the ways to leave, and the result.

        Raises:
            CannotRoll: Nothing has changed.
        """
        trace, self._can_unroll = self._trace, can_unroll
        start = Checkpoint(trace, self._site, self._loop.blocks)
        if held := start.snapshot.unrestorable:
            cause = f"this loop can change a {held}, whose state cannot be carried"
            raise CannotRoll(self._site, Refusal(cause, "Use an array and an index."))
        filling = Filling(trace, self._site, start.snapshot, self._count)
        while True:
            try:
                return self._roll(start, filling)
            except (Replan, CannotRoll) as signal:
                if signal.site is not self._site:
                    raise
                trace.recover()
                start.rewind()
                if isinstance(signal, CannotRoll):
                    raise
                for plan in signal.plans:
                    filling.adopt(plan)

    def _roll(
        self, start: Checkpoint, filling: Filling
    ) -> tuple[Value | None, list[Jump], Any]:
        trace, loop = self._trace, self._loop
        loop.forget("step" if self._running is True else "continue")
        filling.open_lists()
        positions = [generator.position for generator in trace.sandbox.generators]
        snapshot = trace.reach(*loop.blocks, *positions, *start.snapshot.objects())
        state = LoopState(
            trace, self._site, snapshot, self._entry, lenient=self._lenient
        )
        self._state = state
        self._filling, self._snapshot = filling, snapshot
        first, body = self._settle()
        start.require_no_other_changes()
        if (why := trace.reluctant.pop(self._site, None)) and self._ends_by_itself(
            body
        ):
            raise CannotRoll(self._site, why)
        running = value_of(self._running)
        is_counted = self._count is not None and not self._ways_out
        if not is_counted:
            running = trace.on_this_path(running)  # Other items must not spin.
        if self._writes_rows:
            last = filling.emit_along(loop.steps, first, body)
        else:
            unfinished, *last = emit_loop(
                trace.emit, running, first, body, steps=self._limit
            )
            if self._is_cut:
                fail_if(unfinished, RuntimeError, too_many_steps())
        state.install(
            iter(last),
            self._count if is_counted else None,
            may_be_first=self._running is not True,
            can_unroll=self._can_unroll,
        )
        filling.close_lists()
        how = last[-1] if self._ways_out else None
        return how, list(self._ways_out.values()), state.returned.cell_contents

    def _ends_by_itself(self, body: Graph) -> bool:
        return (
            self._can_unroll
            and self._trace.hidden.loops_behind(body.outputs[0]) is not None
        )

    def _settle(self) -> tuple[list[Value], Graph]:
        """Trace the body until it finds the state as it leaves it."""
        trace, state = self._trace, self._state
        for _ in range(_MOST_PASSES):
            types = [*state.types(), *[_HOW] * bool(self._ways_out)]
            try:
                given = [*state.first_contents(), None]
            except MisfitError as error:
                self._give_up(error)
            first = [
                data.to_value(np.zeros(*type) if contents is None else contents)
                for type, contents in zip(types, given, strict=False)
            ]
            watched, state.has_widened = trace.aliases.progress(), False
            trace.rolling.append(self._site)
            try:
                return first, self._trace_body(types)
            except _Widened as signal:
                if signal.site is not self._site:
                    raise
                trace.recover()
                trace.aliases.rewind(watched)
            finally:
                trace.rolling.pop()
                state.undo()
        self._give_up(MisfitError("the state of this loop does not settle"))

    def _trace_body(self, types: Sequence[ArrayType]) -> Graph:
        trace, loop = self._trace, self._loop
        with trace.loop_body(self._limit) as (scope, step):
            scope.carries_writes = True
            if self._can_unroll:
                trace.hidden.by_loop[step] = self._site
            self._inputs = [scope.input(type, batched=True) for type in types]
            self._state.install(
                iter(self._inputs), step, may_be_first=True, can_unroll=self._can_unroll
            )
            position = data.to_value(affine(self._taken, 1, step))
            snapshot = trace.reach(
                *loop.blocks, *self._snapshot.objects(), *self._snapshot.matrices
            )
            refusals = len(trace.refusals)
            outcome = trace.attempt(
                trace.call_root, lambda: self._step(position, snapshot), snapshot
            )
            if type(outcome) is Jump:  # No item gets through. Unrolling shows why.
                del trace.refusals[refusals:]
                error = outcome.value
                cause = f"the steps of this loop raise {error!r}"
                why = Refusal(cause, "Correct that line.", source_of(error))
                if isinstance(error, TraceError) and trace.last_refusal:
                    why = trace.last_refusal
                raise Misfit(self._site, why)
            outputs = list(map(value_of, outcome))
            self._writes_rows = not (
                self._taken or self._ways_out or self._is_cut
            ) and (
                self._filling.append_ragged_rows(
                    loop.steps, scope, step, self._state, outputs
                )
            )
            return trace.finish(outputs)

    def _step(self, position: Value, snapshot: Snapshot) -> tuple[Any, ...]:
        """Whether the loop goes on, and its next state, however a step ends."""
        trace, loop = self._trace, self._loop
        mark, refusals, running = trace.snapshot(), len(trace.refusals), []
        links = self._filling.count_links(self._state.start)

        def step() -> Jump | None:
            if jump := loop.step(position):
                return jump
            is_last_known = self._count is not None
            running.append(
                is_last_known
                or loop.goes_on(data.to_value(integer("add", position, 1)))
            )
            return None

        kinds: list[JumpKind] = ["break", "return"]
        kinds += ["raise"] if self._is_watched else []
        target = Target(self._site, kinds, loop.blocks, snapshot)
        outcome = run_towards(trace, target, step)
        exits = exits_for(trace, target)
        choices: list[list[Data]] = []
        if outcome and (outcome.kind not in kinds or trace.refusals[refusals:]):
            if not exits:
                deliver(outcome)
            trace.end_path(outcome)
        else:
            choices.append(self._ending(outcome, running[0] if running else False))
        trace.route.take_exits(target.start)
        choices = [self._ending(each.resume(), False) for each in exits] + choices
        trace.check_aliases()
        if (
            self._state.has_widened
            or self._filling.count_links(self._state.start) != links
        ):
            trace.abandon(_Widened(self._site))
        flags = [each.flag for each in exits] + [value_of(True)]
        outputs = [select(flags[: len(choices)], x) for x in zip(*choices, strict=True)]
        trace.restore(mark)
        snapshot.restore()
        return tuple(wrap(x, "array") for x in outputs)

    def _ending(self, jump: Jump | None, running: Truth) -> list[Data]:
        """The outputs of the body for the items whose step ends this way."""
        state, how = self._state, 0
        self._loop.forget(jump.kind if jump else "continue")
        state.returned.cell_contents = (
            jump.value if jump and jump.kind == "return" else DEAD
        )
        if jump:
            key = (
                (type(jump.value), str(jump.value), self._trace.source_of(jump.value))
                if jump.kind == "raise"
                else jump.kind
            )
            state.has_widened |= not self._ways_out
            self._ways_out[key] = jump
            how = 1 + list(self._ways_out).index(key)
        try:
            self._filling.look_for_lists(self._snapshot, self._ways_out)
            contents = state.next_contents(goes_on=jump is None)
        except MisfitError as error:
            self._give_up(error)
        if state.has_widened:
            return []
        kept = [
            old if new is None else new
            for new, old in zip(contents, self._inputs, strict=False)
        ]
        return [
            contents_of(running),
            *kept,
            *[np.array(how, _HOW.dtype)] * bool(self._ways_out),
        ]

    def _give_up(self, error: MisfitError) -> NoReturn:
        signal = CannotRoll if isinstance(error, UncarriableError) else Misfit
        self._trace.abandon(
            signal(self._site, Refusal(str(error), KEEP_SHAPE, self._loop.source))
        )
