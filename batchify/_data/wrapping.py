"""Makes a batch of arrays that are already stacked."""

from typing import Any

import numpy as np

from batchify._data.item_type import ItemType, LeafType
from batchify._data.ragged import from_offsets
from batchify._data.storage import Storage, common_device, first_unlike, require_numbers
from batchify._devices import Array, adopt
from batchify._ir import native
from batchify._structs import TreeDef, flatten, join_path
from batchify._tracing import LeafKind


def wrap_stacks(
    leaves: list[Any], tree: TreeDef, batch_ndim: int
) -> tuple[Storage, frozenset[int]]:
    """Stacked arrays as storage, with no copy, and which of them are immutable."""
    if not leaves:
        raise ValueError(f"Batched.from_arrays found no array in {tree.describe()}.")
    places = [path or "the array" for path in tree.paths]
    arrays = list(map(_as_stack, leaves, places))
    shape = arrays[0].shape[:batch_ndim]
    types = []
    for place, array in zip(places, arrays, strict=True):
        require_numbers(array, place)
        if array.ndim < batch_ndim:
            raise ValueError(
                f"{place}: shape {array.shape}, but batch_ndim is {batch_ndim}"
            )
        if array.shape[:batch_ndim] != shape:
            raise ValueError(
                f"{place}: batch shape {array.shape[:batch_ndim]}, but {places[0]} has "
                f"{shape}. {_HOW_TO_SHARE}"
            )
        item = array.shape[batch_ndim:]
        types.append(LeafType(item, native(array.dtype), "array" if item else "scalar"))
    device = common_device(
        list(zip(places, arrays, strict=True)), "Move them to one device first."
    )
    # On a GPU, DLPack and CuPy have no way to mark JAX's arrays as read-only.
    packages = [type(leaf).__module__.partition(".")[0] for leaf in leaves]
    immutable = [i for i, name in enumerate(packages) if name in ("jax", "jaxlib")]
    storage = Storage(ItemType(tree, types), tuple(arrays), shape, device)
    return storage, frozenset(immutable)


def wrap_rows(leaves: list[Any], tree: TreeDef, offsets: Any) -> Storage:
    """Flat rows as ragged storage. Where `offsets` has None, an array is a stack."""
    if not leaves:
        raise ValueError(f"Batched.from_offsets found no array in {tree.describe()}.")
    places = [path or "the data" for path in tree.paths]
    arrays = list(map(_as_rows, leaves, places))
    device = common_device(
        list(zip(places, arrays, strict=True)), "Move them to one device first."
    )
    types = []
    for i, given in enumerate(_offsets_of_each(tree, offsets)):
        array, name = arrays[i], join_path("offsets", tree.paths[i])
        require_numbers(array, places[i])
        kind: LeafKind = "array" if array.shape[1:] else "scalar"
        if given is not None:
            arrays[i], kind = from_offsets(array, given, name), "ragged"
        types.append(LeafType(array.shape[1:], native(array.dtype), kind))
    counts = [array.shape[:1] for array in arrays]
    if len(set(counts)) > 1:
        i = first_unlike(counts)
        raise ValueError(
            f"{places[i]}: batch shape {counts[i]}, but {places[0]} has {counts[0]}."
        )
    if not any(type.kind == "ragged" for type in types):
        raise ValueError("No offsets are given. For stacks use Batched.from_arrays.")
    return Storage(ItemType(tree, types), tuple(arrays), counts[0], device)


def _as_rows(value: Any, place: str) -> Array:
    array = adopt(value, place)
    if array is None:
        raise TypeError(
            f"{place}: a {type(value).__name__}, but Batched.from_offsets takes NumPy, "
            "CuPy, PyOpenCL or DLPack arrays. For a list of items use "
            "Batched.from_list(items, ragged=True)."
        )
    return array


def _offsets_of_each(tree: TreeDef, offsets: Any) -> list[Any]:
    """One vector serves all leaves. Otherwise `offsets` is a struct like the data."""

    def is_vector(x: Any) -> bool:
        listed = type(x) in (list, tuple) and all(map(np.isscalar, x))
        return x is None or listed or isinstance(x, range)

    found, given = flatten(offsets, is_leaf=is_vector)
    if given.is_leaf:
        return found * tree.size
    by_path = dict(zip(given.paths, found, strict=True))
    named = {path for path, vector in by_path.items() if vector is not None}
    if not named <= set(tree.paths) <= by_path.keys():
        raise ValueError(
            f"There are offsets for {', '.join(by_path)}, but the data has "
            f"{', '.join(tree.paths) or 'one array'}. Give one vector for all, or a "
            "struct like the data, with None for a field that is not ragged."
        )
    return [by_path[path] for path in tree.paths]


_HOW_TO_SHARE = (
    "To share a field between items, wrap only the others: "
    "Model(F=F, R=Batched.from_arrays(Rs))."
)


def _how_to_stack(value: Any) -> str:
    if hasattr(type(value), "to_pandas"):
        return "Pass its .to_pandas()."
    if hasattr(type(value), "__array__") and not np.isscalar(value):
        return "Pass np.asarray(x)."
    return f"For a list of items use Batched.from_list. {_HOW_TO_SHARE}"


def _as_stack(value: Any, place: str) -> Array:
    array = adopt(value, place)
    if array is None:
        raise TypeError(
            f"{place}: a {type(value).__name__}, but Batched.from_arrays takes stacked "
            f"arrays. {_how_to_stack(value)}"
        )
    return array
