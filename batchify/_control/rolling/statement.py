"""Runs a ``for`` or ``while`` statement, and chooses whether to unroll it."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from batchify._config import config
from batchify._control.attempts import ALIASED, CannotRoll, Signal
from batchify._control.branches import BranchingTrace, deliver
from batchify._control.jumps import arrive
from batchify._control.paths import MAX_PATHS
from batchify._control.reading import read
from batchify._control.rolling.checkpoint import Checkpoint
from batchify._control.rolling.iterables import Count, steps_of
from batchify._control.rolling.loop import Loop
from batchify._control.rolling.roller import Misfit, Roller, too_many_steps
from batchify._control.rolling.tables import element_at
from batchify._control.route import Jump, JumpKind, Position, Target
from batchify._control.syntax import Site
from batchify._control.truth import Block, Truth, branch, fails, following, truth
from batchify._tracing import Refusal, known_value, refuse, user_source, value_of, wrap

# A short loop runs faster unrolled, where its constants fold. Sizes count operands.
_ALWAYS_UNROLLED = 4
_SHORT = 16
_SMALL_CODE = 600
_LARGE_CODE = 12_000
_MOST_STEPS_APART = 2
_MOST_EXITS = 32  # Of a ``while`` loop that is unrolled, before we doubt that it ends.
_END = Jump("end")
_OPAQUE = "it takes its elements from an iterator, and not from a range or an array"


def while_loop(
    site: Site, test: Callable[[], Truth], body: Block, otherwise: Block | None
) -> Any:
    if trace := following():
        return _Statement(Loop(trace, site, user_source(), body, test=test)).run(
            otherwise
        )
    return _untraced(lambda _: body(), iter(test, False), otherwise)


def for_loop(
    site: Site,
    iterable: Any,
    body: Callable[[Any], Jump | None],
    otherwise: Block | None,
) -> Any:
    if not (trace := following()):
        return _untraced(body, iterable, otherwise)
    loop = Loop(trace, site, user_source(), body, steps_of(iterable, element_at))
    return _Statement(loop, None if loop.steps else iter(iterable)).run(otherwise)


def _untraced(
    body: Callable[[Any], Any], elements: Iterable[Any], otherwise: Block | None
) -> Any:
    for element in elements:
        if (jump := body(element)) and jump.kind != "continue":
            return None if jump.kind == "break" else jump
    return otherwise and otherwise()


class _TooLong(Signal):
    """Ends the trial in which the first steps are unrolled."""


class _Statement:
    """Args:
    iterator: Python's own, if the loop cannot do without it.
    """

    def __init__(self, loop: Loop, iterator: Any = None) -> None:
        self._loop, self._trace, self._site = loop, loop.trace, loop.site
        self._iterator = iterator
        self._why: Refusal | None = self._trace.lessons.blamed.get(loop.site)
        self._trace.reads_max_steps = True

    def run(self, otherwise: Block | None) -> Any:
        trace, loop = self._trace, self._loop

        def ended(jump: Jump | None) -> Any:
            assert jump is not None
            if jump.kind not in ("break", "end"):
                return jump
            loop.forget(jump.kind)
            return np.bool_(jump.kind == "end") if otherwise else None

        self._has_else = otherwise is not None
        kinds: tuple[JumpKind, ...] = ("break", "end")
        if self._iterator is not None:  # It must not be advanced for items that left.
            kinds += ("return", "raise") if trace.may_be_caught() else ("return",)
        self._target = Target(self._site, kinds, loop.blocks)
        self._target.is_barrier = (
            self._iterator is not None or self._target.join in trace.lessons.blamed
        )
        outcome = arrive(trace, self._target, self._take_steps, ended)
        if otherwise is None or type(outcome) is Jump:
            return outcome
        return branch(self._site, truth(outcome), otherwise, None)

    def _take_steps(self) -> Jump:
        trace, loop = self._trace, self._loop
        if self._iterator is not None:
            return self._iterate()
        length = loop.length()
        self._entry: Checkpoint | None = None
        if self._why:
            self._refuse_if_endless()
        if self._why or (isinstance(length, int) and length <= _ALWAYS_UNROLLED):
            return self._unroll(0)
        self._entry = Checkpoint(trace, self._site, loop.blocks)
        return self._unroll(0, is_trial=True)

    def _iterate(self) -> Jump:
        self._report(f"unrolled: {_OPAQUE}")
        for position, element in enumerate(self._iterator):
            self._before_step(position, _OPAQUE)
            if jump := self._loop.run_body(element):
                return jump
        return _END

    def _unroll(
        self, first: int, *, is_trial: bool = False, running: Truth | None = None
    ) -> Jump:
        """Take steps one by one. A trial ends in rolling if they get too many.

        `running` is the outcome of the first test, if that has been made.
        """
        trace, loop = self._trace, self._loop
        start = trace.position(), trace.uses, trace.rolled
        why = (
            self._why.cause
            if self._why
            else "it is short, or its work is the same for all"
        )
        self._report(f"unrolled: {why}", is_news=bool(self._why))
        for position in itertools.count(first):
            if running is None or position > first:
                running = loop.goes_on(position)
            if running is False:
                break
            if is_trial and (
                running is not True or self._is_too_long(position, *start)
            ):
                return self._start_rolling(position, running)
            if self._why:
                running = self._require_an_end(position, running, *start[:2])
            if self._leaves(running):
                break
            self._before_step(position, why)
            if jump := loop.step(position):
                return jump
        return _END

    def _require_an_end(
        self, position: int, running: Truth, start: Position, uses: int
    ) -> Truth:
        """For a loop that cannot be rolled. Gives `running`, decided if it can be."""
        trace, length, why = self._trace, self._loop.length(), self._why
        assert why is not None
        if running is not True and (known := known_value(running)) is not None:
            running = bool(known)
        if not isinstance(running, bool):
            trace.reveal([value_of(running)], why, must=True)
        if isinstance(length, int) or (
            length is not None and _can_count(trace, length)
        ):
            return running
        now = trace.position()
        exits = now.exits - start.exits + now.literals - start.literals
        is_costly = exits and trace.uses - uses > _LARGE_CODE
        if not isinstance(running, bool) or exits >= _MOST_EXITS or is_costly:
            if not position:
                refuse(*why)
            trace.lessons.refused_loops[self._site] = why  # For all items, not a few.
            trace.retry_afresh()
        return running

    def _refuse_if_endless(self) -> None:
        if refusal := self._trace.lessons.refused_loops.get(self._site):
            refuse(*refusal)

    def _report(self, fate: str, *, is_news: bool = True) -> None:
        source, loops = self._loop.source, self._trace.loops
        if source and (is_news or source not in loops):
            loops[source] = fate

    def _leaves(self, running: Truth) -> bool:
        if isinstance(running, bool):
            return not running
        return self._trace.leaves_here(value_of(fails(running)), _END)

    def _before_step(self, position: int, why: str) -> None:
        if position == config.max_steps:
            raise RuntimeError(too_many_steps())
        if position > _ALWAYS_UNROLLED:
            self._trace.lessons.patience.report(
                self._loop.source, f"It is unrolled because {why}."
            )

    def _is_too_long(self, taken: int, start: Position, uses: int, rolled: int) -> bool:
        trace, length = self._trace, self._loop.length()
        size, now = trace.uses - uses, trace.position()
        has_exits = now.exits > start.exits or now.literals > start.literals
        if not size:
            return False
        if not isinstance(length, int):
            return now.exits > start.exits or taken >= _SHORT or size > _LARGE_CODE
        is_plain = length <= _SHORT and not has_exits and trace.rolled == rolled
        return size * length > taken * (_LARGE_CODE if is_plain else _SMALL_CODE)

    def _start_rolling(self, position: int, running: Truth) -> Jump:
        trace, loop, entry = self._trace, self._loop, self._entry
        assert entry is not None
        if position and entry.can_rewind():
            entry.rewind()
            position, running = 0, loop.goes_on(0)
        self._refuse_if_endless()
        for apart in itertools.count():
            self._before_step(position, "")
            try:
                return self._roll(position, running, lenient=apart == _MOST_STEPS_APART)
            except CannotRoll as signal:
                if signal.site is not self._site:
                    raise
                self._why = signal.why._replace(source=signal.why.source or loop.source)
                is_misfit = isinstance(signal, Misfit)
            may_settle = is_misfit or (self._why[:2] == ALIASED[:2] and not apart)
            if not may_settle or apart == _MOST_STEPS_APART:
                break
            if self._leaves(running):
                return _END
            if jump := loop.step(position):
                return jump
            position += 1
            if (running := loop.goes_on(position)) is False:
                return _END
        if is_misfit:  # Then the exits could not be merged either.
            self._target.is_barrier = True
        trace.lessons.last_resort = (
            self._why if is_misfit else trace.lessons.last_resort
        )
        return self._unroll(position, running=running)

    def _roll(self, position: int, running: Truth, *, lenient: bool) -> Jump:
        trace, loop, site = self._trace, self._loop, self._site
        assert self._entry is not None
        length = loop.length()
        is_counted = length is not None and _can_count(trace, length)
        (trace.counted.add if is_counted else trace.counted.discard)(site)
        is_shared = (
            running is True or trace.hidden.loops_behind(value_of(running)) is not None
        )
        roller = Roller(loop, position, running, self._entry.snapshot, lenient=lenient)
        how, jumps, result = roller.run(can_unroll=is_counted or is_shared)
        trace.rolled += 1
        apart = (
            f", after {position} unrolled step{'s' * (position > 1)}"
            if position
            else ""
        )
        self._report(f"stays a loop{apart}")
        for number, jump in enumerate(jumps, 1):
            if jump.kind == "break" and not self._has_else:
                continue
            assert how is not None
            flag = value_of(wrap(how) == number)

            def leave(jump: Jump = jump) -> Any:
                if jump.kind == "return":
                    return Jump("return", read(result, "the result"))
                return deliver(jump)

            outcome: Jump | None = branch(site, truth(wrap(flag)), leave, None)
            if outcome:
                return outcome
        return _END


def _can_count(trace: BranchingTrace, length: Count) -> bool:
    """Whether unrolling would tell how many steps there are, or they are few."""
    if isinstance(length, int) or trace.hidden.loops_behind(length) is not None:
        return True
    return trace.ranges.bounds(length).high <= MAX_PATHS
