"""`Batched`: many like items, stored as one stacked array per field."""

from batchify._batch.batched import Batched, assemble
from batchify._batch.layout import Layout, LeafKind, LeafType

__all__ = ["Batched", "Layout", "LeafKind", "LeafType", "assemble"]
