"""What counts as static, and when two static values are the same."""

import enum
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from batchify._ir import Bfloat16
from batchify._structs.kinds import is_standard, keys_of, struct_kind
from batchify._structs.state import storage_of

_EXACT = frozenset({type(None), bool, int, str, bytes, type(...)})
_STATIC = (type(None), str, bytes, enum.Enum, np.dtype, slice, range, type(...))
_MAX_KEY_DEPTH = 32


def is_static(obj: object) -> bool:
    """Whether `obj`, which is no struct, is part of the structure and not data."""
    return isinstance(obj, _STATIC) or callable(obj)


def is_immutable(value: object) -> bool:
    """Whether the `static_key` of `value` is sure never to change."""
    if type(value) in (tuple, frozenset):
        return all(map(is_immutable, value))  # type: ignore[call-overload]
    constant = (*_STATIC, int, float, complex, np.number, types.FunctionType, type)
    return isinstance(value, (*constant, Bfloat16))


def static_key(value: Any, depth: int = 0) -> Hashable:
    """A snapshot that tells ``1`` from ``True`` from ``1.0``, and 0.0 from -0.0."""
    cls: Any = type(value)
    if cls in _EXACT:
        return cls, value
    if cls is float or cls is complex or cls is range:
        return cls, repr(value)
    if depth > _MAX_KEY_DEPTH:
        return _Object(value, by_identity=True)
    depth += 1
    if cls is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject:
            return cls, value.shape, static_key(value.tolist(), depth)
        return cls, value.shape, value.dtype, value.tobytes()
    if cls is set or cls is frozenset:
        return cls, frozenset(static_key(member, depth) for member in value)
    if cls is slice:
        return cls, static_key((value.start, value.stop, value.step), depth)
    if kind := struct_kind(cls):
        parts, extra = kind.split(value)
        children = [
            (static_key(key, depth), static_key(parts[key], depth))
            for key in keys_of(parts)
        ]
        return cls, static_key(extra, depth), *children
    if not any("__eq__" in vars(base) for base in cls.__mro__[:-1]):
        return _Object(value, by_identity=True)
    if is_standard(cls):
        return _Object(value, by_identity=False)
    # A user's ``==`` may leave out an attribute that the function reads.
    attributes = storage_of(value).attributes(value)
    depth = max(depth, _MAX_KEY_DEPTH - 1)  # What lies deeper goes by identity.
    return _Object(value, by_identity=False), static_key(attributes, depth)


class _Object:
    """Makes any object a dict key, hashable or not, and keeps it alive."""

    __slots__ = ("by_identity", "value")

    def __init__(self, value: Any, *, by_identity: bool) -> None:
        self.value, self.by_identity = value, by_identity

    def __hash__(self) -> int:
        return id(self.value if self.by_identity else type(self.value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Object) or type(self.value) is not type(other.value):
            return False
        if self.value is other.value or self.by_identity:
            return self.value is other.value
        try:
            equal = (self.value == other.value) is True
        except (TypeError, ValueError):  # Such as the truth value of an array.
            return False
        # Equal times may be in two zones, and equal namespaces hold 0 and 0.0.
        by_text = is_standard(type(self.value))
        return equal and (not by_text or repr(self.value) == repr(other.value))
