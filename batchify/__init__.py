"""vmap for plain NumPy functions over structs of small matrices."""

from batchify._batch import Batched
from batchify._config import config
from batchify._errors import TraceError
from batchify._structs import register_struct

__all__ = ["Batched", "TraceError", "config", "register_struct"]
