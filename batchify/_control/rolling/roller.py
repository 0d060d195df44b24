"""Turns the steps that are left of a Python loop into a ``loop`` node."""

from collections.abc import Callable
from typing import Any, NamedTuple

from batchify._control.attempts import CannotRoll
from batchify._control.branches import BranchingTrace
from batchify._control.rolling.body import Body, Unsettled
from batchify._control.rolling.filling import Filling
from batchify._control.rolling.lists import Replan
from batchify._control.rolling.loop import Loop, Remainder, too_many_steps
from batchify._control.rolling.savepoint import Savepoint
from batchify._control.rolling.state import LoopState
from batchify._control.route import Jump
from batchify._ir import Graph, Value, emit_loop, is_half
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Refusal, fail_if, value_of, wrap


class Rolled(NamedTuple):
    """How the items left a loop, if not by its end.

    Attributes:
        exits: Each jump, and whether an item took it.
        payload: What was returned, or the ``args`` and attributes of what was raised.
        finish: To be called once those items have gone their way.
    """

    exits: list[tuple[Value, Jump]]
    payload: Any
    finish: Callable[[], None]


def roll(loop: Loop, rest: Remainder, entry: Snapshot, *, lenient: bool) -> Rolled:
    """Emit the loop, and leave all that it changes in its last state.

    Args:
        entry: What was there before the loop's first step.
        lenient: Whether to make do with a state whose form does not settle.

    Raises:
        CannotRoll: Nothing has changed.
    """
    trace, site = loop.trace, loop.site
    start = Savepoint(trace, site, loop.blocks)
    if held := start.snapshot.unrestorable:
        cause = f"this loop can change a {held}, whose state cannot be carried"
        raise CannotRoll(site, Refusal(cause, "Use an array and an index instead."))
    filling = Filling(trace, site, start.snapshot, rest.length)
    while True:
        try:
            loop.forget("step" if rest.running is True else "continue")
            filling.open_lists(loop.body, loop.test)
            before = start.snapshot.retaken(*loop.blocks)
            state = LoopState(trace, site, before, entry, rest.can_unroll, lenient)
            exits = _emit(loop, rest, state, filling, start, lenient)
            breaks = any(jump.kind == "break" for _, jump in exits)
            filling.close_lists(state, only_jumps_end_it=not breaks)
            return Rolled(exits, state.payload.cell_contents, filling.close_after_exits)
        except (Replan, CannotRoll) as signal:
            if signal.site is not site:
                raise
            trace.recover()
            start.rewind()
            if isinstance(signal, CannotRoll):
                raise
            for plan in signal.plans:
                filling.adopt(plan)


def _emit(
    loop: Loop,
    rest: Remainder,
    state: LoopState,
    filling: Filling,
    start: Savepoint,
    lenient: bool,
) -> list[tuple[Value, Jump]]:
    trace, body = loop.trace, Body(loop, rest, state, filling)
    first, graph = body.settle()
    start.require_no_other_changes()
    name = "" if lenient else state.mixes_floats()
    if name and _tells_floats_apart(trace, graph):
        cause = f"{name} is a Python float in one step and a NumPy float in another"
        raise Unsettled(loop.site, Refusal(cause, "Start it as np.float64(...)."))
    running = value_of(rest.running)
    is_counted = bool(rest.length) and not body.ways_out
    flags = running, graph.outputs[0]
    in_lockstep = all(trace.hidden.loops_behind(flag) is not None for flag in flags)
    if (why := trace.better_unrolled.pop(loop.site, None)) and in_lockstep:
        raise CannotRoll(loop.site, why)  # No item affects when it ends.
    if not is_counted:
        running = trace.on_this_path(running)  # Items on other paths must not spin.
    has_ragged_rows = len(graph.outputs) > 1 + len(first)  # Beside flag and state.
    if rest.extent and has_ragged_rows:
        last = filling.emit_with_ragged_rows(rest.extent, first, graph)
    else:
        steps = rest.most_steps
        unfinished, *last = emit_loop(trace.emit, running, first, graph, steps=steps)
        if rest.is_cut_short:
            fail_if(unfinished, RuntimeError, too_many_steps())
    taken = rest.length if is_counted else None
    state.install(
        iter(body.unify_flags(last)),
        taken,
        may_be_first=rest.running is not True,
        in_lockstep=in_lockstep,
    )
    exits = [
        (value_of(wrap(last[-1]) == number), jump)
        for number, jump in enumerate(body.ways_out.values(), start=1)
    ]
    if body.is_endless and exits and all(jump.kind != "break" for _, jump in exits):
        # No item reaches the code after the loop, so all that remain take the last.
        exits[-1] = value_of(True), exits[-1][1]
    return exits


def _tells_floats_apart(trace: BranchingTrace, body: Graph) -> bool:
    """A Python float leaves float32 as it is, and raises where NumPy's gives inf."""
    is_narrow = any(x.dtype.char in "fF" or is_half(x.dtype) for x in body.values())
    return is_narrow or trace.sandbox.code.mentions(ZeroDivisionError, OverflowError)
