"""Brings the items that have jumped ahead back together with the others."""

import sys
from collections.abc import Callable
from typing import Any

from batchify._control.branches import BranchingTrace, deliver
from batchify._control.numbers import UnmergeableError
from batchify._control.route import Exit, Jump, Target
from batchify._tracing import user_source

Continuation = Callable[[Jump | None], Any]


def run_towards(trace: BranchingTrace, target: Target, run: Callable[[], Any]) -> Any:
    """The outcome of `run`, during which exits can be made for `target`."""
    target.start, target.frame = trace.position(), sys._getframe()
    trace.route.targets.append(target)
    try:
        return trace.attempt(run)
    finally:
        trace.route.targets.pop()


def exits_for(trace: BranchingTrace, target: Target) -> list[Exit]:
    return [x for x in trace.route.exits[target.start.exits :] if x.target is target]


def arrive(
    trace: BranchingTrace, target: Target, run: Callable[[], Any], then: Continuation
) -> Any:
    """Run a block, and give what `then` makes of each way in which items leave it.

    `then` gets a jump that `target` accepts, or None for the end of the block. It gives
    a value to be merged with those of the other ways, or a jump that goes on.
    """
    route, implied, undoable = trace.route, trace.route.implied, trace.undoable_since
    refusals = len(trace.refusals)
    outcome = run_towards(trace, target, run)
    is_accepted = outcome is None or outcome.kind in target.kinds
    if is_accepted and not trace.refusals[refusals:]:
        outcome = trace.attempt(then, outcome)
    waiting = exits_for(trace, target)
    while waiting:
        exit = waiting.pop()
        # A ``finally`` puts a setting back for the other items, and then for these.
        is_finally = "end" in target.kinds and "return" in target.kinds
        if not is_finally and trace.has_changed_outside(exit.outer_state):
            trace.refuse_change_outside(user_source())
        is_over = type(outcome) is Jump and _could_end_path(trace, outcome)
        route.exits.remove(exit)
        route.implied = implied
        if is_over:  # The items of this exit are the only ones left.
            outcome = trace.attempt(then, trace.resume(exit))
        else:
            outcome = trace.attempt(_join, trace, exit, outcome, then)
        if trace.knows(exit.flag):  # The paths have parted, and this is the exit's.
            route.exits[:] = [each for each in route.exits if each not in waiting]
            break
    if len(route.exits) == target.start.exits:
        trace.undoable_since = undoable
    return deliver(outcome)


def _could_end_path(trace: BranchingTrace, jump: Jump) -> bool:
    try:
        trace.end_path(jump)
    except UnmergeableError:
        return False
    return True


def _join(trace: BranchingTrace, exit: Exit, outcome: Any, then: Continuation) -> Any:
    target = exit.target

    def either() -> Any:
        return then(trace.resume(exit)) if trace.decide(exit.flag) else deliver(outcome)

    if type(outcome) is Jump:
        return either()
    older = [*target.blocks, *(target.older.objects() if target.older else ())]
    everything = trace.reach(*older, outcome, *exit.objects.objects())
    everything.variables.update(exit.objects.variables)
    before = trace.reach(*older)
    return trace.merged(target.join, either, everything, older=before, flag=exit.flag)
