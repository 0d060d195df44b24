"""What rewritten code calls in the place of Python's own control flow.

On anything but a traced value, each hook does what Python would have done. That also
holds after tracing, for a function that the traced one left in a cache.
"""

import builtins
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._control.branches import BranchingTrace, deliver
from batchify._control.identity import is_same
from batchify._control.jumps import arrive
from batchify._control.reading import is_none, read
from batchify._control.rolling.folds import Comprehension, collect, fold
from batchify._control.rolling.iterables import iterable
from batchify._control.rolling.statement import for_loop, while_loop
from batchify._control.rolling.tables import indexed, updated
from batchify._control.route import EVERY_JUMP, Jump, Landing
from batchify._control.syntax import Site
from batchify._control.truth import (
    Block,
    Truth,
    as_bool,
    branch,
    branching_trace,
    choose,
    merged,
    negated,
    truth,
)
from batchify._control.variables import UNSET, forget
from batchify._sandbox.snapshot import Snapshot

# The hooks that other files define.
__all__ = [
    "UNSET",
    "Comprehension",
    "Jump",
    "as_bool",
    "branch",
    "choose",
    "collect",
    "fold",
    "for_loop",
    "indexed",
    "is_none",
    "is_same",
    "iterable",
    "merged",
    "negated",
    "read",
    "truth",
    "updated",
    "while_loop",
]

AssertionError = builtins.AssertionError  # The user's code may hide that name.
Lazy = Callable[[], Any]


# ``and`` and ``or``, which give one of their operands.


def and_(site: Site, first: Any, second: Lazy) -> Any:
    return choose(site, truth(first), second, lambda: first)


def or_(site: Site, first: Any, second: Lazy) -> Any:
    return choose(site, truth(first), lambda: first, second)


# In a test only the truth counts. That always merges, which the operands need not.


def truth_of_and(site: Site, first: Truth, rest: Lazy) -> Truth:
    return truth(choose(site, first, lambda: _as_numpy(rest()), lambda: np.False_))


def truth_of_or(site: Site, first: Truth, rest: Lazy) -> Truth:
    return truth(choose(site, first, lambda: np.True_, lambda: _as_numpy(rest())))


def merged_truth(site: Site, test: Lazy) -> Truth:
    return truth(merged(site, lambda: _as_numpy(test())))


def _as_numpy(flag: Truth) -> Any:
    """So that a merge does not see two kinds of bool."""
    return np.bool_(flag) if isinstance(flag, bool) else flag


# Statements.


def function(site: Site, body: Block) -> Any:
    """Runs the body of a function, and merges what its ``return`` statements give."""
    if not (trace := branching_trace()):
        return comprehension(site, body)
    # Only the calls of it that have since branched on a value count as levels.
    running = {x.start.forks for x in trace.route.landings if x.site is site}
    trace.limit_recursion(site, len(running - {trace.position().forks}))
    snapshot = trace.snapshot_of(body)
    run = functools.partial(comprehension, site, body, snapshot)
    return trace.merged(site, run, snapshot, body.__name__)


def comprehension(site: Site, body: Block, older: Snapshot | None = None) -> Any:
    """The same, but decisions that do not merge inside pass to the code around it."""

    def result(jump: Jump | None) -> Any:
        forget([body], site.dead["return"])
        return jump and jump.value

    if not (trace := branching_trace()):
        return result(body())
    return arrive(trace, Landing(site, ("return",), [body], older), body, result)


def merged_statement(site: Site, block: Block) -> Any:
    """Runs a ``with`` or a ``match``, inside which Python itself may branch."""
    if not (trace := branching_trace()):
        return block()
    return trace.merged(
        site, lambda: block() or _reached_end(site, block), trace.snapshot_of(block)
    )


def _reached_end(
    site: Site, *blocks: Block | None, point: str = "after"
) -> Jump | None:
    forget(blocks, site.dead[point])
    return None


def with_body(body: Block) -> Any:
    """Runs the inside of a ``with``. Items that jump out must pass its ``__exit__``."""
    trace = branching_trace()
    if not trace or not trace.sandbox.may_suppress:
        return body()
    landing = Landing(Site(), EVERY_JUMP, [body], is_barrier=True)
    return arrive(trace, landing, body, lambda jump: jump)


def try_statement(
    site: Site,
    body: Block,
    handlers: Callable[[BaseException], Jump | None] | None,
    otherwise: Block | None,
    final: Block | None,
    final_jumps: bool,
) -> Any:
    """`final_jumps` says whether the ``finally`` block can swallow an exception."""
    blocks: list[Any] = [body, handlers, otherwise, final]
    trace = branching_trace()

    def handle(jump: Jump | None) -> Jump | None:
        assert handlers is not None
        outcome = handlers(jump.value) if jump else otherwise and otherwise()
        return outcome or _reached_end(site, *blocks, point="handled")

    def handled() -> Any:
        if handlers is None:
            return body()
        return _arrive(trace, Landing(site, ("raise",), blocks), body, handle)

    def finish(jump: Jump | None) -> Jump | None:
        assert final is not None
        return final() or jump or _reached_end(site, *blocks)

    if final is None:
        return handled()
    # An item that is sure to fail skips the block, unless that could add into a target.
    waits = not trace or final_jumps or trace.lessons.targets or trace.may_be_caught()
    kinds = [kind for kind in EVERY_JUMP if waits or kind != "raise"]
    return _arrive(
        trace, Landing(site, kinds, blocks, is_finally=True), handled, finish
    )


def _arrive(
    trace: BranchingTrace | None, landing: Landing, run: Lazy, then: Callable[..., Any]
) -> Any:
    """As `arrive`, also after tracing."""
    if trace:
        return arrive(trace, landing, run, then)
    try:
        jump = run()
    except BaseException as error:
        jump = Jump("raise", error)
    return deliver(then(jump) if not jump or jump.kind in landing.kinds else jump)


def raising(error: Any) -> Any:
    """Notes that the user's own ``raise`` made this error, whatever its text."""
    if trace := branching_trace():
        trace.raised[id(error)] = error
    return error


def text(site: Site, make: Lazy) -> Any:
    """Makes the message of an error, or runs a ``print``."""
    return trace.make_text(site, make) if (trace := branching_trace()) else make()
