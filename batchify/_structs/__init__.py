"""Takes nested structs apart into leaves, and puts them together again."""

from batchify._structs.kinds import (
    Kind,
    keys_of,
    kind_of,
    plain_kind_of,
    register_struct,
)
from batchify._structs.statics import is_immutable, static_key
from batchify._structs.tree import (
    LEAF,
    MAX_DEPTH,
    StructureError,
    TreeDef,
    flatten,
    join_path,
)

__all__ = [
    "LEAF",
    "MAX_DEPTH",
    "Kind",
    "StructureError",
    "TreeDef",
    "flatten",
    "is_immutable",
    "join_path",
    "keys_of",
    "kind_of",
    "plain_kind_of",
    "register_struct",
    "static_key",
]
