"""Notes what the function asks of libraries, so that each call can ask it again.

A library runs uncopied, so the sandbox cannot guard the state that it reads. It guards
the answers instead: ``logger.isEnabledFor(DEBUG)`` must still give what it gave. A call
is such a query if the function uses its result and it does no input or output. So
``logger.info(...)`` is none, and happens only while tracing.

The calls are seen through Python's profiling hook. Unlike a proxy around each object,
that changes nothing that the function or the library can see.
"""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Self

from batchify._sandbox import bytecode
from batchify._sandbox.called_code import CalledCode
from batchify._tracing.origins import is_compiled, is_standard, package_of

# What measures the process is no setting. A function that logs it is traced once.
_GAUGES = {
    *("get_ident", "get_native_id", "getloadavg", "getallocatedblocks", "get_count"),
    *("get_stats", "get_objects", "get_traced_memory", "get_tracemalloc_memory"),
}
# The compiled modules through which Python does input and output, or waits.
_SYSTEM = {
    *("posix", "nt", "io", "_io", "_socket", "_ssl", "select", "time", "_sqlite3"),
    *("_queue", "_multiprocessing", "_winapi", "_asyncio", "_thread"),
}
_MOST_EVENTS = 1000  # Calls and returns in a query, which every batched call pays for.


@dataclass
class Query:
    """A call to make again.

    Attributes:
        reads_globals: Whether it may read state beside that of its arguments.
        module: The module that computes the answer as an attribute, if any. The
            function gets a private copy of such an answer.
    """

    ask: functools.partial[Any]
    reads_globals: bool
    module: ModuleType | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        return *self.ask.args, *self.ask.keywords.values()


