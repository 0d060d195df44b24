"""The dtypes that a graph holds.

The *halves*, float16 and bfloat16, are only stored and cast. Their arithmetic is done
in float32 and rounded, as in NumPy: see `GraphBuilder.emit_all`. bfloat16 is from
ml_dtypes, which need not be installed, so it is known by its name.
"""

import sys
from abc import ABC
from typing import Any

import numpy as np

NUMPY_DTYPES = frozenset(
    np.dtype(name)
    for name in (
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
)
BOOL = np.dtype(bool)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)


class Bfloat16(ABC):  # noqa: B024
    """Stands for the scalar type in `isinstance`, where ``np.number`` misses it."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return issubclass(other, np.generic) and other.__name__ == "bfloat16"


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype in NUMPY_DTYPES or (is_bfloat16(dtype) and dtype.isnative)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and number_kind(dtype) == "f"


def number_kind(dtype: np.dtype[Any]) -> str:
    """``dtype.kind``, but "f" for bfloat16, which NumPy files under "V"."""
    return "f" if dtype.kind == "V" and is_bfloat16(dtype) else dtype.kind


def float_info(dtype: np.dtype[Any]) -> Any:
    """``np.finfo``, which knows bfloat16 only in recent versions."""
    return (sys.modules["ml_dtypes"] if is_bfloat16(dtype) else np).finfo(dtype)


def arithmetic_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What values of `dtype` are computed in."""
    return FLOAT32 if is_half(dtype) else dtype


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def real_parts(dtype: np.dtype[Any]) -> int:
    """How many real numbers one element is made of."""
    return 2 if dtype.kind == "c" else 1


def neutral_of(kind: str, dtype: np.dtype[Any]) -> Any:
    """What changes no sum, maximum or minimum. To add 0.0 would change a -0.0."""
    if kind == "add":
        return np.negative(np.zeros((), dtype))[()]
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None
    least, greatest = ends or (-np.inf, np.inf)
    return dtype.type(least if kind == "maximum" else greatest)
