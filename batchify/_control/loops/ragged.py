"""`scan` along ragged arrays: a loop that each item leaves after its own last row."""

from typing import Any

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.loops.carry import LoopState, ShapeGrows, refuse_change
from batchify._control.loops.traced import require_pair
from batchify._ir import Value
from batchify._structs import join_path
from batchify._tracing import Function, Scope, cast, kind_of, refuse, value_of, wrap
from batchify._tracing.ragged import RaggedArray, common_extent, row_at, trace_rows


def holds_ragged(trace: BranchingTrace, xs: Any) -> bool:
    leaves, _ = trace.sandbox.flatten(xs)
    return any(isinstance(leaf, RaggedArray) for leaf in leaves)


class RaggedScan:
    """One call of `scan` along ragged arrays."""

    def __init__(
        self,
        trace: BranchingTrace,
        step: Function,
        init: Any,
        xs: Any,
        length: int | None,
        reverse: bool,
    ) -> None:
        self._trace, self._step, self._reverse = trace, step, bool(reverse)
        self._loop = LoopState(trace, init, step)
        # The state as it was given, once `_with_first_step_apart` has converted it.
        self._weak_start: LoopState | None = None
        sequences, self._x_tree = self._loop.split(xs, "xs")
        self._arrays = [x for x in sequences if isinstance(x, RaggedArray)]
        fixed = [
            join_path("xs", path)
            for path, x in zip(self._x_tree.paths, sequences, strict=True)
            if not isinstance(x, RaggedArray) or x._axis
        ]
        if fixed or length is not None:
            refuse(
                "this scan is along a ragged array, but is also given "
                + (f"{fixed[0]}, which has a fixed length" if fixed else "a length"),
                "Leave that out. The step can count in its state, and index any array "
                "of the enclosing function.",
            )
        self._extent = common_extent(self._arrays)

    def run(self) -> tuple[Any, Any]:
        loop, rows = self._loop, None
        try:
            while rows is None:
                rows = trace_rows(self._extent, self._body, reverse=self._reverse)
        except ShapeGrows as grown:
            if self._weak_start:
                refuse_change(*grown.args)
        if rows is None or (not self._weak_start and loop.rounds_first_state()):
            return self._with_first_step_apart()
        first = [*loop.as_values(loop.first), *loop.positions()]
        last, ys = rows.emit(first, loop.emit)
        return loop.last_state(last), loop.join(self._y_tree, ys)

    def _row(self, position: Value) -> Any:
        rows = [row_at(x, position, "an element of xs") for x in self._arrays]
        return self._loop.join(self._x_tree, rows)

    def _body(self, scope: Scope, at: Value) -> tuple[list[Value], list[Value]] | None:
        loop, weak = self._loop, self._weak_start

        def step() -> tuple[Any, Any]:
            start = wrap(self._extent.length) - 1 if self._reverse else 0
            if weak and wrap(at) == start:  # This is traced as a branch.
                state = weak.first_state()
            else:
                state = loop.state(given)
            return require_pair(self._step(state, self._row(at)))

        with loop.inputs(scope) as given:
            state, y = loop.run(step)
            if (carried := loop.next_values(state)) is None:
                return None
            emitted, self._y_tree = loop.split(y, "y")
            return [*carried, *loop.positions()], list(map(value_of, emitted))

    def _with_first_step_apart(self) -> tuple[Any, Any]:
        """A Python number that does not fit the later states gets a branch of its own.

        For an item with no rows it is converted to the type that they have.
        """
        weak = self._weak_start = self._loop
        with self._trace.nested() as scope, weak.inputs(scope):
            row = self._row(self._extent.length)
            state, _ = weak.run(
                lambda: require_pair(self._step(weak.first_state(), row))
            )
            later, found = weak.split(state, "state")
        _, tree = weak.split(weak.first_state(), "state")
        later = [later[position] for position in tree.match(found)]
        first = [
            np.broadcast_to(cast(x, like.dtype), like.shape)[()]
            if kind_of(x) == "python" and (x.shape, x.dtype) != (like.shape, like.dtype)
            else x
            for x, like in zip(weak.first, later, strict=True)
        ]
        self._loop = LoopState(self._trace, weak.join(tree, first), self._step)
        return self.run()
