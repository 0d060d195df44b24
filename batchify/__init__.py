"""vmap for plain NumPy functions over structs of small matrices."""

import sys as _sys

from batchify._api import BatchError, Plan, batched, vmap
from batchify._config import config
from batchify._control.loops import scan, while_loop
from batchify._data import Batched
from batchify._errors import TraceError
from batchify._structs import register_struct
from batchify._tracing import BatchedMatrix

__all__ = [
    "BatchError",
    "Batched",
    "BatchedMatrix",
    "Plan",
    "TraceError",
    "batched",
    "config",
    "register_struct",
    "scan",
    "vmap",
    "while_loop",
]

# A stored function that uses `scan` or `while_loop` names the module that defined them
# in its release. Those names must stay importable, or it would no longer open.
for _former in ("_capture", "_capture.loops", "_loops", "_loops.plain"):
    _sys.modules[f"{__name__}.{_former}"] = _sys.modules[__name__]
