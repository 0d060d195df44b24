"""What an instance of the user's subclass of ndarray is while tracing."""

from typing import Any


class Subarray:
    """The base of such a class's clone. It holds a plain traced array.

    It is no traced array itself, so that no code of ours meets the user's operators.
    `_sandbox/subclasses.py` gives it the methods of an array.
    """

    __slots__ = ("_plain_array",)
    _plain_array: Any


def instance_of(cls: Any, array: Any, parent: Any) -> Any:
    """``array.view(cls)``. `parent` is what its ``__array_finalize__`` is told of."""
    made = object.__new__(cls)
    object.__setattr__(made, "_plain_array", array)
    made.__array_finalize__(parent)
    return made


def plain(obj: Any) -> Any:
    """`obj` with plain arrays in it. It may be nested lists and tuples."""
    if isinstance(obj, Subarray):
        return obj._plain_array
    if type(obj) in (list, tuple) and first_subarray(obj) is not None:
        return type(obj)(map(plain, obj))
    return obj


def first_subarray(objects: Any) -> Subarray | None:
    for obj in objects:
        if isinstance(obj, Subarray):
            return obj
        if type(obj) in (list, tuple) and (found := first_subarray(obj)) is not None:
            return found
    return None
