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
from batchify._control.rolling.body import Unsettled
from batchify._control.rolling.iterables import steps_of
from batchify._control.rolling.loop import Loop, too_many_steps
from batchify._control.rolling.roller import roll
from batchify._control.rolling.savepoint import Savepoint
from batchify._control.route import Jump, JumpKind, Landing
from batchify._control.syntax import Site
from batchify._control.truth import (
    Block,
    Truth,
    branch,
    branching_trace,
    negated,
    truth,
)
from batchify._tracing import Refusal, known_value, refuse, user_source, value_of, wrap

# A short loop runs faster unrolled, where its constants fold. Sizes count operands.
_ALWAYS_UNROLLED = 4
_SHORT = 16
_SMALL_CODE = 600
_LARGE_CODE = 12_000
_MOST_PEELED = 2  # Steps that are unrolled first, for the state to settle its form.
_MOST_EXITS = 32  # From an unrolled ``while``, before we doubt that it ends.
_END = Jump("end")
_IS_SHORT = "it is short, or no item affects it"
_IS_OPAQUE = "it takes its elements from an iterator, and not from a range or an array"


def while_loop(
    site: Site, test: Callable[[], Truth], body: Block, otherwise: Block | None
) -> Any:
    if not (trace := branching_trace()):
        return _untraced(lambda _: body(), iter(test, False), otherwise)
    loop = Loop(trace, site, user_source(), body, test=test)
    return _Statement(loop, otherwise).run()


def for_loop(
    site: Site, iterable: Any, body: Callable[[Any], Any], otherwise: Block | None
) -> Any:
    if not (trace := branching_trace()):
        return _untraced(body, iterable, otherwise)
    loop = Loop(trace, site, user_source(), body, steps_of(iterable))
    return _Statement(loop, otherwise).run(None if loop.steps else iter(iterable))


def _untraced(
    body: Callable[[Any], Any], elements: Iterable[Any], otherwise: Block | None
) -> Any:
    for element in elements:
        if (jump := body(element)) and jump.kind != "continue":
            return None if jump.kind == "break" else jump
    return otherwise and otherwise()


