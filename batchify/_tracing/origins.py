"""Tells the user's code from a library's.

Objects are judged by their package: the user's are copied for tracing, and a library's
run as they are. Frames are judged by their file, so that errors quote the user's line.
"""

import importlib.machinery
import sys
import traceback
import types
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import PurePath

import numpy as np

from batchify._ir import Source
from batchify._structs.state import is_written_in_python

_STANDARD = "the standard library"
_STANDARD_NAMES = sys.stdlib_module_names - {"colorsys", "statistics"}  # Plain maths.
_TEXTBOOK = "batchify._library.textbook."  # Ours, but traced as the user's code is.
_EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)
_FOLDERS_OF_INSTALLED = {"site-packages", "dist-packages"}


@lru_cache(maxsize=4096)
def _library_of(file: str) -> str | None:
    """Which has this file, of batchify, NumPy, SciPy and the standard library."""
    for package in ("batchify", "numpy", "scipy"):
        if _lies_beside(package, file):
            return package
    # Packages are often installed in a folder inside that of the standard library.
    if file.startswith("<frozen") or (
        _lies_beside("os", file) and not _is_installed(file)
    ):
        return _STANDARD
    return None


def _lies_beside(module: str, file: str) -> bool:
    """Compares paths and not strings: Windows ignores case, and has two separators."""
    own = getattr(sys.modules.get(module), "__file__", None)
    return own is not None and PurePath(file).is_relative_to(PurePath(own).parent)


def _is_installed(file: str) -> bool:
    return not _FOLDERS_OF_INSTALLED.isdisjoint(PurePath(file.lower()).parts)


def is_compiled_function(obj: object) -> bool:
    kinds = (types.BuiltinFunctionType, np.ufunc, type(np.sum))
    return isinstance(obj, kinds) or "cython_function" in type(obj).__name__


def package_of(obj: object) -> str:
    """The top-level package that defines a function or class, or an object's class."""
    return _module_of(obj).partition(".")[0]


def _module_of(obj: object) -> str:
    if isinstance(obj, types.FunctionType):
        module = obj.__globals__.get("__name__")
    elif is_compiled_function(obj):
        module = getattr(obj, "__module__", None) or type(obj).__module__
    else:
        module = (obj if isinstance(obj, type) else type(obj)).__module__
    return module if isinstance(module, str) else ""


@cache
def is_standard(package: str) -> bool:
    """A module of the user's may have the name of a standard one."""
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in _STANDARD_NAMES and (
        not file or _library_of(file) == _STANDARD or file.endswith(_EXTENSIONS)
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
    if package == "batchify":
        return _module_of(obj).startswith(_TEXTBOOK)
    return not (is_standard(package) or is_compiled(package))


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
    return any(file.endswith(_EXTENSIONS) and _is_installed(file) for file in files)


def is_users_frame(frame: types.FrameType) -> bool:
    return _library_of(frame.f_code.co_filename) is None


def user_source() -> Source | None:
    """The innermost running line of the user's code."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if _library_of(code.co_filename) is None:
            return Source(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None


def source_of(error: BaseException) -> Source | None:
    """The innermost line of the user's code that `error` passed through."""
    lines = [
        Source(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users_frame(frame)
    ]
    return lines[-1] if lines else None


def user_frames(outermost: types.FrameType) -> Iterator[types.FrameType]:
    """The frames whose ``try`` and ``while`` count, from the innermost to `outermost`.

    SciPy's and the standard library's do, since they act on the user's behalf.
    """
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        if _library_of(frame.f_code.co_filename) not in ("batchify", "numpy"):
            yield frame
        frame = frame.f_back
