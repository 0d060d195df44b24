"""Maps NumPy's and SciPy's functions to the versions that work on traced arrays."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_BY_FUNCTION: dict[object, Function] = {}
_BY_NAME: dict[str, Function] = {}
_NOT_YET_IMPORTED: dict[str, Function] = {}
_SUBSTITUTES: dict[int, object] = {}
_MAKE_VIEWS: set[Function] = set()


def implements(*functions: Function | str, views: bool = False) -> Callable[[F], F]:
    """Register the decorated function as the traced version of `functions`.

    A dotted name stands for a function of a package that we must not import. Where all
    arguments are concrete the real function runs instead, unless `views` says that the
    result may share memory with one.
    """

    def register(implementation: F) -> F:
        for function in functions:
            if isinstance(function, str):
                _BY_NAME[function] = _NOT_YET_IMPORTED[function] = implementation
            else:
                _BY_NAME[name_of(function)] = _BY_FUNCTION[function] = implementation
        if views:
            _MAKE_VIEWS.add(implementation)
        return implementation

    return register


def lookup(function: object) -> Function | None:
    if function not in _BY_FUNCTION:
        for name, implementation in list(_NOT_YET_IMPORTED.items()):
            if (found := imported(name)) is not None:
                _BY_FUNCTION[found] = implementation
                _NOT_YET_IMPORTED.pop(name, None)
    return _BY_FUNCTION.get(function)


def imported(name: str) -> Any:
    """What has this dotted name, or None if its module has not been imported."""
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)


def makes_views(implementation: Function) -> bool:
    return implementation in _MAKE_VIEWS


def list_as(name: str, implementation: Function) -> None:
    """Add to `registered` what is not found through `lookup`."""
    _BY_NAME[name] = implementation


def registered() -> dict[str, Function]:
    """Every implementation, by the dotted name of what it stands for."""
    return dict(_BY_NAME)


def name_of(function: object) -> str:
    """Such as ``numpy.linalg.solve``, ``numpy.ndarray.sum`` or ``numpy.add.reduce``."""
    name = getattr(function, "__name__", repr(function))
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(ufunc)}.{name}"
    if owner := getattr(function, "__objclass__", None):
        return f"{name_of(owner)}.{name}"
    if getattr(np, name, None) is function:
        return f"numpy.{name}"
    if getattr(sys.modules.get("scipy.special"), name, None) is function:
        return f"scipy.special.{name}"  # A ufunc does not know its module.
    module = getattr(function, "__module__", None) or ""
    module = "" if module == "__main__" else module.lstrip("_")
    return ".".join(filter(None, [module.partition("._")[0], name]))


def register_substitute(name: str, replacement: Any) -> None:
    """Register a stand-in for ``numpy.<name>``, which is no plain function."""
    _SUBSTITUTES[id(getattr(np, name))] = _BY_NAME[f"numpy.{name}"] = replacement


def substitute(obj: object) -> object:
    return _SUBSTITUTES.get(id(obj), obj)
