"""Sorts a call's arguments into batched, shared and static ones.

`Call` does so on every call, as fast as it can, and builds only a cache key. `describe`
does so when that key is new, and builds what tracing needs. Both go depth first.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchify._batch import Batched
from batchify._batch.devices import (
    Array,
    adopt,
    array_module,
    device_of,
    is_cupy,
    is_dask,
    on_device,
)
from batchify._batch.lazy import LazyBatched
from batchify._capture import Parameter, Stream
from batchify._errors import TraceError
from batchify._ir import DTYPES, INDEX_TYPE, ArrayType, Shape, native
from batchify._structs import (
    LEAF,
    MAX_DEPTH,
    TreeDef,
    flatten,
    join_path,
    keys_of,
    kind_of,
    static_key,
)
from batchify._tracing import LeafKind

_RESHAPED = (
    "An array of a batch was reshaped in place after the batch was made. Wrap it again "
    "with Batched.from_arrays."
)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


_KEY = ArrayType((2,), np.dtype(np.uint32))


class _Draws(NamedTuple):
    """A random generator, and the places of its key and index in a `Call`."""

    generator: Any
    shared: int
    leaf: int


def is_generator(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy.random"), "Generator", ()))


class Call:
    """The data in some arguments, and a key for all that a trace depends on.

    Attributes:
        batches: Every `Batched`.
        leaves: Their arrays, in order.
        shared: Every shared array, NumPy scalar and Python float.
        shared_devices: The GPUs that shared arrays are on.
        generators: Each stands for a `Stream`, whose leaves a run fills in.
        shape: The broadcast batch shape. `gather` sets this and the next two.
        device: Where the batches are.
        is_lazy: Whether any batch is of Dask arrays.
        is_flat: Whether the leaves can go to an engine as they are.
    """

    __slots__ = (
        *("batches", "key", "leaves", "shared", "shared_devices", "generators"),
        *("device", "is_flat", "is_lazy", "shape"),
    )

    shape: Shape
    device: str
    is_flat: bool

    def __init__(self, args: Args, kwargs: Kwargs) -> None:
        self.key: list[Any] = []
        self.batches: list[Batched[Any]] = []
        self.leaves: list[Array] = []
        self.shared: list[Array] = []
        self.shared_devices: tuple[str, ...] = ()
        self.generators: tuple[_Draws, ...] = ()
        self.is_lazy = False
        self._add(args, 0)
        if kwargs:
            self.key.append(("keywords", *kwargs))
            self._add(kwargs.values(), 0)

    def _add(self, values: Iterable[Any], depth: int) -> None:
        key = self.key
        for value in values:
            cls = type(value)
            if cls is Batched or cls is LazyBatched:
                if cls is LazyBatched:
                    self.is_lazy = True
                layout = value._layout
                key.append(layout.token)
                if layout.mutable_statics:
                    key.append(static_key(layout.mutable_statics))
                shape = value._shape
                for leaf, item in zip(value._leaves, layout.types):  # noqa: B905
                    if leaf.shape != shape + item.shape:
                        raise ValueError(_RESHAPED)
                self.batches.append(value)
                self.leaves += value._leaves
            elif cls is np.ndarray and value.dtype in DTYPES:
                key.append((value.shape, value.dtype, "array"))
                self.shared.append(value)
            elif cls is float:
                key.append("float")
                self.shared.append(np.float64(value))
            elif cls is int or cls is str or value is None:
                key.append((cls, value))
            elif kind := kind_of(cls):
                if depth == MAX_DEPTH:
                    raise ValueError("An argument is nested too deeply.")
                parts, extra = kind.split(value)
                if not isinstance(parts, dict):
                    key.append((cls, kind, len(parts)))
                elif kind.has_attributes:
                    key.append((cls, kind, *parts))
                    for name in kind.static_keys & parts.keys():
                        key.append(static_key(parts[name]))
                        parts = {**parts, name: None}
                    parts = parts.values()
                else:
                    key.append((cls, kind, *map(static_key, parts)))
                    parts = parts.values()
                if extra is not None:
                    key.append(("extra", static_key(extra)))
                self._add(parts, depth + 1)
            elif found := _as_shared(value, "an argument"):
                array, leaf_kind = found
                key.append((array.shape, array.dtype, leaf_kind))
                self.shared.append(array)
                if is_cupy(array):
                    self.shared_devices += (device_of(array),)
            elif is_generator(value):
                key.append("generator")
                self.generators += (_Draws(value, len(self.shared), len(self.leaves)),)
                self.shared.append(np.zeros(*_KEY))
                self.leaves.append(None)
            else:
                key.append(static_key(value))


def gather(f: Callable[..., Any], args: Args, kwargs: Kwargs) -> Call | None:
    """The call of `f` on a batch, or None if there is no `Batched` in the arguments."""
    try:
        call = Call(args, kwargs)
    except (TypeError, ValueError):
        if not holds_batch(args, kwargs):
            return None
        call = None
    if call is None:
        describe(f, args, kwargs)  # Raises the error again, naming the argument.
        call = Call(args, kwargs)
    if not call.batches:
        return None
    shape = call.shape = call.batches[0]._shape
    device = call.device = call.batches[0]._device
    call.is_flat = len(shape) == 1
    for batch in call.batches:
        if batch._shape != shape or batch._device != device or batch._layout.has_ragged:
            call.is_flat = False
    if not call.is_flat or call.shared_devices.count(device) < len(call.shared_devices):
        _require_one_device(call, f, args, kwargs)
        call.shape = _broadcast_shape(call, f, args, kwargs)
    for draws in call.generators:
        call.is_flat = False
        with on_device(device):
            call.leaves[draws.leaf] = array_module(device).empty(*INDEX_TYPE)
    return call


def _as_shared(value: Any, place: str) -> tuple[Array, LeafKind] | None:
    """A run-time value as an engine takes it, or None for a static one."""
    if type(value) is float or type(value) is complex:
        return np.array(value)[()], "python"
    if isinstance(value, np.generic):
        return (value, "scalar") if value.dtype in DTYPES else None
    if is_dask(value):
        raise TypeError(
            f"{place} is a Dask array. To map it, wrap it with Batched.from_arrays. To "
            "share it between the items, pass its .compute()."
        )
    array = adopt(value, place)
    if array is None or native(array.dtype) not in DTYPES:
        return None
    return array if array.dtype.isnative else array.astype(native(array.dtype)), "array"


def holds_batch(args: Args, kwargs: Kwargs) -> bool:
    """Whether any argument is or holds a `Batched`. Unlike `Call`, it refuses none."""
    pending, seen = [*args, *kwargs.values()], {}
    while pending:
        value = pending.pop()
        if isinstance(value, Batched):
            return True
        if id(value) not in seen and (kind := kind_of(type(value))):
            seen[id(value)] = value
            parts, _ = kind.split(value)
            pending += [parts[key] for key in keys_of(parts)]
    return False


def named_arguments(
    f: Callable[..., Any], args: Args, kwargs: Kwargs
) -> list[tuple[str, Any]]:
    """Each argument under the name that `f` gives it."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    names += [f"{rest}[{i}]" for i in range(len(args) - len(names))]
    return [*zip(names, args, strict=False), *kwargs.items()]


