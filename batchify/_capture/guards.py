"""The conditions under which a trace is still what the function would do."""

import io
import operator
import pickle
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._capture import state
from batchify._capture.state import MISSING

_LARGEST_UNROLLED = 8


class Guards:
    """Collects conditions and compiles them into one expression, for speed.

    Objects reach that expression by name only: none of the user's text becomes code.
    """

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._conditions: dict[str, None] = {}

    def require(self, template: str, *objects: Any) -> None:
        names = [f"_{id(obj)}" for obj in objects]
        self._objects.update(zip(names, objects, strict=True))
        self._conditions[template.format(*names)] = None

    def entry(self, mapping: Any, key: Any) -> Any:
        """``mapping[key]`` or `MISSING`, which must stay so."""
        value = mapping.get(key, MISSING)
        if value is MISSING:
            self.require("{} not in {}", key, mapping)
        else:
            self.require("{}[{}] is {}", mapping, key, value)
        return value

    def attribute(self, obj: Any, name: str) -> Any:
        """An instance's own attribute or `MISSING`, which must stay so."""
        layout = state.layout_of(type(obj))
        if layout and name in layout.slots:
            value = state.slot_value(obj, name)
            self.require("{}({}, {}) is {}", state.slot_value, obj, name, value)
            return value
        attributes = state.instance_dict(obj)
        if attributes is None:
            return MISSING
        value = attributes.get(name, MISSING)
        self.require("{}.__dict__.get({}, {}) is {}", obj, name, MISSING, value)
        return value

    def items(self, obj: Any) -> None:
        """The elements of a container, or the content of a cell, stay the same."""
        items = state.read_items(obj)
        if type(obj) is types.CellType and items:
            self.require("{}.cell_contents is {}", obj, *items)
        elif type(obj) is list and len(items) <= _LARGEST_UNROLLED:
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
        self.require("{0}({1}, {2})", state.identical, mapping, tuple(mapping))
        values = tuple(mapping.values())
        self.require("all(map({}, {}.values(), {}))", operator.is_, mapping, values)

    def array(self, array: NDArray[Any]) -> None:
        self.require(
            "{0}.shape == {1} and {0}.dtype == {2} and {0}.tobytes() == {3}",
            *(array, array.shape, array.dtype, array.tobytes()),
        )

    def opaque(self, obj: object) -> None:
        """An object of a library keeps its state, as far as pickling shows it."""
        self.require("{}({}) == {}", fingerprint, obj, fingerprint(obj))

    def compile(self) -> Callable[[], bool]:
        conditions: Iterable[str] = self._conditions or ["True"]
        source = (
            "def is_current():\n"
            f"    try: return bool({' and '.join(conditions)})\n"
            "    except (LookupError, AttributeError, ValueError): return False"
        )
        namespace = dict(self._objects)
        exec(source, namespace)
        return namespace.pop("is_current")  # type: ignore[no-any-return]


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, types.FunctionType | types.ModuleType | type | np.ufunc):
            return id(obj)
        return None


def fingerprint(obj: object) -> bytes:
    """The state of `obj`, up to the first part that cannot be pickled."""
    stream = io.BytesIO()
    pickler = _Fingerprinter(stream, pickle.HIGHEST_PROTOCOL)
    try:
        pickler.dump(obj)
    except Exception:  # Objects refuse in every way: locks, files, handles.
        attributes = getattr(obj, "__dict__", {})
        return b"".join(
            fingerprint(value)
            for value in attributes.values()
            if isinstance(value, np.ndarray | np.generic | int | float | complex | str)
        )
    return stream.getvalue()
