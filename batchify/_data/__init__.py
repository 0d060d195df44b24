"""`Batched`: many like items, stored as one stacked array per field."""

from batchify._data.batched import Batched, assemble
from batchify._data.item_type import ItemType, LeafType

__all__ = ["Batched", "ItemType", "LeafType", "assemble"]