def named_leaves(name: str, argument: Any) -> tuple[list[tuple[str, Any]], TreeDef]:
    """The leaves of one argument under their paths. A `Batched` is one leaf."""
    try:
        leaves, tree = flatten(argument)
    except ValueError as error:
        raise ValueError(f"In the argument {name}, {error}") from None
    paths = [join_path(name, path) for path in tree.paths]
    return list(zip(paths, leaves, strict=True)), tree


class Description(NamedTuple):
    """The arguments as one item sees them.

    Attributes:
        tree: The structure of ``(args, kwargs)``.
        leaves: A `Parameter` for each run-time value, and other leaves as they are.
        facts: What a trace depends on, by path, to say why there is another one.
    """

    tree: TreeDef
    leaves: list[Any]
    facts: dict[str, Any]


def describe(f: Callable[..., Any], args: Args, kwargs: Kwargs) -> Description:
    leaves: list[Any] = []
    facts: dict[str, Any] = {}
    trees = []
    for name, argument in named_arguments(f, args, kwargs):
        found, outer = named_leaves(name, argument)
        tree = with_items(outer, (value for _, value in found))
        trees.append(tree)
        for path, node in tree.walk(name):
            facts[path] = (node.cls, node.keys, static_key(node.value))
        for path, value in found:
            for place, leaf in _item_leaves(path, value):
                leaves.append(leaf)
                is_data = isinstance(leaf, Parameter)
                facts[place] = (leaf.type, leaf.kind) if is_data else static_key(leaf)
    _, outline = flatten(((0,) * len(args), dict.fromkeys(kwargs, 0)))
    return Description(_graft(outline, iter(trees)), leaves, facts)


