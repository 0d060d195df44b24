"""A private copy of all that the function can reach, made and guarded on demand."""

import builtins
import enum
import functools
import importlib
import inspect
import types
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchify._capture import classes, functions, impure, state
from batchify._capture.guards import Guards, fingerprint
from batchify._capture.nested import Call
from batchify._capture.origins import is_compiled, is_standard, is_users, package_of
from batchify._capture.stand_ins import (
    STAND_INS,
    StandIn,
    TypeStandIn,
    numpy_function,
    real_of,
    type_stand_in,
)
from batchify._capture.state import MISSING, State
from batchify._ir import DTYPES
from batchify._tracing import BatchedMatrix, loop_type, substitute, wrap

ATOMS = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex),
    *(str, bytes, range, slice, np.number, np.bool_, np.dtype, np.finfo, np.iinfo),
    *(BatchedMatrix, StandIn, TypeStandIn, impure.Refused),
)
_CACHED = type(functools.cache(len))


@dataclass
class Captured:
    """A mutable object from outside, and the state in which its copy was handed over."""

    original: Any
    private: Any
    name: str
    pristine: State
    unread: bool = False  # Whether some attributes are still to be fetched.


class Change(NamedTuple):
    """What the function did to a captured object. `items` is None if they stayed."""

    captured: Captured
    items: tuple[Any, ...] | None
    attributes: dict[str, Any]


