"""What the function gets in the place of a library's function or class.

A stand-in looks like the real thing, to ``==`` and `isinstance` too, but a call of it
goes to code of ours that accepts traced values.
"""

import functools
import inspect
from typing import Any, get_args
from weakref import WeakKeyDictionary

import numpy as np

from batchify._library.random.generator import TracedGenerator
from batchify._sandbox.subclasses import ArrayBase
from batchify._tracing import BatchedMatrix, Function, call_numpy
from batchify._tracing.calls import dispatch
from batchify._tracing.subarray import Subarray

# For each clone of a class, the class that it stands for.
ORIGINAL_OF: WeakKeyDictionary[type, type] = WeakKeyDictionary()


class StandIn:
    """A library function that is called through `call`. It equals the real one."""

    def __init__(self, real: Any, call: Function) -> None:
        self.__wrapped__, self._call = real, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        is_method = callable(attribute) and isinstance(self.__wrapped__, np.ufunc)
        return numpy_function(attribute) if is_method else attribute

    def __copy__(self) -> "StandIn":
        return self

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return self

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == real_of(other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class TypeStandIn(type):
    """The same for a class such as `float`, which also serves as a dtype."""

    __wrapped__: Any
    _call: Function

    def __new__(cls, name: str, bases: tuple[Any, ...], body: dict[str, Any]) -> Any:
        if bases:  # The function defines a subclass.
            real = (ArrayBase if x is np.ndarray else x for x in map(real_of, bases))
            return type(name, tuple(real), body)
        return super().__new__(cls, name, bases, body)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return cls._call(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.__wrapped__, name)

    def __getitem__(cls, key: Any) -> Any:
        return cls.__wrapped__[key]

    def __instancecheck__(cls, obj: object) -> bool:
        return is_instance(obj, cls.__wrapped__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        if cls.__wrapped__ is np.ndarray and issubclass(real_of(subclass), Subarray):
            return True
        return issubclass(real_of(subclass), cls.__wrapped__)

    def __eq__(cls, other: object) -> bool:
        return bool(cls.__wrapped__ == real_of(other))

    def __hash__(cls) -> int:
        return hash(cls.__wrapped__)

    def __repr__(cls) -> str:
        return repr(cls.__wrapped__)


def type_stand_in(real: type, call: Function, **attributes: Any) -> Any:
    body = {"__wrapped__": real, "_call": staticmethod(call), **attributes}
    return TypeStandIn(real.__name__, (), {"__module__": real.__module__, **body})


def real_of(obj: Any) -> Any:
    return obj.__wrapped__ if isinstance(obj, StandIn | TypeStandIn) else obj


def call_with_real_types(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    def real_type(obj: Any) -> Any:
        return obj.__wrapped__ if isinstance(obj, TypeStandIn) else obj

    kwargs = {name: real_type(value) for name, value in kwargs.items()}
    return dispatch(call_numpy, function, tuple(map(real_type, args)), kwargs)


def numpy_function(function: Any) -> StandIn:
    return StandIn(function, functools.partial(call_with_real_types, function))


def is_instance(obj: object, classes: Any) -> bool:
    if isinstance(obj, BatchedMatrix):
        asks_for_ours = BatchedMatrix in _alternatives(classes)
        return asks_for_ours or is_instance(obj._specimen(), classes)
    if isinstance(obj, Subarray) and any(
        x is np.ndarray for x in _alternatives(classes)
    ):
        return True
    if isinstance(obj, TracedGenerator):
        return issubclass(np.random.Generator, classes)
    # What uncopied code holds, such as an enum, is of the original class.
    originals = map(ORIGINAL_OF.get, filter(inspect.isclass, _alternatives(classes)))
    return isinstance(real_of(obj), (classes, *filter(None, originals)))


def _alternatives(classes: Any) -> list[Any]:
    parts = classes if isinstance(classes, tuple) else get_args(classes)
    return [cls for part in parts for cls in _alternatives(part)] or [classes]
