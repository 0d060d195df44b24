"""Private copies of functions and modules, whose names resolve through the sandbox.

A copy runs with `PrivateGlobals` in the place of its module's dict. That starts empty,
and each name that Python misses in it is entered and guarded.
"""

import builtins
import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from batchify._errors import TraceError
from batchify._sandbox.callbacks import closes_over_items, uncopied_function
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.stand_ins import StandIn
from batchify._sandbox.warning_filters import under_errstate
from batchify._structs.state import MISSING, Namespace, read_items
from batchify._tracing import (
    Function,
    call_merging,
    call_numpy,
    current_trace,
    is_concrete,
    matrices_in,
)
from batchify._tracing.origins import is_users
from batchify._tracing.subarray import plain

_READ_BY_THE_INTERPRETER = ("__name__", "__package__", "__spec__", "__file__")


class PrivateGlobals(Namespace):
    """A module's variables, each brought into the sandbox when it is first read."""

    def __init__(self, original: dict[str, Any], sandbox: Sandbox) -> None:
        super().__init__(
            {
                name: original[name]
                for name in _READ_BY_THE_INTERPRETER
                if name in original
            },
            __builtins__=_PrivateBuiltins(self, sandbox),
        )
        self.original, self._sandbox = original, sandbox

    def __missing__(self, name: str) -> Any:
        sandbox = self._sandbox
        value = sandbox.guards.variable(self.original, name)
        if value is MISSING:
            raise KeyError(name)
        return sandbox.supply(self, name, value, name)

    # The rest is for code that asks ``globals()`` or ``vars(module)``.

    def __contains__(self, name: object) -> bool:
        return self.get(name, MISSING) is not MISSING

    def get(self, name: Any, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def _complete(self) -> dict[str, Any]:
        original = self.original
        self._sandbox.guards.require(f"len({{}}) == {len(original)}", original)
        return {name: self[name] for name in [*original, *dict.keys(self)]}

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete())

    def keys(self) -> Any:
        return self._complete().keys()

    def values(self) -> Any:
        return self._complete().values()

    def items(self) -> Any:
        return self._complete().items()


def private_globals(variables: dict[str, Any], sandbox: Sandbox) -> PrivateGlobals:
    if (private := sandbox.private_for(variables)) is None:
        private = PrivateGlobals(variables, sandbox)
        sandbox.remember(variables, private)
        sandbox.track(variables, private, "")
    return private  # type: ignore[no-any-return]


class _PrivateBuiltins(dict[str, Any]):
    def __init__(self, variables: PrivateGlobals, sandbox: Sandbox) -> None:
        super().__init__(
            __import__=lambda *args: sandbox.enter(builtins.__import__(*args), args[0]),
            __build_class__=sandbox.define_class,
        )
        self._variables, self._sandbox = variables, sandbox

    def __missing__(self, name: str) -> Any:
        if name in self._variables.original:  # A class body looks only here.
            return self._variables[name]
        return self._sandbox.enter(vars(builtins)[name], name)


class PrivateModule(ModuleType):
    __slots__ = ("_module", "_sandbox")

    def __init__(self, module: ModuleType, sandbox: Sandbox) -> None:
        object.__setattr__(self, "_module", module)
        object.__setattr__(self, "_sandbox", sandbox)

    def __getattribute__(self, name: str) -> Any:
        module: ModuleType = object.__getattribute__(self, "_module")
        sandbox: Sandbox = object.__getattribute__(self, "_sandbox")
        variables = private_globals(vars(module), sandbox)
        if name in ("__class__", "__dict__"):
            return variables if name == "__dict__" else type(module)
        if name not in vars(module) and not dict.__contains__(variables, name):
            try:  # The module may compute the value, or import a submodule.
                found = getattr(module, name)
            finally:
                if name not in vars(module):
                    sandbox.queries.add_module_attribute(module, name)
            if name not in vars(module):
                return sandbox.enter(found, name)
        return variables[name]

    def __dir__(self) -> list[str]:
        return list(self.__dict__)

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value


