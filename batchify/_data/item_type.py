"""What all the items of a batch have in common."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import INT64, Shape
from batchify._once import once
from batchify._structs import TreeDef, flatten, is_immutable
from batchify._tracing import LeafKind

PYTHON_DTYPES: dict[type, np.dtype[Any]] = {
    bool: np.dtype(np.bool_),
    int: INT64,
    float: np.dtype(np.float64),
    complex: np.dtype(np.complex128),
}


class LeafType(NamedTuple):
    """One item's value of one leaf, or one row of it if it is ragged.

    The dtype is in native byte order.
    """

    shape: Shape
    dtype: np.dtype[Any]
    kind: LeafKind

    @property
    def sizes(self) -> list[str]:
        """The shape, for people."""
        return ["ragged"] * (self.kind == "ragged") + list(map(str, self.shape))


def merged_kind(kinds: Iterable[LeafKind]) -> LeafKind:
    """A field holds Python numbers only if every item has one there."""
    found = set(kinds)
    return found.pop() if len(found) == 1 else "scalar"


class _Token:
    """One exists for each distinct item type, so ``is`` can compare types."""

    __slots__ = ("__weakref__",)


_tokens: "weakref.WeakValueDictionary[Any, _Token]" = weakref.WeakValueDictionary()


class ItemType:
    """The structure of an item and the type of each of its leaves.

    Attributes:
        token: The same object for equal types, so that a call compares them at once.
        mutable_statics: Static values that may have changed since `token` was made.
    """

    def __init__(self, tree: TreeDef, types: Iterable[LeafType]) -> None:
        self.tree, self.types = tree, tuple(types)
        self.token = _tokens.setdefault((tree, self.types), _Token())
        self.has_ragged = any(type.kind == "ragged" for type in self.types)
        self.mutable_statics = tuple(v for v in tree.statics if not is_immutable(v))

    @once
    def fields(self) -> dict[str, tuple["ItemType", Sequence[int]]]:
        """The item type of each named field, and the positions of its leaves."""
        return {
            name: (ItemType(tree, [self.types[i] for i in positions]), positions)
            for name, tree, positions in _named_children(self.tree)
        }

    @property
    def item_name(self) -> str:
        """Such as ``Bar`` or ``float32[3, 3]``."""
        if self.tree.is_leaf:
            _, dtype, kind = self.types[0]
            if kind == "python":
                return type(dtype.type().item()).__name__
            sizes = ", ".join(self.types[0].sizes)
            return f"{dtype}[{sizes}]" if sizes else str(dtype)
        return (self.tree.cls or type(self.tree.value)).__name__


def _named_children(tree: TreeDef) -> Iterable[tuple[str, TreeDef, Sequence[int]]]:
    if tree.kind is not None and tree.kind.is_custom:
        # Its children have positions only, so see which attributes they end up in.
        markers = [object() for _ in range(tree.size)]
        positions = {id(marker): i for i, marker in enumerate(markers)}
        try:
            attributes = vars(tree.unflatten(markers))
        except Exception:  # It has slots, or insists on arrays: no names, then.
            return
        for name, value in attributes.items():
            leaves, child = flatten(value)
            if all(id(leaf) in positions for leaf in leaves):
                yield name, child, [positions[id(leaf)] for leaf in leaves]
    for key, child, span in zip(tree.keys, tree.children, tree.spans, strict=True):
        if isinstance(key, str):
            yield key, child, range(span.start, span.stop)
