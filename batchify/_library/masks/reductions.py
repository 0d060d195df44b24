"""Reductions. What a mask leaves out is replaced by a value that changes nothing."""

import warnings
from typing import Any

import numpy as np

from batchify._ir import number_kind
from batchify._library.masks.aligning import align, conform, operand
from batchify._library.masks.rules import by_name, delegate, rule
from batchify._library.numpy.define import Array, as_array, astype, axes_of
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    all_of,
    distinct_masks,
    extreme,
    filled,
    masks_of,
    ranks,
    selected,
    selections_in,
    take_along,
    whole_of,
)
from batchify._tracing import (
    Function,
    call_numpy,
    fail_if,
    map_matrices,
    stand_in,
    static_value,
    wrap,
)

rule("numpy.ndarray", "sum prod mean var std max min any all argmax argmin")(delegate)


class _Reduction:
    """A call of a reduction, taken apart.

    Attributes:
        options: The arguments after the array, by name.
        is_plain: Whether the rules can take those.
        counted: Which elements of the whole count. It ignores the axes that are kept.
    """

    def __init__(self, function: Function, args: Any, kwargs: dict[str, Any]) -> None:
        self.function, self.options = function, by_name(function, args, kwargs)
        self.a = operand(self.options.pop(next(iter(self.options))))
        self.whole, self.masks = whole_of(self.a), masks_of(self.a)
        self.where = self.options.pop("where", None)
        self.is_plain = self.options.get("out") is None and (
            next(selections_in(list(self.options.values())), None) is None
        )
        axis = static_value(self.options.get("axis"), "the axis of a reduction")
        self.axes = axes_of(axis, self.a.ndim)
        self.counted = all_of(
            [mask if k in self.axes else None for k, mask in enumerate(self.masks)]
        )
        if self.where is not None:
            where = operand(self.where)
            self.counted = self.counted & conform(
                where, self.masks, self.whole.shape, broadcasts=True
            )

    def on(self, whole: Array, function: Function | None = None, **more: Any) -> Array:
        """The call, or that of another `function`, on a plain array."""
        return call_numpy(function or self.function, whole, **self.options, **more)

    def filled(self, value: Any) -> Array:
        value = np.array(value, self.whole.dtype)
        return call_numpy(np.where, self.counted, self.whole, value)

    def result(self, whole: Array) -> Array:
        """The reduced whole, under the masks of the axes that are left."""
        keeps = self.options.get("keepdims")
        masks: list[Mask] = [
            None if k in self.axes else mask
            for k, mask in enumerate(self.masks)
            if keeps or k not in self.axes
        ]
        self.fail_if_empty()
        leading = [None] * (np.ndim(whole) - len(masks))  # Those of a quantile's `q`.
        return selected(whole, leading + masks)

    def fail_if_empty(self) -> None:
        """Where NumPy itself raises for an empty selection, as ``max`` does."""
        options = {k: map_matrices(stand_in, x) for k, x in self.options.items()}
        for mask in distinct_masks([self.a]):
            pairs = zip(self.masks, self.whole.shape, strict=True)
            empty = np.ones([0 if m is mask else n for m, n in pairs], self.a.dtype)
            try:
                with warnings.catch_warnings(action="ignore"):
                    self.function(empty, **options)
            except (ValueError, IndexError) as error:
                fail_if(~np.any(wrap(mask)), type(error), str(error))


