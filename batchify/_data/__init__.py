"""`Batched`: many like items, stored as one stacked array per field."""

from batchify._data.batched import Batched, assemble
from batchify._data.layout import Layout, LeafType

__all__ = ["Batched", "Layout", "LeafType", "assemble"]