def _item_leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Batched):
        layout = value._layout
        for inner, type in zip(layout.tree.paths, layout.types, strict=True):
            name = join_path(path, inner)
            if type.dtype not in DTYPES:
                raise TraceError(
                    f"{name} is {type.dtype}, in which batchify does not compute. "
                    "Convert the batch with .astype(np.float32) or np.float64."
                )
            item = ArrayType(type.shape, type.dtype)
            yield name, Parameter(item, True, type.kind, name)
    elif found := _as_shared(value, path):
        array, kind = found
        known = value if kind == "python" else array
        item = ArrayType(array.shape, array.dtype)
        yield path, Parameter(item, False, kind, path, known)
    elif is_generator(value):
        key, index = join_path(path, "key"), join_path(path, "index")
        yield key, Parameter(_KEY, False, "array", key)
        yield index, Parameter(INDEX_TYPE, True, "scalar", index)
    else:
        yield path, value


def with_items(tree: TreeDef, leaves: Iterable[Any]) -> TreeDef:
    """`tree` with the structure of an item in the place of each `Batched`."""
    return _graft(tree, map(_item_tree, leaves))


def _item_tree(leaf: Any) -> TreeDef:
    if isinstance(leaf, Batched):
        return leaf._layout.tree
    return flatten(Stream(0, 0))[1] if is_generator(leaf) else LEAF


def _graft(tree: TreeDef, branches: Iterator[TreeDef]) -> TreeDef:
    if tree.is_leaf:
        return next(branches)
    if not tree.size:
        return tree
    children = tuple(_graft(child, branches) for child in tree.children)
    return TreeDef(tree.cls, tree.kind, tree.keys, children, tree.value)


def _leaves_by_path(
    f: Callable[..., Any], args: Args, kwargs: Kwargs
) -> list[tuple[str, Any]]:
    arguments = named_arguments(f, args, kwargs)
    return [pair for name, value in arguments for pair in named_leaves(name, value)[0]]


def _require_one_device(
    call: Call, f: Callable[..., Any], args: Args, kwargs: Kwargs
) -> None:
    if len({*call.shared_devices, *(batch._device for batch in call.batches)}) == 1:
        return
    places = []
    for path, value in _leaves_by_path(f, args, kwargs):
        if isinstance(value, Batched):
            places.append(f"{path} is on {value.device}")
        elif is_cupy(array := adopt(value, path)):
            places.append(f"{path} is on {device_of(array)}")
    raise ValueError(
        f"The arguments are on different devices: {', '.join(places)}. Move batches "
        "with .to(device). A shared array may also stay on the host."
    )


def _broadcast_shape(
    call: Call, f: Callable[..., Any], args: Args, kwargs: Kwargs
) -> Shape:
    try:
        return np.broadcast_shapes(*{batch._shape for batch in call.batches})
    except ValueError:
        found = _leaves_by_path(f, args, kwargs)
        shapes = [
            f"{p} has {x.batch_shape}" for p, x in found if isinstance(x, Batched)
        ]
        raise ValueError(
            f"The batch shapes do not broadcast: {', '.join(shapes)}. To run every "
            "pair, pass a[:, None] and b[None, :]."
        ) from None
