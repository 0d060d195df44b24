"""Turns the queries that a trace has noted into guards on their answers.

Each query is asked twice more when tracing ends. An answer that is the same object both
times must stay that object, and one that is only equal must stay equal.
"""

import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from batchify._ir import Bfloat16
from batchify._sandbox.copyable import is_copyable
from batchify._sandbox.guards import fingerprint
from batchify._sandbox.queries import Query
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.uncopied import guard_all, guard_class, is_constant
from batchify._structs import static_key
from batchify._structs.state import MISSING, has_items, is_written_in_python, storage_of
from batchify._tracing.origins import is_users

_VALUES = (int, float, complex, str, bytes, np.number, Bfloat16)
_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def guard_queries(sandbox: Sandbox) -> None:
    """Require that libraries keep answering as they do now, at the end of tracing.

    An answer may be an object that the function went on to ask, as in
    ``logging.getLogger("a").level``, so this goes on until it finds no new one.
    """
    queries = sandbox.queries
    queries.stop()
    guarded: set[Hashable] = set()
    while True:
        names = sandbox.code.names() if queries.subjects else set()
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
    """Make a query of each stored attribute of `obj` that the user's code names.

    To read one runs no code, so the profiling hook has not seen it.
    """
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
        is_list = type(stored[name]) is list
        is_tally = is_list and sandbox.code.only_tallies_anywhere(name)
        if not is_special and not is_tally:
            sandbox.queries.add(getattr, obj, name)


def _can_ask_again(query: Query, subjects: dict[int, Any]) -> bool:
    """Whether it is about lasting state, and not about what the function made."""
    function, arguments = query.ask.func, query.arguments
    is_about_state = query.reads_globals or any(id(x) in subjects for x in arguments)
    if not is_about_state or getattr(function, "__name__", "") == "__new__":
        return False
    # A default argument is often a marker that the library keeps in a global.
    lasting = {*subjects, *map(id, getattr(function, "__globals__", {}).values())}
    return all(id(x) in lasting or is_constant(x) for x in arguments)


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
        sandbox.maybe_random.append(getattr(ask.func, "__qualname__", "a library"))
    elif value:  # What cannot be pickled cannot be compared.
        # The test for identity only saves time, and is safe only for an immutable.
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
