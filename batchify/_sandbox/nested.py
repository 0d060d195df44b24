"""Lets the trace see the calls of functions that a function with no source defines.

Such code can merge its paths only where a call returns. So each nested code object is
swapped for a stub with the same parameters and closure, which calls `call_merging`.
For ``lambda x: a * x`` the stub is:

    def stub(x):
        return forwarder.forward(lambda: (a,), (x,), {})
"""

import inspect
from types import CodeType, FunctionType
from typing import Any

from batchify._sandbox.bytecode import SUSPENDS
from batchify._tracing import call_merging

_PLACEHOLDER = "the forwarder goes here"


class _Forwarder:
    def __init__(self, code: CodeType) -> None:
        self._code = code

    def forward(
        self, probe: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """`probe` is a lambda that shares the stub's globals and closure cells."""
        cells = dict(
            zip(probe.__code__.co_freevars, probe.__closure__ or (), strict=True)
        )
        closure = tuple(cells[name] for name in self._code.co_freevars)
        function = FunctionType(self._code, probe.__globals__, closure=closure)
        return call_merging(function, *args, **kwargs)


def route_nested(code: CodeType) -> CodeType:
    """`code`, with the functions that it defines going through `call_merging`."""
    if not any(isinstance(constant, CodeType) for constant in code.co_consts):
        return code
    constants = [
        _stub(route_nested(constant)) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))


def runs_through(code: CodeType) -> bool:
    """Whether it is an ordinary function, and no generator or class body."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & SUSPENDS)


def _stub(code: CodeType) -> CodeType:
    names = (*code.co_varnames[: code.co_argcount], *code.co_freevars)
    if not runs_through(code) or not all(name.isidentifier() for name in names):
        return code  # A class body, a generator or a comprehension.
    parameters, args, kwargs = _signature(code)
    free = "".join(f"{name}, " for name in code.co_freevars)
    source = (
        f"def outer({free}):\n"
        f"    def stub({parameters}):\n"
        f"        return {_PLACEHOLDER!r}.forward("
        f"lambda: ({free}), ({args}), {{{kwargs}}})"
    )
    stub = _only_function(_only_function(compile(source, __file__, "exec")))
    if stub.co_freevars != code.co_freevars:
        return code
    forwarder = _Forwarder(code)
    constants = [forwarder if c == _PLACEHOLDER else c for c in stub.co_consts]
    return stub.replace(
        co_consts=tuple(constants), co_name=code.co_name, co_qualname=code.co_qualname
    )


def _only_function(code: CodeType) -> CodeType:
    return next(
        constant for constant in code.co_consts if isinstance(constant, CodeType)
    )


def _signature(code: CodeType) -> tuple[str, str, str]:
    """The text of the parameters, and of the args and kwargs that pass them on."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    others = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    declared = [*positional, *(rest or ["*"] * bool(keywords)), *keywords, *others]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    args = "".join(f"{name}, " for name in (*positional, *rest))
    kwargs = ", ".join([*(f"{name!r}: {name}" for name in keywords), *others])
    return ", ".join(declared), args, kwargs
