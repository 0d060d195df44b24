"""Derivatives by finite differences, which is how SciPy's solvers take them.

Unlike exact ones, they also serve a function that hides its slope, as a bisection does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

SCHEMES = ("2-point", "3-point")


def default_steps(x: Any, y: Any, scheme: str, relative: Any = None) -> Any:
    """SciPy's steps from `x`, for a function that has the value `y` there."""
    eps = float(np.finfo(np.float32 if y.dtype == np.float32 else float).eps)
    sign = np.where(x >= 0, 1.0, -1.0)
    usual = eps ** (1 / 3 if scheme == "3-point" else 1 / 2) * np.maximum(1, np.abs(x))
    if relative is None:
        return sign * usual
    return sign * np.where(x + relative * x == x, usual, relative * np.abs(x))


def quotients(f: Callable[[Any], Any], x: Any, y: Any, steps: Any, scheme: str) -> Any:
    """The derivatives of `f`, which is `y` at `x`. The last axis is that of `x`."""
    columns = []
    for j in range(len(x)):
        ahead, behind = x.copy(), x.copy()
        ahead[j] += steps[j]
        if scheme == "3-point":
            behind[j] -= steps[j]
        rise = f(ahead) - (f(behind) if scheme == "3-point" else y)
        columns.append(rise * (1 / (ahead[j] - behind[j])))
    return np.stack(columns, axis=-1)
