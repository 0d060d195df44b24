"""Calling a ufunc: promotion, broadcasting, ``out``, ``where`` and ``dtype``."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from batchify._ir import (
    Shape,
    Value,
    arithmetic_dtype,
    is_single,
    within_float32,
    working_dtype,
)
from batchify._library.numpy.define import Array, astype, make, result_layout, store
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Function,
    as_matrix,
    contents_of,
    data,
    fail_if,
    implements,
    is_concrete,
    known_value,
    loop_type,
    refuse,
    refuse_argument,
    wrap,
)

F = TypeVar("F", bound=Function)

COMPARISONS = (
    *(np.equal, np.not_equal),
    *(np.less, np.less_equal, np.greater, np.greater_equal),
)
_SEE_HALVES = np.nextafter, np.spacing, np.power, np.sign  # Special cases of halves.


def elementwise(*ufuncs: np.ufunc) -> Callable[[F], F]:
    """Register a rule. It gets operands of one shape, cast as NumPy casts them.

    As in NumPy, halves arrive as float32, and the result is rounded once.
    """

    def register(rule: F) -> F:
        for ufunc in ufuncs:
            implements(ufunc)(partial(_call, ufunc, rule))
        return rule

    return register


def _call(
    ufunc: np.ufunc,
    rule: Function,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    subok: bool = True,
    **unknown: Any,
) -> Any:
    for name in unknown:
        if name not in ("order", "signature"):
            raise TypeError(f"{ufunc.__name__}() got an unexpected argument {name!r}")
        refuse_argument(ufunc, f"the argument {name}")
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs, not {len(args)}")
    inputs = list(map(as_matrix, args[: ufunc.nin]))
    outs = [*args[ufunc.nin :], *(out if isinstance(out, tuple) else [out])]
    outs = (outs + [None] * ufunc.nout)[: ufunc.nout]
    dtypes = _loop_dtypes(ufunc, inputs, outs, dtype, casting)
    targets = [o for o in outs if o is not None]
    shape = _common_shape(
        [*inputs, *targets, *([] if where is True else [as_matrix(where)])]
    )
    for target in targets:
        if target.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {target.shape} doesn't "
                f"match the broadcast shape {shape}"
            )
    if ufunc in (np.multiply, np.divide) and is_single():
        _require_factors_in_range(inputs)
    converted = list(map(convert_operand, inputs, dtypes))
    if ufunc not in _SEE_HALVES:
        converted = [data.cast(x, arithmetic_dtype(x.dtype)) for x in converted]
    operands: list[Array] = [wrap(data.broadcast(x, shape)) for x in converted]
    if where is not True and operands[-1].dtype.kind == "i":  # The rest must not fail.
        operands[-1] = np.where(where, operands[-1], operands[-1].dtype.type(1))
    computed = rule(*operands)

    results = []
    for value, target, loop in zip(
        computed if ufunc.nout > 1 else [computed],
        outs,
        dtypes[ufunc.nin :],
        strict=True,
    ):
        contents = data.broadcast(data.cast(contents_of(value), loop), shape)
        result = make(contents, layout=result_layout(inputs))
        if target is not None:
            if where is not True:
                result = np.where(where, astype(result, target.dtype), target)
            store(target, result)
            result = target
        results.append(result)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _loop_dtypes(
    ufunc: np.ufunc,
    inputs: list[BatchedMatrix],
    outs: list[Any],
    dtype: Any,
    casting: Any,
) -> tuple[np.dtype[Any], ...]:
    described: list[Any] = [
        loop_type(x) if x._kind == "python" and x.dtype != bool else x.dtype
        for x in inputs
    ]
    if ufunc in COMPARISONS and all(x.dtype.kind in "biu" for x in inputs):
        # Integers compare by value, also a Python int that the other dtype cannot hold.
        described = [_narrowest(x, other) for x, other in (inputs, inputs[::-1])]
    described += [None if out is None else as_matrix(out).dtype for out in outs]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    dtypes: tuple[np.dtype[Any], ...] = ufunc.resolve_dtypes(
        tuple(described), **options
    )
    for loop in dtypes:
        data.require_supported(loop)
    return tuple(map(working_dtype, dtypes))


def _require_factors_in_range(inputs: list[BatchedMatrix]) -> None:
    """`within_float32` would change the size of the product."""
    for x in inputs:
        if is_concrete(x) and not x.shape and x.dtype.kind == "f":
            number = float(known_value(x))
            if abs(within_float32(number) - number) > 0:
                refuse(
                    f"the factor {number:g} is outside the range of float32",
                    "Rescale the formula, or make this step a function of its own with "
                    "precision=np.float64.",
                )


def _narrowest(x: BatchedMatrix, other: BatchedMatrix) -> np.dtype[Any]:
    if x._kind == "python" and is_concrete(x) and other.dtype.kind != "b":
        limits = np.iinfo(other.dtype)
        if limits.min <= int(x) <= limits.max:
            return other.dtype
    return x.dtype


def convert_operand(x: BatchedMatrix, dtype: np.dtype[Any]) -> Data:
    """Cast `x`. A Python int that does not fit raises, or fails its item."""
    contents = x._read()
    if x._kind == "python" and x.dtype != dtype:
        if not isinstance(contents, Value):
            with np.errstate(all="ignore"):
                return np.asarray(contents.item(), dtype)
        if x.dtype.kind in "iu" and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            outside = (x < limits.min) | (x > min(limits.max, 2**63 - 1))
            fail_if(outside, OverflowError, f"Python integer out of bounds for {dtype}")
    return data.cast(contents, dtype)


def _common_shape(operands: Sequence[Any]) -> Shape:
    shapes = {x.shape for x in operands} - {()}
    if len(shapes) <= 1:
        return shapes.pop() if shapes else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        shown = " ".join(str(x.shape).replace(" ", "") for x in operands)
        problem = f"operands could not be broadcast together with shapes {shown}"
        raise ValueError(problem) from None
