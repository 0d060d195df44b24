"""Runs the user's Python on traced values: the one place that knows how.

`sandbox` makes a private, guarded copy of the function and of all that it reaches,
`branches` follows its ``if`` statements, and `entry` puts the two together.
"""

import batchify._linalg
import batchify._numpy_api  # noqa: F401 - both fill the registry.
from batchify._capture.entry import Parameter, Traced, trace_function, trace_inline
from batchify._capture.generator import Stream, draw_key
from batchify._capture.loops import scan, while_loop

__all__ = [
    "Parameter",
    "Stream",
    "Traced",
    "draw_key",
    "scan",
    "trace_function",
    "trace_inline",
    "while_loop",
]
