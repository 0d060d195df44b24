"""Gives a formula the dtypes of the SciPy ufunc that it stands for."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from batchify._library.masks.elementwise import elementwise_on_wholes
from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.numpy.ragged_rows import elementwise_by_row
from batchify._library.numpy.selection import Selection
from batchify._tracing import (
    Function,
    as_matrix,
    cast,
    implements,
    kind_of,
    matrices_in,
    refuse,
)
from batchify._tracing.ragged import RaggedArray
from batchify._tracing.registry import imported

F = TypeVar("F", bound=Function)


def ufunc_operands(name: str, *objects: Any) -> list[Matrix]:
    """In the dtype of the loop that SciPy's ufunc picks. Its caller has imported it."""
    arrays = [as_matrix(obj) for obj in objects]
    if any(x.dtype.kind == "c" for x in arrays):
        refuse(
            f"scipy.special.{name} cannot be batched for complex numbers",
            "Pass real numbers, or call it outside the batched function.",
        )
    samples = [np.ones((), x.dtype) for x in arrays]
    weak = [
        s.item() if kind_of(x) == "python" else s
        for s, x in zip(samples, arrays, strict=True)
    ]
    dtype = imported(f"scipy.special.{name}")(*weak).dtype
    return [cast(x, dtype) for x in arrays]


def special(formula: F) -> F:
    """Register a formula for doubles as the ufunc of its name.

    The formula itself is returned, so that others can call it with no conversions.
    """
    name = formula.__name__

    @implements(f"scipy.special.{name}")
    @functools.wraps(formula)
    def ufunc(*objects: Any) -> Matrix:
        operands = ufunc_operands(name, *objects)
        value = formula(*(cast(x, np.float64) for x in operands))
        return cast(value, operands[0].dtype)[()]

    return formula


def any_length(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call an elementwise function of ours, on ragged arrays or selections too."""
    arrays = list(matrices_in((*args, *kwargs.values())))
    if any(isinstance(x, RaggedArray) for x in arrays):
        return elementwise_by_row(function, *args, **kwargs)
    if any(isinstance(x, Selection) for x in arrays):
        return elementwise_on_wholes(function, *args, **kwargs)
    return function(*args, **kwargs)


def horner(coefficients: Sequence[float], x: Matrix) -> Matrix:
    """The polynomial with these coefficients, the lowest power first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
