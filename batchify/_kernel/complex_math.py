"""The elementwise primitives on complex numbers, in terms of real ones."""

import operator
from collections.abc import Callable

from batchify._kernel.scalars import Scalar

COMPLEX_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "equal": Scalar.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": Scalar.conj,
}
