"""The dtypes that a graph computes in."""

from typing import Any

import numpy as np

DTYPES = frozenset(
    np.dtype(name)
    for name in (
        *("bool", "float32", "float64", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
)
BOOL = np.dtype(bool)
INT64 = np.dtype(np.int64)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def real_parts(dtype: np.dtype[Any]) -> int:
    """How many real numbers one element is made of."""
    return 2 if dtype.kind == "c" else 1


def neutral_of(kind: str, dtype: np.dtype[Any]) -> Any:
    """What changes nothing in a ``scatter``. To add 0.0 would change a -0.0."""
    if kind == "add":
        return np.negative(np.zeros((), dtype))[()]
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None
    least, greatest = ends or (-np.inf, np.inf)
    return dtype.type(least if kind == "maximum" else greatest)
