"""Stand-ins for what turns floating-point signals into exceptions, and for warnings."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._sandbox.stand_ins import StandIn, type_stand_in
from batchify._tracing import current_trace, refuse


def _unless_raising(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    settings = [each for each in (*args, *kwargs.values()) if isinstance(each, str)]
    if {"raise", "call", "error"}.intersection(settings):
        refuse(
            "a kernel gives inf or NaN, and cannot raise on a floating-point signal",
            "Test the result instead: if not np.isfinite(x).all(): raise ...",
        )
    return real(*args, **kwargs)


def _warn(
    message: Any, category: Any = None, stacklevel: int = 1, **options: Any
) -> None:
    """Stays silent on a path that perhaps no item takes."""
    if getattr(current_trace(), "condition", None) is None:
        warnings.warn(message, category, stacklevel + 2, **options)


WARNING_STAND_INS: dict[Any, Any] = {
    **{
        cls: type_stand_in(cls, functools.partial(_unless_raising, cls))
        for cls in (np.errstate, warnings.catch_warnings)
    },
    **{
        function: StandIn(function, functools.partial(_unless_raising, function))
        for function in (np.seterr, warnings.simplefilter, warnings.filterwarnings)
    },
    warnings.warn: StandIn(warnings.warn, _warn),
}
