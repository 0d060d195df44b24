"""Tells the user's Python, which is copied, from libraries that run as they are."""

import importlib.machinery
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from functools import cache

import numpy as np

from batchify._structs.classes import is_written_in_python

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib")})
_STANDARD = os.path.dirname(os.__file__)
_STANDARD_NAMES = sys.stdlib_module_names - {"colorsys", "statistics"}  # Plain maths.
_EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)


def is_compiled_function(obj: object) -> bool:
    kinds = (types.BuiltinFunctionType, np.ufunc, type(np.sum))
    return isinstance(obj, kinds) or "cython_function" in type(obj).__name__


def package_of(obj: object) -> str:
    """The top-level package that defines a function or class, or an object's class."""
    if isinstance(obj, types.FunctionType):
        module = obj.__globals__.get("__name__")
    elif is_compiled_function(obj):
        module = getattr(obj, "__module__", None) or type(obj).__module__
    else:
        module = (obj if isinstance(obj, type) else type(obj)).__module__
    return module.partition(".")[0] if isinstance(module, str) else ""


@cache
def is_standard(package: str) -> bool:
    """A module of the user's may have the name of a standard one."""
    file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD
    return package in _STANDARD_NAMES and (
        file.startswith(_STANDARD) or file.endswith(_EXTENSIONS)
    )


def is_users(obj: object) -> bool:
    """Whether `obj` comes from pure Python outside the standard library."""
    package = package_of(obj)
    if package in ("types", "abc") and not isinstance(obj, types.FunctionType):
        # A class made by a call, such as `make_dataclass`, gets its maker's module.
        cls = obj if isinstance(obj, type) else type(obj)
        return is_written_in_python(cls) and not hasattr(
            sys.modules[package], cls.__name__
        )
    return not (package == "batchify" or is_standard(package) or is_compiled(package))


@cache
def is_compiled(package: str) -> bool:
    """Whether an installed package has extension modules, which need real objects."""
    if package in ("numpy", "scipy"):
        return True
    files = [
        str(vars(module).get("__file__"))
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package and isinstance(module, types.ModuleType)
    ]
    return any(
        file.endswith(_EXTENSIONS)
        and (file.startswith(_INSTALLED) or "-packages" in file)
        for file in files
    )


def is_users_frame(frame: types.FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def user_frames(outermost: types.FrameType) -> Iterator[types.FrameType]:
    """The frames that are not ours, from the innermost out to `outermost`."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        if is_users_frame(frame):
            yield frame
        frame = frame.f_back
