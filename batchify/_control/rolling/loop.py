"""One run of a ``for`` or ``while`` statement: how to test it and to take a step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from batchify._config import config
from batchify._control.branches import BranchingTrace
from batchify._control.jumps import arrive
from batchify._control.paths import MAX_PATHS
from batchify._control.rolling.counts import Count, integer
from batchify._control.rolling.iterables import Steps
from batchify._control.route import Jump, Landing
from batchify._control.syntax import Site
from batchify._control.truth import Truth, truth
from batchify._control.variables import forget
from batchify._ir import MAX_ROWS, NO_STEP_LIMIT, Source, Value
from batchify._tracing import value_of, wrap
from batchify._tracing.ragged import Extent


def too_many_steps() -> str:
    return f"this loop did not end within config.max_steps={config.max_steps} steps"


class Remainder(NamedTuple):
    """The steps of a loop that follow those already `taken`.

    Attributes:
        running: Whether there is a first one.
        length: How many there are, unless a jump leaves early. None if that is unknown.
        is_cut_short: Whether `most_steps` comes from `config.max_steps`.
        can_unroll: Whether unrolling them might come to an end.
        extent: A ragged axis with one row for each of them.
    """

    taken: int
    running: Truth
    length: int | None
    most_steps: int
    is_cut_short: bool
    can_unroll: bool
    extent: Extent | None


@dataclass
class Loop:
    """A ``while`` has a `test`. A ``for`` has `steps`, unless it needs an iterator."""

    trace: BranchingTrace
    site: Site
    source: Source | None
    body: Callable[..., Jump | None]
    steps: Steps | None = None
    test: Callable[[], Truth] | None = None

    @property
    def blocks(self) -> list[Any]:
        return [self.body, self.steps or self.test]

    def length(self) -> Count | None:
        return self.steps.length() if self.steps else None

    def is_counted(self) -> bool:
        """Whether unrolling would tell how many steps there are, or they are few."""
        trace, length = self.trace, self.length()
        if not isinstance(length, Value):
            return length is not None
        is_shared = trace.hidden.loops_behind(length) is not None
        return is_shared or trace.ranges.bounds(length).high <= MAX_PATHS

    def remainder(self, taken: int, running: Truth) -> Remainder:
        trace, length = self.trace, self.length()
        extent = self.steps.extent if self.steps else None
        most = MAX_ROWS if extent else NO_STEP_LIMIT
        if isinstance(length, Value):
            most = min(most, int(trace.ranges.bounds(length).high))
        elif length is not None:
            most = length
        limit = most if config.max_steps is None else min(most, config.max_steps)
        is_cut = limit < most
        is_shared = trace.hidden.loops_behind(value_of(running)) is not None
        return Remainder(
            taken=taken,
            running=running,
            length=length - taken if isinstance(length, int) and not is_cut else None,
            most_steps=max(limit - taken, 1),
            is_cut_short=is_cut,
            can_unroll=is_shared or self.is_counted(),
            extent=None if taken or is_cut else extent,
        )

    def goes_on(self, position: Count) -> Truth:
        """Whether there is a step at this position."""
        if self.test:
            return self.test()
        if (length := self.length()) is None:
            return True
        if isinstance(position, int) and isinstance(length, int):
            return position < length
        return truth(wrap(integer("less", position, length)))

    def step(self, position: Count) -> Jump | None:
        """Gives the jump that leaves the loop, if any."""
        return self.run_body(self.steps.at(position)) if self.steps else self.run_body()

    def run_body(self, *element: Any) -> Jump | None:
        if not self.site.continues:
            return self.body(*element)
        landing = Landing(self.site, ("continue",), self.blocks, label="continue")
        run = partial(self.body, *element)
        jump: Jump | None = arrive(self.trace, landing, run, self._end_step)
        return jump

    def _end_step(self, _: Jump | None) -> None:
        self.forget("continue")

    def forget(self, point: str) -> None:
        forget(self.blocks, self.site.dead.get(point, ()))
