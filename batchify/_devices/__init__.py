"""Where arrays live, and how they get there.

A device is "cpu", "cuda:<number>" or "opencl:<number>".
"""

import contextlib
import functools
import re
import sys
from typing import Any

import numpy as np

from batchify._dlpack import imported_by
from batchify._ir import Shape, native

Array = Any  # A NumPy, CuPy or PyOpenCL array.

CPU, OPENCL = "cpu", "opencl"

_DEVICE_NAME = r"cpu|(cuda|opencl)(:[0-9]+)?"
_DLPACK_HOST = (1, 3)  # kDLCPU, kDLCUDAHost
_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged
_PLAIN_CLASSES = (np.ndarray, np.memmap, np.recarray)


def device_kind(name: object) -> str:
    """Checks a device's name and returns it without a number. It need not exist."""
    if not isinstance(name, str) or not re.fullmatch(_DEVICE_NAME, name):
        raise ValueError(
            'A device is "cpu", "cuda", "cuda:1", "opencl" or "opencl:1", '
            f"not {name!r}."
        )
    return name.partition(":")[0]


def resolve_device(name: str) -> str:
    """The full name of a device that exists. "cuda" is CuPy's current device."""
    if device_kind(name) == CPU:
        return CPU
    if name.startswith(OPENCL):
        return _opencl().resolve(name)  # type: ignore[no-any-return]
    runtime = _cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise RuntimeError(f"No CUDA device can be used: {error}") from error
    number = runtime.getDevice() if name == "cuda" else device_number(name)
    if number >= count:
        raise RuntimeError(f"There is no {name}: CUDA sees {count} device(s).")
    return f"cuda:{number}"


@functools.cache
def device_number(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def device_of(array: Array) -> str:
    if is_opencl(array):
        return _opencl().name_of(array.queue)  # type: ignore[no-any-return]
    return f"cuda:{array.device.id}" if is_cupy(array) else CPU


def arithmetic_device(device: str) -> str:
    """Where to work out indices, offsets and totals for the arrays of `device`.

    CuPy has NumPy's functions, but PyOpenCL has few, so for it the host does that.
    """
    return CPU if device.startswith(OPENCL) else device


def address_of(array: Array) -> int:
    """On OpenCL, it counts from the start of the array's buffer."""
    if isinstance(array, np.ndarray):
        return int(array.ctypes.data)
    return int(array.offset if is_opencl(array) else array.data.ptr)


def bases_of(array: Array) -> list[Any]:
    """An array, what it is a view of, and so on to whatever holds the memory."""
    chain = [array]
    while True:
        last = chain[-1]
        if isinstance(last, np.ndarray | memoryview):
            base = last.base if isinstance(last, np.ndarray) else last.obj
            if base is None:
                return chain
        else:  # Such as the object that `as_strided` puts between two arrays.
            base = getattr(last, "base", None)
            if not isinstance(base, np.ndarray) or not np.may_share_memory(array, base):
                return chain
        chain.append(base)


def is_cupy(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_opencl(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def is_dask(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("dask.array"), "Array", ()))


def array_module(device: str) -> Any:
    if device == CPU:
        return np
    return _opencl() if device.startswith(OPENCL) else _cupy()


def all_true(shape: Shape, device: str) -> Array:
    if arithmetic_device(device) == CPU:
        return move(np.ones(shape, bool), device)
    flags = _cupy().empty(shape, bool)
    flags.data.memset_async(1, flags.size)  # CuPy's fill stores a byte per thread.
    return flags


def on_device(device: str) -> Any:
    """A context that makes `device` the one on which to allocate and launch."""
    if device == CPU:
        return contextlib.nullcontext()
    if device.startswith(OPENCL):
        return _opencl().using(device)
    return _cupy().cuda.Device(device_number(device))


def is_current(gpu: str) -> bool:
    """Quicker to ask than it is to enter and leave `on_device`."""
    if gpu.startswith(OPENCL):
        return False
    return bool(_cupy().cuda.runtime.getDevice() == device_number(gpu))


def move(array: Array, device: str) -> Array:
    """`array` itself if it is on `device`, else a C-contiguous copy there."""
    source = device_of(array)
    if source == device:
        return array
    if device == CPU:
        with on_device(source):
            return array.get()
    with on_device(device):
        if device.startswith(OPENCL):
            return _opencl().upload(move(array, CPU))
        if is_opencl(array):
            array = array.get()
        return _cupy().asarray(array, native(array.dtype), order="C")


def fresh_copy(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """A native, C-contiguous copy in memory, on the same device."""
    dtype = dtype or native(array.dtype)
    if is_cupy(array):
        with array.device:
            return array.astype(dtype, order="C")
    if not is_opencl(array):
        return np.array(array, dtype, order="C")
    if dtype == array.dtype:
        return array.copy()
    # By way of the host, since many devices could not read a float64.
    return _opencl().upload(array.get().astype(dtype), array.queue)


def adopt(obj: object, place: str) -> Array | None:
    """`obj` as an `Array` on the same memory, or None if it is no array."""
    if isinstance(obj, np.ndarray):
        if type(obj) not in _PLAIN_CLASSES:
            raise TypeError(f"{place}: {_why_not_plain(obj)}")
        return np.asarray(obj)
    if is_cupy(obj):
        return obj
    if is_opencl(obj):
        return _opencl().adopt(obj, place)
    if not hasattr(type(obj), "__dlpack_device__"):
        return None
    return _from_dlpack(obj, place)


def _from_dlpack(obj: Any, place: str) -> Array:
    if getattr(obj, "requires_grad", False):
        raise TypeError(
            f"{place}: a tensor that requires gradients, which only "
            "batchify.torch.vmap passes on. Use that, or pass tensor.detach()."
        )
    # PyTorch exports such a view without its pending sign change.
    if callable(getattr(obj, "resolve_neg", None)):
        obj = obj.resolve_neg().resolve_conj()
    try:
        kind, number = obj.__dlpack_device__()
        if kind in _DLPACK_HOST:
            return imported_by(np.from_dlpack, obj)
        if kind in _DLPACK_CUDA:
            with on_device(f"cuda:{number}"):  # CuPy hands over its current stream.
                return imported_by(_cupy().from_dlpack, obj)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(
            f"{place}: this {type(obj).__name__} cannot be shared by DLPack ({error}). "
            "Convert it to a dense array of one of NumPy's dtypes."
        ) from error
    raise TypeError(f"{place}: an array on neither the CPU nor a CUDA device.")


def _why_not_plain(array: np.ndarray[Any, Any]) -> str:
    if isinstance(array, np.matrix):
        return "an np.matrix, for which * is a matrix product. Use np.asarray(x) and @."
    if hasattr(array, "filled") and hasattr(array, "mask"):
        return (
            "a masked array (np.ma.MaskedArray), whose mask would be lost. "
            "Use x.filled(np.nan), or keep x.data and x.mask as two fields."
        )
    return (
        f"a {type(array).__name__}, a subclass of ndarray that may change what "
        "operators mean. If it does not, use np.asarray(x)."
    )


@functools.cache
def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "A CUDA device needs CuPy: install batchify's extra cuda12 or cuda13."
        ) from error
    return cupy


@functools.cache
def _opencl() -> Any:
    try:
        import pyopencl  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "An OpenCL device needs PyOpenCL: install batchify's extra opencl."
        ) from error
    from batchify._devices import opencl

    return opencl
