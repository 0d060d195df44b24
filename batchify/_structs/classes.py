"""What a class shows of how its instances are stored."""

import functools
import inspect
import types

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8


def is_written_in_python(cls: type) -> bool:
    flags = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE)
    constructor = vars(cls).get("__new__")
    return flags == _HEAP_TYPE and not isinstance(
        constructor, types.BuiltinFunctionType
    )


def slots_of(cls: type) -> dict[str, types.MemberDescriptorType]:
    """Those of all its bases too, the oldest first."""
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def is_cached_property(cls: type | None, name: str) -> bool:
    fallback = inspect.unwrap(getattr(cls, "__getattr__", len))  # That of attrs' slots.
    in_slot = name in getattr(fallback, "__globals__", {}).get("cached_properties", ())
    return in_slot or isinstance(getattr(cls, name, None), functools.cached_property)