def copy_function(original: FunctionType, sandbox: Sandbox) -> Function:
    """Nothing is copied or guarded until the function is first called."""

    @functools.cache
    def private() -> FunctionType:
        sandbox.guards.require("{}.__code__ is {}", original, original.__code__)
        variables = private_globals(original.__globals__, sandbox)
        cells = zip(
            original.__code__.co_freevars, original.__closure__ or (), strict=True
        )
        closure = tuple(sandbox.enter(cell, name) for name, cell in cells)
        code = sandbox.prepare(original.__code__)
        copy = FunctionType(code, variables, original.__name__, closure=closure)
        copy.__defaults__ = enter_defaults("__defaults__")
        if code.co_kwonlyargcount:
            copy.__kwdefaults__ = enter_defaults("__kwdefaults__")
        return copy

    def enter_defaults(name: str) -> Any:
        defaults = getattr(original, name)
        sandbox.guards.require(f"{{}}.{name} is {{}}", original, defaults)
        return sandbox.enter(defaults, f"a default of {original.__name__}")

    def call(*args: Any, **kwargs: Any) -> Any:
        return call_merging(private(), *args, **kwargs)

    functools.update_wrapper(call, original, updated=())
    sandbox.remember(original, call)
    sandbox.guards.mapping(vars(original))
    with contextlib.suppress(TypeError, ValueError):  # getfullargspec does not unwrap.
        vars(call)["__signature__"] = inspect.signature(original)
    for name, value in list(vars(original).items()):
        vars(call)[name] = sandbox.enter(value, f"{original.__name__}.{name}")
    sandbox.track(vars(original), vars(call), f"an attribute of {original.__name__}")
    return call


def wrapped_users_code(function: FunctionType) -> list[CellType]:
    """The cells through which a library's decorator calls the user's function."""

    def leads_to_user(inner: Any) -> bool:
        if not isinstance(inner, FunctionType):
            return False
        wrapped = None if inner is function else getattr(inner, "__wrapped__", None)
        return is_users(inner) or leads_to_user(wrapped)

    return [
        cell for cell in function.__closure__ or () if leads_to_user(_content(cell))
    ]


def _content(cell: CellType) -> Any:
    return next(iter(read_items(cell)), MISSING)


def copy_decorator(original: FunctionType, sandbox: Sandbox) -> Function:
    """A library's wrapper as it is, but around the private copy of what it wraps."""
    for held in map(_content, original.__closure__ or ()):
        if type(held) is np.errstate:
            inner = vars(original)["__wrapped__"]
            return under_errstate(held, sandbox.enter(inner, original.__name__))
    wrapped = set(map(id, wrapped_users_code(original)))
    closure = tuple(
        sandbox.enter(cell, original.__name__) if id(cell) in wrapped else cell
        for cell in original.__closure__ or ()
    )
    copy = FunctionType(
        original.__code__, original.__globals__, None, original.__defaults__, closure
    )
    copy.__kwdefaults__ = original.__kwdefaults__
    return functools.update_wrapper(copy, original)


def copy_dispatcher(original: Any, sandbox: Sandbox) -> Function:
    """A `functools.singledispatch` function, which chooses by the loop's class."""
    sandbox.guards.mapping(original.registry)

    def call(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        chosen = original.dispatch(sandbox.original_class(first))
        return sandbox.enter(chosen, original.__name__)(first, *args, **kwargs)

    return StandIn(original, call)


def copy_dispatching_method(original: Any, sandbox: Sandbox) -> Function:
    sandbox.guards.mapping(original.dispatcher.registry)

    def method(self: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        chosen = original.dispatcher.dispatch(sandbox.original_class(first))
        bound = sandbox.enter(chosen, "a method").__get__(self, type(self))
        return bound(first, *args, **kwargs)

    return method


def copy_cached(original: Any, sandbox: Sandbox) -> Function:
    """A `functools.cache` function. Its cache is used for plain arguments only."""
    name = original.__name__

    def call(*args: Any, **kwargs: Any) -> Any:
        plain = (type(None), bool, int, float, str, bytes)
        if not all(type(value) in plain for value in (*args, *kwargs.values())):
            return sandbox.enter(original.__wrapped__, name)(*args, **kwargs)
        result = original(*args, **kwargs)
        again = functools.partial(original, *args, **kwargs)
        sandbox.guards.require("{}() is {}", again, result)
        return sandbox.enter(result, f"{name}()")

    return functools.update_wrapper(call, original)


def copy_if_traced(original: FunctionType, sandbox: Sandbox) -> Function:
    """A function of a compiled package runs as it is, unless it gets traced values."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = plain(args), {k: plain(x) for k, x in kwargs.items()}
        given = (*args, *kwargs.values())
        is_traced = not all(map(is_concrete, matrices_in(given)))
        if is_traced or closes_over_items(given, sandbox):
            refusals = current_trace().refusals
            before = len(refusals)
            try:
                return copy(*args, **kwargs)
            except TraceError:
                del refusals[before:]  # The next line names what the user called.
            return uncopied_function(original)(*args, **kwargs)
        return call_numpy(original, *args, **kwargs)

    copy = copy_function(original, sandbox)
    sandbox.queries.forwarded.add(original.__code__)
    return StandIn(original, call)


def import_privately(sandbox: Sandbox) -> Function:
    def call(name: str, package: str | None = None) -> Any:
        return sandbox.enter(importlib.import_module(name, package), name)

    return StandIn(importlib.import_module, call)
