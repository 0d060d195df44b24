"""`scan` and `while_loop` in a trace: each becomes one ``loop`` node.

The body is traced until the types of the state stop changing, which `carry` explains.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.loops.carry import LoopState, ShapeGrows, absorbs, refuse_change
from batchify._ir import Graph, Value, emit_loop
from batchify._structs import TreeDef, join_path
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Function,
    as_matrix,
    cast,
    data,
    fail_if,
    kind_of,
    refuse,
    value_of,
    wrap,
)


def count_steps(sequences: Sequence[Any], tree: TreeDef, length: int | None) -> int:
    lengths = {} if length is None else {"length": operator.index(length)}
    for path, sequence in zip(tree.paths, sequences, strict=True):
        if not getattr(sequence, "shape", ()):
            raise ValueError(
                f"scan steps along arrays, but {join_path('xs', path)} has no axis. "
                "A list counts as a struct: pass np.array(values)."
            )
        lengths[join_path("xs", path)] = sequence.shape[0]
    if not lengths:
        raise ValueError("scan needs xs or length, to know how many steps to take.")
    if len(set(lengths.values())) > 1 or min(lengths.values()) < 0:
        found = ", ".join(f"{name}: {count}" for name, count in lengths.items())
        raise ValueError(
            f"scan needs one number of steps, at least 0, but got {found}."
        )
    return next(iter(lengths.values()))


def require_pair(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            "The step of a scan must return (state, y). Return (state, None) if there "
            "is nothing to collect."
        )
    return returned[0], returned[1]


def too_many_steps(max_steps: int) -> str:
    return f"while_loop did not end within max_steps={max_steps} steps"


class Scan:
    """One call of `scan` along arrays of a fixed length."""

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
        self._sequences, self._x_tree = self._loop.split(xs, "xs")
        self._count = count_steps(self._sequences, self._x_tree, length)

    def run(self) -> tuple[Any, Any]:
        loop = self._loop
        try:
            while (found := self._trace_body()) is None:
                continue
        except ShapeGrows as grown:
            if not self._count:
                refuse_change(*grown.args)
            return self._with_first_step_apart()
        body, y_tree = found
        first = [*loop.as_values(loop.first), *loop.positions()]
        states = len(first)
        if not self._count:
            ys = body.outputs[
                1 + states :
            ]  # They follow the loop's flag and its state.
            empty = [wrap(np.empty((0, *y.shape), y.dtype)) for y in ys]
            return loop.first_state(), loop.join(y_tree, empty)
        if loop.rounds_first_state():
            return self._with_first_step_apart()
        _, *results = emit_loop(
            loop.emit,
            value_of(True),
            first,
            body,
            steps=self._count,
            reverse=self._reverse,
        )
        stacked = list(map(wrap, results[states:]))
        return loop.last_state(results[:states]), loop.join(y_tree, stacked)

    def _row(self, position: Data) -> Any:
        rows = [data.gather(value_of(x), position) for x in self._sequences]
        leaves = [wrap(row, frozen="an element of xs") for row in rows]
        return self._loop.join(self._x_tree, leaves)

    def _trace_body(self) -> tuple[Graph, TreeDef] | None:
        """The body and the structure of ``y``. None if the state's types changed."""
        loop = self._loop
        with self._trace.loop_body(self._count) as (scope, position):
            with loop.inputs(scope) as given:
                state, y = loop.run(
                    lambda: require_pair(
                        self._step(loop.state(given), self._row(position))
                    )
                )
                if (carried := loop.next_values(state)) is None:
                    return None
                emitted, y_tree = loop.split(y, "y")
                outputs = [*carried, *loop.positions(), *map(value_of, emitted)]
            return self._trace.finish([value_of(True), *outputs]), y_tree

    def _with_first_step_apart(self) -> tuple[Any, Any]:
        """A Python number that does not fit the later states gets a step of its own."""
        loop, step, reverse, count = self._loop, self._step, self._reverse, self._count
        head, tail = (count - 1, slice(-1)) if reverse else (0, slice(1, None))
        state, y = require_pair(step(loop.first_state(), self._row(np.array(head))))
        rest = loop.join(self._x_tree, [x[tail] for x in self._sequences])
        state, ys = Scan(self._trace, step, state, rest, count - 1, reverse).run()
        (firsts, first_tree), (others, y_tree) = loop.split(y, "y"), loop.split(ys, "y")
        stacks = []
        for position, other in zip(y_tree.match(first_tree), others, strict=True):
            first = firsts[position]
            if first.shape != other.shape[1:]:
                refuse(
                    f"y has the shape {first.shape}, and later {other.shape[1:]}",
                    "Start from a state with the shapes that a step returns.",
                )
            weak = kind_of(first) == "python" and absorbs(other.dtype, first.dtype)
            parts: Any = [
                np.expand_dims(cast(first, other.dtype) if weak else first, 0),
                other,
            ]
            stacks.append(np.concatenate(parts[::-1] if reverse else parts))
        return state, loop.join(y_tree, stacks)


def while_loop(
    trace: BranchingTrace, cond: Function, body: Function, init: Any, max_steps: int
) -> Any:
    loop = LoopState(trace, init, cond, body)

    def goes_on(state: Sequence[Value]) -> Value:
        def truth() -> BatchedMatrix:
            flag = as_matrix(cond(loop.state(state)))
            if flag.size != 1:
                raise ValueError(
                    f"The cond of a while_loop gives {flag.size} values, not one. "
                    "Use .any() or .all()."
                )
            return wrap(data.reshape(value_of(cast(flag, bool)), ()))

        return value_of(loop.run(truth))

    def trace_body() -> Graph | None:
        with trace.loop_body(max_steps) as (scope, _), loop.inputs(scope) as given:
            carried = loop.next_values(loop.run(lambda: body(loop.state(given))))
            if carried is None:
                return None
            outputs = [goes_on(carried), *carried, *loop.positions()]
            return trace.finish(outputs)

    def first_step_apart() -> tuple[Any, Any]:
        """It sees a Python number as it is, before that is rounded to fit the state."""
        if not cond(loop.first_state()):
            return np.False_, loop.state(first)
        stepped = loop.as_values(loop.next_leaves(body(loop.first_state())))
        return wrap(goes_on(stepped)), loop.state(stepped)

    try:
        while (graph := trace_body()) is None:
            continue
    except ShapeGrows as grown:
        refuse_change(*grown.args)
    first = loop.as_values(loop.first)
    steps = max_steps
    if steps and loop.rounds_first_state():
        running, stepped = loop.run(first_step_apart)
        first, steps = loop.as_values(loop.next_leaves(stepped)), steps - 1
        running = value_of(running)
    else:
        running = goes_on(first)
    running = trace.on_this_path(running)  # Items on other paths must not spin.
    state = [*first, *loop.positions()]
    unfinished, *last = emit_loop(loop.emit, running, state, graph, steps=steps)
    fail_if(unfinished, RuntimeError, too_many_steps(max_steps))
    return loop.last_state(last)
