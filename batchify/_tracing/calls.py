"""The way in for each operator and NumPy function that meets a traced value."""

from collections.abc import Callable
from contextvars import ContextVar
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from batchify._ir import as_in_the_loop, is_single
from batchify._tracing.registry import Function, lookup
from batchify._tracing.subarray import Subarray, first_subarray

_PLAIN = (
    *(int, float, complex, str, range, type, NoneType, EllipsisType),
    *(np.ndarray, np.generic, np.dtype),
)

Watcher = Callable[[Function, Function, Any, dict[str, Any]], Any]

WATCHER: ContextVar[Watcher | None] = ContextVar("batchify_watcher", default=None)
"""Takes over `dispatch` while the function asks to hear of floating-point signals."""


def dispatch(
    run: Function, function: Function, args: Any, kwargs: dict[str, Any]
) -> Any:
    """``run(function, *args, **kwargs)``, where `run` takes only plain arrays."""
    if first_subarray((*args, *kwargs.values())) is not None:
        return lookup(Subarray)(run, function, args, kwargs)  # type: ignore[misc]
    if is_single() and _are_constants((*args, *kwargs.values())):
        with as_in_the_loop():
            return dispatch(run, function, args, kwargs)
    if watcher := WATCHER.get():
        return watcher(run, function, args, kwargs)
    return run(function, *args, **kwargs)


def _are_constants(obj: Any) -> bool:
    """A function or an iterator is not, since it may give traced values."""
    if isinstance(obj, list | tuple):
        return all(map(_are_constants, obj))
    if isinstance(obj, slice):
        return _are_constants((obj.start, obj.stop, obj.step))
    if view := getattr(obj, "_view", None):
        return bool(view.is_concrete)
    return isinstance(obj, _PLAIN)
