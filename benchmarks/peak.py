"""A kernel of nothing but fused multiply-adds, which shows what one core can do."""

import numpy as np

from batchify._backends.cpu import interrupts, jit
from batchify._backends.cpu.writer import Module, Reg, Variable
from batchify._ir import INT64

_CHAINS = 12  # Enough to hide the latency of each, and few enough for the registers.


def fused_multiply_adds(dtype):
    """A function that takes a number of steps, and gives the flops that it did."""
    target, dtype = jit.host_target(), np.dtype(dtype)
    lanes = target.vector_bytes // dtype.itemsize
    module = Module(target.function_attributes, has_fma=target.has_fma)
    interrupts.define_poll(module)
    parameters = ["ptr %arrays", "i64 %start", "i64 %stop"]
    code = module.function("zeroext i1", jit.ENTRY_POINT, parameters)
    interrupts.release_gil(code)
    chains = [Variable(code.constant(i + 2, dtype, lanes)) for i in range(_CHAINS)]
    with code.loop(0, Reg(code, "%stop", INT64, 1)):
        for chain in chains:
            chain.set(chain.get().fma(0.75, 0.25))
    interrupts.take_gil(code)
    total = sum((chain.get() for chain in chains[1:]), chains[0].get())
    code.write(f"ret {(total > 0).any()}")
    kernel = jit.NativeKernel(jit.compile_object(str(module), target))

    def run(steps):
        kernel.call((), 0, steps)
        return 2 * lanes * _CHAINS * steps

    return run
