"""Functions that work element by element, and so on the whole as well."""

from functools import partial
from typing import Any

import numpy as np

from batchify._library.masks.aligning import broadcast, operand
from batchify._library.masks.rules import delegate, rule
from batchify._library.numpy.define import Array, as_array
from batchify._library.numpy.selection import (
    Mask,
    Selection,
    all_of,
    masks_of,
    positions,
    selected,
    selections_in,
    take_along,
    whole_of,
)
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_numpy,
    current_trace,
    kind_of,
    stand_in,
    value_of,
    wrap,
)

_OPERATORS = """add sub mul matmul truediv floordiv mod pow lshift rshift xor"""
rule("operator", f"{_OPERATORS} and_ or_ lt le gt ge eq ne neg pos abs invert")(
    delegate
)
rule("operator", " ".join(f"i{x}" for x in f"{_OPERATORS} and or".split()))(delegate)
rule("builtins", "divmod")(delegate)
rule("numpy.ndarray", "clip conj conjugate copy fill round")(delegate)
rule("numpy", "piecewise isscalar iterable")(delegate)


def _is_array(x: Any) -> bool:
    if isinstance(x, BatchedMatrix):
        return x._kind == "array" and x.ndim > 0
    return isinstance(x, np.ndarray | list | tuple)


@rule("numpy", "ufunc clip round around isclose angle sinc fix astype")
@rule("numpy", "isposinf isneginf isreal iscomplex real imag")
@rule("numpy", "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64")
@rule("numpy", "float16 float32 float64 complex64 complex128")
@rule("numpy.ndarray", "astype")
@rule("scipy.special", "lambertw polygamma")
def elementwise(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    out = kwargs.pop("out", None)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, out = args[: function.nin], args[function.nin :]
    elif function in (np.clip, np.round, np.around, np.fix):
        at = {np.clip: 3, np.fix: 1}.get(function, 2)  # The position of `out`.
        args, out = args[:at], args[at] if len(args) > at else out
    outs = [] if out is None else list(out) if isinstance(out, tuple) else [out]
    where = kwargs.pop("where", True)
    results = _apply(partial(call_numpy, function), args, kwargs)
    for i, target in enumerate(outs):
        if target is not None:
            _store(target, results[i], where, kwargs.get("casting", "same_kind"))
            results[i] = target
    return tuple(results) if len(results) > 1 else results[0]


def _store(target: Array, result: Array, where: Any, casting: Any) -> None:
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(
            f"Cannot cast the output from {result.dtype} to {target.dtype} with "
            f"casting rule {casting!r}"
        )
    result = result.astype(target.dtype, copy=False)
    target[...] = (
        result if where is True else call_numpy(np.where, where, result, target)
    )


def elementwise_on_wholes(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The same for a function of ours that broadcasts all its arguments."""
    results = _apply(function, args, kwargs)
    return tuple(results) if len(results) > 1 else results[0]


def _apply(function: Function, args: Any, kwargs: dict[str, Any]) -> list[Array]:
    given = dict(enumerate(args)) | kwargs
    names = [name for name, x in given.items() if _is_array(x)]
    arrays, masks = broadcast([operand(given[k]) for k in names]) if names else ([], [])

    def call(wholes: Any) -> tuple[Any, ...]:
        now = given | dict(zip(names, wholes, strict=True))
        named = {name: now[name] for name in kwargs}
        result = function(*(now[i] for i in range(len(args))), **named)
        return result if isinstance(result, tuple) else (result,)

    trace = current_trace()
    with trace.deferring_checks() as checks:
        results = call(map(whole_of, arrays))
    if checks:  # What is left out must fail no item, so let it repeat what is selected.
        with trace.deferring_checks() as checks:
            results = call(map(_with_repeats, arrays))
        is_used = np.any(all_of(masks))
        for flag, failure in checks:
            trace.check(value_of(wrap(flag) & is_used), failure)
    return [_like(result, arrays, masks) for result in results]


def _with_repeats(x: Array) -> Array:
    """The whole, with its first selected element in the place of each left out."""
    whole = whole_of(x)
    for axis, mask in enumerate(masks_of(x)):
        if mask is not None:
            taken = np.where(wrap(mask), np.arange(mask.size), positions(mask)[0])
            whole = take_along(whole, axis, taken)
    return whole


def _like(whole: Array, operands: list[Array], masks: list[Mask]) -> Array:
    """An operand itself if it came back, as in ``x.astype(x.dtype, copy=False)``."""
    same = (x for x in operands if isinstance(x, Selection) and x._whole is whole)
    return next(same, selected(whole, masks))


@rule("numpy", "where")
def where(function: Function, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return call_numpy(np.nonzero, condition)
    return elementwise(function, condition, *choices)


@rule("numpy", "nan_to_num")
def nan_to_num(
    function: Function, x: Any, copy: bool = True, *args: Any, **kwargs: Any
) -> Any:
    result = elementwise(function, x, True, *args, **kwargs)
    if not copy:
        x[...] = result
    return result if copy else x


@rule("numpy", "allclose")
def allclose(_: Function, /, *args: Any, **kwargs: Any) -> Any:
    return np.all(call_numpy(np.isclose, *args, **kwargs)).item()


@rule("numpy", "select")
def select(_: Function, condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    # A Python number takes the dtype of the arrays, and not only of the next one.
    choices = map(as_matrix, (*choicelist, default))
    dtype = np.result_type(
        *(stand_in(x) if kind_of(x) == "python" else x.dtype for x in choices)
    )
    default = as_array(default).astype(dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = call_numpy(np.where, condition, choice, default)
    return default


@rule("numpy", "array_equal")
def array_equal(_: Function, a1: Any, a2: Any) -> Any:
    a, b = operand(a1), operand(a2)
    if a.ndim != b.ndim:
        return False
    lengths = list(zip(a.shape, b.shape, strict=True))
    are_alike = call_numpy(np.all, [m == n for m, n in lengths])
    common = tuple(slice(np.minimum(m, n)) for m, n in lengths)
    return (are_alike & np.all(a[common] == b[common])).item()


@rule("numpy", "copyto")
def copyto(
    _: Function, dst: Array, src: Any, casting: Any = "same_kind", where: Any = True
) -> Any:
    if not _is_array(src):
        return NotImplemented
    return _store(dst, operand(src), where, casting)


@rule("numpy", "polyval digitize")
def looked_up(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Each element of one argument is looked up in the others, which are fixed."""
    at = 0 if function in (np.digitize, np.interp) else 1
    others = [*args[:at], *args[at + 1 :], *kwargs.values()]
    if len(args) <= at or next(selections_in(others), None) is not None:
        return NotImplemented
    x = operand(args[at])
    whole = call_numpy(function, *args[:at], whole_of(x), *args[at + 1 :], **kwargs)
    return selected(whole, masks_of(x))
