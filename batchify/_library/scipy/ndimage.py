"""``scipy.ndimage``: linear filters, as a sum over the taps of a padded array."""

from typing import Any

import numpy as np

from batchify._library.numpy.define import Array, as_array, astype, store
from batchify._tracing import call_numpy, implements, refuse, static_value

_PADDINGS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def _filter(
    name: str, x: Any, weights: Array, output: Any, mode: Any, cval: Any, origin: Any
) -> Array:
    x, weights = as_array(x), as_array(weights)
    if x.dtype.kind != "f" or weights.dtype.kind == "c":
        refuse(
            f"scipy.ndimage.{name} is batched for real floating-point input only",
            "Convert it with .astype(float), or filter its real and imaginary parts.",
        )
    if weights.ndim != x.ndim or not weights.size:
        raise RuntimeError("filter weights array has incorrect shape.")
    if mode not in _PADDINGS:
        raise RuntimeError("boundary mode not supported")
    origins = np.broadcast_to(static_value(origin, f"the origin of {name}"), x.ndim)
    before = [n // 2 + at for n, at in zip(weights.shape, origins, strict=True)]
    widths = [(at, n - 1 - at) for n, at in zip(weights.shape, before, strict=True)]
    if np.min(widths, initial=0) < 0:
        raise ValueError("Invalid origin")
    if name.startswith("convolve"):
        weights, widths = np.flip(weights), [pair[::-1] for pair in widths]
    fill = {"constant_values": cval} if _PADDINGS[mode] == "constant" else {}
    padded = call_numpy(np.pad, astype(x, float), widths, _PADDINGS[mode], **fill)
    windows = call_numpy(
        np.lib.stride_tricks.sliding_window_view, padded, weights.shape
    )
    terms = windows * weights
    if not name.endswith("1d"):  # SciPy skips these taps, and so a NaN under them.
        is_skipped = abs(weights) <= np.finfo(float).eps
        terms = np.where(is_skipped & ~np.isfinite(windows), 0, terms)
    total = terms.sum(tuple(range(x.ndim, 2 * x.ndim)))
    if output is None or isinstance(output, type | np.dtype | str):
        return astype(total, output or x.dtype)
    store(output, total)
    return output


def _along(x: Any, weights: Any, axis: int, origin: int) -> tuple[Array, list[int]]:
    """A vector of weights, and its origin, for all the axes of `x`."""
    axes = range(as_array(x).ndim)
    if as_array(weights).ndim != 1:
        raise RuntimeError("no filter weights given")
    shape = [-1 if k == axes[axis] else 1 for k in axes]
    return as_array(weights).reshape(shape), [origin * (k == axes[axis]) for k in axes]


def _register(name: str) -> None:
    @implements(f"scipy.ndimage.{name}")
    def on_all_axes(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
    ) -> Array:
        return _filter(name, input, weights, output, mode, cval, origin)

    @implements(f"scipy.ndimage.{name}1d")
    def on_one_axis(
        input: Any,
        weights: Any,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Array:
        weights, origins = _along(input, weights, axis, origin)
        return _filter(f"{name}1d", input, weights, output, mode, cval, origins)


_register("correlate")
_register("convolve")
