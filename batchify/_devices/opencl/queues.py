"""Numbers OpenCL's devices, and says on which command queue work goes.

A buffer belongs to a context, and users bring arrays from contexts of their own. So a
device's name carries a queue, and results stay in the context that their batch is in.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pyopencl as cl

_NO_PLATFORM = (
    "No OpenCL device can be used: {}. Install your GPU's OpenCL driver, or PoCL for "
    "the CPU: pocl-opencl-icd on Debian, or pocl-cpu from conda-forge."
)


class DeviceName(str):
    """Such as "opencl:0", to which it is equal whatever its queue."""

    queue: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


_current: ContextVar[DeviceName] = ContextVar("batchify_opencl_device")


@functools.cache
def devices() -> list[Any]:
    """Those of all platforms, GPUs first."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise RuntimeError(_NO_PLATFORM.format("no platform was found")) from error
    found = [device for platform in platforms for device in platform.get_devices()]
    if not found:
        raise RuntimeError(_NO_PLATFORM.format("no platform has a device"))
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def resolve(name: str) -> DeviceName:
    """The device with its full name, and a queue. "opencl" is the first one."""
    if isinstance(name, DeviceName):
        return name
    number = int(name.partition(":")[2] or 0)
    if number >= len(devices()):
        listed = ", ".join(f"opencl:{i} is {d.name}" for i, d in enumerate(devices()))
        raise RuntimeError(f"There is no {name}: {listed}.")
    return _with_own_context(number)


@functools.cache
def _with_own_context(number: int) -> DeviceName:
    return name_of(cl.CommandQueue(cl.Context([devices()[number]])))


def name_of(queue: Any) -> DeviceName:
    device = queue.device
    while device not in devices():  # It is a part of one.
        device = device.parent_device
    name = DeviceName(f"opencl:{devices().index(device)}")
    name.queue = queue
    return name


@contextmanager
def using(device: str) -> Iterator[None]:
    """Makes `device` the current one."""
    token = _current.set(resolve(device))
    try:
        yield
    finally:
        _current.reset(token)


def current_queue() -> Any:
    return _current.get().queue
