"""A batch whose arrays are Dask's. Dask is imported only by whoever made them."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from batchify._data import display
from batchify._data.batched import Batched, assemble, refuse_inside_a_trace
from batchify._data.indexing import checked_steps
from batchify._data.item_type import ItemType
from batchify._data.storage import Storage, record_as_dict, record_names
from batchify._data.wrapping import wrap_stacks
from batchify._devices import (
    CPU,
    Array,
    adopt,
    array_module,
    device_of,
    is_dask,
    move,
    on_device,
    resolve_device,
)
from batchify._ir import ArrayType, Shape, native
from batchify._structs import flatten

T = TypeVar("T")

# For each earlier call whose items can fail, what raises its whole `BatchError`.
Pending = tuple[Callable[[], None], ...]


class LazyBatched(Batched[T]):
    """What `Batched.from_arrays` makes of Dask arrays. Only items are ever computed."""

    __slots__ = ("_pending",)

    _pending: Pending

    def compute(self) -> Batched[T]:
        refuse_inside_a_trace()
        leaves = evaluate(self._leaves, self._pending)
        types = self._item_type.types
        arrays = [
            checked_chunk(leaf, self._shape, ArrayType(type.shape, type.dtype))
            for leaf, type in zip(leaves, types, strict=True)
        ]
        device = device_of(arrays[0]) if arrays else self._device
        return assemble(self._item_type, tuple(arrays), self._shape, device)

    def to(self, device: str) -> Batched[T]:
        device = resolve_device(device)
        if device == self._device:
            return self
        send = functools.partial(move, device=device)
        leaves = [
            x.map_blocks(send, meta=empty_on(device, x.ndim, x.dtype))
            for x in self._leaves
        ]
        return assemble_lazy(
            self._item_type, leaves, self._shape, device, self._pending
        )

    def astype(self, dtype: DTypeLike) -> Batched[T]:
        item_type = _hollow(self).astype(dtype)._item_type
        pairs = zip(self._leaves, item_type.types, strict=True)
        return self._like(item_type, [x.astype(t.dtype) for x, t in pairs], self._shape)

    def copy(self) -> Batched[T]:
        return self._like(
            self._item_type, [x.copy() for x in self._leaves], self._shape
        )

    __copy__ = copy

    def to_list(self) -> list[T]:
        return self.compute().to_list()

    def __iter__(self) -> Iterator[T]:
        sizes = self._leaves[0].chunks[0] if self._leaves else [len(self)]
        for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
            yield from self[start:stop].compute()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self._field(index, KeyError)
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(np.asarray(x) if isinstance(x, Batched) else x for x in parts)
        steps = checked_steps(evaluate(parts, self._pending), self._shape, CPU)
        shape = np.broadcast_to(False, self._shape)[(*steps, ...)].shape
        leaves = [_take(leaf, steps, self._shape) for leaf in self._leaves]
        if shape:
            return self._like(self._item_type, leaves, shape)
        return self._like(self._item_type, [x[None] for x in leaves], (1,)).compute()[0]

    def __repr__(self) -> str:
        return display.as_text(self._shown())

    def _repr_html_(self) -> str:
        return display.as_html(self._shown())

    def __dlpack_device__(self, **options: Any) -> NoReturn:
        raise TypeError("A Dask batch has no memory to share. Call .compute() first.")

    __dlpack__ = __dlpack_device__

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Dask batch holds no data to store. Pickle its .compute(), or write its "
            ".arrays with Dask."
        )

    def _field(self, name: str, missing: type[Exception]) -> Batched[Any]:
        field = super()._field(name, missing)
        return self._like(field._item_type, field._leaves, self._shape)

    def _only_leaf(self, purpose: str) -> Array:
        super()._only_leaf(purpose)
        return self.compute()._leaves[0]

    def _like(
        self, item_type: ItemType, leaves: Sequence[Any], shape: Shape
    ) -> Batched[Any]:
        return assemble_lazy(item_type, leaves, shape, self._device, self._pending)

    def _shown(self) -> Storage:
        return self._storage._replace(device=f"{self._device} (Dask)")


def assemble_lazy(
    item_type: ItemType,
    leaves: Sequence[Any],
    shape: Shape,
    device: str,
    pending: Pending,
) -> Batched[Any]:
    batch: LazyBatched[Any] = object.__new__(LazyBatched)
    batch._item_type, batch._leaves, batch._shape = item_type, tuple(leaves), shape
    batch._device, batch._borrowed, batch._pending = device, frozenset(), pending
    return batch


def pending_of(batches: Sequence[Batched[Any]]) -> Pending:
    lazy = [batch for batch in batches if isinstance(batch, LazyBatched)]
    return tuple(dict.fromkeys(check for batch in lazy for check in batch._pending))


def evaluate(values: Sequence[Any], pending: Pending) -> Sequence[Any]:
    """`values` with Dask's collections computed.

    A task raises for its own chunk alone. So if one does, the calls are gone through
    in order, to report all failed items of the first that has any.
    """
    try:
        return tuple(sys.modules["dask"].compute(*values, traverse=False))
    except Exception as error:
        if not hasattr(error, "indices"):
            raise
        for_one_chunk = error
    for raise_failures in pending:
        raise_failures()
    raise for_one_chunk


def checked_chunk(chunk: Any, shape: Shape, type: ArrayType) -> Array:
    """Dask takes a chunk's shape and dtype on trust, but a kernel must not."""
    array = adopt(chunk, "a chunk of a Dask array")
    if array is None or (array.shape, native(array.dtype)) != (
        shape + type.shape,
        type.dtype,
    ):
        found = chunk.__class__.__name__
        found = found if array is None else f"{array.dtype} of shape {array.shape}"
        raise ValueError(
            f"A Dask array promised {type.dtype} of shape {shape + type.shape}, but "
            f"gave {found}. Correct the dtype, chunks or meta that it was made with."
        )
    return array


