"""The conditions under which a trace is still what the function would do.

Each read of something outside the function adds one, such as ``globals["GAIN"] is
value``. Every call of a batched function evaluates them all, so they must be quick.
"""

import contextlib
import io
import operator
import pickle
import types
from collections.abc import Callable, Collection, Iterable, Mapping, MappingView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._structs import state
from batchify._structs.state import MISSING

_SHORT_LIST = 8  # Its elements are quicker to test one by one.
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())  # From Python 3.15.
_BY_IDENTITY = (types.FunctionType, types.ModuleType, type, np.ufunc)


class Guards:
    """Collects conditions and compiles them into one expression, for speed.

    Objects reach that expression by name only: none of the user's text becomes code.
    """

    def __init__(self) -> None:
        self._conditions: dict[str, tuple[Any, ...]] = {}
        self._members: dict[int, tuple[Any, dict[str, Any]]] = {}
        self.arrays: list[NDArray[Any]] = []  # Those whose contents are guarded.

    def require(self, template: str, *objects: Any) -> None:
        """Add a condition, as in ``require("{}.__code__ is {}", f, f.__code__)``."""
        names = [f"_{id(obj)}" for obj in objects]
        self._conditions[template.format(*names)] = objects

    def entry(self, mapping: Any, key: Any) -> Any:
        """``mapping[key]`` or `MISSING`, which must stay so."""
        value = mapping.get(key, MISSING)
        if value is MISSING:
            self.require("{} not in {}", key, mapping)
        else:
            self.require("{}[{}] is {}", mapping, key, value)
        return value

    def variable(self, namespace: dict[str, Any], name: str) -> Any:
        """As `entry`, for a global. It completes a ``lazy import``, as reading does."""
        if isinstance(lazy := namespace.get(name), _LAZY_IMPORT):
            namespace[name] = lazy.resolve()
        return self.entry(namespace, name)

    def attribute(self, obj: Any, name: str) -> Any:
        """An instance's own attribute or `MISSING`, which must stay so."""
        storage = state.storage_of(obj)
        if slot := storage.slots.get(name):
            value = _slot_value(slot, obj)
            self.require("{}({}, {}) is {}", _slot_value, slot, obj, value)
            return value
        if not storage.has_dict:
            return MISSING
        value = storage.dict_of(obj).get(name, MISSING)
        self.require("{}.__dict__.get({}, {}) is {}", obj, name, MISSING, value)
        return value

    def items(self, obj: Any) -> None:
        """The elements of a container, or the content of a cell, stay the same."""
        items = state.read_items(obj)
        if type(obj) is types.CellType and items:
            self.require("{}.cell_contents is {}", obj, *items)
        elif type(obj) is list and len(items) <= _SHORT_LIST:
            self.require(f"len({{}}) == {len(items)}", obj)
            for position, item in enumerate(items):
                self.require(f"{{}}[{position}] is {{}}", obj, item)
        elif type(obj) is dict:
            self.mapping(obj)
        else:
            self.require(
                "{}({}({}), {})", state.identical, state.read_items, obj, items
            )

    def mapping(self, mapping: Any) -> None:
        if not mapping:
            self.require("not {}", mapping)
            return
        self.require("{}({}, {})", state.identical, mapping, tuple(mapping))
        values = tuple(mapping.values())
        self.require("all(map({}, {}.values(), {}))", operator.is_, mapping, values)

    def members(self, cls: type) -> Any:
        """``vars(cls)``, which must stay equal."""
        view, copy = self._members[id(cls)] = vars(cls), dict(vars(cls))
        self.require("{} == {}", view, copy)
        return view

    def array(self, array: NDArray[Any]) -> None:
        self.arrays.append(array)
        self.require(
            "{0}.shape == {1} and {0}.dtype == {2} and {0}.tobytes() == {3}",
            *(array, array.shape, array.dtype, array.tobytes()),
        )

    def release(self, obj: object, keys: Collection[str]) -> None:
        """Drop the conditions on `obj`, or only those on these `keys` of it."""
        if id(obj) in self._members:  # One condition has all of a class's members.
            obj, copy = self._members[id(obj)]
            self._conditions.pop(f"_{id(obj)} == _{id(copy)}", None)
            for key in keys:
                copy.pop(key, None)
            self.require(f"len({{}}) == {len(obj)}", obj)
            self.require("{}.items() >= {}.items()", obj, copy)
        for condition, objects in list(self._conditions.items()):
            has_a_key = any(isinstance(x, str) and x in keys for x in objects)
            if any(x is obj for x in objects) and (has_a_key or not keys):
                del self._conditions[condition]

    def compile(self) -> Callable[[], bool]:
        conditions: Iterable[str] = self._conditions or ["True"]
        source = (
            "def is_current():\n"
            f"    try: return bool({' and '.join(conditions)})\n"
            "    except (LookupError, AttributeError, TypeError, ValueError):\n"
            "        return False"
        )
        namespace = {f"_{id(o)}": o for each in self._conditions.values() for o in each}
        exec(source, namespace)
        return namespace.pop("is_current")  # type: ignore[no-any-return]


def _slot_value(slot: Any, obj: object) -> Any:
    try:
        return slot.__get__(obj)
    except AttributeError:
        return MISSING


def has_buffer(obj: Any) -> bool:
    try:
        memoryview(obj).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


class _Pickler(pickle.Pickler):
    parts: dict[int, Any] | None = None

    def persistent_id(self, part: Any) -> Any:
        if self.parts is not None and type(part) not in (int, float, str, bytes):
            self.parts[id(part)] = part
        return id(part) if isinstance(part, _BY_IDENTITY) else None


def fingerprint(obj: object, parts: dict[int, Any] | None = None) -> bytes:
    """The state of `obj`, as far as pickling shows it. Adds its `parts`, by id."""
    if has_buffer(obj) and not isinstance(obj, np.ndarray):
        return memoryview(obj).tobytes()  # type: ignore[arg-type]
    if isinstance(obj, Mapping | MappingView):
        obj = list(obj.items() if isinstance(obj, Mapping) else obj)  # type: ignore[call-overload]
    stream = io.BytesIO()
    pickler = _Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.parts = parts
    try:
        pickler.dump(obj)
    except Exception:  # Locks, files and handles each refuse in their own way.
        for part in getattr(obj, "__dict__", {}).values():
            with contextlib.suppress(Exception):
                pickler.dump(part)
    return stream.getvalue()
