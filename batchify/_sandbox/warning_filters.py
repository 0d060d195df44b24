"""Stand-ins for what turns floating-point signals into exceptions, and for warnings.

Each also does what the real one does, for the real numbers among the function's values.
"""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from batchify._errors import TraceError
from batchify._sandbox.signals import Policy
from batchify._sandbox.snapshot import Holder
from batchify._sandbox.stand_ins import StandIn, type_stand_in
from batchify._tracing import (
    Function,
    active_trace,
    current_trace,
    fail_if,
    refuse,
    wrap,
)
from batchify._tracing.calls import WATCHER

_MISSED = (
    "NumPy would have warned here, which catch_warnings(record=True) cannot record in "
    "a kernel. Test the result instead: np.isfinite(x).all()"
)


class _OpenWith(NamedTuple):
    """A ``with`` statement that will put the policy back, and where it began."""

    manager: type
    trace: Any
    place: Any
    policy: Policy


_OPEN: ContextVar[tuple[_OpenWith, ...]] = ContextVar("batchify_open_with", default=())


def _place() -> Any:
    """Where tracing is. It stays the same until a branch, a jump or a loop begins."""
    trace: Any = current_trace()
    return trace.builder, len(trace.route.conditions), len(trace.route.exits)


def _open_statements() -> tuple[_OpenWith, ...]:
    return tuple(x for x in _OPEN.get() if x.trace is active_trace())


def _policy() -> Policy:
    if opened := _open_statements():
        return opened[-1].policy
    trace: Any = current_trace()
    modes = trace.sandbox.callers_errstate.items()
    return Policy({kind: "warn" if x == "warn" else "ignore" for kind, x in modes})


def _change(manager: type, policy: Policy) -> None:
    """Set it until the innermost ``with`` of `manager` ends.

    It must hold for all items inside it, so no branch may lie between its start and
    here.
    """
    opened = _open_statements()
    is_scoped = (
        opened and opened[-1].manager is manager and opened[-1].place == _place()
    )
    if is_scoped:
        _OPEN.set((*opened[:-1], opened[-1]._replace(policy=policy)))
    if not policy.matters and not _policy().matters:
        WATCHER.set(None)
        return
    if not is_scoped or {"call", "log"} & {*policy.modes.values()}:
        refuse(
            "floating-point signals are followed only where the start of a with "
            "statement turns them into exceptions",
            'Write `with np.errstate(all="raise"):`, or set the filter first thing in '
            "`with warnings.catch_warnings():`. Or test the result with np.isfinite.",
        )
    trace: Any = current_trace()
    trace.sandbox.queries.add(np.geterr)
    WATCHER.set(policy)
    np.seterr(**policy.modes)  # type: ignore[arg-type]


@contextlib.contextmanager
def _opened(manager: type) -> Iterator[None]:
    outer, watcher = _OPEN.get(), WATCHER.get()
    statement = _OpenWith(manager, current_trace(), _place(), _policy())
    _OPEN.set((*_open_statements(), statement))
    try:
        with np.errstate():
            yield
    finally:
        _OPEN.set(outer)
        WATCHER.set(watcher)


def _with_modes(all: Any = None, call: Any = None, **modes: Any) -> Policy:
    policy = _policy()
    new = {k: modes.get(k) or all or old for k, old in policy.modes.items()}
    if {"call", "log"} & {*new.values()}:
        refuse(
            "a kernel cannot call a function on a floating-point signal",
            'Use np.errstate(all="raise") and catch FloatingPointError.',
        )
    return replace(policy, modes=new)


class _Manager(Holder, contextlib.ContextDecorator):
    """The real context manager, with a `_OpenWith` around its inside."""

    real: Any

    def __init__(self, *args: Any, **options: Any) -> None:
        self._args, self._options = args, options
        self._stacks: list[contextlib.ExitStack] = []

    def __enter__(self) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_opened(self.real))
            given = self._begin(
                stack.enter_context(self.real(*self._args, **self._options))
            )
            self._stacks.append(stack.pop_all())
        return given

    def __exit__(self, *exception: object) -> None:
        self._stacks.pop().close()

    def _begin(self, given: Any) -> Any:
        raise NotImplementedError


class _Errstate(_Manager):
    real = np.errstate

    def _begin(self, given: Any) -> Any:
        _change(self.real, _with_modes(**self._options))


def under_errstate(real: np.errstate, function: Function) -> Function:
    """The private `function`, under an ``@np.errstate`` from outside the trace."""
    kinds = ("all", "divide", "over", "under", "invalid")
    return _Errstate(**{kind: getattr(real, f"_{kind}") for kind in kinds})(function)


class _CatchWarnings(_Manager):
    real = warnings.catch_warnings

    def _begin(self, given: Any) -> Any:
        if self._options.get("action"):
            _note_filter(self._options.get("append"))
        if given is None:
            return None
        missed = wrap(np.array(False), "array")
        _change(self.real, replace(_policy(), missed=missed))
        return _Record(given, missed)


class _Record(Holder):
    """The list of warnings. To read it fails the items whose warnings it lacks."""

    def __init__(self, log: list[Any], missed: Any) -> None:
        self._log, self._missed = log, missed

    def contents(self) -> Any:
        return (self._missed,)

    def _read(self) -> list[Any]:
        fail_if(self._missed, TraceError, _MISSED)
        return self._log

    def __len__(self) -> int:
        return len(self._read())

    def __getitem__(self, key: Any) -> Any:
        return self._read()[key]

    def __eq__(self, other: object) -> bool:
        return self._read() == other

    def __getattr__(self, name: str) -> Any:
        return getattr(self._read(), name)


def _note_filter(is_appended: Any) -> None:
    policy = _policy()
    new = warnings.filters[-1 if is_appended else 0]
    filters = (*policy.filters, new) if is_appended else (new, *policy.filters)
    _change(warnings.catch_warnings, replace(policy, filters=filters))


def _filtering(real: Any) -> StandIn:
    def call(*args: Any, append: bool = False, **options: Any) -> None:
        before = warnings.filters[:]
        real(*args, append=append, **options)
        try:
            _note_filter(append)
        except TraceError:
            warnings.filters[:] = before  # type: ignore[index]
            raise

    return StandIn(real, call)


def _seterr(*args: Any, **kwargs: Any) -> Any:
    modes = dict(zip(("all", "divide", "over", "under", "invalid"), args, strict=False))
    _change(np.errstate, _with_modes(**modes, **kwargs))
    return np.seterr(*args, **kwargs)


def _warn(
    message: Any, category: Any = None, stacklevel: int = 1, **options: Any
) -> None:
    """Stays silent on a path that perhaps no item takes, unless it raises."""
    trace: Any = current_trace()
    if trace.route.condition() is not None:
        policy, module = _policy(), sys._getframe(2).f_globals.get("__name__", "")
        is_warning = isinstance(message, Warning)
        cls = type(message) if is_warning else category or UserWarning
        action = policy.action_for(str(message), cls, module)
        if action != "error":
            if action != "ignore" and policy.missed is not None:
                policy.missed[...] = True
            return
    warnings.warn(message, category, stacklevel + 2, **options)


WARNING_STAND_INS: dict[Any, Any] = {
    np.errstate: type_stand_in(np.errstate, _Errstate),
    warnings.catch_warnings: type_stand_in(warnings.catch_warnings, _CatchWarnings),
    np.seterr: StandIn(np.seterr, _seterr),
    warnings.simplefilter: _filtering(warnings.simplefilter),
    warnings.filterwarnings: _filtering(warnings.filterwarnings),
    warnings.warn: StandIn(warnings.warn, _warn),
}
