"""Sorts the arguments of every call into batched, shared and static ones, quickly.

This builds only a cache key. It goes depth first, as `arguments.describe` does.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchify._data import Batched
from batchify._data.batched import LazyBatched
from batchify._devices import CPU, Array, adopt, array_module, device_of, on_device
from batchify._ir import INDEX_TYPE, NUMPY_DTYPES, Shape
from batchify._runtime.arguments import (
    KEY_TYPE,
    Args,
    Kwargs,
    as_shared,
    describe,
    is_generator,
    named_arguments,
    named_leaves,
)
from batchify._structs import MAX_DEPTH, keys_of, static_key, struct_kind
from batchify._tracing.views import is_fortran

_RESHAPED = (
    "An array of a batch was reshaped in place after the batch was made. Wrap it again "
    "with Batched.from_arrays."
)


class _Draws(NamedTuple):
    """A random generator, and the places of its key and index in a `Call`."""

    generator: Any
    shared: int
    leaf: int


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
                item_type = value._item_type
                key.append(item_type.token)
                if item_type.mutable_statics:
                    key.append(static_key(item_type.mutable_statics))
                shape = value._shape
                for leaf, item in zip(value._leaves, item_type.types):  # noqa: B905
                    if leaf.shape != shape + item.shape:
                        raise ValueError(_RESHAPED)
                self.batches.append(value)
                self.leaves += value._leaves
            elif cls is np.ndarray and value.dtype in NUMPY_DTYPES:
                key.append((value.shape, value.dtype, "array", value.flags.fnc))
                self.shared.append(value)
            elif cls is float:
                key.append("float")
                self.shared.append(np.float64(value))
            elif cls is int or cls is str or value is None:
                key.append((cls, value))
            elif kind := struct_kind(cls):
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
            elif found := as_shared(value, "an argument"):
                array, leaf_kind = found
                key.append((array.shape, array.dtype, leaf_kind, is_fortran(array)))
                self.shared.append(array)
                if (device := device_of(array)) != CPU:
                    self.shared_devices += (device,)
            elif is_generator(value):
                key.append("generator")
                self.generators += (_Draws(value, len(self.shared), len(self.leaves)),)
                self.shared.append(np.zeros(*KEY_TYPE))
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
        if (
            batch._shape != shape
            or batch._device != device
            or batch._item_type.has_ragged
        ):
            call.is_flat = False
    if not call.is_flat or call.shared_devices.count(device) < len(call.shared_devices):
        _require_one_device(call, f, args, kwargs)
        call.shape = _broadcast_shape(call, f, args, kwargs)
    for draws in call.generators:
        call.is_flat = False
        with on_device(device):
            call.leaves[draws.leaf] = array_module(device).empty(*INDEX_TYPE)
    return call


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
        elif (device := device_of(adopt(value, path))) != CPU:
            places.append(f"{path} is on {device}")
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


def parts_of(args: Args, kwargs: Kwargs) -> Iterator[Any]:
    """The arguments and all that their structs hold. Unlike `Call`, it refuses none."""
    pending, opened = [*args, *kwargs.values()], {}
    while pending:
        yield (value := pending.pop())
        if id(value) not in opened and (kind := struct_kind(type(value))):
            opened[id(value)] = value
            parts, _ = kind.split(value)
            pending += [parts[key] for key in keys_of(parts)]


def holds_batch(args: Args, kwargs: Kwargs) -> bool:
    return any(isinstance(part, Batched) for part in parts_of(args, kwargs))
