"""Lets IPython's ``%autoreload`` reach the function inside a wrapper.

It updates the plain functions of a module in place, so that a name imported earlier
runs the new code. It cannot see one that only a `batched` wrapper holds.
"""

import sys
import types
import weakref
from typing import Any

# Each wrapped function, with its module's ``__spec__`` at that time. Each load of a
# module makes a new spec, so the spec tells the loads apart.
_wrapped: "weakref.WeakKeyDictionary[types.FunctionType, Any]" = (
    weakref.WeakKeyDictionary()
)


def follow_reloads(f: object) -> None:
    """Note `f`, and update its versions from before its module was loaded again."""
    if not isinstance(f, types.FunctionType) or "<" in f.__qualname__:
        return
    current_load = f.__globals__.get("__spec__")
    is_up_to_date = _wrapped.setdefault(f, current_load) is current_load
    autoreload = sys.modules.get("IPython.extensions.autoreload")
    if autoreload is None or not is_up_to_date:
        return
    for other, its_load in _wrapped.copy().items():
        is_same_function = (
            other.__globals__ is f.__globals__ and other.__qualname__ == f.__qualname__
        )
        if is_same_function and its_load is not current_load:
            autoreload.update_function(other, f)
