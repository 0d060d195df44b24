"""Takes nested structs apart into leaves, and puts them together again."""

from batchify._structs.kinds import (
    StructKind,
    keys_of,
    plain_struct_kind,
    register_foreign,
    register_struct,
    struct_kind,
)
from batchify._structs.records import RECORD_KIND, Record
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
    "RECORD_KIND",
    "Record",
    "StructKind",
    "StructureError",
    "TreeDef",
    "flatten",
    "is_immutable",
    "join_path",
    "keys_of",
    "plain_struct_kind",
    "register_foreign",
    "register_struct",
    "static_key",
    "struct_kind",
]
