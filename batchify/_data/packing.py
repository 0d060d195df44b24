"""Stacks a list of items into one array per leaf."""

import contextlib
import gc
import inspect
from collections.abc import Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Any, NoReturn

import numpy as np

from batchify._data.casting import as_dtype, concatenate
from batchify._data.item_type import PYTHON_DTYPES, ItemType, LeafType, merged_kind
from batchify._data.ragged import Ragged, require_countable
from batchify._data.storage import (
    Storage,
    common_device,
    common_dtype,
    first_unlike,
    record_as_dict,
)
from batchify._data.tables import is_table
from batchify._devices import (
    CPU,
    Array,
    adopt,
    array_module,
    device_of,
    move,
    on_device,
    resolve_device,
)
from batchify._structs import (
    LEAF,
    Record,
    StructKind,
    TreeDef,
    flatten,
    join_path,
    keys_of,
    static_key,
)
from batchify._structs.state import is_cached_property
from batchify._tracing import LeafKind

_shape_of = attrgetter("shape")


def pack_items(items: Iterable[Any], device: str | None, ragged: bool) -> Storage:
    """Works a field at a time, so that the loops over items run inside Python's C."""
    device = device if device is None else resolve_device(device)
    column = list(items)
    _refuse_labels(items, column)
    if not column:
        raise ValueError(
            "Batched.from_list needs at least one item, to learn the fields from. For "
            "an empty batch use Batched.from_arrays, or slice a batch with [:0]."
        )
    packer = _Packer(device, ragged)
    with _collector_paused():
        tree = packer.pack(flatten(column[0])[1], column, "")
    if device is None:
        arrays = zip(tree.paths, packer.leaves, packer.types, strict=True)
        device = common_device(
            [
                (path, leaf)
                for path, leaf, type in arrays
                if type.kind in ("array", "ragged")
            ],
            "Choose one with Batched.from_list(items, device=...).",
        )
    leaves = [move(leaf, device) for leaf in packer.leaves]
    for i, lengths in packer.lengths.items():
        leaves[i] = Ragged.from_lengths(leaves[i], lengths)
    if ragged and not packer.lengths:
        _make_equal_lengths_ragged(leaves, packer.types)
    return Storage(ItemType(tree, packer.types), tuple(leaves), (len(column),), device)


def _refuse_labels(items: Any, column: list[Any]) -> None:
    """A loop over a mapping, a table or a string gives labels, and not items."""
    name = type(items).__name__
    if isinstance(items, str):
        raise TypeError(
            f"Batched.from_list takes items, but a {name} gives its characters. Pass a "
            "list of arrays, numbers or structs."
        )
    # A labelled vector has keys too, but gives its values, even if they equal the keys.
    has_keys = inspect.isroutine(getattr(type(items), "keys", None))
    if not has_keys or getattr(items, "ndim", None) == 1:
        return
    if is_table(items):
        raise TypeError(
            f"Batched.from_list takes items, but a {name} gives its keys. For a batch "
            "of its rows use Batched.from_arrays(table)."
        )
    keys = list(items.keys())
    # Types come first, so that no array is compared with a key.
    if list(map(type, column)) == list(map(type, keys)) and column == keys:
        raise TypeError(
            f"Batched.from_list takes items, but a {name} gives its keys. If each key "
            "names a field, use Batched.from_arrays({key: np.asarray(x[key]) for key "
            "in x}). If each names an item, use Batched.from_list([x[key] for key in "
            "x])."
        )


