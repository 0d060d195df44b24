"""Brings the items that have jumped ahead back together with the others.

At a landing, each exit that waits for it is a two-way branch on its flag: one side puts
the exit's state back, and the other keeps the present one. That is merged as any is.
"""

import sys
from collections.abc import Callable
from typing import Any

from batchify._control.branches import BranchingTrace, deliver
from batchify._control.numbers import UnmergeableError
from batchify._control.route import Exit, Jump, Landing
from batchify._tracing import user_source

Continuation = Callable[[Jump | None], Any]


def run_towards(trace: BranchingTrace, landing: Landing, run: Callable[[], Any]) -> Any:
    """The outcome of `run`, during which exits can be made for `landing`."""
    landing.start, landing.frame = trace.position(), sys._getframe()
    trace.route.landings.append(landing)
    try:
        return trace.outcome_of(run)
    finally:
        trace.route.landings.pop()


def exits_for(trace: BranchingTrace, landing: Landing) -> list[Exit]:
    return [x for x in trace.route.exits[landing.start.exits :] if x.landing is landing]


def arrive(
    trace: BranchingTrace, landing: Landing, run: Callable[[], Any], then: Continuation
) -> Any:
    """Run a block, and give what `then` makes of each way in which items leave it.

    `then` gets a jump that `landing` accepts, or None for the end of the block. It
    gives a value to be merged with those of the other ways, or a jump that goes on.
    """
    route, implied, undoable = trace.route, trace.route.implied, trace.undoable_since
    refusals = len(trace.refusals)
    outcome = run_towards(trace, landing, run)
    is_accepted = outcome is None or outcome.kind in landing.kinds
    if is_accepted and not trace.refusals[refusals:]:
        outcome = trace.outcome_of(then, outcome)
    waiting = exits_for(trace, landing)
    while waiting:
        exit = waiting.pop()
        # A ``finally`` puts a setting back for the other items, and then for these.
        if not landing.is_finally and trace.has_changed_outside(exit.outer_state):
            trace.refuse_change_outside(user_source())
        is_over = type(outcome) is Jump and _could_end_path(trace, outcome)
        route.exits.remove(exit)
        route.implied = implied
        if is_over:  # The items of this exit are the only ones left.
            outcome = trace.outcome_of(then, trace.resume(exit))
        else:
            outcome = trace.outcome_of(_join, trace, exit, outcome, then)
        if trace.knows(exit.flag):  # The paths have parted, and this is the exit's.
            route.exits[:] = [each for each in route.exits if each not in waiting]
            break
    if len(route.exits) == landing.start.exits:
        trace.undoable_since = undoable
    return deliver(outcome)


def _could_end_path(trace: BranchingTrace, jump: Jump) -> bool:
    try:
        trace.end_path(jump)
    except UnmergeableError:
        return False
    return True


def _join(trace: BranchingTrace, exit: Exit, outcome: Any, then: Continuation) -> Any:
    """Merge the items of `exit` with those here, which have had `outcome`."""
    landing = exit.landing

    def either() -> Any:
        return then(trace.resume(exit)) if trace.decide(exit.flag) else deliver(outcome)

    if type(outcome) is Jump:
        return either()
    older = [*landing.blocks, *(landing.older.objects() if landing.older else ())]
    everything = trace.snapshot_of(*older, outcome, *exit.objects.objects())
    everything.variables.update(exit.objects.variables)
    before = trace.snapshot_of(*older)
    return trace.merged(landing.join, either, everything, older=before, flag=exit.flag)
