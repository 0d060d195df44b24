"""Builds OpenCL source for a device, through the disk cache."""

import functools
from typing import Any

import pyopencl as cl

from batchify._backends.disk_cache import cached_compile
from batchify._backends.opencl.emitter import KERNEL_NAME


@functools.lru_cache(maxsize=64)
def build(source: str, context: Any, device: Any) -> Any:
    """The kernel of `source`."""
    options = ["-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    def compile() -> bytes:
        program = cl.Program(context, source).build(options, [device])
        return bytes(program.binaries[program.devices.index(device)])

    toolchain = device.platform.version, device.driver_version, device.name
    try:
        binary = cached_compile(("opencl", *toolchain, *options, source), compile)
        program = cl.Program(context, [device], [binary]).build(options, [device])
        return cl.Kernel(program, KERNEL_NAME)
    except cl.Error as error:
        raise RuntimeError(
            f"The OpenCL driver of {device.name} could not compile the kernel. "
            f'batch.to("cpu") runs it on the CPU instead.\n{error}'
        ) from error
