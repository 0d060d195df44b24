"""A function under ``numba.vectorize``, traced from its Python for each element."""

import contextlib
import warnings
from typing import Any

import numpy as np

from batchify._library.math_functions import AS_IN_C
from batchify._library.numpy.define import as_array
from batchify._library.textbook.elements import fill_elements
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.stand_ins import StandIn
from batchify._tracing import (
    as_matrix,
    call_concretely,
    call_numpy,
    current_trace,
    is_concrete,
    matrices_in,
    refuse_argument,
)

# Numba takes a literal such as 0.1 for a double, and computes integers in 64 bits.
_WIDE = {"i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}


def enter_vectorized(real: Any, name: str, sandbox: Sandbox) -> StandIn | None:
    """None unless `real` is such a function, and Numba has kept its Python."""
    python = getattr(getattr(real, "_dispatcher", None), "py_func", None)
    if python is None or not hasattr(real, "ufunc") or real.signature:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        if all(map(is_concrete, matrices_in((*args, *kwargs.values())))):
            return call_concretely(real, *args, **kwargs)
        out = kwargs.pop("out", args[real.nin] if len(args) > real.nin else None)
        for option in kwargs:
            refuse_argument(real, f"the argument {option}")
        *dtypes, dtype = _loop_dtypes(real, args[: real.nin])
        arrays = call_numpy(np.broadcast_arrays, *map(as_array, args[: real.nin]))
        result = call_numpy(np.zeros_like, arrays[0], dtype, "C")
        pairs = zip(arrays, dtypes, strict=True)
        vectors = [x.astype(d).astype(_WIDE.get(d.kind, d)).ravel() for x, d in pairs]
        function = sandbox.enter(python, name)
        token = AS_IN_C.set(True)
        try:
            current_trace().enter(fill_elements)(function, result.ravel(), *vectors)
        finally:
            AS_IN_C.reset(token)
        if out is None:
            return result[()]
        np.copyto(out, result)
        return out

    return StandIn(real, call)


def _loop_dtypes(real: Any, args: Any) -> list[np.dtype[Any]]:
    """Those of the inputs and the result of the loop that Numba would run."""
    matrices = list(map(as_matrix, args))
    empty = [
        x._specimen() if x._kind == "python" else np.empty(0, x.dtype) for x in matrices
    ]
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ArithmeticError):
        real(*empty)  # Numba compiles a loop for these, if it has none.
    given = [
        type(x) if type(x) in (int, float, complex) else np.result_type(x)
        for x in empty
    ]
    return list(real.ufunc.resolve_dtypes((*given, None)))
