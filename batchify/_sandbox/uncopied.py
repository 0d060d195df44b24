"""Guards for what runs as it is: libraries and their objects, enums, exceptions.

The sandbox does not see what such code reads. So containers and the objects of compiled
packages must keep their pickled state. For all else, the answers that the function got
must stay the same: see `queries`.
"""

import decimal
import enum
import inspect
import sys
import types
import weakref
from collections.abc import Iterable, Mapping, MappingView, MutableSequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from batchify._sandbox import bytecode, impure
from batchify._sandbox.backups import Backup
from batchify._sandbox.guards import fingerprint, has_buffer
from batchify._sandbox.python_builtins import STAND_INS
from batchify._sandbox.queries import is_getter, may_read_settings
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.stand_ins import StandIn
from batchify._structs.state import is_written_in_python, storage_of
from batchify._tracing.origins import is_compiled, is_standard, is_users, package_of

_NEVER_RANDOM = ("numpy.", "scipy.linalg.", "scipy.special.", "scipy._lib.")
# Every NamedTuple and enum has methods from these. To listen would triple tracing time.
_NO_SETTINGS = "collections", "enum", "copy"
_LONGEST_KEY = 200


def note_library(obj: Any, name: str, sandbox: Sandbox) -> None:
    """Prepare for what `obj` may do unseen: draw random numbers, or read settings."""
    module = f"{getattr(obj, '__module__', None) or type(obj).__module__}."
    package = package_of(obj)
    if is_compiled(package) and not module.startswith(_NEVER_RANDOM):
        sandbox.maybe_random.append(name)
    if package == "decimal":  # Its operators read the context, with no call to be seen.
        sandbox.queries.add(_decimal_context)
        if isinstance(obj, decimal.Context):
            sandbox.queries.add(_decimal_context, obj)
    _listen_to(obj, sandbox)


def _listen_to(obj: Any, sandbox: Sandbox) -> None:
    """Start to note queries, if `obj` leads to a library's Python that has state."""
    is_plain = isinstance(obj, enum.Enum) or (callable(obj) and is_users(obj))
    if is_plain or package_of(obj) in ("numpy", "scipy", "batchify"):
        return
    if isinstance(obj, type):
        members = [each for base in obj.__mro__ for each in vars(base).values()]
        may_answer = any(isinstance(each, classmethod) for each in members)
    elif isinstance(obj, types.FunctionType):
        may_answer = package_of(obj) not in _NO_SETTINGS and may_read_settings(obj)
    else:
        may_answer = is_written_in_python(type(obj))
    if may_answer:
        sandbox.queries.listen()


def _decimal_context(context: decimal.Context | None = None) -> tuple[Any, ...]:
    context = context or decimal.getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax


