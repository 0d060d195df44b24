"""The hook for ``a is b``.

A merge or a rolled loop makes a new object in the place of those that Python would
pass on. If ``is`` is asked about such a substitute, its site is traced the exact way.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from batchify._control.aliases import Aliases
from batchify._control.branches import BranchingTrace
from batchify._control.numbers import is_number
from batchify._control.truth import Truth, branching_trace, truth
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.stand_ins import real_of
from batchify._tracing import (
    BatchedMatrix,
    Refusal,
    buffer_of,
    loop_type,
    refuse,
    value_of,
)

_OF_A_SUBSTITUTE = Refusal(
    "`is` is asked about an object that a branch, a loop or an index has chosen",
    "Compare an index or a flag instead.",
)


def is_same(a: Any, b: Any) -> Truth:
    if a is b or a is None or b is None or not (trace := branching_trace()):
        return a is b
    traced = [x for x in (a, b) if isinstance(x, BatchedMatrix) and not x._is_ragged]
    for x in traced:
        if x.dtype == bool:
            trace.after_operator([x], None)
    classes = {
        loop_type(x) if isinstance(x, BatchedMatrix) else type(x) for x in (a, b)
    }
    if bool in classes or np.bool_ in classes:  # Each class has only two instances.
        return len(classes) == 1 and truth(np.equal(a, b))
    if classes == {int} and len(traced) == 1:
        trace.prefer_known(value_of(traced[0]), "`is` is applied to a number")
    if is_number(a) and is_number(b):
        _blame_for_numbers(trace, a, b)
    if type(a) is not type(b) or not (traced or is_copyable(type(a))):
        return real_of(a) is real_of(b)
    if not is_number(a) and (sites := _makers_of(trace.aliases, a, b)):
        trace.blame(sites, _OF_A_SUBSTITUTE)
        refuse(*_OF_A_SUBSTITUTE)
    for x, other in ((a, b), (b, a)):
        if trace.sandbox.is_from_outside(x) and id(other) in trace.arguments:
            trace.sandbox.compared.append(x)
    return False


def _blame_for_numbers(trace: BranchingTrace, a: Any, b: Any) -> None:
    """Not worth a refusal, since ``a is b`` on numbers is mostly a shortcut for ==."""
    may_not_end = trace.loops.keys() - trace.counted
    sites = trace.aliases.makers_of_immutables(a, b) - may_not_end - {None}
    trace.blame(sites, _OF_A_SUBSTITUTE)


def _makers_of(aliases: Aliases, a: Any, b: Any) -> set[Hashable]:
    """The sites that may have made one of these in the place of the other."""
    if not isinstance(a, BatchedMatrix):
        return aliases.makers_of({id(a), id(b)}) | aliases.makers_of_immutables(a, b)
    first, second = buffer_of(a), buffer_of(b)
    return aliases.makers_of_link(first, second) if first and second else set()
