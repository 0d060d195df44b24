"""Which objects and classes get a private copy. All others run as they are."""

import abc
import sys
import typing
from collections import ChainMap, Counter, UserDict, UserList
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from batchify._library.numpy.selection import Selection
from batchify._structs import Record
from batchify._structs.state import BUILT_IN_BASES, InstanceStorage
from batchify._tracing.origins import is_users, package_of

_CONTAINERS = (
    *BUILT_IN_BASES,
    ChainMap,
    Counter,
    Record,
    UserDict,
    UserList,
    Selection,  # A loop carries it as its whole and its masks.
)
_METACLASSES = (type, abc.ABCMeta, type(typing.Protocol))
_MARKS_OF_STRUCTS = ("_fields", "__dataclass_fields__", "__attrs_attrs__")

_copyable: WeakKeyDictionary[type, bool] = WeakKeyDictionary()


def is_copyable(cls: type) -> bool:
    """Whether the sandbox takes the instances of `cls` apart."""
    if cls not in _copyable:
        _copyable[cls] = (
            cls is not object
            and (_is_container(cls) or _is_struct(cls) or is_users(cls))
            and InstanceStorage(cls).is_complete
            and library_metaclass(cls) in _METACLASSES
        )
    return _copyable[cls]


def can_clone(cls: type) -> bool:
    if issubclass(cls, np.ndarray):
        bases = (base for base in cls.__mro__ if package_of(base) == "numpy")
        return is_users(cls) and list(bases) == [np.ndarray] and type(cls) is type
    return is_users(cls) and (issubclass(cls, type) or is_copyable(cls))


def library_metaclass(cls: type) -> Any:
    return next(meta for meta in type.mro(type(cls)) if not is_users(meta))


def _is_container(cls: type) -> bool:
    namespace = getattr(sys.modules.get("argparse"), "Namespace", None)
    return cls in _CONTAINERS or cls is namespace


def _is_struct(cls: type) -> bool:
    """A struct of any package but ours, whose own objects are never taken apart."""
    is_marked = any(hasattr(cls, mark) for mark in _MARKS_OF_STRUCTS)
    return is_marked and package_of(cls) != "batchify"
