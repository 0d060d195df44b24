"""The arrays of a batch on an OpenCL device.

They are PyOpenCL's, with what a batch needs of NumPy's added: a view of any strides can
be read, copied and assigned to, and rows can be gathered by indices on the host.
"""

import math
import operator
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import DTypeLike, NDArray

from batchify._devices.opencl.copying import copy, wait_for
from batchify._devices.opencl.queues import current_queue
from batchify._ir import Shape, native, round_up


class Array(pyopencl.array.Array):  # type: ignore[misc]
    """A PyOpenCL array. Its arithmetic is PyOpenCL's, and needs it contiguous."""

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    def get(self, queue: Any = None, ary: Any = None) -> Any:
        if ary is not None or queue is not None:
            dense = self if self.flags.forc else self.copy()
            return pyopencl.array.Array.get(dense, queue, ary)
        dense = self if self.flags.c_contiguous else self.copy()
        host = np.empty(self.shape, self.dtype)
        if host.size:
            wait_for(dense)
            place = dense.base_data
            cl.enqueue_copy(self.queue, _bytes(host), place, src_offset=dense.offset)
        return host

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        """In C order."""
        if args or kwargs:
            return super().copy(*args, **kwargs)
        result = empty(self.shape, self.dtype, self.queue)
        copy(self, result)
        return result

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if shape == self.shape:
            return self[...]
        try:
            return super().reshape(*shape or [()], **options)
        except ValueError:
            if self.flags.c_contiguous:
                raise
        return self.copy().reshape(*shape, **options)

    def with_layout(self, shape: Shape, strides: Shape, shift: int = 0) -> "Array":
        """Another view of the same buffer, which starts `shift` bytes further on."""
        return _view(self, self.base_data, self.offset + shift, shape, strides)

    def broadcast_to(self, shape: Shape) -> "Array":
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"The shape {self.shape} does not broadcast to {shape}.")
        pairs = zip(self.shape, self.strides, strict=True)
        strides = [0 if length == 1 else stride for length, stride in pairs]
        return self.with_layout(shape, (*[0] * (len(shape) - self.ndim), *strides))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, pyopencl.array.Array):
            return super().__getitem__(index)
        steps = index if isinstance(index, tuple) else (index,)
        return self._gather(steps) if _has_arrays(steps) else self._slice(steps)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, pyopencl.array.Array):
            super().__setitem__(index, value)
            return
        target = self._slice(index if isinstance(index, tuple) else (index,))
        if not isinstance(value, pyopencl.array.Array):
            value = upload(np.asarray(value, self.dtype), self.queue)
        elif value.context != self.context or value.dtype != self.dtype:
            on_host = adopt(value, "the value").get()
            value = upload(on_host.astype(self.dtype, copy=False), self.queue)
        elif (value := adopt(value, "the value")).base_data == self.base_data:
            value = value.copy()
        copy(value.broadcast_to(target.shape), target)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("An array on OpenCL needs a copy to reach NumPy.")
        return np.asarray(self.get(), dtype)

    # PyOpenCL has no kernels for bool, which is the dtype of every `ok`.
    def all(self, *args: Any, **kwargs: Any) -> Any:
        return self.get().all() if self.dtype == bool else super().all(*args, **kwargs)

    def any(self, *args: Any, **kwargs: Any) -> Any:
        return self.get().any() if self.dtype == bool else super().any(*args, **kwargs)

    def __invert__(self) -> Any:
        if self.dtype == bool:
            return upload(~self.get(), self.queue)
        return super().__invert__()

    def tolist(self) -> Any:
        return self.get().tolist()

    def item(self) -> Any:
        return self.get().item()

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec)

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __dlpack_device__(self, **options: Any) -> NoReturn:
        raise BufferError(
            "PyOpenCL's arrays cannot be shared by DLPack. Move a batch with "
            '.to("cpu") first, or an array with .get().'
        )

    __dlpack__ = __dlpack_device__

    def _slice(self, steps: tuple[Any, ...]) -> "Array":
        """PyOpenCL's own gives ``x[5:2]`` three rows."""
        axes, shift = [], 0
        old = iter(zip(self.shape, self.strides, strict=True))
        for step in _without_ellipsis(steps, self.ndim):
            length, stride = (1, 0) if step is None else next(old)
            if step is None or isinstance(step, slice):
                chosen = range(length)[step or slice(None)]
                axes.append((len(chosen), stride * chosen.step * (len(chosen) > 1)))
                shift += stride * chosen[0] if chosen else 0
            else:
                shift += stride * range(length)[operator.index(step)]
        axes += old
        shape, strides = tuple(n for n, _ in axes), tuple(step for _, step in axes)
        return self.with_layout(shape, strides, shift)

    def _gather(self, steps: tuple[Any, ...]) -> "Array":
        """NumPy indexes the offsets of the rows, and a kernel copies those rows."""
        steps = steps[:-1] if steps[-1] is ... else steps
        given = _without_ellipsis(steps, self.ndim)
        ndim = sum(map(_axes_used, given))
        offsets = sum(
            _offsets_along(axis, self.shape[:ndim], self.strides[axis])[steps]
            for axis in range(ndim)
        )
        rows, row = np.asarray(offsets), self.shape[ndim:]
        result = empty((rows.size, *row), self.dtype, self.queue)
        first = self.with_layout(result.shape, (0, *self.strides[ndim:]))
        copy(first, result, rows.ravel())
        return result.reshape(rows.shape + row)  # type: ignore[no-any-return]


