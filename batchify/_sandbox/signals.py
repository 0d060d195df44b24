"""Floating-point signals that the function turns into exceptions.

Under ``np.errstate(divide="raise")``, or with warnings as errors, NumPy raises where an
operation makes an infinity or a NaN from ordinary numbers. A kernel does not, so there
each of the user's operations is followed by a test of its result.
"""

import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from types import FrameType
from typing import Any

import numpy as np

from batchify._ir import float_info, number_kind
from batchify._library.numpy.operators import ufunc_of
from batchify._tracing import BatchedMatrix, Function, as_matrix, fail_if, matrices_in
from batchify._tracing.calls import WATCHER
from batchify._tracing.origins import is_users_frame

_WORDS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}
_DIVIDING = (
    np.divide,
    np.floor_divide,
    np.remainder,
    np.fmod,
    np.divmod,
    np.reciprocal,
)
_WITH_POLES = (np.log, np.log2, np.log10, np.log1p, np.arctanh)
_MAY_REACH_ZERO = (np.multiply, np.divide, np.square, np.power, np.exp, np.exp2)
# These are made of ufuncs, and pass on their signals.
_COMPOSITE = """sum prod cumsum cumprod mean average var std median norm matmul diff
cov corrcoef polyval trapezoid cross outer reduce accumulate"""
# The modules whose frames lie between the user's operator and `Policy.__call__`.
_WAY_IN = ("_tracing.matrix", "_tracing.calls", "_sandbox.", "_control.")


@dataclass(frozen=True)
class Policy:
    """What the function has asked for. It is the `WATCHER` while that `matters`.

    Attributes:
        modes: What ``np.geterr`` would give in the loop.
        filters: The warning filters that the function has set, as in `warnings`.
        missed: Set to True where ``catch_warnings(record=True)`` would hear a signal.
    """

    modes: dict[str, str]
    filters: tuple[Any, ...] = ()
    missed: Any = None

    @property
    def matters(self) -> bool:
        raises = any(
            action == "error" and issubclass(RuntimeWarning, category)
            for action, _, category, *_ in self.filters
        )
        return raises or self.missed is not None or "raise" in self.modes.values()

    def action_for(self, text: str, category: type[Warning], module: str) -> str:
        for action, message, wanted, pattern, _ in self.filters:
            fits = (not message or message.match(text)) and (
                not pattern or pattern.match(module)
            )
            if fits and issubclass(category, wanted):
                return str(action)
        return "default"

    def __call__(
        self, run: Function, function: Function, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        frame = _users_caller()
        ufunc = ufunc_of(function)
        is_own = ufunc is not None and getattr(np, ufunc.__name__, None) is ufunc
        is_heard = frame and (is_own or function.__name__ in _COMPOSITE.split())
        token = WATCHER.set(None)
        try:
            with np.errstate(all="ignore"):
                if not is_heard:
                    return run(function, *args, **kwargs)
                # The operation may overwrite its operands.
                inputs = [_copied(x) for x in args[: ufunc.nin if ufunc else 2]]
                result = run(function, *args, **kwargs)
                self._test(ufunc or function, inputs, result, kwargs, frame)
                return result
        finally:
            WATCHER.reset(token)

    def _test(
        self, function: Any, inputs: list[Any], result: Any, kwargs: Any, frame: Any
    ) -> None:
        result = result[0] if isinstance(result, tuple) else result
        if not isinstance(result, BatchedMatrix | np.generic):
            return
        if (result := as_matrix(result))._kind == "python":
            return
        inputs = [x for x in inputs if x is not None]
        is_scalar = all(x._kind != "array" for x in inputs)
        name = "scalar " if is_scalar and not isinstance(function, np.ufunc) else ""
        for kind, flags in _signals(function, inputs, result):
            text = f"{_WORDS[kind]} encountered in {name}{function.__name__}"
            if isinstance(function, np.ufunc):
                flags = flags & kwargs.get("where", True)
            if self.modes[kind] == "raise":
                fail_if(np.any(flags), FloatingPointError, text)
            elif self.modes[kind] == "warn":
                module = frame.f_globals.get("__name__", "")
                action = self.action_for(text, RuntimeWarning, module)
                if action == "error":
                    fail_if(np.any(flags), RuntimeWarning, text)
                elif action != "ignore" and self.missed is not None:
                    self.missed[...] = self.missed | np.any(flags)


def _users_caller() -> FrameType | None:
    """The user's frame that asked for this operation. None if code of ours did."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and not is_users_frame(frame):
        module = dict.get(frame.f_globals, "__name__", "").removeprefix("batchify.")
        if not module.startswith(_WAY_IN):
            return None
        frame = frame.f_back
    return frame


def _copied(x: Any) -> Any:
    """An operand as it is now, or None for an argument that is no number."""
    is_data = isinstance(x, np.ndarray | np.generic | int | float | complex | list)
    if not is_data and next(matrices_in(x), None) is None:
        return None
    x = as_matrix(x)
    return x.copy() if x._kind == "array" else x


def _signals(
    function: Any, inputs: list[Any], result: Any
) -> Iterator[tuple[str, Any]]:
    """Each signal that `function` can give, and where it did, in NumPy's order."""
    is_elementwise = isinstance(function, np.ufunc) and not function.signature

    def each_input(test: Function) -> Any:
        flags = (test(x) if is_elementwise else np.all(test(x)) for x in inputs)
        return reduce(operator.and_, flags, np.True_)

    if result.dtype.kind in "iu" and function in _DIVIDING:
        yield "divide", np.equal(inputs[-1], 0)
    if number_kind(result.dtype) not in "fc":
        return
    are_finite = each_input(np.isfinite)
    is_infinite = np.isinf(result) & are_finite
    at_pole: Any = np.bool_(function in _WITH_POLES)
    if function in (*_DIVIDING, np.power, np.float_power):
        at_pole = np.equal(inputs[-1 if function in _DIVIDING else 0], 0)
    yield "divide", is_infinite & at_pole
    yield "over", is_infinite & ~at_pole
    if function in _MAY_REACH_ZERO:
        is_tiny = np.abs(result) < float_info(result.dtype).tiny
        yield "under", is_tiny & are_finite & each_input(lambda x: np.not_equal(x, 0))
    yield "invalid", np.isnan(result) & each_input(lambda x: ~np.isnan(x))
