"""Runs a ``for`` or ``while`` statement, and chooses whether to unroll it.

Its first steps are unrolled as a trial. If that is going to make much code, they are
undone and the loop is rolled. If it cannot be, it is unrolled after all.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from batchify._config import config
from batchify._control.attempts import ALIASED, CannotRoll
from batchify._control.jumps import arrive
from batchify._control.reading import read
from batchify._control.rolling.body import Misfit
from batchify._control.rolling.checkpoint import Checkpoint
from batchify._control.rolling.iterables import steps_of
from batchify._control.rolling.loop import Loop, too_many_steps
from batchify._control.rolling.roller import roll
from batchify._control.rolling.tables import element_at
from batchify._control.route import Jump, JumpKind, Target
from batchify._control.syntax import Site
from batchify._control.truth import Block, Truth, branch, fails, following, truth
from batchify._tracing import Refusal, known_value, refuse, user_source, value_of, wrap

# A short loop runs faster unrolled, where its constants fold. Sizes count operands.
_ALWAYS_UNROLLED = 4
_SHORT = 16
_SMALL_CODE = 600
_LARGE_CODE = 12_000
_MOST_STEPS_APART = 2  # Unrolled before the rest is rolled, for its state to settle.
_MOST_EXITS = 32  # From an unrolled ``while``, before we doubt that it ends.
_END = Jump("end")
_IS_SHORT = "it is short, or no item affects it"
_IS_OPAQUE = "it takes its elements from an iterator, and not from a range or an array"


def while_loop(
    site: Site, test: Callable[[], Truth], body: Block, otherwise: Block | None
) -> Any:
    if not (trace := following()):
        return _untraced(lambda _: body(), iter(test, False), otherwise)
    return _Statement(
        Loop(trace, site, user_source(), body, test=test), otherwise
    ).run()


def for_loop(
    site: Site, iterable: Any, body: Callable[[Any], Any], otherwise: Block | None
) -> Any:
    if not (trace := following()):
        return _untraced(body, iterable, otherwise)
    loop = Loop(trace, site, user_source(), body, steps_of(iterable, element_at))
    return _Statement(loop, otherwise).run(None if loop.steps else iter(iterable))


def _untraced(
    body: Callable[[Any], Any], elements: Iterable[Any], otherwise: Block | None
) -> Any:
    for element in elements:
        if (jump := body(element)) and jump.kind != "continue":
            return None if jump.kind == "break" else jump
    return otherwise and otherwise()


class _Statement:
    def __init__(self, loop: Loop, otherwise: Block | None) -> None:
        self._loop, self._trace, self._site = loop, loop.trace, loop.site
        self._otherwise = otherwise
        self._target = Target(loop.site, ("break", "end"), loop.blocks)
        self._target.is_barrier = self._target.join in self._trace.lessons.blamed
        self._note_size()
        self._trace.reads_max_steps = True

    def run(self, iterator: Iterator[Any] | None = None) -> Any:
        """`iterator` is Python's own, if the loop cannot do without it."""
        take_steps = self._take_steps
        if iterator is not None:  # It must not be advanced for items that have left.
            kinds: list[JumpKind] = ["break", "end", "return"]
            kinds += ["raise"] if self._trace.may_be_caught() else []
            self._target.kinds, self._target.is_barrier = kinds, True
            take_steps = partial(self._iterate, iterator)
        outcome = arrive(self._trace, self._target, take_steps, self._has_run_out)
        if self._otherwise is None or type(outcome) is Jump:
            return outcome
        return branch(self._site, truth(outcome), self._otherwise, None)

    def _has_run_out(self, jump: Any) -> Any:
        if jump.kind not in ("break", "end"):
            return jump
        self._loop.forget(jump.kind)
        return np.bool_(jump.kind == "end") if self._otherwise else None

    def _take_steps(self) -> Jump:
        trace, loop = self._trace, self._loop
        if why := trace.lessons.blamed.get(self._site):
            self._refuse_if_endless()
            return self._unroll(0, loop.goes_on(0), why)
        if self._site not in trace.loops:
            self._report(f"unrolled: {_IS_SHORT}")
        length = loop.length()
        is_tiny = isinstance(length, int) and length <= _ALWAYS_UNROLLED
        # A checkpoint costs more than a short loop, which an outer one may run often.
        was_short = trace.first_verdicts.get(self._site, False)
        entry = None if is_tiny or was_short else self._checkpoint()
        for position in itertools.count():
            if (running := loop.goes_on(position)) is False:
                break
            if not is_tiny and (running is not True or self._is_too_long(position)):
                trace.first_verdicts.setdefault(self._site, False)
                if position and entry and entry.can_rewind():
                    entry.rewind()
                    position, running = 0, loop.goes_on(0)
                return self._roll(position, running, entry or self._checkpoint())
            if jump := self._step(position, running, _IS_SHORT):
                return jump
        if entry:
            trace.first_verdicts.setdefault(self._site, True)
        return _END

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self._trace, self._site, self._loop.blocks)

    # Unrolling.

    def _iterate(self, iterator: Iterator[Any]) -> Jump:
        self._report(f"unrolled: {_IS_OPAQUE}")
        for position, element in enumerate(iterator):
            self._before_step(position, _IS_OPAQUE)
            if jump := self._loop.run_body(element):
                return jump
        return _END

    def _step(self, position: int, running: Truth, why: str) -> Jump | None:
        if isinstance(running, bool):
            has_ended = not running
        else:
            has_ended = self._trace.leaves_here(value_of(fails(running)), _END)
        if has_ended:
            return _END
        self._before_step(position, why)
        return self._loop.step(position)

    def _before_step(self, position: int, why: str) -> None:
        if position == config.max_steps:
            raise RuntimeError(too_many_steps())
        if position > _SHORT:
            self._trace.lessons.patience.report(self._loop.source, why)

    def _unroll(self, first: int, running: Truth, why: Refusal) -> Jump:
        """Take the steps of a loop that cannot be rolled, while it seems to end."""
        trace, loop = self._trace, self._loop
        self._report(f"unrolled: {why.cause}")
        self._note_size()
        for position in itertools.count(first):
            if position > first:
                running = loop.goes_on(position)
            if not isinstance(running, bool):
                known = known_value(running)
                running = running if known is None else bool(known)
            if not isinstance(running, bool):
                trace.reveal([value_of(running)], why, must=True)
            if running is not False and not self._seems_to_end(running):
                if not position:
                    refuse(*why)
                trace.lessons.refused_loops[self._site] = why  # For all items alike.
                trace.retry_afresh()
            if jump := self._step(position, running, why.cause):
                return jump
        return _END

    def _seems_to_end(self, running: Truth) -> bool:
        exits = sum(self._exits_and_decisions())
        is_costly = exits and self._trace.uses - self._uses > _LARGE_CODE
        is_hopeful = running is True and exits < _MOST_EXITS and not is_costly
        return is_hopeful or self._loop.is_counted()

    def _refuse_if_endless(self) -> None:
        if refusal := self._trace.lessons.refused_loops.get(self._site):
            refuse(*refusal)

    # What the steps so far have cost.

    def _note_size(self) -> None:
        trace = self._trace
        self._start, self._uses, self._rolled = (
            trace.position(),
            trace.uses,
            trace.rolled,
        )

    def _exits_and_decisions(self) -> tuple[int, int]:
        now = self._trace.position()
        return now.exits - self._start.exits, now.literals - self._start.literals

    def _is_too_long(self, taken: int) -> bool:
        trace = self._trace
        if not (size := trace.uses - self._uses):
            return False
        length, (exits, decisions) = self._loop.length(), self._exits_and_decisions()
        if not isinstance(length, int):
            return bool(exits or decisions) or taken >= _SHORT or size > _LARGE_CODE
        is_straight = not (exits or decisions) and trace.rolled == self._rolled
        most = _LARGE_CODE if is_straight and length <= _SHORT else _SMALL_CODE
        return size * length > taken * most

    # Rolling.

    def _roll(self, first: int, running: Truth, entry: Checkpoint) -> Jump:
        trace, loop = self._trace, self._loop
        self._refuse_if_endless()
        for position in itertools.count(first):
            is_last_try = position - first == _MOST_STEPS_APART
            try:
                return self._roll_rest(position, running, entry, lenient=is_last_try)
            except CannotRoll as signal:
                if signal.site is not self._site:
                    raise
                why = signal.why._replace(source=signal.why.source or loop.source)
                is_misfit = isinstance(signal, Misfit)
            # After one step, a variable no longer holds the array that it began with.
            may_settle = is_misfit or (why.cause == ALIASED.cause and position == first)
            if is_last_try or not may_settle:
                break
            if jump := self._step(position, running, why.cause):
                return jump
            if (running := loop.goes_on(position + 1)) is False:
                return _END
        if is_misfit:  # Then the states at its exits would not merge either.
            self._target.is_barrier, trace.lessons.last_resort = True, why
        return self._unroll(position, running, why)

    def _roll_rest(
        self, taken: int, running: Truth, entry: Checkpoint, *, lenient: bool
    ) -> Jump:
        trace, loop, site = self._trace, self._loop, self._site
        if taken == config.max_steps:
            return self._step(taken, running, "") or _END
        (trace.counted.add if loop.is_counted() else trace.counted.discard)(site)
        rest = loop.remainder(taken, running)
        exits, payload, finish = roll(loop, rest, entry.snapshot, lenient=lenient)
        trace.rolled += 1
        self._report("stays a loop" + f", from step {taken + 1} on" * bool(taken))
        for flag, jump in exits:
            if jump.kind != "break" or self._otherwise:
                take = partial(self._take_jump, jump, payload)
                outcome: Jump | None = branch(site, truth(wrap(flag)), take, None)
                if outcome:
                    return outcome
        finish()
        return _END

    def _take_jump(self, jump: Jump, payload: Any) -> Jump:
        if jump.kind == "return":
            return Jump("return", read(payload, "the result"))
        if jump.kind != "raise":
            return jump
        error = jump.value
        if self._trace.reach(error.args, vars(error)).matrices:
            error.args, error.__dict__ = read(payload, "the exception")
        raise error

    def _report(self, fate: str) -> None:
        if self._loop.source:
            self._trace.loops[self._site] = self._loop.source, fate
