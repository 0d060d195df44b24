"""What users call: `batched` and `vmap`, from their arguments to their results."""

from batchify._api.function import batched
from batchify._api.mapping import vmap
from batchify._api.plan import Plan
from batchify._runtime.failures import BatchError

__all__ = ["BatchError", "Plan", "batched", "vmap"]
