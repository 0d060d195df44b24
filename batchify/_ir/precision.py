"""The precision that ``precision=`` has chosen for what is being traced.

Under it no array is converted in advance. Each is cast as it is read, and reports the
dtype that it will then have. So the graph comes out in that precision alone, while the
caller's arrays and captured constants stay as they are.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from batchify._ir.dtypes import FLOAT32, number_kind

Precision: TypeAlias = np.dtype[Any] | None
"""float32 or float64, or None for NumPy's own promotion."""

_CHOSEN: ContextVar[Precision] = ContextVar("batchify_precision", default=None)

_LEAST_FLOAT32, _MOST_FLOAT32 = 2.0**-126, float(np.finfo(np.float32).max)

chosen_precision = _CHOSEN.get


@contextmanager
def working_in(precision: Precision) -> Iterator[None]:
    token = _CHOSEN.set(precision)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def with_precision(dtype: np.dtype[Any], precision: Precision) -> np.dtype[Any]:
    """`dtype`, but of that precision if it is real or complex."""
    if precision is None or (kind := number_kind(dtype)) not in "fc":
        return dtype
    return precision if kind == "f" else np.promote_types(precision, np.complex64)


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What takes the place of `dtype` under the chosen precision."""
    precision = _CHOSEN.get()
    return dtype if precision is None else with_precision(dtype, precision)


def is_single() -> bool:
    """Whether what asks for float64 gets float32."""
    return _CHOSEN.get() is FLOAT32


@contextmanager
def as_in_the_loop() -> Iterator[None]:
    """For work on constants, which the function may keep in a cache of its own.

    They are rounded to float32 only when they meet a traced value.
    """
    with working_in(None if is_single() else _CHOSEN.get()):
        yield


def within_float32(number: float) -> float:
    """The nearest that float32 holds as a normal number, unless it is 0 or not finite.

    So 1e-300 and 1e300 still serve as a guard against zero and as a sentinel.
    """
    if not number or not math.isfinite(number):
        return number
    return math.copysign(min(max(abs(number), _LEAST_FLOAT32), _MOST_FLOAT32), number)


def working_eps() -> float:
    """The machine epsilon of what asks for float64."""
    return 2.0**-23 if is_single() else 2.0**-52


def attainable(tolerance: Any, roundings: Any) -> Any:
    """A relative tolerance for float64, raised to so many roundings of float32."""
    if not is_single():
        return tolerance
    return np.maximum(tolerance, roundings * working_eps())


@contextmanager
def keeping_doubles() -> Iterator[None]:
    """For an algorithm that float32 would make wrong. It also serves as a decorator."""
    with working_in(np.dtype(float) if is_single() else _CHOSEN.get()):
        yield
