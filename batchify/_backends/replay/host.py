"""The primitives on NumPy. The caller silences floating-point warnings."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg
from numpy.typing import NDArray

from batchify._backends.executable import Fused
from batchify._backends.replay.blocking import in_halves
from batchify._backends.replay.library import Library, Operation, shifted
from batchify._devices import Array
from batchify._ir import SCALAR_OPS, Graph, Node, native

# Past these sizes the generated kernels, which are not blocked, fall out of the cache.
_LARGEST_WHOLE_TRIANGLE = 64
_LARGEST_KERNEL_LU = 96


class NumPyLibrary(Library):
    assigns_in_order = True

    @property
    def xp(self) -> Any:
        return np

    def adopt(self, array: Array) -> Array:
        array = np.asarray(array)
        if array.dtype.isnative and array.flags.aligned:
            return array
        return array.astype(native(array.dtype))

    def constant(self, table: NDArray[Any]) -> Callable[[], Array]:
        return lambda: table

    @staticmethod
    def compile(graph: Graph) -> Fused:
        from batchify._backends.cpu import CpuExecutable

        return CpuExecutable(graph)

    def operation(self, node: Node) -> Operation:
        if node.op in ("triangular_solve", "lu"):
            n = node.inputs[0].shape[-1]
            if node.op == "triangular_solve" and n > _LARGEST_WHOLE_TRIANGLE:
                return in_halves(self, node)
            if node.op == "lu" and n > _LARGEST_KERNEL_LU and find_spec("scipy"):
                return _large_lu
        if node.op in _OPERATIONS:
            return partial(_OPERATIONS[node.op], **node.attrs)
        if node.op in SCALAR_OPS and isinstance(
            ufunc := vars(np).get(node.op), np.ufunc
        ):
            return lambda *arrays: ufunc(*arrays[:-1], out=arrays[-1])
        return self.common_operation(node)


def _power(base: Array, exponent: Array, out: Array) -> None:
    if exponent.dtype.kind == "i":  # NumPy raises, for the whole batch.
        exponent = np.maximum(exponent, 0)
    np.power(base, exponent, out=out)


def _complex(real: Array, imag: Array, out: Array) -> None:
    out.real, out.imag = real, imag


def _select(condition: Array, yes: Array, no: Array, out: Array) -> None:
    if condition.strides[-1]:
        out[...] = np.where(condition, yes, no)
    else:  # A masked copy is the faster where the mask has long runs.
        out[...] = no
        if _distinct(condition).any():
            np.copyto(out, yes, where=condition)


def _distinct(x: Array) -> Array:
    """Without what a broadcast repeats."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


def _reduce(x: Array, out: Array, *, kind: str, axes: tuple[int, ...]) -> None:
    if kind.startswith("arg"):
        getattr(x, kind)(axes[0] + 1, out=out)
    elif kind in ("sum", "prod"):
        getattr(x, kind)(shifted(axes), dtype=out.dtype, out=out)
    else:
        getattr(x, kind)(shifted(axes), out=out)


def _matmul(a: Array, b: Array, out: Array) -> None:
    if len(b) == 1 and b.ndim == 3 and a.flags.c_contiguous and a.size and out.size:
        # One tall product, not a BLAS call per item.
        np.matmul(a.reshape(-1, a.shape[-1]), b[0], out=out.reshape(-1, b.shape[-1]))
    else:
        np.matmul(a, b, out=out)


def _cholesky(a: Array, factor: Array, failed: Array) -> None:
    # np.linalg.cholesky raises for the whole stack. The gufunc behind it fills just the
    # failed matrix with NaN, above the diagonal too, where any other has zeros.
    _umath_linalg.cholesky_lo(a, out=factor)
    if a.shape[-1] > 1:
        np.isnan(factor[..., 0, -1], out=failed)
    else:
        np.any(a.real <= 0, axis=(-2, -1), out=failed)


def _large_lu(a: Array, factors: Array, order: Array, swaps: Array) -> None:
    """NumPy does not expose ``getrf``. At this size a call for each matrix is cheap."""
    from scipy.linalg import get_lapack_funcs

    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    for index in np.ndindex(a.shape[:-2]):
        factors[index], swaps[index], _ = getrf(a[index])
        rows = list(range(a.shape[-1]))
        for row, other in enumerate(swaps[index].tolist()):
            rows[row], rows[other] = rows[other], rows[row]
        order[index] = rows


def _qr(a: Array, q: Array, r: Array, *, complete: bool) -> None:
    q[...], r[...] = np.linalg.qr(a, "complete" if complete else "reduced")


def _on_finite(
    decompose: Callable[[Array], Any], a: Array, outs: tuple[Array, ...]
) -> None:
    """LAPACK may fail or hang on NaN, so it is given zeros there."""
    broken = ~np.isfinite(a).all(axis=(-2, -1))
    results = decompose(np.where(broken[..., None, None], 0, a) if broken.any() else a)
    for out, result in zip(outs, results, strict=True):
        out[...] = result
        out[broken] = np.nan


def _eigh(a: Array, *outs: Array, vectors: bool) -> None:
    def decompose(a: Array) -> list[Array]:
        return list(np.linalg.eigh(a)) if vectors else [np.linalg.eigvalsh(a)]

    _on_finite(decompose, np.tril(a), outs)


def _svd(a: Array, *outs: Array, vectors: bool, complete: bool) -> None:
    def decompose(a: Array) -> list[Array]:
        if not vectors:
            return [np.linalg.svd(a, compute_uv=False)]
        u, s, vh = np.linalg.svd(a, full_matrices=complete)
        return [s, u, vh]

    _on_finite(decompose, a, outs)


_OPERATIONS: dict[str, Operation] = {
    "cast": lambda x, out, dtype: np.copyto(out, x, casting="unsafe"),
    "real": lambda x, out: np.copyto(out, x.real),
    "imag": lambda x, out: np.copyto(out, x.imag),
    "complex": _complex,
    "power": _power,
    "select": _select,
    "reduce": _reduce,
    "matmul": _matmul,
    "cholesky": _cholesky,
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
}
