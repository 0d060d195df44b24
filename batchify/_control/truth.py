"""Tests and two-way branches, for the hooks that rewritten code calls."""

from collections.abc import Callable
from typing import Any

from batchify._control.branches import BranchingTrace
from batchify._control.route import Jump
from batchify._control.syntax import Site
from batchify._control.variables import forget
from batchify._ir import BOOL, Value
from batchify._sandbox.proxies import traced_length
from batchify._tracing import BatchedMatrix, active_trace, data, value_of, wrap

Block = Callable[[], Jump | None]
Truth = bool | BatchedMatrix
"""The outcome of a test. It is traced only if it differs between the items here."""


def branching_trace() -> BranchingTrace | None:
    """None once tracing is over, when each hook must do just what Python does."""
    trace = active_trace()
    return trace if isinstance(trace, BranchingTrace) else None


def truth(x: Any) -> Truth:
    """``bool(x)``, without the branch that this would be for a traced value."""
    if type(x) is bool:
        return x
    if not isinstance(x, BatchedMatrix) and (length := traced_length(x)) is not None:
        x = length
    is_number = isinstance(x, BatchedMatrix) and not x._is_ragged and x.size == 1
    if not is_number or not (trace := branching_trace()):
        return bool(x)
    flag = data.reshape(data.cast(x._read(), BOOL), ())
    settled = trace.settle(flag) if isinstance(flag, Value) else bool(flag)
    return settled if isinstance(settled, bool) else wrap(settled)


def negated(test: Truth) -> Truth:
    """``not test``."""
    if isinstance(test, bool):
        return not test
    node = value_of(test).made_by("invert")
    return wrap(node.inputs[0]) if node else ~test


def as_bool(test: Truth) -> Any:
    """The Python bool that ``not``, ``is`` and ``any`` give."""
    if isinstance(test, bool) or not (trace := branching_trace()):
        return test
    return trace.hand_over(wrap(value_of(test), "python"))


def merged(site: Site, run: Callable[[], Any]) -> Any:
    """``run()``, with any paths that it takes merged at its end."""
    trace = branching_trace()
    return trace.merged(site, run, trace.snapshot_of(run)) if trace else run()


def choose(
    site: Site, test: Truth, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    """``then() if test else otherwise()``."""
    if isinstance(test, bool):
        return then() if test else otherwise()
    return merged(site, lambda: then() if test else otherwise())


def branch(site: Site, test: Truth, then: Block, otherwise: Block | None) -> Any:
    """An ``if`` statement."""
    if isinstance(test, bool):
        return then() if test else otherwise and otherwise()

    def run() -> Jump | None:
        if jump := then() if test else otherwise and otherwise():
            return jump
        forget((then, otherwise), site.dead.get("after", ()))
        return None

    return merged(site, run)