class _Statement:
    """One run of a loop, with its ``else`` block."""

    def __init__(self, loop: Loop, otherwise: Block | None) -> None:
        self._loop, self._trace, self._site = loop, loop.trace, loop.site
        self._otherwise = otherwise
        self._landing = Landing(loop.site, ("break", "end"), loop.blocks)
        self._landing.is_barrier = self._landing.join in self._trace.lessons.blamed
        self._note_size()
        self._trace.reads_max_steps = True

    def run(self, iterator: Iterator[Any] | None = None) -> Any:
        """`iterator` is Python's own, if the loop cannot do without it."""
        take_steps = self._take_steps
        if iterator is not None:  # It must not be advanced for items that have left.
            kinds: list[JumpKind] = ["break", "end", "return"]
            kinds += ["raise"] if self._trace.may_be_caught() else []
            self._landing.kinds, self._landing.is_barrier = kinds, True
            take_steps = partial(self._iterate, iterator)
        outcome = arrive(self._trace, self._landing, take_steps, self._has_run_out)
        if self._otherwise is None or type(outcome) is Jump:
            return outcome
        return branch(self._site, truth(outcome), self._otherwise, None)

    def _has_run_out(self, jump: Any) -> Any:
        """For the items that take `jump`, whether the ``else`` block is to run."""
        if jump.kind not in ("break", "end"):
            return jump
        self._loop.forget(jump.kind)
        return np.bool_(jump.kind == "end") if self._otherwise else None

    def _take_steps(self) -> Jump:
        """Unroll steps until that proves too long. Then undo them, and roll."""
        trace, loop = self._trace, self._loop
        if why := trace.lessons.blamed.get(self._site):
            self._refuse_if_endless()
            return self._unroll(0, loop.goes_on(0), why)
        if self._site not in trace.loops:
            self._report(f"unrolled: {_IS_SHORT}")
        length = loop.length()
        is_tiny = isinstance(length, int) and length <= _ALWAYS_UNROLLED
        # A savepoint costs more than a short loop, which an outer one may run often.
        was_short = trace.was_short.get(self._site, False)
        entry = None if is_tiny or was_short else self._savepoint()
        for position in itertools.count():
            if (running := loop.goes_on(position)) is False:
                break
            if not is_tiny and (running is not True or self._is_too_long(position)):
                trace.was_short.setdefault(self._site, False)
                if position and entry and entry.can_rewind():
                    entry.rewind()
                    position, running = 0, loop.goes_on(0)
                return self._roll(position, running, entry or self._savepoint())
            if jump := self._step(position, running, _IS_SHORT):
                return jump
        if entry:
            trace.was_short.setdefault(self._site, True)
        return _END

    def _savepoint(self) -> Savepoint:
        return Savepoint(self._trace, self._site, self._loop.blocks)

    # Unrolling.

    def _iterate(self, iterator: Iterator[Any]) -> Jump:
        self._report(f"unrolled: {_IS_OPAQUE}")
        for position, element in enumerate(iterator):
            self._before_step(position, _IS_OPAQUE)
            if jump := self._loop.run_body(element):
                return jump
        return _END

    def _step(self, position: int, running: Truth, why: str) -> Jump | None:
        """Unroll one, for the items that are still `running`. The others exit."""
        if isinstance(running, bool):
            has_ended = not running
        else:
            has_ended = self._trace.leaves_here(value_of(negated(running)), _END)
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
        forks = self._forks()
        is_costly = forks and self._trace.uses - self._uses > _LARGE_CODE
        is_hopeful = running is True and forks < _MOST_EXITS and not is_costly
        return is_hopeful or self._loop.is_counted()

    def _refuse_if_endless(self) -> None:
        if refusal := self._trace.lessons.refused_loops.get(self._site):
            refuse(*refusal)

    # What the steps so far have cost.

    def _note_size(self) -> None:
        trace = self._trace
        self._start = trace.position()
        self._uses, self._times_rolled = trace.uses, trace.times_rolled

    def _forks(self) -> int:
        """How many exits and unmerged decisions they have left open."""
        return sum(self._trace.position().forks) - sum(self._start.forks)

    def _is_too_long(self, taken: int) -> bool:
        trace = self._trace
        if not (size := trace.uses - self._uses):
            return False
        length, forks = self._loop.length(), self._forks()
        if not isinstance(length, int):
            return forks > 0 or taken >= _SHORT or size > _LARGE_CODE
        is_straight = not forks and trace.times_rolled == self._times_rolled
        most = _LARGE_CODE if is_straight and length <= _SHORT else _SMALL_CODE
        return size * length > most * taken  # All steps, at the rate so far.

    # Rolling.

    def _roll(self, first: int, running: Truth, entry: Savepoint) -> Jump:
        """Roll from step `first` on. If that fails, peel a step, and at last unroll."""
        trace, loop = self._trace, self._loop
        self._refuse_if_endless()
        for position in itertools.count(first):
            is_last_try = position - first == _MOST_PEELED
            try:
                return self._roll_rest(position, running, entry, lenient=is_last_try)
            except CannotRoll as signal:
                if signal.site is not self._site:
                    raise
                why = signal.why._replace(source=signal.why.source or loop.source)
                is_unsettled = isinstance(signal, Unsettled)
            # After one step, a variable no longer holds the array that it began with.
            may_settle = is_unsettled or (
                why.cause == ALIASED.cause and position == first
            )
            if is_last_try or not may_settle:
                break
            if jump := self._step(position, running, why.cause):
                return jump
            if (running := loop.goes_on(position + 1)) is False:
                return _END
        if is_unsettled:  # Then the states at its exits would not merge either.
            self._landing.is_barrier, trace.lessons.last_resort = True, why
        return self._unroll(position, running, why)

    def _roll_rest(
        self, taken: int, running: Truth, entry: Savepoint, *, lenient: bool
    ) -> Jump:
        trace, loop, site = self._trace, self._loop, self._site
        if taken == config.max_steps:
            return self._step(taken, running, "") or _END
        if loop.is_counted():
            trace.counted.add(site)
        else:
            trace.counted.discard(site)
        rest = loop.remainder(taken, running)
        exits, payload, finish = roll(loop, rest, entry.snapshot, lenient=lenient)
        trace.times_rolled += 1
        self._report("stays a loop" + (f", from step {taken + 1} on" if taken else ""))
        for flag, jump in exits:
            if jump.kind != "break" or self._otherwise:
                take = partial(self._take_jump, jump, payload)
                outcome: Jump | None = branch(site, truth(wrap(flag)), take, None)
                if outcome:
                    return outcome
        finish()
        return _END

    def _take_jump(self, jump: Jump, payload: Any) -> Jump:
        """Take it again after the loop, with the values that were carried out."""
        if jump.kind == "return":
            return Jump("return", read(payload, "the result"))
        if jump.kind != "raise":
            return jump
        error = jump.value
        if self._trace.snapshot_of(error.args, vars(error)).matrices:
            error.args, error.__dict__ = read(payload, "the exception")
        raise error

    def _report(self, fate: str) -> None:
        if self._loop.source:
            self._trace.loops[self._site] = self._loop.source, fate
