"""vmap for plain NumPy functions over structs of small matrices."""

import sys as _sys

from batchify import torch as torch  # Not in __all__, where it would hide PyTorch.
from batchify._api import BatchError, Plan, batched, vmap
from batchify._api.derivatives import (
    custom_jvp,
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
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
    "custom_jvp",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "register_struct",
    "scan",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# A stored function that uses `scan` or `while_loop` names the module that defined them
# in its release. Those names must stay importable, or it would no longer open.
for _former in ("_capture", "_capture.loops", "_loops", "_loops.plain"):
    _sys.modules[f"{__name__}.{_former}"] = _sys.modules[__name__]
