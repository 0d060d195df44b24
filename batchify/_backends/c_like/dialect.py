"""What the languages spell differently."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Dialect(NamedTuple):
    """Templates for `str.format`, in which ``{T}`` is a type.

    Attributes:
        types: By NumPy's name, the types that have another name in the language.
        cast: Converts the parenthesised expression that follows it.
        truncate: Likewise from a float to a 64-bit integer, also if out of range.
        helper: The function `name` of the backend's header, for a type.
        float_helper: The same for the functions that take only floats.
        single_suffix: Ends the name of the math library's function for float32.
        unsigned_suffix: Ends a literal of 64 bits.
        from_bits: By their size, the functions that read an integer as a float.
        pointer: The int64 `address` as a pointer.
        scatter: Combines `values` by `kind` into the target `handle`, from `start` on.
    """

    types: Mapping[str, str]
    cast: str
    truncate: str
    helper: str
    float_helper: str
    single_suffix: str
    unsigned_suffix: str
    from_bits: Mapping[int, str]
    pointer: str
    scatter: str

    def type(self, dtype: np.dtype[Any]) -> str:
        return self.types.get(dtype.name, dtype.name)

    def cast_to(self, dtype: np.dtype[Any]) -> str:
        return self.cast.format(T=self.type(dtype))
