"""`Batched`: many like items, stored as one stacked array per field."""

from batchify._batch.batched import Batched, assemble
from batchify._batch.layout import Layout, LeafType

__all__ = ["Batched", "Layout", "LeafType", "assemble"]
