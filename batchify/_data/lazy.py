"""Storage whose arrays are Dask's. Dask is imported only by whoever made them."""

import functools
import math
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._data.casting import cast
from batchify._data.indexing import select
from batchify._data.joining import join
from batchify._data.storage import Storage
from batchify._data.wrapping import wrap_stacks
from batchify._devices import (
    CPU,
    OPENCL,
    Array,
    adopt,
    array_module,
    bases_of,
    device_of,
    is_dask,
    on_device,
)
from batchify._ir import ArrayType, Shape, native, number_kind
from batchify._structs import TreeDef

# For each earlier call whose items can fail, what raises its whole `BatchError`.
Pending = tuple[Callable[[], None], ...]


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
    if device.startswith(OPENCL):
        raise TypeError(
            "A Dask batch cannot be on OpenCL, whose buffers no worker can be sent. "
            'Take a slice of it at a time, and use its .compute().to("opencl").'
        )
    with on_device(device):
        return array_module(device).empty((0,) * ndim, dtype)


def as_dask(array: Any, chunks: Any = "auto") -> Any:
    """An array in memory is copied now. A mapped file is read only when computing."""
    if is_dask(array):
        return array
    da = sys.modules["dask.array"]
    if not isinstance(bases_of(array)[-1], mmap.mmap):
        return da.from_array(array, chunks, name=False, asarray=False)
    # `from_array` starts with a copy, so the graph is made of views here.
    chunks = da.core.normalize_chunks(chunks, array.shape, dtype=array.dtype)
    name, blocks = f"mapped-{os.urandom(16).hex()}", np.ndindex(*map(len, chunks))
    boxes = zip(blocks, da.core.slices_from_chunks(chunks), strict=True)
    views = {(name, *block): array[box] for block, box in boxes}
    return da.Array(views, name, chunks, meta=empty_on(CPU, array.ndim, array.dtype))


def cast_lazily(array: Any, dtype: np.dtype[Any]) -> Any:
    device = device_of(array._meta)
    if device == CPU or array.dtype == dtype:
        return array.astype(dtype)
    convert = functools.partial(cast, dtype=dtype)
    return array.map_blocks(convert, meta=empty_on(device, array.ndim, dtype))


def wrap_lazily(leaves: list[Any], tree: TreeDef, batch_ndim: int) -> Storage:
    """Storage for arrays of which at least one is Dask's."""
    places = [path or "the array" for path in tree.paths]
    stand_ins = list(map(_stand_in, leaves, places))
    (item_type, arrays, shape, device), _ = wrap_stacks(stand_ins, tree, batch_ndim)
    leaves = [
        as_dask(x if is_dask(x) else a) for x, a in zip(leaves, arrays, strict=True)
    ]
    return Storage(item_type, tuple(leaves), shape, device)


def join_lazily(parts: Sequence[Storage]) -> Storage:
    joined = join(list(map(without_items, parts)))
    tree, types = joined.item_type.tree, joined.item_type.types
    if joined.item_type.has_ragged:
        raise TypeError(NO_RAGGED)
    orders = [tree.match(part.item_type.tree) for part in parts]
    leaves = []
    for i, (path, type) in enumerate(zip(tree.paths, types, strict=True)):
        arrays = [p.leaves[order[i]] for p, order in zip(parts, orders, strict=True)]
        wide = any(x.dtype.kind in "iu" and x.dtype.itemsize == 8 for x in arrays)
        if wide and number_kind(type.dtype) in "fc":
            raise ValueError(
                f"{path or 'the array'}: 64-bit integers in one batch, which "
                f"{type.dtype} may not hold exactly. Give them all one dtype."
            )
        arrays = [cast_lazily(as_dask(x), type.dtype) for x in arrays]
        leaves.append(sys.modules["dask.array"].concatenate(arrays))
    shape = (sum(part.shape[0] for part in parts), *joined.shape[1:])
    return joined._replace(leaves=tuple(leaves), shape=shape)


NO_RAGGED = (
    "Ragged batches and Dask batches cannot be used together. Call .compute() on the "
    "Dask batch, or on one slice of it at a time."
)


def without_items(storage: Storage) -> Storage:
    """Ordinary storage for the same kind of item, with none of them."""
    if not any(map(is_dask, storage.leaves)):
        return select(storage, (slice(0),))[0]
    shape = (0, *storage.shape[1:])
    with on_device(storage.device):
        empty = array_module(storage.device).empty
        leaves = tuple(empty(shape + t.shape, t.dtype) for t in storage.item_type.types)
    return storage._replace(leaves=leaves, shape=shape)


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
        one = empty_on(device, 0, leaf.dtype)
        return array_module(device).broadcast_to(one, leaf.shape)


def take_lazily(leaf: Any, steps: list[Any], shape: Shape) -> Any:
    """Dask follows NumPy only for slices, and for one vector of indices among them."""
    others = [step for step in steps if not isinstance(step, slice)]
    arrays = [step for step in others if isinstance(step, np.ndarray)]
    if not arrays or (len(others) == 1 and arrays[0].ndim == 1):
        return leaf[(*steps, ...)]
    count, item = math.prod(shape), leaf.shape[len(shape) :]
    positions = np.arange(count).reshape(shape)[tuple(steps)]
    rows = leaf.reshape(count, *item)[positions.ravel()]
    return rows.reshape(*positions.shape, *item)
