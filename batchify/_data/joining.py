"""Concatenates batches."""

from collections.abc import Sequence

from batchify._data.casting import concatenate
from batchify._data.item_type import ItemType, LeafType, merged_kind
from batchify._data.ragged import Ragged
from batchify._data.storage import Storage, common_dtype, first_unlike
from batchify._ir import INT64
from batchify._structs import StructureError


def join(parts: Sequence[Storage]) -> Storage:
    """The batches one after another along the first axis, in new arrays."""
    first = parts[0]
    orders = [_joining_order(first, part, i) for i, part in enumerate(parts)]
    leaves, types = [], []
    for position, path in enumerate(first.item_type.tree.paths):
        twins = [(p, order[position]) for p, order in zip(parts, orders, strict=True)]
        arrays = [part.leaves[twin] for part, twin in twins]
        shapes, _, kinds = zip(
            *(p.item_type.types[twin] for p, twin in twins), strict=True
        )
        lengths = []
        if "ragged" in kinds and all(
            shapes[i] or k == "ragged" for i, k in enumerate(kinds)
        ):
            ragged = [
                x if isinstance(x, Ragged) else Ragged.from_stack(x, len(first.shape))
                for x in arrays
            ]
            arrays, lengths = [x.rows() for x in ragged], [x.lengths for x in ragged]
            shapes, kinds = tuple(x.shape[1:] for x in arrays), ("ragged",)
        elif "ragged" in kinds:
            shapes = tuple(tuple(p.item_type.types[twin].sizes) for p, twin in twins)

        def place(i: int, path: str = path) -> str:
            return f"batch {i}, {path}" if path else f"batch {i}"

        if len(set(shapes)) > 1:
            i = first_unlike(shapes)
            raise ValueError(
                f"{place(i)}: item shape {shapes[i]}, but batch 0 has {shapes[0]}"
            )
        dtype = common_dtype(arrays, place)
        leaf = concatenate(arrays, dtype, first.device)
        if lengths:
            leaf = Ragged.from_lengths(leaf, concatenate(lengths, INT64, first.device))
        leaves.append(leaf)
        types.append(LeafType(shapes[0], dtype, merged_kind(kinds)))
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    return Storage(
        ItemType(first.item_type.tree, types), tuple(leaves), shape, first.device
    )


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