def empty_on(device: str, ndim: int, dtype: np.dtype[Any]) -> Array:
    """What Dask calls a meta: it tells the type of the chunks."""
    with on_device(device):
        return array_module(device).empty((0,) * ndim, dtype)


def as_dask(array: Any, chunks: Any = "auto") -> Any:
    if is_dask(array):
        return array
    return sys.modules["dask.array"].from_array(
        array, chunks, name=False, asarray=False
    )


def wrap_lazily(struct: Any, batch_ndim: int) -> Batched[Any] | None:
    """The batch, if any array of `struct` is Dask's."""
    leaves, tree = flatten(struct)
    if not any(map(is_dask, leaves)):
        return None
    if any(map(record_names, leaves)):
        return wrap_lazily(tree.unflatten(map(record_as_dict, leaves)), batch_ndim)
    places = [path or "the array" for path in tree.paths]
    stand_ins = tree.unflatten(map(_stand_in, leaves, places))
    (item_type, arrays, shape, device), _ = wrap_stacks(stand_ins, batch_ndim)
    leaves = [
        as_dask(x if is_dask(x) else a) for x, a in zip(leaves, arrays, strict=True)
    ]
    return assemble_lazy(item_type, leaves, shape, device, ())


def join_lazily(batches: Sequence[Batched[Any]]) -> Batched[Any]:
    joined = Batched.concatenate(map(_hollow, batches))
    tree, types = joined._item_type.tree, joined._item_type.types
    if joined._item_type.has_ragged:
        raise TypeError(NO_RAGGED)
    orders = [tree.match(batch._item_type.tree) for batch in batches]
    leaves = []
    for i, (path, type) in enumerate(zip(tree.paths, types, strict=True)):
        parts = [b._leaves[order[i]] for b, order in zip(batches, orders, strict=True)]
        wide = any(x.dtype.kind in "iu" and x.dtype.itemsize == 8 for x in parts)
        if wide and type.dtype.kind in "fc":
            raise ValueError(
                f"{path or 'the array'}: 64-bit integers in one batch, which "
                f"{type.dtype} may not hold exactly. Give them all one dtype."
            )
        parts = [as_dask(x).astype(type.dtype) for x in parts]
        leaves.append(sys.modules["dask.array"].concatenate(parts))
    shape = (sum(map(len, batches)), *joined._shape[1:])
    pending = pending_of(batches)
    return assemble_lazy(joined._item_type, leaves, shape, joined._device, pending)


NO_RAGGED = (
    "Ragged batches and Dask batches cannot be used together. Call .compute() on the "
    "Dask batch, or on one slice of it at a time."
)


def _hollow(batch: Batched[Any]) -> Batched[Any]:
    """An ordinary batch of the same kind of item, with none of them."""
    if not isinstance(batch, LazyBatched):
        return batch[:0]
    shape, device = (0, *batch._shape[1:]), batch._device
    with on_device(device):
        empty = array_module(device).empty
        leaves = tuple(empty(shape + t.shape, t.dtype) for t in batch._item_type.types)
    return assemble(batch._item_type, leaves, shape, device)


def _stand_in(leaf: Any, place: str) -> Any:
    """An array that takes no memory, to be checked in the place of a Dask array."""
    if not is_dask(leaf):
        return leaf
    if any(map(math.isnan, leaf.shape)):
        raise ValueError(
            f"{place}: a Dask array of unknown shape. Call .compute_chunk_sizes()."
        )
    meta = adopt(leaf._meta, place)
    if meta is None and not isinstance(leaf._meta, np.generic):
        raise TypeError(
            f"{place}: chunks of {type(leaf._meta).__name__}, not of NumPy or CuPy."
        )
    device = device_of(meta)
    with on_device(device):
        xp = array_module(device)
        return xp.broadcast_to(xp.empty((), leaf.dtype), leaf.shape)


def _take(leaf: Any, steps: list[Any], shape: Shape) -> Any:
    """Dask follows NumPy only for slices, and for one vector of indices among them."""
    others = [step for step in steps if not isinstance(step, slice)]
    arrays = [step for step in others if isinstance(step, np.ndarray)]
    if not arrays or (len(others) == 1 and arrays[0].ndim == 1):
        return leaf[(*steps, ...)]
    count, item = math.prod(shape), leaf.shape[len(shape) :]
    positions = np.arange(count).reshape(shape)[tuple(steps)]
    rows = leaf.reshape(count, *item)[positions.ravel()]
    return rows.reshape(*positions.shape, *item)
