"""Kernels that do one thing, and so show the most that one core can do of it."""

import numpy as np

from batchify._backends.cpu import interrupts, jit
from batchify._backends.cpu.writer import Module, Reg, Variable
from batchify._ir import INT64

_CHAINS = 12  # Enough to hide the latency of each, and few enough for the registers.
_STREAMS = 4  # A core fetches ahead along each, so one alone gets half the bandwidth.


def _compile(write_loop, dtype):
    """`write_loop` gets the kernel's two integers, and gives the vectors it summed."""
    target = jit.host_target()
    module = Module(target)
    interrupts.define_poll(module)
    parameters = ["ptr %arrays", "i64 %start", "i64 %stop"]
    code = module.function("zeroext i1", jit.ENTRY_POINT, parameters)
    interrupts.release_gil(code)
    given = (Reg(code, name, INT64, 1) for name in ("%start", "%stop"))
    first, *others = write_loop(code, *given, _lanes(dtype))
    interrupts.take_gil(code)
    total = sum((x.get() for x in others), first.get())
    code.write(f"ret {(total > 0).any()}")
    return jit.NativeKernel(jit.compile_object(str(module), target))


def _lanes(dtype):
    return jit.host_target().vector_bytes // dtype.itemsize


def fused_multiply_adds(dtype):
    """A function that takes a number of steps, and gives the flops that it did."""
    dtype = np.dtype(dtype)

    def write_loop(code, _, steps, lanes):
        chains = [Variable(code.constant(i + 2, dtype, lanes)) for i in range(_CHAINS)]
        with code.loop(0, steps):
            for chain in chains:
                chain.set(chain.get().fma(0.75, 0.25))
        return chains

    def run(steps):
        kernel.call((), 0, steps)
        return 2 * _lanes(dtype) * _CHAINS * steps

    kernel = _compile(write_loop, dtype)
    return run


def reads():
    """A function that reads a contiguous array, but for its last few hundred bytes."""
    width = jit.host_target().vector_bytes

    def write_loop(code, address, length, lanes):
        sums = [Variable(code.constant(0, INT64, lanes)) for _ in range(_STREAMS)]
        with code.loop(address, address + length, width) as at:
            for i, total in enumerate(sums):
                place = code.define(f"inttoptr {at + length * i} to ptr")
                total.set(total.get() + code.load(place, INT64, lanes))
        return sums

    def run(array):
        kernel.call((), array.ctypes.data, array.nbytes // (_STREAMS * width) * width)

    kernel = _compile(write_loop, INT64)
    return run
