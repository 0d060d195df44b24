"""Takes the place of those private formulas of SciPy's that cannot be traced."""

from typing import Any

import numpy as np

from batchify._tracing import Function, implements

# By the qualified name of SciPy's method. Each gets the distribution first.
FORMULAS: dict[str, Function] = {}


def _replaces(*names: str) -> Function:
    return lambda formula: FORMULAS.update((name, formula) for name in names)


@implements(
    "scipy._lib.array_api_extra.apply_where",
    "scipy._external.array_api_extra.apply_where",
)
def _apply_where(
    cond: Any, args: Any, f1: Function, f2: Any = None, /, *, fill_value: Any = None
) -> Any:
    """How SciPy's formulas choose between cases."""
    args = args if isinstance(args, tuple | list) else (args,)
    return np.where(cond, f1(*args), f2(*args) if f2 else fill_value)


@implements("scipy._lib._util._lazywhere")
def _lazywhere(
    cond: Any, arrays: Any, f: Function, fillvalue: Any = None, f2: Any = None
) -> Any:
    """The same before SciPy 1.16."""
    return _apply_where(cond, arrays, f, f2, fill_value=fillvalue)


@_replaces("rv_continuous._logcdf")
def _logcdf(dist: Any, x: Any, *shapes: Any) -> Any:
    """SciPy finds the median to choose between these."""
    p = dist._cdf(x, *shapes)
    return np.where(p < 0.5, np.log(p), np.log1p(-dist._sf(x, *shapes)))


@_replaces("rv_continuous._logsf")
def _logsf(dist: Any, x: Any, *shapes: Any) -> Any:
    q = dist._sf(x, *shapes)
    return np.where(q < 0.5, np.log(q), np.log1p(-dist._cdf(x, *shapes)))
