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
from batchify._control.rolling import folds
from batchify._control.rolling.folds import Comprehension, fold
from batchify._control.rolling.iterables import describe_call
from batchify._control.rolling.statement import for_loop, while_loop
from batchify._control.rolling.tables import element_at, indexed, updated
from batchify._control.route import EVERY_JUMP, Jump, Target
from batchify._control.syntax import Site
from batchify._control.truth import (
    Block,
    Truth,
    as_bool,
    branch,
    choose,
    fails,
    following,
    merged,
    truth,
)
from batchify._control.variables import UNSET, forget
from batchify._library.numpy.selection import LONGEST_BRANCHED, Selection, whole_of
from batchify._sandbox.snapshot import Snapshot

# The hooks that other files define.
__all__ = [
    "UNSET",
    "Comprehension",
    "Jump",
    "as_bool",
    "branch",
    "choose",
    "fails",
    "fold",
    "for_loop",
    "indexed",
    "is_none",
    "is_same",
    "merged",
    "read",
    "truth",
    "updated",
    "while_loop",
]

AssertionError = builtins.AssertionError
iterable = functools.partial(describe_call, element_at)
Lazy = Callable[[], Any]


def collect(comprehension: Comprehension) -> Any:
    """A list from a short selection is made for each count, so that all is readable."""
    values = comprehension.iterable
    if isinstance(values, Selection) and len(whole_of(values)) <= LONGEST_BRANCHED:
        comprehension = comprehension._replace(iterable=list(values))
    return folds.collect(comprehension)


# Truth values.


def all_hold(site: Site, first: Truth, rest: Lazy) -> Truth:
    return truth(choose(site, first, lambda: _as_numpy(rest()), lambda: np.False_))


def any_holds(site: Site, first: Truth, rest: Lazy) -> Truth:
    return truth(choose(site, first, lambda: np.True_, lambda: _as_numpy(rest())))


def holds(site: Site, test: Lazy) -> Truth:
    return truth(merged(site, lambda: _as_numpy(test())))


def _as_numpy(flag: Truth) -> Any:
    return np.bool_(flag) if isinstance(flag, bool) else flag


def both(site: Site, first: Any, second: Lazy) -> Any:
    return choose(site, truth(first), second, lambda: first)


def either(site: Site, first: Any, second: Lazy) -> Any:
    return choose(site, truth(first), lambda: first, second)


# Statements.


def function(site: Site, body: Block) -> Any:
    """Runs the body of a function, and merges what its ``return`` statements give."""
    if not (trace := following()):
        return comprehension(site, body)
    running = {x.start[:2] for x in trace.route.targets if x.site is site}
    trace.limit_recursion(site, len(running - {trace.position()[:2]}))
    snapshot = trace.reach(body)
    run = functools.partial(comprehension, site, body, snapshot)
    return trace.merged(site, run, snapshot, body.__name__)


def comprehension(site: Site, body: Block, older: Snapshot | None = None) -> Any:
    """The same for a body whose other paths are those of the code around it."""

    def result(jump: Jump | None) -> Any:
        forget([body], site.dead["return"])
        return jump and jump.value

    if not (trace := following()):
        return result(body())
    return arrive(trace, Target(site, ("return",), [body], older), body, result)


def statement(site: Site, block: Block) -> Any:
    """Runs a ``with`` or a ``match``, inside which Python itself may branch."""
    if not (trace := following()):
        return block()
    return trace.merged(
        site, lambda: block() or _reached_end(site, block), trace.reach(block)
    )


def _reached_end(
    site: Site, *blocks: Block | None, point: str = "after"
) -> Jump | None:
    forget(blocks, site.dead[point])
    return None


def managed(body: Block) -> Any:
    """Runs the inside of a ``with``. Items that jump out must pass its ``__exit__``."""
    trace = following()
    if not trace or not trace.sandbox.may_suppress:
        return body()
    target = Target(Site({}), EVERY_JUMP, [body], is_barrier=True)
    return arrive(trace, target, body, lambda jump: jump)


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
    trace = following()

    def handle(jump: Jump | None) -> Jump | None:
        assert handlers is not None
        outcome = handlers(jump.value) if jump else otherwise and otherwise()
        return outcome or _reached_end(site, *blocks, point="handled")

    def handled() -> Any:
        if handlers is None:
            return body()
        return _arrive(trace, Target(site, ("raise",), blocks), body, handle)

    def finish(jump: Jump | None) -> Jump | None:
        assert final is not None
        return final() or jump or _reached_end(site, *blocks)

    if final is None:
        return handled()
    # An item that is going to fail need not wait for a `finally` that leaves no trace.
    waits = not trace or final_jumps or trace.lessons.targets or trace.may_be_caught()
    kinds = [kind for kind in EVERY_JUMP if waits or kind != "raise"]
    return _arrive(trace, Target(site, kinds, blocks), handled, finish)


def _arrive(
    trace: BranchingTrace | None, target: Target, run: Lazy, then: Callable[..., Any]
) -> Any:
    if trace:
        return arrive(trace, target, run, then)
    try:
        jump = run()
    except BaseException as error:
        jump = Jump("raise", error)
    return deliver(then(jump) if not jump or jump.kind in target.kinds else jump)


def raising(error: Any) -> Any:
    """Notes that the user's own ``raise`` made this error, whatever its text."""
    if trace := following():
        trace.raised[id(error)] = error
    return error


def text(make: Lazy) -> Any:
    """Makes the message of an error or a ``print``, with placeholders if need be."""
    return trace.in_words(make) if (trace := following()) else make()
