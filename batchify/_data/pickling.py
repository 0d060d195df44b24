"""The pickled form of a batch: built-in types, NumPy arrays and the user's classes.

Stored batches must keep opening, so a change here needs a new version and a reader for
every older one.
"""

import warnings
from typing import Any

import numpy as np

from batchify._data.item_type import ItemType, LeafType
from batchify._data.ragged import Ragged, from_offsets, move
from batchify._data.storage import Storage
from batchify._devices import CPU, resolve_device
from batchify._ir import native
from batchify._structs import LEAF, RECORD_KIND, TreeDef, plain_struct_kind

_VERSION = 2  # It adds the lengths of ragged leaves. Without any, 1 is written.
_RECORD = "record"  # Marks a dict as a `Record`. Older versions read a plain dict.


def to_state(storage: Storage, borrowed: frozenset[int]) -> dict[str, Any]:
    # Pickle stores an object once. As a view, a borrowed array is stored on its own.
    leaves = [x[...] if i in borrowed else x for i, x in enumerate(storage.leaves)]
    lengths = {}
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, Ragged):
            leaves[i], lengths[i] = leaf.rows(), move(leaf.lengths, CPU).copy()
    return {
        **({"version": _VERSION, "lengths": lengths} if lengths else {"version": 1}),
        "structure": _encode(storage.item_type.tree),
        "batch_shape": storage.shape,
        "device": storage.device,
        "arrays": [move(leaf, CPU) for leaf in leaves],
        "kinds": [type.kind for type in storage.item_type.types],
    }


def from_state(state: dict[str, Any]) -> Storage:
    if state["version"] not in (1, _VERSION):
        raise ValueError(
            f"This batch was stored in format {state['version']}, but this batchify "
            f"reads up to format {_VERSION}. Upgrade batchify."
        )
    shape, arrays = state["batch_shape"], list(state["arrays"])
    for i, lengths in state.get("lengths", {}).items():
        offsets = np.cumsum(np.append(0, lengths))
        flat = from_offsets(arrays[i], offsets, "the stored offsets")
        arrays[i] = Ragged(flat.data, flat.spans.reshape(*shape, 2), flat.total)
    types = [
        LeafType(array.shape[len(shape) :], native(array.dtype), kind)
        for array, kind in zip(arrays, state["kinds"], strict=True)
    ]
    try:
        device = resolve_device(state["device"])
    except (ImportError, RuntimeError) as error:
        message = (
            f"A batch stored from {state['device']} was opened on the CPU. {error}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        device = CPU
    leaves = tuple(move(array, device) for array in arrays)
    return Storage(ItemType(_decode(state["structure"]), types), leaves, shape, device)


def _encode(tree: TreeDef) -> tuple[Any, ...]:
    if tree.cls is None:
        return ("leaf",) if tree.is_leaf else ("static", tree.value)
    extra = _RECORD if tree.kind is RECORD_KIND else tree.value
    return "struct", tree.cls, tree.keys, extra, list(map(_encode, tree.children))


def _decode(node: tuple[Any, ...]) -> TreeDef:
    if node[0] != "struct":
        return LEAF if node[0] == "leaf" else TreeDef(value=node[1])
    _, cls, keys, extra, children = node
    kind = plain_struct_kind(cls)
    if cls is dict and extra == _RECORD:
        kind, extra = RECORD_KIND, None
    if kind is None or (kind.has_attributes and 0 in keys):
        raise TypeError(
            f"This batch holds {cls.__name__} objects: call register_struct for that "
            "class before opening it."
        )
    fields = getattr(cls, "_fields", ()) if issubclass(cls, tuple) else ()
    if keys[: len(fields)] != fields:
        raise TypeError(
            f"This batch was stored when {cls.__name__} had the fields {keys}, but now "
            f"it has {fields}."
        )
    return TreeDef(cls, kind, keys, tuple(map(_decode, children)), extra)
