"""Follows the user's control flow: Python's own, and `scan` and `while_loop`."""

import batchify._library  # noqa: F401 - it fills the registry.
from batchify._control.entry import Parameter, Traced, trace_function, trace_inline

__all__ = ["Parameter", "Traced", "trace_function", "trace_inline"]
