"""One run of a ``for`` or ``while`` statement: how to test it and to take a step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from batchify._control.branches import BranchingTrace
from batchify._control.jumps import arrive
from batchify._control.rolling.iterables import Count, Steps, integer
from batchify._control.route import Jump, Target
from batchify._control.syntax import Site
from batchify._control.truth import Truth, truth
from batchify._control.variables import forget
from batchify._ir import Source
from batchify._tracing import wrap


@dataclass
class Loop:
    """Attributes:
    body: That of a ``for`` takes the element.
    steps: What a ``for`` steps along.
    test: That of a ``while``.
    """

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

    def goes_on(self, position: Count) -> Truth:
        """Whether there is a step at this position."""
        if self.test:
            return self.test()
        if (length := self.length()) is None:
            return True
        if type(position) is type(length) is int:
            return position < length
        return truth(wrap(integer("less", position, length)))

    def step(self, position: Count) -> Jump | None:
        """Gives the jump that leaves the loop, if any."""
        return self.run_body(*[self.steps.at(position)] if self.steps else [])

    def run_body(self, *element: Any) -> Jump | None:
        if not self.site.continues:
            return self.body(*element)
        target = Target(self.site, ("continue",), self.blocks, label="continue")
        jump: Jump | None = arrive(
            self.trace, target, partial(self.body, *element), self._end_step
        )
        return jump

    def _end_step(self, _: Jump | None) -> None:
        self.forget("continue")

    def forget(self, point: str) -> None:
        forget(self.blocks, self.site.dead.get(point, ()))
