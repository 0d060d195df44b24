"""Guards for what runs as it is: libraries and their objects, enums, exceptions.

Containers and compiled packages' objects must keep their pickled state. Of all else,
what the function read must stay the same: see `queries`.
"""

import decimal
import enum
import inspect
import sys
import types
import weakref
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Mapping,
    MappingView,
    MutableSequence,
)
from contextvars import ContextVar
from typing import Any

import numpy as np

from batchify._sandbox import bytecode, impure
from batchify._sandbox.backups import Backup
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.guards import fingerprint, has_buffer
from batchify._sandbox.queries import Query, is_getter, may_read_settings
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.stand_ins import STAND_INS, StandIn
from batchify._structs import static_key
from batchify._structs.state import MISSING, has_items, is_written_in_python, storage_of
from batchify._tracing.origins import is_compiled, is_standard, is_users, package_of

_REPEATABLE = ("numpy.", "scipy.linalg.", "scipy.special.", "scipy._lib.")
# Every NamedTuple and enum has methods from these. To listen would triple tracing time.
_NO_SETTINGS = "collections", "enum", "copy"
_LONGEST_KEY = 200
_VALUES = (int, float, complex, str, bytes, np.number)
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def note_library(obj: Any, name: str, sandbox: Sandbox) -> None:
    """Compiled code may draw random numbers unseen, which only a second run shows."""
    module = f"{getattr(obj, '__module__', None) or type(obj).__module__}."
    package = package_of(obj)
    if is_compiled(package) and not module.startswith(_REPEATABLE):
        sandbox.unproven.append(name)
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
        if real is np.geterr and not {"errstate", "seterr"} & sandbox.names():
            return dict(sandbox.callers_errstate)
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
    elif (
        isinstance(obj, Mapping | MappingView | MutableSequence)
        or has_buffer(obj)
        or package == "xml"
        or not (
            is_standard(package) or package == "batchify" or isinstance(obj, enum.Enum)
        )
    ):
        guard_pickled_state(obj, name, sandbox)
    elif not (package == "batchify" or _is_constant(obj) or inspect.isroutine(obj)):
        sandbox.queries.subjects[id(obj)] = obj
        _back_up_arrays(storage_of(obj).dict_of(obj).values(), name, sandbox)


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
    note_library(cls, cls.__name__, sandbox)
    is_ours_or_users = package_of(cls) == "batchify" or is_users(cls)
    if is_written_in_python(cls) and not (
        is_ours_or_users or issubclass(cls, enum.Enum)
    ):
        sandbox.queries.subjects[id(cls)] = cls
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
            known = len(sandbox.guards.arrays)
            sandbox.leave(sandbox.enter(value, name), lambda array: array)
            _back_up_arrays(sandbox.guards.arrays[known:], name, sandbox)
        return
    _listen_to(value, sandbox)
    if not is_users(value) or value in sandbox.guarded_by_name:
        return
    sandbox.guarded_by_name.add(value)
    sandbox.queries.callers.update(bytecode.with_nested(value.__code__))
    sandbox.guards.require("{}.__code__ is {}", value, value.__code__)
    names = {n for code in bytecode.with_nested(value.__code__) for n in code.co_names}
    namespaces = [value.__globals__]
    for namespace in namespaces:
        for each in names & namespace.keys():
            found = sandbox.guards.variable(namespace, each)
            if not isinstance(found, types.ModuleType):
                guard_all(found, each, sandbox)
            elif not any(vars(found) is known for known in namespaces):
                namespaces.append(vars(found))
    for cell in value.__closure__ or ():
        guard_all(cell, name, sandbox)
    guard_all((value.__defaults__, value.__kwdefaults__), name, sandbox)


def guard_queries(sandbox: Sandbox) -> None:
    """Require that libraries keep answering as they do now, at the end of tracing.

    An answer may be an object that the function went on to ask, as in
    ``logging.getLogger("a").level``, so this goes on until it finds no new one.
    """
    queries = sandbox.queries
    queries.stop()
    guarded: set[Hashable] = set()
    while True:
        names = sandbox.names() if queries.subjects else set()
        if guarded:
            names.discard("__dict__")  # It would lead on to all that a library holds.
        for subject in list(queries.subjects.values()):
            _note_attributes(subject, names, sandbox)
        ready = {
            key: query
            for key, query in queries.found.items()
            if key not in guarded and _can_ask_again(query, queries.subjects)
        }
        if not ready:
            return
        guarded.update(ready)
        for query in ready.values():
            _guard_answer(query, sandbox)