def _make_equal_lengths_ragged(leaves: list[Array], types: list[LeafType]) -> None:
    """No field differs in length. If all have one and the same, that must be meant."""
    if len({type.shape[0] for type in types if type.shape}) == 1:
        for i, (shape, dtype, _) in enumerate(types):
            if shape:
                leaves[i] = Ragged.from_stack(leaves[i], 1)
                types[i] = LeafType(shape[1:], dtype, "ragged")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Python makes each ``__dict__`` on first use, which sets off full collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Packer:
    def __init__(self, device: str | None, ragged: bool) -> None:
        self.device, self.ragged = device, ragged
        self.lengths: dict[int, Array] = {}  # Of the leaves that are flat rows.
        self.leaves: list[Array] = []
        self.types: list[LeafType] = []

    def pack(self, tree: TreeDef, column: list[Any], path: str) -> TreeDef:
        """Stack the leaves below one node, and return its final structure."""
        if tree.is_leaf:
            if isinstance(column[0], np.void) and column[0].dtype.names:
                column = list(map(record_as_dict, column))
                return self.pack(flatten(column[0])[1], column, path)
            self._stack(column, path)
            return LEAF
        if tree.kind is None:
            _require_same_statics(column, path)
            return tree
        classes = set(map(type, column))
        if classes == {dict, Record}:
            column = [dict(dict.items(x)) for x in column]
        elif len(classes) > 1:
            _refuse_structure(column, path, map(type, column))
        columns = tree.kind.columns(column, tree.keys)
        if columns is None:
            columns = _split_each(tree, tree.kind, column, path)
        children = {
            key: self.pack(child, columns.pop(key), join_path(path, label))
            for key, label, child in zip(
                tree.keys, tree.labels, tree.children, strict=True
            )
            if key in columns
        }
        return TreeDef(
            tree.cls, tree.kind, tuple(children), tuple(children.values()), tree.value
        )

    def _stack(self, column: list[Any], path: str) -> None:
        classes = set(map(type, column))
        kind = merged_kind(map(_kind_of_class, classes))
        if classes <= PYTHON_DTYPES.keys():
            stack = _stack_python_numbers(column, classes, path)
        elif classes == {np.ndarray} or all(issubclass(c, np.generic) for c in classes):
            stack = self._stack_or_chain(column, path, CPU)
        else:
            arrays = [_as_array(x, _place(i, path)) for i, x in enumerate(column)]
            devices = list(map(device_of, arrays))
            if self.device is None and len(set(devices)) > 1:
                i = first_unlike(devices)
                raise ValueError(
                    f"{_place(i, path)}: on {devices[i]}, but item 0 is on "
                    f"{devices[0]}. Choose with Batched.from_list(items, device=...)."
                )
            device = devices[0] if len(set(devices)) == 1 else CPU
            stack = self._stack_or_chain(
                [move(x, device) for x in arrays], path, device
            )
        kind = "ragged" if len(self.leaves) in self.lengths else kind
        self.leaves.append(stack)
        self.types.append(LeafType(stack.shape[1:], stack.dtype, kind))

    def _stack_or_chain(self, column: list[Any], path: str, device: str) -> Array:
        shapes = list(map(_shape_of, column)) if self.ragged else []
        if not all(shapes) or len(set(shapes)) < 2:
            return _stack_arrays(column, path, device)
        if len({shape[1:] for shape in shapes}) > 1:
            i = first_unlike(shape[1:] for shape in shapes)
            raise ValueError(
                f"{_place(i, path)}: shape {shapes[i]}, but item 0 has {shapes[0]}. "
                "Only the first axis can be ragged."
            )
        lengths = np.array([shape[0] for shape in shapes], np.int64)
        require_countable(lengths, path or "the items")
        self.lengths[len(self.leaves)] = lengths
        # An empty array holds no value to keep, and np.array([]) is float64 by default.
        no_rows = column[lengths.argmax()][:0]
        held = [x if len(x) else no_rows for x in column]
        dtype = common_dtype(held, lambda i: _place(i, path))
        return concatenate(held, dtype, device)


def _split_each(
    tree: TreeDef, kind: StructKind, items: list[Any], path: str
) -> dict[Any, list[Any]]:
    """Each child's value in every item, the slow way, which can say what is wrong."""
    parts, extras = map(list, zip(*map(kind.split, items), strict=True))
    _require_same_statics(extras, path)
    if tree.is_ordered_mapping and len(set(map(tuple, parts))) > 1:
        _refuse_structure(items, path, map(tuple, parts))
    key_sets = list(map(frozenset, map(keys_of, parts)))
    if len(set(key_sets)) > 1:
        # A cached property that only some items have computed can be computed again.
        cached = {
            k for k in set().union(*key_sets) if is_cached_property(tree.cls, str(k))
        }
        key_sets = [keys - cached for keys in key_sets]
    if len(set(key_sets)) > 1:
        _refuse_structure(items, path, key_sets)
    return {key: list(map(itemgetter(key), parts)) for key in key_sets[0]}


