"""Concatenates batches."""

from collections.abc import Sequence
from typing import Any

from batchify._data.casting import concatenate
from batchify._data.item_type import ItemType, LeafType, merged_kind
from batchify._data.ragged import Ragged
from batchify._data.storage import Storage, common_dtype, first_unlike
from batchify._devices import Array
from batchify._ir import INT64
from batchify._structs import StructureError


def join(parts: Sequence[Storage]) -> Storage:
    """The batches one after another along the first axis, in new arrays."""
    first = parts[0]
    orders = [_joining_order(first, part, i) for i, part in enumerate(parts)]
    leaves, types = [], []
    for position, path in enumerate(first.item_type.tree.paths):
        # Dicts may have their keys in another order in each batch.
        pairs = [(p, order[position]) for p, order in zip(parts, orders, strict=True)]
        arrays = [part.leaves[i] for part, i in pairs]
        given = [part.item_type.types[i] for part, i in pairs]
        leaf, type = _join_field(arrays, given, path, first)
        leaves.append(leaf)
        types.append(type)
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    return Storage(
        ItemType(first.item_type.tree, types), tuple(leaves), shape, first.device
    )


def _join_field(
    arrays: list[Array], types: list[LeafType], path: str, first: Storage
) -> tuple[Array, LeafType]:
    """A field that is ragged in any batch is ragged in the result."""

    def place(i: int) -> str:
        return f"batch {i}, {path}" if path else f"batch {i}"

    def require_one(shapes: Sequence[Any]) -> None:
        if len(set(shapes)) > 1:
            i = first_unlike(shapes)
            raise ValueError(
                f"{place(i)}: item shape {shapes[i]}, but batch 0 has {shapes[0]}"
            )

    if not any(type.kind == "ragged" for type in types):
        require_one([type.shape for type in types])
        dtype, kind = common_dtype(arrays, place), merged_kind(t.kind for t in types)
        stack = concatenate(arrays, dtype, first.device)
        return stack, LeafType(types[0].shape, dtype, kind)
    if any(type.kind != "ragged" and not type.shape for type in types):
        require_one([tuple(type.sizes) for type in types])  # A number has no rows.
    ragged = [
        x if isinstance(x, Ragged) else Ragged.from_stack(x, len(first.shape))
        for x in arrays
    ]
    rows = [x.rows() for x in ragged]
    require_one([x.shape[1:] for x in rows])
    dtype = common_dtype(rows, place)
    lengths = concatenate([x.lengths for x in ragged], INT64, first.device)
    joined = Ragged.from_lengths(concatenate(rows, dtype, first.device), lengths)
    return joined, LeafType(rows[0].shape[1:], dtype, "ragged")


def _joining_order(first: Storage, part: Storage, number: int) -> list[int]:
    if part.device != first.device:
        raise ValueError(
            f"batch {number}: on {part.device}, but batch 0 is on {first.device}. "
            f'Move it with .to("{first.device}").'
        )
    if part.shape[1:] != first.shape[1:]:
        raise ValueError(
            f"batch {number}: batch shape {part.shape}, but batch 0 has {first.shape}. "
            "They may differ in the first axis only."
        )
    try:
        return first.item_type.tree.match(part.item_type.tree)
    except StructureError as error:
        place = f"batch {number}, {error.path}".removesuffix(", ")
        raise ValueError(
            f"{place}: {error.found}, but batch 0 has {error.expected}"
        ) from None
