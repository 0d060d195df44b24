"""The way in for each operator and NumPy function that meets a traced value."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from batchify._tracing.registry import Function, lookup
from batchify._tracing.subarray import Subarray, first_subarray

Watcher = Callable[[Function, Function, Any, dict[str, Any]], Any]

WATCHER: ContextVar[Watcher | None] = ContextVar("batchify_watcher", default=None)
"""Takes over `dispatch` while the function asks to hear of floating-point signals."""


def dispatch(
    run: Function, function: Function, args: Any, kwargs: dict[str, Any]
) -> Any:
    """``run(function, *args, **kwargs)``, where `run` takes only plain arrays."""
    if first_subarray((*args, *kwargs.values())) is not None:
        return lookup(Subarray)(run, function, args, kwargs)  # type: ignore[misc]
    if watcher := WATCHER.get():
        return watcher(run, function, args, kwargs)
    return run(function, *args, **kwargs)
