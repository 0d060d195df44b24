"""Names a call's arguments, and describes them for tracing when their key is new."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchify._control import Parameter
from batchify._data import Batched
from batchify._devices import Array, adopt, is_dask
from batchify._errors import TraceError
from batchify._ir import INDEX_TYPE, ArrayType, is_supported, native
from batchify._library.random.stream import Stream
from batchify._structs import LEAF, TreeDef, flatten, join_path, static_key
from batchify._tracing import LeafKind
from batchify._tracing.views import is_fortran

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


KEY_TYPE = ArrayType((2,), np.dtype(np.uint32))


def is_generator(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy.random"), "Generator", ()))


def as_shared(value: Any, place: str) -> tuple[Array, LeafKind] | None:
    """A run-time value as an engine takes it, or None for a static one."""
    if type(value) is float or type(value) is complex:
        return np.array(value)[()], "python"
    if isinstance(value, np.generic):
        return (value, "scalar") if is_supported(value.dtype) else None
    if is_dask(value):
        raise TypeError(
            f"{place} is a Dask array. To map it, wrap it with Batched.from_arrays. To "
            "share it between the items, pass its .compute()."
        )
    array = adopt(value, place)
    if array is None or not is_supported(native(array.dtype)):
        return None
    return array if array.dtype.isnative else array.astype(native(array.dtype)), "array"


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
                facts[place] = (
                    (leaf.type, leaf.kind, is_fortran(leaf.value))
                    if isinstance(leaf, Parameter)
                    else static_key(leaf)
                )
    _, outline = flatten(((0,) * len(args), dict.fromkeys(kwargs, 0)))
    return Description(_graft(outline, iter(trees)), leaves, facts)


def _item_leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Batched):
        item_type = value._item_type
        for inner, type in zip(item_type.tree.paths, item_type.types, strict=True):
            name = join_path(path, inner)
            if not is_supported(type.dtype):
                raise TraceError(
                    f"{name} is {type.dtype}, in which batchify does not compute. "
                    "Convert the batch with .astype(np.float32) or np.float64."
                )
            item = ArrayType(type.shape, type.dtype)
            yield name, Parameter(item, True, type.kind, name)
    elif found := as_shared(value, path):
        array, kind = found
        known = value if kind == "python" else array
        item = ArrayType(array.shape, array.dtype)
        yield path, Parameter(item, False, kind, path, known)
    elif is_generator(value):
        key, index = join_path(path, "key"), join_path(path, "index")
        yield key, Parameter(KEY_TYPE, False, "array", key)
        yield index, Parameter(INDEX_TYPE, True, "scalar", index)
    else:
        yield path, value


def with_items(tree: TreeDef, leaves: Iterable[Any]) -> TreeDef:
    """`tree` with the structure of an item in the place of each `Batched`."""
    return _graft(tree, map(_item_tree, leaves))


def _item_tree(leaf: Any) -> TreeDef:
    if isinstance(leaf, Batched):
        return leaf._item_type.tree
    return flatten(Stream(0, 0))[1] if is_generator(leaf) else LEAF


def _graft(tree: TreeDef, branches: Iterator[TreeDef]) -> TreeDef:
    if tree.is_leaf:
        return next(branches)
    if not tree.size:
        return tree
    children = tuple(_graft(child, branches) for child in tree.children)
    return TreeDef(tree.cls, tree.kind, tree.keys, children, tree.value)
