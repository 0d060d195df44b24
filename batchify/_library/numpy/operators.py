"""Python's operators, for arrays, NumPy scalars and Python numbers."""

import operator
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from batchify._ir import number_kind
from batchify._library.numpy.arithmetic import float_power, uniform_value
from batchify._library.numpy.define import Array, as_array, astype, make
from batchify._library.numpy.ufuncs import COMPARISONS
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_concretely,
    call_numpy,
    contents_of,
    current_trace,
    fail_if,
    implements,
    is_concrete,
    known_value,
    loop_type,
    matrices_in,
    value_of,
)

_UFUNCS: dict[Function, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.matmul: np.matmul,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
    divmod: np.divmod,
}
_IN_PLACE: dict[Function, np.ufunc] = {}
_KEEP_BOOL = (*COMPARISONS, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVIDING = (np.divide, np.floor_divide, np.remainder, np.divmod, np.power)
_GROWING: dict[np.ufunc, Function] = {  # How to estimate the result with floats.
    **{ufunc: ufunc for ufunc in (np.add, np.subtract, np.multiply, np.power)},
    np.left_shift: lambda a, b: a * 2.0**b,
}
_NUMBERS = (BatchedMatrix, int, float, complex, np.ndarray, np.generic)
_SEQUENCES = (list, tuple, range)


def ufunc_of(function: Function) -> np.ufunc | None:
    """The ufunc that `function` is, or that this operator calls."""
    if isinstance(function, np.ufunc):
        return function
    return _UFUNCS.get(function) or _IN_PLACE.get(function)


def _apply(function: Function, *operands: Any) -> Any:
    ufunc = _UFUNCS[function]
    if not all(isinstance(x, (*_NUMBERS, *_SEQUENCES, NoneType)) for x in operands):
        return NotImplemented
    if all(map(is_concrete, matrices_in(operands))):
        return call_concretely(function, *operands)
    for x in operands:
        if x is None and ufunc in (np.equal, np.not_equal):
            other = next(matrices_in(operands))
            if other._kind == "array":
                return call_numpy(np.full, other.shape, ufunc is np.not_equal)[()]
        if not isinstance(x, _NUMBERS) and not _takes_sequence(function, x, operands):
            return NotImplemented
    inputs = list(map(as_matrix, operands))
    if all(x.dtype == bool and x._kind != "array" for x in inputs):
        is_logical = ufunc in _KEEP_BOOL
        result = _apply_to_matrices(ufunc, inputs, operands)
        current_trace().after_operator(
            inputs, as_matrix(result) if is_logical else None
        )
        return result
    return _apply_to_matrices(ufunc, inputs, operands)


def _apply_to_matrices(
    ufunc: np.ufunc, inputs: list[Array], operands: tuple[Any, ...]
) -> Any:
    if _is_python_arithmetic(inputs):
        return _python_arithmetic(ufunc, inputs)
    if ufunc is np.power and all(x._kind != "array" for x in inputs):
        return _scalar_power(*inputs)
    if ufunc is np.power and type(operands[1]) is int and operands[1] == 2:
        return np.square(inputs[0])
    is_root = ufunc is np.power and type(operands[1]) is float and operands[1] == 0.5
    if is_root and inputs[0].dtype == np.float16:
        return np.sqrt(inputs[0])
    return call_numpy(ufunc, *inputs)


def _takes_sequence(function: Function, x: Any, operands: tuple[Any, ...]) -> bool:
    """A list is an array, except beside a Python number or repeated by a scalar."""
    kind = next(o for o in operands if isinstance(o, BatchedMatrix))._kind
    repeats = kind == "scalar" and function is operator.mul
    return isinstance(x, _SEQUENCES) and kind != "python" and not repeats


def _is_python_arithmetic(inputs: list[BatchedMatrix]) -> bool:
    first, last = inputs[0], inputs[-1]
    if first._kind != "python":
        return False
    # np.float64 is a float, so a Python complex on its left takes it as one.
    return last._kind == "python" or (
        loop_type(first) is complex and loop_type(last) is np.float64
    )


def as_python(x: Any) -> Array:
    return make(contents_of(x), "python")


def _python_arithmetic(ufunc: np.ufunc, inputs: list[BatchedMatrix]) -> Any:
    if ufunc not in _KEEP_BOOL:
        inputs = [
            as_matrix(as_python(astype(x, int))) if x.dtype == bool else x
            for x in inputs
        ]
    trace = current_trace()
    # Python raises where NumPy gives inf. That is checked only if the function catches
    # it, or if the divisor is a number that an unrolled loop would have raised for.
    if ufunc in _DIVIDING and (
        trace.expects(ZeroDivisionError)
        or (ufunc is not np.power and _is_hidden(inputs[1]))
    ):
        a, b = map(as_array, inputs)
        by_zero = (a == 0) & (b.real < 0) if ufunc is np.power else b == 0
        fail_if(by_zero, ZeroDivisionError, "division by zero")
    if ufunc is not np.power:
        result = call_numpy(ufunc, *inputs)
    else:
        base, exponent = inputs
        if exponent.dtype.kind == "i" and _may_be_negative(exponent):
            exponent = as_matrix(as_python(astype(exponent, float)))
        result = _scalar_power(base, exponent)
        if number_kind(result.dtype) == "f":
            _guard_power(base, exponent, result)
    if ufunc.nout > 1:
        return tuple(map(as_python, result))
    if result.dtype.kind == "i" and ufunc in _GROWING:
        _guard_overflow(ufunc, inputs, result)
    return as_python(result)


def _is_hidden(x: Array) -> bool:
    return not is_concrete(x) and current_trace().hides(value_of(x))


def _may_be_negative(exponent: Array) -> bool:
    """Then a power of two Python ints is a float, as in ``2 ** -step``."""
    if not _is_hidden(exponent):
        return bool((uniform_value(exponent) or 0) < 0)
    low, _ = current_trace().ranges.bounds(value_of(exponent))
    has_known_bound = low > -(2**62)
    return (has_known_bound and low < 0) or bool(value_of(exponent).made_by("negative"))


def _guard_power(base: Array, exponent: Array, result: Array) -> None:
    """Where Python gives a complex number or raises, and NumPy gives NaN or inf."""
    trace = current_trace()
    if (
        number_kind(exponent.dtype) == "f"
        and _bounds(base)[0] < 0
        and _is_hidden(result)
    ):
        if is_concrete(base):
            trace.prefer_known(value_of(result), "a power may be a complex number")
        is_complex = (base < 0) & (exponent != np.floor(exponent))
        problem = "a power of a negative number is complex: write complex(x) ** y"
        fail_if(is_complex, ValueError, problem)
    if trace.expects(OverflowError):
        is_finite = np.isfinite(base) & np.isfinite(exponent) & (base != 0)
        fail_if(is_finite & np.isinf(result), OverflowError, "result out of range")


def _guard_overflow(ufunc: np.ufunc, inputs: list[Array], result: Array) -> None:
    """A Python int has no limit, and a traced one has 64 bits."""
    trace, estimate = current_trace(), _GROWING[ufunc]
    a, b = (np.array(_bounds(x), float) for x in inputs)
    with np.errstate(all="ignore"):
        largest = np.abs(estimate(a[:, None], b)).max()
    # A sum that grows by so little needs millions of steps to get there.
    is_tally = (
        ufunc in (np.add, np.subtract) and min(abs(a).max(), abs(b).max()) < 2**40
    )
    if largest >= 2**63 and not is_tally and trace.may_overflow(value_of(result)):
        found = estimate(*(astype(x, float) for x in inputs))
        fail_if(
            abs(found) >= 2.0**63,
            OverflowError,
            "a Python int has passed 64 bits: start it as a float, such as 1.0",
        )


def _bounds(x: Array) -> tuple[float, float]:
    if is_concrete(x):
        return known_value(x), known_value(x)
    return current_trace().ranges.bounds(value_of(x))


def _scalar_power(base: Array, exponent: Array) -> Array:
    """Numbers follow C's ``pow`` throughout, where arrays take ``sqrt`` for 0.5."""
    result = call_numpy(np.power, base, exponent)
    if number_kind(result.dtype) == "f" and uniform_value(exponent) == 0.5:
        return float_power(astype(base, result.dtype), exponent)[()]
    return result


def _apply_in_place(function: Function, target: Array, other: Any) -> Any:
    if not isinstance(other, _NUMBERS + _SEQUENCES):
        return NotImplemented
    target._view.require_writeable()
    return call_numpy(_UFUNCS[function], target, other, out=(target,))


for _function in _UFUNCS:
    implements(_function)(partial(_apply, _function))
    if _in_place := getattr(operator, f"i{_function.__name__.rstrip('_')}", None):
        _IN_PLACE[_in_place] = _UFUNCS[_function]
        implements(_in_place)(partial(_apply_in_place, _function))


def require_integer(x: Array, dtype: Any = np.int64) -> None:
    """Fail the items where ``int(x)`` raises, or gives what `dtype` cannot hold."""
    limits = np.iinfo(dtype)
    if number_kind(x.dtype) == "f":
        fail_if(np.isnan(x), ValueError, "cannot convert float NaN to integer")
        x = np.trunc(x)
        outside = (x < float(limits.min)) | (x >= float(limits.max + 1))
    else:
        outside = (x < limits.min) | (x > limits.max)
    fail_if(outside, OverflowError, f"the number is out of bounds for {limits.dtype}")


@implements(round)
def round_(x: Array, ndigits: int | None = None) -> Array:
    if x.dtype.kind == "c" or not hasattr(loop_type(x), "__round__"):
        raise TypeError(f"type {loop_type(x).__name__} doesn't define __round__ method")
    if ndigits is not None and loop_type(x) is float:
        return as_python(_round_exactly(x, operator.index(ndigits)))
    rounded = np.round(astype(x, int) if x.dtype == bool else x, ndigits or 0)
    if ndigits is not None:
        return as_python(rounded) if x._kind == "python" else rounded
    if number_kind(x.dtype) == "f":
        require_integer(rounded)
    return as_python(astype(rounded, int))


def _round_exactly(x: Array, ndigits: int) -> Array:
    """Python rounds the exact value, so 2.675 gives 2.67 where NumPy gives 2.68."""
    scale = 10.0 ** abs(ndigits)
    scaled = x * scale if ndigits >= 0 else x / scale
    half = np.floor(scaled) + 0.5
    if ndigits >= 0:  # Both products are exact for up to ten digits.
        high = astype(astype(x, np.float32), float)
        excess = (high * scale - half) + (x - high) * scale
    else:
        excess = x - half * scale
    whole = np.where(excess == 0, np.rint(half), half + np.copysign(0.5, excess))
    rounded = np.copysign(whole / scale if ndigits >= 0 else whole * scale, x)
    return np.where(abs(scaled) < 2.0**52, rounded, x)
