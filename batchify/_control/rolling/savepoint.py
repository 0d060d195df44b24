"""A moment to which tracing can go back, to trace a loop in another way."""

from collections.abc import Hashable, Iterable
from typing import Any

from batchify._control.branches import BranchingTrace
from batchify._sandbox import effects
from batchify._tracing import Refusal

_CHANGES_OUTSIDE = Refusal(
    "this loop changes something outside the function, such as a global or a captured "
    "list",
    "Return what it computes, and store that after the batched call.",
)


class Savepoint:
    """That before the loop at `site`. `roots` lead to all that the loop can change."""

    def __init__(self, trace: BranchingTrace, site: Hashable, roots: Iterable[Any]):
        self._trace, self._site = trace, site
        positions = [generator.position for generator in trace.sandbox.generators]
        self.snapshot = trace.snapshot_of(*roots, *positions)
        self._mark, self._position = trace.mark(), trace.position()
        trace.undoable_since = self._mark.epoch
        self._emitted, self._watched = (
            trace.builder.progress(),
            trace.aliases.progress(),
        )
        self._refusals, self._implied = len(trace.refusals), trace.route.implied
        self._outer_state = trace.outer_state()

    def can_rewind(self) -> bool:
        """Not past a decision of an enclosing search, which has its own script."""
        same_path = self._trace.position().conditions == self._position.conditions
        return same_path and not self.snapshot.unrestorable

    def rewind(self) -> None:
        trace = self._trace
        self.require_no_other_changes()
        trace.restore(self._mark)
        self.snapshot.restore()
        trace.builder.rewind(self._emitted)
        trace.aliases.rewind(self._watched)
        trace.route.rewind(self._position, self._implied)
        del trace.refusals[self._refusals :]

    def require_no_other_changes(self) -> None:
        """What cannot be put back must change as often as in the plain loop."""
        trace, sandbox = self._trace, self._trace.sandbox
        if self.snapshot.arrays_changed():
            trace.give_up({self._site}, _CHANGES_OUTSIDE)
        if trace.has_changed_outside(self._outer_state):
            trace.blame({self._site}, _CHANGES_OUTSIDE)
            effects.require_harmless(sandbox)
