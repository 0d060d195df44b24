"""Guards for what runs as it is: objects of compiled libraries, enums, exceptions."""

import enum
import types
import weakref
from collections.abc import Mapping, MappingView, MutableSequence
from contextvars import ContextVar
from typing import Any

from batchify._sandbox import bytecode, impure
from batchify._sandbox.guards import fingerprint, has_buffer
from batchify._sandbox.sandbox import Sandbox
from batchify._structs.state import MISSING
from batchify._tracing.origins import is_compiled, is_standard, is_users, package_of

_REPEATABLE = ("numpy.", "scipy.linalg.", "scipy.special.", "scipy._lib.")


def note_library(obj: Any, name: str, sandbox: Sandbox) -> None:
    """Compiled code may draw random numbers unseen, which only a second run shows."""
    module = f"{getattr(obj, '__module__', None) or type(obj).__module__}."
    if is_compiled(package_of(obj)) and not module.startswith(_REPEATABLE):
        sandbox.unproven.append(name)


def guard_object(obj: Any, name: str, sandbox: Sandbox) -> None:
    guards, package = sandbox.guards, package_of(obj)
    sandbox.remember(obj, obj)
    note_library(obj, name, sandbox)
    if is_users(type(obj)):
        sandbox.enter(type(obj), name)
    if isinstance(obj, ContextVar):
        guards.require("{}.get({}) is {}", obj, MISSING, obj.get(MISSING))
        guard_all(obj.get(None), name, sandbox)
    elif isinstance(obj, weakref.ref):
        guard_all(obj(), name, sandbox)
    elif isinstance(obj, property):
        guard_all(obj.fget, name, sandbox)
    elif (
        isinstance(obj, Mapping | MappingView | MutableSequence)
        or has_buffer(obj)
        or package == "xml"
        or not (
            is_standard(package) or package == "batchify" or isinstance(obj, enum.Enum)
        )
    ):
        held: list[Any] = []
        before = fingerprint(obj, held)
        guards.require("{}({}) == {}", fingerprint, obj, before)
        sandbox.fingerprints.append((name, obj, before))
        for function in held:
            guard_all(function, name, sandbox)


def guard_class(cls: type, sandbox: Sandbox) -> None:
    note_library(cls, cls.__name__, sandbox)
    for base in filter(is_users, cls.__mro__):
        for name, member in list(vars(base).items()):
            if isinstance(member, enum.Enum):
                own = [key for key in vars(member) if not key.endswith("_")]
                held = [sandbox.guards.entry(vars(member), key) for key in own]
                guard_all((member._value_, *held), f"{base.__name__}.{name}", sandbox)
            function = getattr(member, "fget", None) or getattr(
                member, "__func__", member
            )
            if isinstance(function, types.FunctionType) or not (
                name.startswith("_") or isinstance(member, enum.Enum)
            ):
                sandbox.guards.entry(vars(base), name)
                guard_all(function, f"{base.__name__}.{name}", sandbox)


def guard_all(value: Any, name: str, sandbox: Sandbox) -> None:
    """Guard all that uncopied code may read through `value`, going by names alone."""
    if not isinstance(value, types.FunctionType):
        if impure.why_impure(value):
            sandbox.unproven.append(name)
        elif not isinstance(value, types.ModuleType):
            sandbox.leave(sandbox.enter(value, name), lambda array: array)
        return
    if not is_users(value) or value in sandbox.guarded_by_name:
        return
    sandbox.guarded_by_name.add(value)
    sandbox.guards.require("{}.__code__ is {}", value, value.__code__)
    names = {n for code in bytecode.with_nested(value.__code__) for n in code.co_names}
    namespaces = [value.__globals__]
    for namespace in namespaces:
        for each in names & namespace.keys():
            found = sandbox.guards.entry(namespace, each)
            if not isinstance(found, types.ModuleType):
                guard_all(found, each, sandbox)
            elif not any(vars(found) is known for known in namespaces):
                namespaces.append(vars(found))
    for cell in value.__closure__ or ():
        guard_all(cell, name, sandbox)
    guard_all((value.__defaults__, value.__kwdefaults__), name, sandbox)