class Sandbox:
    """Maps the objects outside the function to private ones, and back.

    Args:
        call: Runs a private function.
        prepare: Gives the code that the copy of a function runs.
    """

    def __init__(
        self, call: Call, prepare: Callable[[types.CodeType], types.CodeType]
    ) -> None:
        self.call, self._prepare = call, prepare
        self.may_suppress = False  # Whether a ``with`` might swallow an exception.
        self.codes: list[types.CodeType] = []
        self._reached: Counter[int] = Counter()
        self.guards = Guards()
        self._private: dict[int, tuple[Any, Any]] = {}
        self._original: dict[int, Any] = {}
        self._captured: dict[int, Captured] = {}
        self._opaque: list[tuple[str, Any, bytes]] = []

    def prepare(self, code: types.CodeType) -> types.CodeType:
        self.codes.append(code)
        return self._prepare(code)

    def times_reached(self, original: Any) -> int:
        """By how many routes it was entered. Closures may share a cell by one name."""
        return (
            1 if isinstance(original, types.CellType) else self._reached[id(original)]
        )

    def remember(self, original: Any, private: Any) -> None:
        self._private[id(original)] = original, private
        self._original[id(private)] = original

    def track(self, original: Any, private: Any, name: str) -> None:
        self._captured[id(private)] = Captured(
            original, private, name, state.read(private)
        )

    def private_for(self, original: Any) -> Any:
        return self._private.get(id(original), (None, None))[1]

    def is_from_outside(self, private: Any) -> bool:
        return id(private) in self._original

    def original_class(self, obj: Any) -> type:
        cls = loop_type(obj) if isinstance(obj, BatchedMatrix) else type(obj)
        return self._original.get(id(cls), cls)  # type: ignore[no-any-return]

    def private_globals(self, variables: dict[str, Any]) -> functions.PrivateGlobals:
        if id(variables) not in self._private:
            private = functions.PrivateGlobals(variables, self)
            self.remember(variables, private)
            self.track(variables, private, "")
        return self.private_for(variables)  # type: ignore[no-any-return]

    def enter(self, value: Any, name: str) -> Any:
        """What the function sees for `value`, which messages call `name`."""
        if isinstance(value, ATOMS):
            return value
        if self.is_from_outside(value) or self.original_class(value) is not type(value):
            return value  # It is private already.
        self._reached[id(value)] += 1
        if id(value) not in self._private:
            self.remember(value, self._copy(value, name))
        return self.private_for(value)

    def enter_arguments(self, value: Any, statics: set[int]) -> Any:
        """As `enter`, for structs made for this call. Only `statics` need guards."""
        if id(value) in statics or state.layout_of(type(value)) is None:
            return self.enter(value, f"the {type(value).__name__} argument")
        convert = functools.partial(self.enter_arguments, statics=statics)
        return state.rebuild(value, self._class_for(value), convert, lambda _: None)

    def _class_for(self, obj: Any) -> Any:
        cls = type(obj)
        return self.enter(cls, cls.__name__) if classes.can_clone(cls) else cls

    def define_class(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a ``class`` statement of the function. The class needs no clone."""
        cls = builtins.__build_class__(*args, **kwargs)
        self._private[id(cls)] = cls, cls
        self.may_suppress |= _may_suppress(cls)
        return cls

    def _copy(self, value: Any, name: str) -> Any:
        self.may_suppress |= _may_suppress(value)
        if isinstance(value, types.ModuleType):
            return functions.PrivateModule(value, self)
        if isinstance(value, type):
            return self._copy_class(value, name)
        if reason := impure.why_impure(value):
            return impure.Refused(name, reason)
        if isinstance(value, np.ndarray):
            return self._copy_array(value, name)
        if state.layout_of(type(value)):
            return self._copy_composite(value, name)
        if isinstance(value, types.FunctionType):
            return self._copy_function(value)
        if (bound := self._copy_bound(value, name)) is not None:
            return bound
        return self._copy_library_object(value, name)

    def _copy_class(self, cls: type, name: str) -> Any:
        if reason := impure.why_impure(cls):
            return type_stand_in(cls, impure.Refused(name, reason))
        if clocks := impure.clock_methods(cls):
            return type_stand_in(cls, cls, **clocks)
        if classes.can_clone(cls):
            return classes.clone_class(cls, self)
        return STAND_INS.get(cls, cls)

    def _copy_array(self, array: Any, name: str) -> Any:
        self.guards.array(array)
        copy = array.copy("K")
        if type(array) in (np.ndarray, np.memmap):
            native = np.asarray(copy, array.dtype.newbyteorder("="))
            if native.dtype in DTYPES:
                return wrap(native, "array", frozen=f"the captured array {name}")
        copy.flags.writeable = False
        return copy

    def _copy_composite(self, value: Any, name: str) -> Any:
        cls = self._class_for(value)
        if (made := self.private_for(value)) is not None:  # Its class refers to it.
            return made
        frozen = state.is_frozen(value)
        if not frozen and state.has_items(value):
            self.guards.items(value)
        is_cell = isinstance(value, types.CellType)
        inner = name if is_cell else f"{name}[...]"
        items = state.read_items(value)
        entered = (self.enter(item, inner) for item in items)
        private = state.blank_like(value, cls, tuple(entered) if frozen else ())
        self.remember(value, private)
        state.write(private, State(tuple(entered), {}))
        self.track(value, private, name)
        self._captured[id(private)].unread = True
        if cls is not type(value):
            self.guards.require("type({}) is {}", value, type(value))
        if cls is type(value) or classes.handles_attributes(type(value)):
            self.fetch(private, "__dict__")
        return private

    def _copy_function(self, function: types.FunctionType) -> Any:
        package = package_of(function)
        if isinstance(function.__globals__, functions.PrivateGlobals):
            return function
        if is_users(function):
            return functions.copy_function(function, self)
        if package == "functools" and hasattr(function, "registry"):
            return functions.copy_dispatcher(function, self)
        if functions.wrapped_users_code(function):
            return functions.copy_decorator(function, self)
        if package in ("numpy", "scipy"):
            return numpy_function(function)
        if function is importlib.import_module:
            return functions.import_privately(self)
        if is_compiled(package):
            return functions.copy_if_traced(function, self)
        return function

    def _copy_bound(self, value: Any, name: str) -> Any:
        """Methods, partials and descriptors: a function together with other objects."""
        enter = functools.partial(self.enter, name=name)
        if isinstance(value, types.MethodType):
            owner = enter(value.__self__)
            if isinstance(owner, impure.Refused):
                return owner
            if owner is value.__self__ and not is_users(value.__func__):
                return value
            return types.MethodType(enter(value.__func__), owner)
        if isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
            if isinstance(value.__self__, types.ModuleType | type | None):
                return None
            owner = enter(value.__self__)
            return (
                owner
                if isinstance(owner, impure.Refused)
                else getattr(owner, value.__name__)
            )
        if type(value) in (functools.partial, functools.partialmethod):
            return type(value)(
                enter(value.func), *enter(value.args), **enter(value.keywords)
            )
        if type(value) in (staticmethod, classmethod):
            return type(value)(enter(value.__func__))
        if type(value) is property:
            return property(enter(value.fget), enter(value.fset), enter(value.fdel))
        if type(value) is functools.cached_property:
            copy = functools.cached_property(enter(value.func))
            copy.attrname = value.attrname
            return copy
        if type(value) is types.MappingProxyType:
            self.guards.mapping(value)
            return types.MappingProxyType(
                {enter(k): enter(v) for k, v in value.items()}
            )
        if type(value) is _CACHED:
            return functions.copy_cached(value, self)
        if package_of(value) == "numba" and hasattr(value, "py_func"):
            return enter(value.py_func)
        return None

    def _copy_library_object(self, value: Any, name: str) -> Any:
        if isinstance(value, types.BuiltinFunctionType) and value in STAND_INS:
            return STAND_INS[value]
        package = package_of(value)
        if inspect.isroutine(value):
            package = (getattr(value, "__module__", None) or "").partition(".")[0]
        if package in ("numpy", "scipy"):
            if inspect.isroutine(value) or isinstance(value, np.ufunc):
                return numpy_function(value)
            if substitute(value) is not value:
                return substitute(value)
        if isinstance(value, ContextVar):
            self.guards.require("{}.get({}) is {}", value, MISSING, value.get(MISSING))
        elif isinstance(value, Mapping):
            self.guards.require("{}({}) == {}", _entries, value, _entries(value))
        elif isinstance(value, MutableSequence) or not (
            is_standard(package)
            or package in ("batchify", "")
            or inspect.isroutine(value)
            or isinstance(value, enum.Enum)
        ):
            self.guards.opaque(value)
            self._opaque.append((name, value, fingerprint(value)))
        return value

    def fetch(self, private: Any, name: str) -> None:
        """Bring in an attribute of a captured object; for a special name, all of them."""
        captured = self._captured.get(id(private))
        if captured is None or not captured.unread or name == "__class__":
            return
        original, names = captured.original, [name]
        if name.startswith("__") and name.endswith("__"):
            captured.unread = False
            names = list(state.read(original).attributes)
            if (attributes := state.instance_dict(original)) is not None:
                self.guards.require(
                    f"len({{}}.__dict__) == {len(attributes)}", original
                )
        present = state.read(private).attributes
        for each in names:
            if each not in present and each not in captured.pristine.attributes:
                value = self.guards.attribute(original, each)
                if value is not MISSING:
                    self.supply(private, each, value, f"{captured.name}.{each}")

    def supply(self, private: Any, attribute: str, value: Any, name: str) -> Any:
        """Give a captured object's copy an attribute, as if it had been there."""
        entered = self.enter(value, name)
        state.write_attribute(private, attribute, entered)
        self._captured[id(private)].pristine.attributes[attribute] = entered
        return entered

    def changes(self) -> Iterator[Change]:
        """How the copies of captured objects differ from what was handed over."""
        for captured in list(self._captured.values()):
            now, before = state.read(captured.private), captured.pristine
            if now.is_same(before):
                continue
            attributes = {
                name: now.attributes.get(name, MISSING)
                for name in (*before.attributes, *now.attributes)
                if now.attributes.get(name, MISSING)
                is not before.attributes.get(name, MISSING)
                and name
                not in ("__warningregistry__", "__slotnames__", "__annotations__")
            }
            items = None if state.identical(now.items, before.items) else now.items
            if attributes or items is not None:
                yield Change(captured, items, attributes)

    def changed_opaque(self) -> list[str]:
        """The names of library objects whose state moved while the function ran."""
        return [
            name for name, obj, before in self._opaque if fingerprint(obj) != before
        ]

    def leave(self, value: Any, array: Callable[[BatchedMatrix], Any]) -> Any:
        """`value` in the user's own classes, with `array` applied to traced arrays."""
        done: dict[int, Any] = {}

        def convert(obj: Any) -> Any:
            if isinstance(obj, BatchedMatrix):
                return array(obj)
            if id(obj) in done:
                return done[id(obj)]
            if state.layout_of(type(obj)) is None:
                return self._original.get(id(obj), real_of(obj))
            if not self.is_from_outside(obj):
                remember = functools.partial(done.__setitem__, id(obj))
                return state.rebuild(obj, self.original_class(obj), convert, remember)
            done[id(obj)] = self._original[id(obj)]
            self.fetch(obj, "__dict__")  # All of it is in the result, so guard it all.
            for part in state.read(obj).values:
                convert(part)
            return done[id(obj)]

        return convert(value)


def _may_suppress(value: Any) -> bool:
    cls = value if isinstance(value, type) else type(value)
    harmless = cls in (np.errstate, warnings.catch_warnings)
    return package_of(value) == "contextlib" or (
        hasattr(cls, "__exit__") and not harmless
    )


def _entries(mapping: Mapping[Any, Any]) -> bytes:
    return fingerprint(list(mapping.items()))
