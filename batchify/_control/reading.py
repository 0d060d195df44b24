"""Reads a variable of a rewritten function, which may hold something `Special`."""

from typing import Any

from batchify._control.truth import Truth, branching_trace, truth
from batchify._control.variables import DEAD, SPECIAL, UNSET, Choice, Lost
from batchify._tracing import fail_if, wrap

_UNBOUND = "cannot access local variable {!r} where it is not associated with a value"


def read(value: Any, name: str) -> Any:
    if type(value) not in SPECIAL:
        return value
    if type(value) is Choice and (trace := branching_trace()):
        options = [x for x in value.options if trace.knows(x[0]) is not False]
        for flag, option in options:
            if option is UNSET and len(options) > 1:
                fail_if(flag, UnboundLocalError, _UNBOUND.format(name))
        assigned = [x for x in options if x[1] is not UNSET]
        value = trace.option_of(Choice(tuple(assigned))) if assigned else UNSET
    if type(value) is Lost:
        value.give_up()
    assert value is not DEAD
    if value is UNSET:
        raise UnboundLocalError(_UNBOUND.format(name))
    return value


def is_none(value: Any, name: str) -> Truth:
    """``value is None`` for a variable, without parting the paths of a `Choice`."""
    if type(value) is not Choice or any(type(x) in SPECIAL for x in value.contents()):
        return read(value, name) is None
    return next((truth(wrap(flag)) for flag, x in value.options if x is None), False)
