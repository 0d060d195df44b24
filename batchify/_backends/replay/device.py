"""The primitives on CuPy.

CuPy compiles its kernels to flush single-precision subnormals, and its integer
division, shifts and complex functions need not share NumPy's edge cases. So only plain
operations go to CuPy. Products go to cuBLAS, and all else runs as a generated kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._backends.executable import Fused
from batchify._backends.replay import cublas
from batchify._backends.replay.blocking import in_halves
from batchify._backends.replay.library import (
    Library,
    OneOperationKernel,
    Operation,
    shifted,
)
from batchify._devices import Array
from batchify._ir import ArrayType, Graph, GraphBuilder, Node, native

_LARGEST_WHOLE = 32  # A larger factor does not fit in the registers of a warp.
_LONGEST_SERIAL_REDUCTION = 256  # CuPy may give each result a whole block of threads.
# For bools, integers and float64, these are one C operator each.
_PLAIN_UFUNCS = {
    *("add", "subtract", "multiply", "divide", "negative", "sqrt"),
    *("equal", "not_equal", "less", "less_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
}


class CuPyLibrary(Library):
    @property
    def xp(self) -> Any:
        import cupy

        return cupy

    def adopt(self, array: Array) -> Array:
        if isinstance(array, self.xp.ndarray):
            return array
        host = np.asarray(array)
        return self.xp.asarray(host.astype(native(host.dtype), order="C"))

    def constant(self, table: NDArray[Any]) -> Callable[[], Array]:
        # A copy belongs to the stream that made it: another might run ahead of it.
        copies: dict[tuple[int, int], Array] = {}

        def on_device() -> Array:
            cuda = self.xp.cuda
            place = (cuda.get_device_id(), cuda.get_current_stream().ptr)
            if place not in copies:
                copies[place] = self.xp.asarray(table)
            return copies[place]

        return on_device

    @staticmethod
    def compile(graph: Graph) -> Fused:
        from batchify._backends.cuda import CudaExecutable

        return CudaExecutable(graph)

    def operation(self, node: Node) -> Operation:
        op, first = node.op, node.inputs[0]
        if op == "matmul" and first.dtype.kind in "fc":
            return lambda *arrays: cublas.matmul(self.xp, *arrays)
        if op in ("cholesky", "triangular_solve") and first.shape[-1] > _LARGEST_WHOLE:
            return in_halves(self, node)
        if op == "select":
            return self._select
        values = (*node.inputs, *node.outputs)
        plain = all(v.dtype.kind in "biu" or v.dtype == np.float64 for v in values)
        if op == "reduce":
            kind, axes = node.attrs["kind"], shifted(node.attrs["axes"])
            short = first.size <= node.outputs[0].size * _LONGEST_SERIAL_REDUCTION
            if short or not plain or kind.endswith(("max", "min")):
                return self._reduction_kernel(node)
            typed = {"dtype": first.dtype} if kind in ("sum", "prod") else {}
            return lambda x, out: getattr(x, kind)(axes, out=out, **typed)
        if plain and op in _PLAIN_UFUNCS:
            return lambda *arrays: getattr(self.xp, op)(*arrays[:-1], out=arrays[-1])
        if plain and op == "cast":
            return lambda x, out: self.xp.copyto(out, x, casting="unsafe")
        return self.common_operation(node)

    def _select(self, condition: Array, yes: Array, no: Array, out: Array) -> None:
        out[...] = no
        self.xp.copyto(out, yes, where=condition)

    def _reduction_kernel(self, node: Node) -> Operation:
        """One kernel item for each element of the result."""
        (x,), (result,), axes = node.inputs, node.outputs, node.attrs["axes"]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        order = (0, *shifted([*kept, *axes]))
        length = math.prod(x.shape[axis] for axis in axes)
        builder = GraphBuilder()
        vector = builder.input(x.type._replace(shape=(length,)), batched=True)
        builder.emit("reduce", vector, kind=node.attrs["kind"], axes=(0,))
        kernel = OneOperationKernel(self, builder.nodes[0], 0)

        def reduce(array: Array, out: Array) -> None:
            rows = len(out) * result.size
            kernel(array.transpose(order).reshape(rows, length), out.reshape(rows))

        return reduce


def elementwise(op: str, operands: Sequence[Array], **attrs: Any) -> Array:
    """One elementwise primitive of CuPy arrays of one shape, with no subnormal flushed.

    Their device must be the current one.
    """
    builder = GraphBuilder()
    inputs = [builder.input(ArrayType((), x.dtype), batched=True) for x in operands]
    result, library = builder.emit(op, *inputs, **attrs), CuPyLibrary()
    out = library.xp.empty(operands[0].shape, result.dtype)
    library.operation(builder.nodes[0])(*(x.reshape(-1) for x in (*operands, out)))
    return out


def is_flushed(dtype: np.dtype[Any]) -> bool:
    """Whether CuPy's arithmetic and conversions treat its subnormals as zero."""
    return dtype in (np.float32, np.complex64)