def _kind_of_class(cls: type) -> LeafKind:
    if cls in PYTHON_DTYPES:
        return "python"
    return "scalar" if issubclass(cls, np.generic) else "array"


def _stack_python_numbers(column: list[Any], classes: set[type], path: str) -> Array:
    if classes == {float} or classes == {int} or classes == {bool}:
        try:
            return np.array(column, PYTHON_DTYPES[type(column[0])])
        except OverflowError:
            pass
    arrays = [_as_array(x, _place(i, path)) for i, x in enumerate(column)]
    return _stack_arrays(arrays, path, CPU)


def _stack_arrays(column: list[Any], path: str, device: str) -> Array:
    dtype = common_dtype(column, lambda i: _place(i, path))
    if device == CPU:
        with contextlib.suppress(ValueError):  # NumPy checks the shapes as it copies.
            return np.array(column, dtype)
    if len(set(map(_shape_of, column))) > 1:
        i = first_unlike(map(_shape_of, column))
        this, first = column[i].shape, column[0].shape
        in_length = this and first and this[1:] == first[1:]
        raise ValueError(
            f"{_place(i, path)}: shape {this}, but item 0 has {first}"
            + (". For lengths that differ, pass ragged=True." if in_length else "")
        )
    with on_device(device):
        return array_module(device).stack([as_dtype(x, dtype) for x in column])


def _as_array(value: Any, place: str) -> Array:
    if hasattr(type(value), "_storage") and isinstance(value._storage, Storage):
        raise TypeError(
            f"{place}: a Batched, but from_list takes single items. To join batches "
            "use Batched.concatenate, and to stack them give it each one's b[None]."
        )
    if type(value) in PYTHON_DTYPES:
        try:
            return np.array(value, PYTHON_DTYPES[type(value)])
        except OverflowError:
            raise OverflowError(
                f"{place}: this integer does not fit in int64. Make it a float."
            ) from None
    if is_table(value):
        raise TypeError(
            f"{place}: a {type(value).__name__}, whose labels a batch cannot keep. "
            "Pass np.asarray(x), or {name: np.asarray(x[name]) for name in x.keys()}. "
            "For all the rows of one table use Batched.from_arrays(table)."
        )
    array = value if isinstance(value, np.generic) else adopt(value, place)
    if array is None:
        _, tree = flatten(value)
        if not tree.is_leaf:
            raise ValueError(
                f"{place}: {tree.describe()}, but item 0 has an array or number"
            )
        raise TypeError(
            f"{place}: a {type(value).__name__} is not an array, a number or a struct. "
            "Convert it to one. If it holds the data in its attributes, call "
            f"register_struct({type(value).__name__}), and if all items have the same, "
            'mark the field with metadata={"static": True}.'
        )
    return array


def _require_same_statics(column: list[Any], path: str) -> None:
    first = column[0]
    key = static_key(first)
    for i, value in enumerate(column):
        if value is not first and static_key(value) != key:
            found = LEAF if isinstance(value, np.ndarray) else TreeDef(value=value)
            raise ValueError(
                f"{_place(i, path)}: {found.describe()}, but item 0 has "
                f"{TreeDef(value=first).describe()}. A static value must be the same "
                "in all items: make one batch for each, or store a number instead."
            )


def _refuse_structure(items: list[Any], path: str, traits: Iterable[Any]) -> NoReturn:
    """Report the first item whose trait is not that of item 0."""
    i = first_unlike(traits)
    error = flatten(items[0])[1].mismatch(flatten(items[i])[1], path)
    raise ValueError(
        f"{_place(i, path)}: {error.found}, but item 0 has {error.expected}"
    )


def _place(item: int, path: str) -> str:
    return f"item {item}, {path}" if path else f"item {item}"