def _offsets_along(axis: int, shape: Shape, stride: int) -> NDArray[np.int64]:
    offsets = np.arange(shape[axis], dtype=np.int64) * stride
    return np.broadcast_to(offsets.reshape(-1, *[1] * len(shape[axis + 1 :])), shape)


def _has_arrays(steps: tuple[Any, ...]) -> bool:
    return any(isinstance(step, np.ndarray | list) for step in steps)


def _axes_used(step: Any) -> int:
    if isinstance(step, np.ndarray | list) and np.asarray(step).dtype == bool:
        return np.ndim(step)
    return 0 if step is None or step is ... else 1


def _without_ellipsis(steps: tuple[Any, ...], ndim: int) -> list[Any]:
    spare = ndim - sum(map(_axes_used, steps))
    if spare < 0 or sum(step is ... for step in steps) > 1:
        raise IndexError(f"Too many indices for an array of {ndim} axes.")
    return [x for s in steps for x in ([slice(None)] * spare if s is ... else [s])]


def _bytes(host: NDArray[Any]) -> NDArray[np.uint8]:
    """Python's buffers have no format for some dtypes, such as bfloat16."""
    return host.reshape(-1).view(np.uint8)


def _view(like: Any, buffer: Any, offset: int, shape: Shape, strides: Shape) -> Array:
    queue = like.queue or cl.CommandQueue(like.context)
    if 0 in shape:
        return Array(queue, shape, like.dtype)
    # PyOpenCL calls an array contiguous only if axes of length 1 have C's strides too.
    inner = [*strides, like.dtype.itemsize]
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            inner[axis] = inner[axis + 1] * math.prod(shape[axis + 1 : axis + 2])
    layout = {"offset": offset, "strides": tuple(inner[:-1])}
    return Array(queue, shape, like.dtype, data=buffer, events=like.events, **layout)


def empty(shape: Shape | int, dtype: DTypeLike, queue: Any = None) -> Array:
    queue, dtype = queue or current_queue(), np.dtype(dtype)
    shape = tuple(map(int, np.atleast_1d(shape)))
    # Whole words, since an atomic operation on a byte reads its neighbours.
    nbytes = round_up(math.prod(shape) * dtype.itemsize, 8)
    if nbytes > (most := queue.device.max_mem_alloc_size):
        raise MemoryError(
            f"An array of {nbytes:,} bytes is more than {queue.device.name} can hold "
            f"in one buffer: {most:,}. Work on slices of the batch."
        )
    flags = cl.mem_flags.READ_WRITE
    buffer = cl.Buffer(queue.context, flags, nbytes) if nbytes else None
    return Array(queue, shape, dtype, data=buffer)


def upload(host: Any, queue: Any = None) -> Array:
    """A native copy in C order."""
    host = np.asarray(host, native(host.dtype), order="C")
    array = empty(host.shape, host.dtype, queue)
    if host.size:
        cl.enqueue_copy(array.queue, array.base_data, _bytes(host))
    return array


def adopt(array: Any, place: str) -> Array:
    """Any PyOpenCL array as one of ours, on the same memory."""
    buffer, offset, dtype = array.base_data, array.offset, array.dtype
    if isinstance(array, Array) and array.queue:
        return array
    is_aligned = not any(n % dtype.alignment for n in (offset, *array.strides))
    if dtype.names or not dtype.isnative or not is_aligned:
        raise TypeError(
            f"{place}: a PyOpenCL array of records, or one that is unaligned or not in "
            "native byte order. Pass its .get(), and move the batch with .to(device)."
        )
    if buffer is not None:
        if not isinstance(buffer, cl.MemoryObjectHolder):
            raise TypeError(
                f"{place}: a PyOpenCL array in shared virtual memory, but batchify "
                "takes buffers. Make it with the default allocator, or a MemoryPool."
            )
        # Arrays are known to overlap by their buffer, so a part goes by the whole.
        if whole := buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT):
            buffer, offset = whole, offset + buffer.get_info(cl.mem_info.OFFSET)
    return _view(array, buffer, offset, array.shape, array.strides)
