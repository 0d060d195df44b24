"""For functions whose result has a dtype or a shape that depends on the values.

``np.linalg.eig`` is real or complex as the eigenvalues are, but a batch has one dtype.
So our version serves only arguments that differ between items.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._ir import UncatchableFailure
from batchify._tracing import (
    Function,
    call_concretely,
    current_trace,
    implements,
    is_concrete,
    known_value,
    matrices_in,
    user_source,
    value_of,
)
from batchify._tracing.registry import imported


def implements_per_item(name: str) -> Callable[[Function], Function]:
    """Like `implements`, but if all arguments are shared, the real function answers."""

    def register(implementation: Function) -> Function:
        @functools.wraps(implementation)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _are_shared((*args, *kwargs.values()), name):
                return call_concretely(imported(name), *args, **kwargs)
            return implementation(*args, **kwargs)

        implements(name if name.startswith("scipy.") else imported(name))(call)
        return implementation

    return register


def _are_shared(arguments: tuple[Any, ...], name: str) -> bool:
    trace = current_trace()
    traced = [x for x in matrices_in(arguments) if not is_concrete(x)]
    values = list(map(value_of, traced))
    if any(value.batched and not trace.hides(value) for value in values):
        return False
    for value in values:
        trace.prefer_known(value, f"{name} is given the same arguments for all items")
    return all(known_value(x) is not None for x in traced)


def fail_if_unlike_others(condition: Any, message: str) -> None:
    """Fail the items whose result would have another shape or dtype."""
    failure = UncatchableFailure(ValueError, message, user_source())
    current_trace().check(value_of(np.any(condition)), failure)