class Queries:
    """The queries of one trace. Listening ends with the ``with`` block.

    Attributes:
        subjects: The libraries' objects that the function can reach, by id.
        forwarded: Library code that the function calls through a stand-in.
    """

    def __init__(self, users_code: CalledCode) -> None:
        self._users_code = users_code
        self.found: dict[Hashable, Query] = {}
        self.subjects: dict[int, Any] = {}
        self.forwarded: set[CodeType] = set()
        self._may_listen = self._is_listening = False
        self._profiler: Any = None
        self._running: tuple[FrameType, Query] | None = None
        self._events = 0  # Since the running call began.

    def __enter__(self) -> Self:
        self._may_listen = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def listen(self) -> None:
        """The hook slows tracing, so it is set only once a library is in reach."""
        if self._may_listen and not self._is_listening:
            self._is_listening, self._profiler = True, sys.getprofile()
            sys.setprofile(self._hear)

    def stop(self) -> None:
        if self._is_listening:
            sys.setprofile(self._profiler if callable(self._profiler) else None)
            if hasattr(self._profiler, "enable"):  # cProfile's, which is not callable.
                self._profiler.enable()
        self._may_listen = self._is_listening = False

    def add(self, function: Callable[..., Any], *args: Any) -> None:
        """Note a query that the hook cannot see, since compiled code answers it."""
        query = Query(functools.partial(function, *args), reads_globals=not args)
        self._keep(function, query)

    def add_module_attribute(self, module: ModuleType, name: str) -> None:
        """Note an attribute that a module computes, or does not have."""
        ask = functools.partial(lambda: getattr(module, name))
        self._keep((module, name), Query(ask, reads_globals=True, module=module))

    def _keep(self, function: Hashable, query: Query) -> None:
        self.found.setdefault((function, *map(id, query.arguments)), query)

    def _hear(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._running is not None:
            self._follow(frame, event, arg, *self._running)
        elif (
            event == "call"
            and _is_library(dict.get(frame.f_globals, "__name__"))
            and self._is_asked_by_user(frame)
        ):
            query = Query(_same_call(frame), _reads_globals(frame))
            self._running, self._events = (frame, query), 0

    def _is_asked_by_user(self, frame: FrameType) -> bool:
        caller, users_code = frame.f_back, self._users_code
        if frame.f_code in self.forwarded:
            while caller is not None and not users_code.is_running_in(caller):
                caller = caller.f_back
        return (
            caller is not None
            and users_code.is_running_in(caller)
            and bytecode.gives_an_answer(frame.f_code)
            and not users_code.discards_result(caller)
        )

    def _follow(
        self, frame: FrameType, event: str, arg: Any, first: FrameType, query: Query
    ) -> None:
        """Keep the call of `first` when it returns, unless it proves to be no query."""
        self._events += 1
        goes_on = self._events <= _MOST_EVENTS
        if event == "return" and frame is first:
            self._keep(frame.f_code, query)
            goes_on = False
        elif event == "c_call":
            query.reads_globals |= _is_system_getter(arg)
            goes_on &= _only_computes(arg) or _is_system_getter(arg)
        elif event == "call":
            module = str(dict.get(frame.f_globals, "__name__"))
            query.reads_globals = query.reads_globals or _reads_globals(frame)
            goes_on &= not module.startswith("batchify.")  # It has a traced value.
        if not goes_on:
            self._running = None


def is_getter(function: Any) -> bool:
    """Compiled code cannot be watched, so ``os.getcwd`` is known by its name."""
    name = getattr(function, "__name__", "")
    return name.startswith(("get", "is")) and name not in _GAUGES


def _is_system_getter(function: Any) -> bool:
    owner = function.__self__
    is_of_module = isinstance(owner, ModuleType) and owner.__name__ != "builtins"
    is_read = is_getter(function) and is_of_module and "random" not in function.__name__
    return is_read or function.__name__ == "setlocale"  # Which is also how to read it.


def _only_computes(function: Any) -> bool:
    """Whether a compiled function is quick, and leaves the outside world alone."""
    owner = type(function.__self__)
    if owner.__name__ == "RLock" or function.__name__ == "fspath":
        return True  # Libraries hold such a lock while they read their settings.
    package = package_of(function if owner is ModuleType else owner)
    is_system = package in _SYSTEM or function is print or function is input
    return is_standard(package) and not is_system


@functools.cache
def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package != "numpy" and (is_standard(package) or is_compiled(package))


def _globals_named(code: CodeType, own: dict[str, Any]) -> list[tuple[str, Any]]:
    """The globals that it may read, in its `own` module and in those that it names."""
    named = [dict.get(own, name) for name in code.co_names]
    return [
        (name, namespace[name])
        for namespace in (own, *(vars(m) for m in named if type(m) is ModuleType))
        for name in dict.keys(namespace) & code.co_names
    ]


def _reads_globals(frame: FrameType) -> bool:
    named = _globals_named(frame.f_code, frame.f_globals)
    return any(itertools.starmap(_is_variable, named))


def may_read_settings(function: FunctionType) -> bool:
    """False if neither it nor its helpers name state, as for `dataclasses.replace`."""
    reached = [function]
    for each in reached:
        for name, value in _globals_named(each.__code__, each.__globals__):
            if isinstance(value, FunctionType):
                reached += [value] if value not in reached else []
            elif callable(value) or _is_variable(name, value):
                return True
    return any(each.__closure__ for each in reached)


def _is_variable(name: str, value: object) -> bool:
    """Whether this global may change. Of a CONSTANT, only the contents may."""
    if name.isupper():
        return isinstance(value, Mapping | list | set | ContextVar)
    return not (callable(value) or isinstance(value, ModuleType) or "__" in name)


def _same_call(frame: FrameType) -> functools.partial[Any]:
    """The call that has just made `frame`."""
    code, (names, rest, others, values) = frame.f_code, inspect.getargvalues(frame)
    closure = tuple(CellType(values.get(name)) for name in code.co_freevars)
    function = FunctionType(code, frame.f_globals, closure=closure)
    args = [values[name] for name in names[: code.co_argcount]]
    kwargs = {name: values[name] for name in names[code.co_argcount :]}
    args += values[rest] if rest else ()
    kwargs |= values[others] if others else {}
    return functools.partial(function, *args, **kwargs)
