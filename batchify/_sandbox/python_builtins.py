"""The stand-ins for Python's builtins, for `math`, and for NumPy's classes.

Each calls the real thing unless it is given a traced value. Those that ask for a type,
such as `hasattr`, answer for what the plain loop would have in its place.
"""

import builtins
import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchify._ir import Bfloat16, is_single, number_kind
from batchify._library.math_functions import TRACED_MATH, to_complex, to_float, to_int
from batchify._library.numpy.selection import Selection
from batchify._sandbox.impure import Reason, Refused
from batchify._sandbox.proxies import Proxy, traced_length
from batchify._sandbox.stand_ins import (
    StandIn,
    call_with_real_types,
    is_instance,
    real_of,
    type_stand_in,
)
from batchify._sandbox.subclasses import unbound_methods
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_merging,
    call_numpy,
    fail_if,
    is_concrete,
    kind_of,
    known_value,
    value_of,
    wrap,
)
from batchify._tracing.convert import split_rows
from batchify._tracing.ragged import RaggedArray
from batchify._tracing.subarray import plain

_MOST_SORTED_BY_PATHS = 5


def _is_traced(*operands: Any) -> bool:
    return not all(map(is_concrete, operands))


def _if_traced(real: Function, traced: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        args = plain(args)
        if _is_traced(*args, *kwargs.values()):
            return traced(*args, **kwargs)
        return real(*map(known_value, args), **kwargs)

    return call


def _over_iterables(real: Function, traced: Function) -> Function:
    def call(*iterables: Iterable[Any]) -> Any:
        lists = [list(iterable) for iterable in iterables]
        return (traced if any(_is_traced(*each) for each in lists) else real)(*lists)

    return call


def _len(obj: Any, /) -> Any:
    if isinstance(obj, RaggedArray):
        return obj.shape[0]
    return len(obj) if (length := traced_length(obj)) is None else length


_NO_MEMORY = Reason(
    "{} describes an array's memory, which a traced array does not have",
    "Work with its shape, dtype and values alone.",
)


def _specimen(obj: object) -> object:
    return obj._specimen() if isinstance(obj, BatchedMatrix) else obj


def _hasattr(obj: object, name: str) -> bool:
    return hasattr(_specimen(obj), name)


def _getattr(obj: object, name: str, *default: Any) -> Any:
    if not isinstance(obj, BatchedMatrix) or not _hasattr(obj, name):
        return getattr(_specimen(obj), name, *default)
    if name in ("__array_interface__", "__array_struct__"):
        return Refused(name, _NO_MEMORY)
    return getattr(obj, name) if hasattr(obj, name) else obj._borrow(name)


def _issubclass(cls: type, classes: Any) -> bool:
    return issubclass(real_of(cls), classes)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    obj = _specimen(*args)
    cls = obj.__class__ if issubclass(type(obj), Proxy) else type(obj)
    return STAND_INS.get(cls, cls)


def _is_number(x: Any) -> bool:
    if isinstance(x, BatchedMatrix):
        return not x.shape and x.dtype.kind != "c"
    return isinstance(x, int | float | np.integer | np.floating | Bfloat16)


def _sorted(values: Iterable[Any], /, **options: Any) -> Any:
    """Each order of a few elements is a path. More are sorted as an array."""
    values = list(values)
    if len(values) <= _MOST_SORTED_BY_PATHS or not all(map(_is_number, values)):
        return _comparing(sorted, values, options)
    keys = list(map(options["key"], values)) if options.get("key") else values
    kinds = {(as_matrix(x).dtype, kind_of(x)) for x in values}
    if len(kinds) > 1 or not all(map(_is_number, keys)) or not _is_traced(*keys):
        return _comparing(sorted, values, options)
    # To reverse before and after keeps equal elements in their order, as Python does.
    way = slice(None, None, -1 if options.get("reverse") else 1)
    array = call_numpy(np.array, keys[way])
    fail_if(array != array, ValueError, "sorted() has no order for a NaN")
    order = call_numpy(np.argsort, array, kind="stable")
    ordered = call_numpy(np.array, values[way])[order][way]
    return split_rows(wrap(value_of(ordered), "array"), kind_of(values[0]))


def _comparing(real: Function, values: list[Any], options: dict[str, Any]) -> Any:
    """The builtin itself, whose comparisons are branches that merge when it returns."""
    return call_merging(lambda: real(values, **options))


def _extreme(real: Function, beats: Function) -> Function:
    """`min` or `max` with no branch. The first of equals wins; NaN beats nothing."""

    def call(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and _is_selected_vector(*args) and "key" not in options:
            return _extreme_of_selection(real, *args, **options)
        numbers = list(*args) if len(args) == 1 else list(args)
        if options.get("key") or not all(map(_is_number, numbers)):
            return _comparing(real, numbers, options)
        if not _is_traced(*numbers):
            return real(numbers, **options)
        dtypes = {as_matrix(number).dtype for number in numbers}
        if len(dtypes) > 1 and number_kind(np.result_type(*dtypes)) != "f":
            return real(numbers)  # Integers of two widths overflow differently.
        best = numbers[0]
        for number in numbers[1:]:
            weak = kind_of(best) == kind_of(number) == "python"
            chosen = as_matrix(np.where(beats(number, best), number, best))
            best = wrap(value_of(chosen), "python" if weak else "scalar")
        return best

    return call


def _is_selected_vector(x: Any) -> bool:
    return isinstance(x, Selection) and x.ndim == 1 and x.dtype.kind != "c"


def _extreme_of_selection(real: Function, x: Any, **options: Any) -> Any:
    def pick() -> Any:
        if options and not x.size:
            return real((), **options)
        best = (np.nanmax if real is max else np.nanmin)(x)
        return np.where(x[0] != x[0], x[0], best)[()]  # Nothing beats a first NaN.

    return call_merging(pick)


def _all_or_any(real: Function, reduce: Function) -> Function:
    """`all` or `any`. A generator is left to stop early, since it may raise later."""

    def call(values: Any) -> Any:
        if isinstance(values, BatchedMatrix) and values.ndim == 1:
            return bool(reduce(values))
        eager = isinstance(values, list | tuple) and all(map(_is_number, values))
        if eager and _is_traced(*values):
            return bool(call_with_real_types(reduce, [value != 0 for value in values]))
        return real(values)

    return call


def vectorize(pyfunc: Function, otypes: Any = None, **options: Any) -> Any:
    """`np.vectorize`, as one call of `pyfunc` for each element."""
    if options.get("signature") or options.get("excluded"):
        return np.vectorize(pyfunc, otypes, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        def outputs_for(numbers: list[Any]) -> tuple[Any, ...]:
            named = dict(zip(kwargs, numbers[len(args) :], strict=True))
            result = pyfunc(*numbers[: len(args)], **named)
            return result if isinstance(result, tuple) else (result,)

        arrays = call_numpy(np.broadcast_arrays, *args, *kwargs.values())
        shape = arrays[0].shape
        if otypes:
            dtypes = [np.dtype(real_of(each)) for each in otypes]
        elif 0 in shape:
            raise ValueError(
                "cannot call `vectorize` on size 0 inputs without `otypes`"
            )
        else:  # As in NumPy, a trial on NumPy scalars decides. The rest get Python's.
            trial = outputs_for([x[(0,) * len(shape)] for x in arrays])
            dtypes = [as_matrix(x).dtype for x in trial]
        rows = [outputs_for([x[i].item() for x in arrays]) for i in np.ndindex(shape)]
        results = [
            call_numpy(np.array, [row[k] for row in rows], dtype).reshape(shape)
            for k, dtype in enumerate(dtypes)
        ]
        return tuple(results) if results[1:] else results[0]

    return call


def _finfo(dtype: Any) -> Any:
    """With ``precision=np.float32``, a tolerance from float64 could never be met."""
    info = np.finfo(real_of(dtype))
    return np.finfo(np.float32) if is_single() and info.bits > 32 else info


def number_type(real: type, traced: Function | None = None) -> Any:
    call = (
        _if_traced(real, traced)
        if traced
        else functools.partial(call_with_real_types, real)
    )
    # ``case float(x)`` binds the number itself.
    pattern = {"__match_args__": ("real",)} if real in (int, float) else {}
    return type_stand_in(real, call, dtype=np.dtype(real), **pattern)


_BUILTINS: dict[Any, Function] = {
    builtins.isinstance: is_instance,
    builtins.issubclass: _issubclass,
    builtins.len: _len,
    builtins.hasattr: _hasattr,
    builtins.getattr: _getattr,
    builtins.sorted: _sorted,
    builtins.min: _extreme(min, operator.lt),
    builtins.max: _extreme(max, operator.gt),
    builtins.all: _all_or_any(all, np.all),
    builtins.any: _all_or_any(any, np.any),
}
_TAKE_ITERABLES = (math.fsum, math.dist)
_MATH = {
    real: (_over_iterables if real in _TAKE_ITERABLES else _if_traced)(real, ours)
    for real, ours in TRACED_MATH.items()
}
STAND_INS: dict[Any, Any] = {
    **{real: StandIn(real, call) for real, call in (_BUILTINS | _MATH).items()},
    **{
        np.dtype(code).type: number_type(np.dtype(code).type)
        for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
    },
    float: number_type(float, to_float),
    int: number_type(int, to_int),
    complex: number_type(complex, to_complex),
    np.finfo: type_stand_in(np.finfo, _finfo),
    np.vectorize: type_stand_in(np.vectorize, vectorize),
    type: type_stand_in(type, _type),
    np.ndarray: type_stand_in(
        np.ndarray,
        functools.partial(call_with_real_types, np.ndarray),
        **unbound_methods(),
    ),
}