def noting_getter(real: Any, private: Any, sandbox: Sandbox) -> Any:
    """`private`, noting the query if `real` is a getter called with no arguments."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return private(*args, **kwargs)
        sandbox.queries.add(real)
        if real is np.geterr and not {"errstate", "seterr"} & sandbox.code.names():
            return dict(sandbox.callers_errstate)  # Tracing's own is all "ignore".
        return private()

    return StandIn(real, call) if is_getter(real) else private


def attribute_reader(real: Any, sandbox: Sandbox) -> StandIn:
    """`getattr`, `hasattr` or `vars`, which read names that the code need not spell."""

    def call(*args: Any) -> Any:
        if not args and real is vars:
            caller = sys._getframe(2)  # Past this and `StandIn.__call__`.
            return caller.f_locals
        answer = STAND_INS.get(real, real)(*args)
        sandbox.queries.add(real, *args[:2])
        return answer

    return StandIn(real, call)


def guard_object(obj: Any, name: str, sandbox: Sandbox) -> None:
    """For an object that is no class or function, and that cannot be copied."""
    package = package_of(obj)
    sandbox.remember(obj, obj)
    note_library(obj, name, sandbox)
    if is_users(type(obj)):
        sandbox.enter(type(obj), name)
    if isinstance(obj, ContextVar):
        sandbox.queries.add(obj.get)
        _back_up_arrays([obj.get(None)], name, sandbox)
    elif isinstance(obj, weakref.ref):
        guard_all(obj(), name, sandbox)
    elif isinstance(obj, property):
        guard_all(obj.fget, name, sandbox)
    elif _is_guarded_whole(obj, package):
        guard_pickled_state(obj, name, sandbox)
    elif not (package == "batchify" or is_constant(obj) or inspect.isroutine(obj)):
        sandbox.queries.subjects[id(obj)] = obj
        _back_up_arrays(storage_of(obj).dict_of(obj).values(), name, sandbox)


def _is_guarded_whole(obj: Any, package: str) -> bool:
    """Whether it can be read with no call of Python code, which `queries` would see."""
    is_container = isinstance(obj, Mapping | MappingView | MutableSequence)
    if is_container or has_buffer(obj) or package == "xml":
        return True
    return not (
        is_standard(package) or package == "batchify" or isinstance(obj, enum.Enum)
    )


def guard_pickled_state(obj: Any, name: str, sandbox: Sandbox) -> None:
    sandbox.backups.append(backup := Backup(obj, name))
    sandbox.guards.require("{}({}) == {}", fingerprint, obj, backup.fingerprint)
    for part in backup.parts.values():
        if isinstance(part, types.FunctionType):
            guard_all(part, name, sandbox)


def _back_up_arrays(values: Iterable[Any], name: str, sandbox: Sandbox) -> None:
    """Uncopied code hands the function the real arrays, which it could write to."""
    sandbox.backups += [Backup(x, name) for x in values if isinstance(x, np.ndarray)]


def guard_class(cls: type, sandbox: Sandbox) -> None:
    """For a library's class, or one of the user's that has no clone, as an enum."""
    note_library(cls, cls.__name__, sandbox)
    is_librarys = package_of(cls) != "batchify" and not is_users(cls)
    if is_librarys and is_written_in_python(cls) and not issubclass(cls, enum.Enum):
        sandbox.queries.subjects[id(cls)] = cls
    for base in filter(is_users, cls.__mro__):
        for name, member in list(vars(base).items()):
            title = f"{base.__name__}.{name}"
            if isinstance(member, enum.Enum):
                # The attributes that `enum` itself adds end in an underscore.
                own = [key for key in vars(member) if not key.endswith("_")]
                held = [sandbox.guards.entry(vars(member), key) for key in own]
                guard_all((member._value_, *held), title, sandbox)
                continue
            # A property, a classmethod and a staticmethod each hold a function.
            inner = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if isinstance(inner, types.FunctionType) or not name.startswith("_"):
                sandbox.guards.entry(vars(base), name)
                guard_all(inner, title, sandbox)


def guard_all(value: Any, name: str, sandbox: Sandbox) -> None:
    """Guard all that uncopied code may read through `value`."""
    if isinstance(value, types.FunctionType):
        _listen_to(value, sandbox)
        if is_users(value) and value not in sandbox.guarded_by_name:
            _guard_by_name(value, name, sandbox)
    elif impure.why_impure(value):
        sandbox.maybe_random.append(name)
    elif not isinstance(value, types.ModuleType):
        known = len(sandbox.guards.arrays)
        # To enter an object guards what is read of it, and to leave reads all of it.
        sandbox.leave(sandbox.enter(value, name), lambda array: array)
        _back_up_arrays(sandbox.guards.arrays[known:], name, sandbox)


def _guard_by_name(function: types.FunctionType, name: str, sandbox: Sandbox) -> None:
    """Guard each global that it names, also in the modules that it names."""
    sandbox.guarded_by_name.add(function)
    codes = list(bytecode.with_nested(function.__code__))
    sandbox.code.uncopied.update(codes)
    sandbox.guards.require("{}.__code__ is {}", function, function.__code__)
    names = {each for code in codes for each in code.co_names}
    namespaces = [function.__globals__]
    for namespace in namespaces:  # The list grows on the way.
        for each in names & namespace.keys():
            found = sandbox.guards.variable(namespace, each)
            if not isinstance(found, types.ModuleType):
                guard_all(found, each, sandbox)
            elif not any(vars(found) is known for known in namespaces):
                namespaces.append(vars(found))
    for cell in function.__closure__ or ():
        guard_all(cell, name, sandbox)
    guard_all((function.__defaults__, function.__kwdefaults__), name, sandbox)


def is_constant(obj: Any) -> bool:
    """By Python's convention, what is hashed by its value never changes."""
    if isinstance(obj, tuple | frozenset):
        return all(map(is_constant, obj))
    if isinstance(obj, str | bytes):  # A long text is data, and names no setting.
        return len(obj) <= _LONGEST_KEY
    if isinstance(obj, type):
        return is_standard(package_of(obj))
    hashing: Any = type(obj).__hash__
    hashes_by_value = hashing is not object.__hash__ and inspect.isroutine(hashing)
    is_trusted = is_standard(package_of(obj)) or isinstance(obj, enum.Enum | np.generic)
    return (hashes_by_value and is_trusted) or obj is None or type(obj) is object