@rule("numpy", "sum nansum any count_nonzero prod nanprod all")
def total(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = _Reduction(function, args, kwargs)
    if not call.is_plain:
        return NotImplemented
    neutral = 1 if function in (np.prod, np.nanprod, np.all) else 0
    return call.result(call.on(call.filled(neutral)))


@rule("numpy", "max amax min amin nanmax nanmin")
def extremum(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = _Reduction(function, args, kwargs)
    lacks_initial = call.where is not None and "initial" not in call.options
    if not call.is_plain or call.a.dtype.kind == "c" or lacks_initial:
        return NotImplemented
    name = function.__name__
    skips_nan = name.startswith("nan") and number_kind(call.a.dtype) == "f"
    neutral = np.nan if skips_nan else extreme(call.a.dtype, name.endswith("min"))
    return call.result(call.on(call.filled(neutral)))


@rule("numpy", "ptp")
def ptp(_: Function, a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    a = operand(a)
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@rule("numpy", "mean var std nanmean nanvar nanstd")
def moment(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = _Reduction(function, args, kwargs)
    if not call.is_plain:
        return NotImplemented
    return call.result(call.on(call.filled(0), where=call.counted))


@rule("numpy", "median quantile percentile nanmedian nanquantile nanpercentile")
def order_statistic(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What is left out becomes NaN, for the version of `function` that skips NaN."""
    call = _Reduction(function, args, kwargs)
    if not call.is_plain or number_kind(call.a.dtype) not in "iuf":
        return NotImplemented
    dtype = call.on(call.whole).dtype
    if number_kind(dtype) != "f":
        return NotImplemented
    name, values = function.__name__, astype(call.whole, np.result_type(dtype, call.a))
    skipping = getattr(np, "nan" + name.removeprefix("nan"))
    found = call.on(np.where(call.counted, values, np.nan), skipping)
    if skipping is not function:
        keeps = bool(call.options.get("keepdims"))
        has_nan = np.any(np.isnan(values) & call.counted, call.axes, keepdims=keeps)
        found = np.where(has_nan, np.nan, found)
    return call.result(astype(found, dtype)[()])


@rule("numpy", "argmax argmin nanargmax nanargmin")
def position(
    function: Function, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    a, name = operand(a), function.__name__
    if a.dtype.kind == "c" or (keepdims and axis is None):
        return NotImplemented
    if axis is None:
        a, axis = a.flatten(), 0
    if name.startswith("nan") and number_kind(a.dtype) == "f":
        fail_if(
            np.any(np.all(np.isnan(a), axis)), ValueError, "All-NaN slice encountered"
        )
    options = {"axis": axis, "keepdims": bool(keepdims)}
    call = _Reduction(function, (a,), options)
    found = call.on(filled(a, extreme(a.dtype, name.endswith("min"))))
    if (mask := call.masks[axis]) is not None:
        found = take_along(ranks(mask), 0, found)
    return call.result(found)


@rule("numpy", "average")
def average(
    _: Function, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False
) -> Any:
    a = operand(a)
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    weights = operand(weights)
    if weights.ndim == a.ndim:
        labels = list(range(a.ndim))
    elif weights.ndim == 1 and isinstance(axis, int):
        labels = [range(a.ndim)[axis]]
    else:
        return NotImplemented
    error = ValueError if axis is not None else TypeError
    (a, weights), _masks = align([a, weights], [range(a.ndim), labels], error=error)
    weights = weights[
        tuple(slice(None) if k in labels else None for k in range(a.ndim))
    ]
    dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
    scale = np.sum(weights, axis, dtype, keepdims=keepdims)
    fail_if(np.any(scale == 0), ZeroDivisionError, "Weights sum to zero")
    return np.sum(a.astype(dtype) * weights, axis, keepdims=keepdims) / scale


_REDUCES_LIKE: dict[str, Function] = {
    "add": np.sum,
    "multiply": np.prod,
    "maximum": np.max,
    "minimum": np.min,
    "logical_and": np.all,
    "logical_or": np.any,
}


@rule("numpy", " ".join(f"{name}.reduce" for name in _REDUCES_LIKE))
def reduce(function: Any, array: Any, axis: Any = 0, **options: Any) -> Array:
    reduction = _REDUCES_LIKE[function.__self__.__name__]
    return call_numpy(reduction, array, axis, **options)


@rule("numpy", "linalg.norm linalg.vector_norm linalg.matrix_norm")
@rule("scipy", "linalg.norm")
def norm(function: Function, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = _Reduction(function, (a, *args), kwargs)
    order = static_value(call.options.get("ord"), "the order of the norm")
    if order is not None and not isinstance(order, str) and order < 0:
        return NotImplemented
    if function is np.linalg.matrix_norm:
        call.axes = (call.a.ndim - 2, call.a.ndim - 1)
    return call.result(call.on(filled(call.a, 0)))


@rule("scipy.special", "logsumexp")
def logsumexp(
    function: Function, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    call = _Reduction(function, (a, axis), {"keepdims": keepdims})
    if number_kind(call.a.dtype) != "f":
        return NotImplemented
    return call.result(call.on(call.filled(-np.inf)))


@rule("scipy.special", "softmax log_softmax")
def softmax(function: Function, x: Any, axis: Any = None) -> Any:
    call = _Reduction(function, (x, axis), {})
    if number_kind(call.a.dtype) != "f":
        return NotImplemented
    call.fail_if_empty()
    return selected(call.on(call.filled(-np.inf)), call.masks)


@rule("numpy", "cov corrcoef")
def covariance(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Of a fixed number of variables."""
    options = by_name(function, args, kwargs)
    first = operand(options.pop(next(iter(options))))
    parts = [first, *([operand(options.pop("y"))] if "y" in options else [])]
    if options.keys() - {"rowvar", "bias", "ddof"} or max(x.ndim for x in parts) > 2:
        return NotImplemented
    if not options.get("rowvar", True):
        parts = [x.T for x in parts]
    rows = call_numpy(np.vstack, parts)
    if not isinstance(rows, Selection) or masks_of(rows)[0] or rows.dtype.kind == "c":
        return NotImplemented
    rows = rows.astype(np.float64)
    rows = rows - rows.mean(1, keepdims=True)
    ddof = options.get("ddof", int(not options.get("bias")))
    c = as_array(rows @ rows.T) / np.maximum(rows.shape[1] - ddof, 0)
    if function is np.corrcoef:
        spread = np.sqrt(np.diag(c))
        c = np.clip(c / spread[:, None] / spread, -1, 1)
    return c.squeeze()[()] if function is np.corrcoef else c.squeeze()


@rule("numpy", "histogram")
def histogram(
    function: Function,
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    a, weights = _weighted(a, weights)
    counts, edges = call_numpy(function, whole_of(a), bins, range, weights=weights)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


@rule("numpy", "bincount")
def bincount(
    function: Function, x: Any, /, weights: Any = None, minlength: Any = 0
) -> Any:
    x, each = _weighted(x, weights)
    counts = call_numpy(function, filled(x, 0), each, minlength)
    return astype(counts, np.intp) if weights is None else counts


def _weighted(a: Any, weights: Any) -> tuple[Array, Array]:
    """The values, and weights for their whole that are zero where they are left out."""
    a = operand(a).flatten()
    weights = (
        np.ones_like(a, np.intp) if weights is None else operand(weights).flatten()
    )
    (a, weights), _ = align([a, weights], [[0], [0]])
    return a, filled(weights, 0)
