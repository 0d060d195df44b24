"""Reads, writes and rebuilds Python objects without running any of the user's code."""

import abc
import argparse
import contextlib
import operator
import threading
import types
import typing
from collections import (
    ChainMap,
    Counter,
    OrderedDict,
    UserDict,
    UserList,
    defaultdict,
    deque,
)
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from batchify._structs.classes import is_written_in_python, slots_of
from batchify._tracing.origins import is_users, package_of

MISSING: Any = object()

_STORAGE = (
    *(tuple, list, deque, set, frozenset, OrderedDict, defaultdict, dict),
    *(types.CellType, types.SimpleNamespace, threading.local, object),
)
_STANDARD_RECORDS = (argparse.Namespace, ChainMap, Counter, UserDict, UserList)
_METACLASSES = (type, abc.ABCMeta, type(typing.Protocol))


class Namespace(dict[str, Any]):
    """Global variables, whose entries count as attributes."""


class State(NamedTuple):
    """All that an object holds. A mapping's `items` alternate keys and values."""

    items: tuple[Any, ...]
    attributes: dict[str, Any]

    @property
    def values(self) -> tuple[Any, ...]:
        return (*self.items, *self.attributes.values())

    def is_same(self, other: "State") -> bool:
        return (
            identical(self.items, other.items)
            and self.attributes.keys() == other.attributes.keys()
            and all(other.attributes[k] is v for k, v in self.attributes.items())
        )


def identical(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


class Layout(NamedTuple):
    """Where the instances of a class keep their state."""

    storage: Any  # The built-in base that holds the items.
    slots: tuple[str, ...]


_layouts: WeakKeyDictionary[type, Layout | None] = WeakKeyDictionary()


def layout_of(cls: type) -> Layout | None:
    """None for a class whose instances we cannot take apart."""
    if cls not in _layouts:
        _layouts[cls] = _find_layout(cls)
    return _layouts[cls]


def _find_layout(cls: type) -> Layout | None:
    known = cls in _STORAGE or cls in _STANDARD_RECORDS or _is_declared(cls)
    if cls is object or issubclass(cls, type) or not (known or is_users(cls)):
        return None
    if not all(base in _STORAGE or is_written_in_python(base) for base in cls.__mro__):
        return None
    if library_metaclass(cls) not in _METACLASSES:
        return None
    slots = tuple(slots_of(cls))
    return Layout(next(base for base in cls.__mro__ if base in _STORAGE), slots)


def _is_declared(cls: type) -> bool:
    """A struct of any package but ours, whose own objects are never taken apart."""
    marks = ("_fields", "__dataclass_fields__", "__attrs_attrs__")
    return package_of(cls) != "batchify" and any(hasattr(cls, mark) for mark in marks)


def library_metaclass(cls: type) -> Any:
    return next(meta for meta in type.mro(type(cls)) if not is_users(meta))


def _layout(obj: object) -> Layout:
    layout = layout_of(type(obj))
    assert layout is not None
    return layout


def instance_dict(obj: Any) -> dict[str, Any] | None:
    try:
        return _layout(obj).storage.__getattribute__(obj, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None


def slot_value(obj: object, name: str) -> Any:
    try:
        return object.__getattribute__(obj, name)
    except AttributeError:
        return MISSING


def read_items(obj: Any) -> tuple[Any, ...]:
    storage = _layout(obj).storage
    if storage is types.CellType:
        try:
            return (obj.cell_contents,)
        except ValueError:
            return ()
    if issubclass(storage, dict):
        return tuple(chain.from_iterable(storage.items(obj)))
    return tuple(storage.__iter__(obj)) if hasattr(storage, "__iter__") else ()


def read(obj: Any) -> State:
    if isinstance(obj, Namespace):
        return State((), dict(dict.items(obj)))
    if issubclass(type(obj), type):
        return State((), dict(vars(obj)))
    attributes = dict(instance_dict(obj) or ())
    for name in _layout(obj).slots:
        if (value := slot_value(obj, name)) is not MISSING:
            attributes[name] = value
    return State(read_items(obj), attributes)


def write_attribute(obj: Any, name: str, value: Any) -> None:
    if isinstance(obj, Namespace):
        obj[name] = value
    elif issubclass(type(obj), type):
        type.__setattr__(obj, name, value)
    elif name in _layout(obj).slots:
        object.__setattr__(obj, name, value)
    elif (attributes := instance_dict(obj)) is not None:
        attributes[name] = value


def write(obj: Any, state: State) -> None:
    """Make `obj` hold `state`. The items of a tuple stay as they are."""
    storage, slots = _layout(obj)
    if storage is types.CellType:
        if state.items:
            (obj.cell_contents,) = state.items
        else:
            del obj.cell_contents
    elif issubclass(storage, dict):
        storage.clear(obj)
        for key, value in zip(state.items[::2], state.items[1::2], strict=True):
            storage.__setitem__(obj, key, value)
    elif storage in (list, deque, set):
        storage.clear(obj)
        (set.update if storage is set else storage.extend)(obj, state.items)
    if attributes := instance_dict(obj):
        attributes.clear()
    for name in slots:
        with contextlib.suppress(AttributeError):
            object.__delattr__(obj, name)
    for name, value in state.attributes.items():
        write_attribute(obj, name, value)


def equals_only_itself(cls: Any) -> bool:
    return cls.__eq__ is object.__eq__ and cls.__hash__ is object.__hash__


def has_items(obj: object) -> bool:
    storage = _layout(obj).storage
    return storage is types.CellType or hasattr(storage, "__iter__")


def is_frozen(obj: object) -> bool:
    """Whether the items of `obj` are fixed when it is made."""
    return _layout(obj).storage in (tuple, frozenset)


def blank_like(obj: Any, cls: Any, items: tuple[Any, ...] = ()) -> Any:
    """An empty `cls` stored as `obj` is. A frozen one gets its `items` now."""
    storage = _layout(obj).storage
    if is_frozen(obj):
        return storage.__new__(cls, items)
    blank = storage.__new__(cls)
    if storage is defaultdict:
        blank.default_factory = obj.default_factory
    elif storage is deque:
        deque.__init__(blank, maxlen=obj.maxlen)
    return blank


def rebuild(
    obj: Any, cls: type, convert: Callable[[Any], Any], made: Callable[[Any], None]
) -> Any:
    """A `cls` with what `obj` holds, converted. `made` sees it first, for cycles."""
    before = read(obj)
    items = map(convert, before.items)
    result = blank_like(obj, cls, tuple(items) if is_frozen(obj) else ())
    made(result)
    attributes = {name: convert(value) for name, value in before.attributes.items()}
    write(result, State(tuple(items), attributes))
    return result
