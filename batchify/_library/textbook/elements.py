"""A function of numbers, applied to each element of arrays."""

from collections.abc import Callable
from typing import Any


def fill_elements(function: Callable[..., Any], out: Any, *vectors: Any) -> None:
    for i in range(len(out)):
        out[i] = function(*[vector[i] for vector in vectors])
