"""What users call: `batched` and `vmap`, from their arguments to their results."""

from batchify._front.failures import BatchError
from batchify._front.function import batched
from batchify._front.mapping import vmap
from batchify._front.plan import Plan

__all__ = ["BatchError", "Plan", "batched", "vmap"]