def _note_attributes(obj: Any, names: set[str], sandbox: Sandbox) -> None:
    """Reading a stored attribute runs no code, so take each that the code names."""
    stored: dict[str, Any] = {}
    for base in (obj if isinstance(obj, type) else type(obj)).__mro__:
        for name, member in vars(base).items():
            if isinstance(member, _FIELDS) or not hasattr(type(member), "__get__"):
                stored[name] = member
            is_reached = name in names or name.startswith("__")
            if is_reached and callable(member) and is_written_in_python(type(member)):
                sandbox.queries.subjects[id(member)] = member  # It acts as a method.
    if not isinstance(obj, type) and storage_of(obj).has_dict:
        stored.update(own := storage_of(obj).dict_of(obj))
        sandbox.guards.require(f"len({{}}) == {len(own)}", own)
    for name in stored.keys() & names:
        is_special = name.startswith("__") and name != "__dict__"
        is_tally = type(stored[name]) is list and _is_only_appended_to(name, sandbox)
        if not is_special and not is_tally:
            sandbox.queries.add(getattr, obj, name)


def _is_only_appended_to(name: str, sandbox: Sandbox) -> bool:
    codes = [*sandbox.codes, *sandbox.queries.callers]
    nested = [each for code in codes for each in bytecode.with_nested(code)]
    is_spelt_as_text = any(name in code.co_consts for code in nested)
    return not is_spelt_as_text and all(bytecode.only_tallies(c, name) for c in codes)


def _can_ask_again(query: Query, subjects: dict[int, Any]) -> bool:
    """Whether it is about lasting state, and not about what the function made."""
    # A default argument is often a marker that the library keeps in a global.
    lasting = {*subjects, *map(id, getattr(query.ask.func, "__globals__", {}).values())}
    asked = [each for each in query.arguments if not _is_constant(each)]
    is_about_state = query.reads_globals or any(
        id(each) in subjects for each in query.arguments
    )
    is_constructor = getattr(query.ask.func, "__name__", "") == "__new__"
    return (
        is_about_state
        and not is_constructor
        and all(id(each) in lasting for each in asked)
    )


def _is_constant(obj: Any) -> bool:
    """By Python's convention, what is hashed by its value never changes."""
    if isinstance(obj, tuple | frozenset):
        return all(map(_is_constant, obj))
    if isinstance(
        obj, str | bytes
    ):  # A long text is data to parse, and names no setting.
        return len(obj) <= _LONGEST_KEY
    if isinstance(obj, type):
        return is_standard(package_of(obj))
    hashing: Any = type(obj).__hash__
    is_value = hashing is not object.__hash__ and inspect.isroutine(hashing)
    is_value &= is_standard(package_of(obj)) or isinstance(obj, enum.Enum | np.generic)
    return is_value or obj is None or type(obj) is object


def _guard_answer(query: Query, sandbox: Sandbox) -> None:
    ask = query.ask
    with np.errstate(**sandbox.callers_errstate):
        first, second = _answer(ask), _answer(ask)
    if first is second and not isinstance(first, _VALUES):
        sandbox.guards.require("{}({}) is {}", _answer, ask, first)
        if query.module is None:
            _guard_held(first, sandbox)
    elif (value := _value_of(first)) != _value_of(second):
        if query.module is not None:
            guard_all(vars(query.module).get("__getattr__"), "__getattr__", sandbox)
        # It is new each time. A second trace shows whether the result depends on it.
        sandbox.unproven.append(getattr(ask.func, "__qualname__", "a library"))
    elif value:  # What cannot be pickled cannot be compared.
        template = "((answer := {}({})) is {} or {}(answer) == {})"
        same = first if isinstance(first, _VALUES) else MISSING
        sandbox.guards.require(template, _answer, ask, same, _value_of, value)


def _guard_held(obj: Any, sandbox: Sandbox) -> None:
    """Guard what the function may read of an object that a library handed out."""
    cls = type(obj)
    if is_users(cls) and is_copyable(cls) and not has_items(obj):
        sandbox.queries.subjects[id(obj)] = obj  # The function has no copy of it.
        guard_class(cls, sandbox)
    else:
        guard_all(obj, f"a {cls.__name__} that a library holds", sandbox)


def _answer(ask: Callable[[], Any]) -> Any:
    try:
        return ask()
    except Exception as error:  # The function may have caught it.
        return type(error)


def _value_of(answer: Any) -> Hashable:
    if inspect.isroutine(answer) and hasattr(answer, "__self__"):
        # Each look-up makes a new bound method.
        return getattr(answer, "__func__", None), answer.__name__
    return static_key(answer) if isinstance(answer, _VALUES) else fingerprint(answer)
