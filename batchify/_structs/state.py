"""Takes Python objects apart and rebuilds them, without running any of the user's code.

An object holds items, as a list does, and attributes, in slots or in its ``__dict__``.
Structs and the sandbox's private copies are both read and made through this file.
"""

import contextlib
import functools
import inspect
import operator
import threading
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

MISSING: Any = object()

BUILT_IN_BASES = (
    *(tuple, list, deque, set, frozenset, OrderedDict, defaultdict, dict),
    *(types.CellType, types.SimpleNamespace, threading.local, object),
)
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8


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
    """Whether two collections hold the very same objects."""
    return len(these) == len(those) and all(map(operator.is_, these, those))


class InstanceStorage:
    """Where the instances of a class keep their state.

    Attributes:
        base: The built-in base class that holds the items.
        slots: The descriptors of the class and its bases by name, the oldest first.
        is_complete: False if a compiled base class keeps state that we cannot see.
    """

    def __init__(self, cls: type) -> None:
        bases = cls.__mro__
        self.base: Any = next(base for base in bases if base in BUILT_IN_BASES)
        self.has_dict = cls.__dictoffset__ != 0 or self.base is threading.local
        self.is_complete = all(
            base in BUILT_IN_BASES or is_written_in_python(base) for base in bases
        )
        self.slots = {
            name: slot
            for base in reversed(bases)
            if "__slots__" in vars(base)
            for name, slot in vars(base).items()
            if isinstance(slot, types.MemberDescriptorType)
        }

    def dict_of(self, obj: Any) -> dict[str, Any]:
        return self.base.__getattribute__(obj, "__dict__") if self.has_dict else {}

    def attributes(self, obj: Any) -> dict[str, Any]:
        found = {}
        for name, slot in self.slots.items():
            try:  # noqa: SIM105 - this runs on every call, and suppress() is slow.
                found[name] = slot.__get__(obj)
            except AttributeError:
                pass
        if self.has_dict:
            found.update(self.dict_of(obj))
        return found

    def assign(self, obj: Any, attributes: Iterable[tuple[str, Any]]) -> None:
        own = self.dict_of(obj)
        for name, value in attributes:
            if name in self.slots:
                self.slots[name].__set__(obj, value)
            else:
                own[name] = value

    def assign_each(self, objs: list[Any], name: str, values: list[Any]) -> None:
        """As `assign`, with one attribute for each of some objects."""
        bases = type(objs[0]).__mro__
        if name in self.slots:
            calls = map(self.slots[name].__set__, objs, values)
        elif any(inspect.isdatadescriptor(vars(base).get(name)) for base in bases):
            calls = map(operator.setitem, map(self.dict_of, objs), repeat(name), values)
        else:  # Python then need not make a ``__dict__`` for each.
            calls = map(self.base.__setattr__, objs, repeat(name), values)
        deque(calls, maxlen=0)


_storages: WeakKeyDictionary[type, InstanceStorage] = WeakKeyDictionary()


def storage_of(obj: object) -> InstanceStorage:
    if (storage := _storages.get(type(obj))) is None:
        storage = InstanceStorage(type(obj))
        if not storage.slots:  # A slot refers to its class, which would never be freed.
            _storages[type(obj)] = storage
    return storage


def is_written_in_python(cls: type) -> bool:
    flags = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE)
    constructor = vars(cls).get("__new__")
    return flags == _HEAP_TYPE and not isinstance(
        constructor, types.BuiltinFunctionType
    )


def is_cached_property(cls: type | None, name: str) -> bool:
    fallback = inspect.unwrap(getattr(cls, "__getattr__", len))  # That of attrs' slots.
    in_slot = name in getattr(fallback, "__globals__", {}).get("cached_properties", ())
    return in_slot or isinstance(getattr(cls, name, None), functools.cached_property)


def holds_objects(obj: Any) -> bool:
    """Whether it is an array of Python objects, which are then its items."""
    return type(obj) is np.ndarray and obj.dtype == object


def read_items(obj: Any) -> tuple[Any, ...]:
    base = storage_of(obj).base
    if base is types.CellType:
        try:
            return (obj.cell_contents,)
        except ValueError:
            return ()
    if issubclass(base, dict):
        return tuple(chain.from_iterable(base.items(obj)))
    return tuple(base.__iter__(obj)) if hasattr(base, "__iter__") else ()


def read(obj: Any) -> State:
    if isinstance(obj, Namespace):
        return State((), dict(dict.items(obj)))
    if issubclass(type(obj), type):
        return State((), dict(vars(obj)))
    if holds_objects(obj):
        return State(tuple(obj.flat), {})
    return State(read_items(obj), storage_of(obj).attributes(obj))


def write_attribute(obj: Any, name: str, value: Any) -> None:
    if isinstance(obj, Namespace):
        obj[name] = value
    elif issubclass(type(obj), type):
        type.__setattr__(obj, name, value)
    else:
        storage_of(obj).assign(obj, [(name, value)])


def write(obj: Any, state: State) -> None:
    """Make `obj` hold `state`. The items of a tuple stay as they are."""
    if holds_objects(obj):
        for index, item in zip(np.ndindex(obj.shape), state.items, strict=True):
            obj[index] = item
        return
    storage = storage_of(obj)
    base = storage.base
    if base is types.CellType:
        if state.items:
            (obj.cell_contents,) = state.items
        else:
            del obj.cell_contents
    elif issubclass(base, dict):
        base.clear(obj)
        for key, value in zip(state.items[::2], state.items[1::2], strict=True):
            base.__setitem__(obj, key, value)
    elif base in (list, deque, set):
        base.clear(obj)
        (set.update if base is set else base.extend)(obj, state.items)
    storage.dict_of(obj).clear()
    for slot in storage.slots.values():
        with contextlib.suppress(AttributeError):
            slot.__delete__(obj)
    storage.assign(obj, state.attributes.items())


def equals_only_itself(cls: Any) -> bool:
    return cls.__eq__ is object.__eq__ and cls.__hash__ is object.__hash__


def has_items(obj: object) -> bool:
    base = storage_of(obj).base
    return base is types.CellType or hasattr(base, "__iter__")


def is_frozen(obj: object) -> bool:
    """Whether the items of `obj` are fixed when it is made."""
    return storage_of(obj).base in (tuple, frozenset)


def blank_like(obj: Any, cls: Any, items: tuple[Any, ...] = ()) -> Any:
    """An empty `cls` stored as `obj` is. A frozen one gets its `items` now."""
    base = storage_of(obj).base
    if is_frozen(obj):
        return base.__new__(cls, items)
    blank = base.__new__(cls)
    if base is defaultdict:
        blank.default_factory = obj.default_factory
    elif base is deque:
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
