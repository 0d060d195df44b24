"""vmap for plain NumPy functions over structs of small matrices."""

from batchify._batch import Batched
from batchify._config import config
from batchify._errors import TraceError
from batchify._front import BatchError, Plan, batched, vmap
from batchify._loops import scan, while_loop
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
