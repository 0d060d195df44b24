"""Lets IPython's ``%autoreload`` reach the function inside a wrapper.

It updates the plain functions of a module in place, so that a name imported earlier
runs the new code. It cannot see one that only a `batched` wrapper holds.
"""

import sys
import types
import weakref
from typing import Any

# Each wrapped function, with what identified that run of its module.
_wrapped: "weakref.WeakKeyDictionary[types.FunctionType, Any]" = (
    weakref.WeakKeyDictionary()
)


def follow_reloads(f: object) -> None:
    """Note `f`, and update its versions from before its module was loaded again."""
    if not isinstance(f, types.FunctionType) or "<" in f.__qualname__:
        return
    spec = _wrapped.setdefault(f, f.__globals__.get("__spec__"))
    if autoreload := sys.modules.get("IPython.extensions.autoreload"):
        for old, old_spec in _wrapped.copy().items():
            same = (
                old.__globals__ is f.__globals__ and old.__qualname__ == f.__qualname__
            )
            if same and old_spec is not spec is f.__globals__.get("__spec__"):
                autoreload.update_function(old, f)
