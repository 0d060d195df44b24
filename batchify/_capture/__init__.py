"""Runs the user's Python on traced values, in a sandbox, along each of its paths."""

import batchify._linalg
import batchify._numpy_api  # noqa: F401 - both fill the registry.
from batchify._capture.entry import Parameter, Traced, trace_function, trace_inline

__all__ = ["Parameter", "Traced", "trace_function", "trace_inline"]
