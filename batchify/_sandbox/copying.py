"""How each kind of object from outside the function enters the sandbox.

`make_private` tries the kinds in turn. What is none of them runs as it is, under the
guards of `uncopied`.
"""

import functools
import importlib
import inspect
import types
from typing import Any

import numpy as np

from batchify._devices import is_opencl
from batchify._ir import is_supported, native
from batchify._library.random.generator import TracedGenerator
from batchify._library.twins import Twin, owner_of, twin_for
from batchify._sandbox import callbacks, classes, functions, impure, twins, uncopied
from batchify._sandbox.copyable import can_clone, is_copyable
from batchify._sandbox.distributions import enter_distribution
from batchify._sandbox.numba_ufuncs import enter_vectorized
from batchify._sandbox.python_builtins import STAND_INS, number_type, vectorize
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.stand_ins import numpy_function, type_stand_in
from batchify._sandbox.warning_filters import WARNING_STAND_INS
from batchify._structs import state
from batchify._structs.state import State
from batchify._tracing import lookup, substitute, wrap
from batchify._tracing.origins import (
    is_compiled,
    is_compiled_function,
    is_standard,
    is_users,
    package_of,
)
from batchify._tracing.registry import imported

_CACHED = type(functools.cache(len))
_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
_FIXED = {id(real): ours for real, ours in (STAND_INS | WARNING_STAND_INS).items()}
_ON_OPENCL = impure.Reason(
    "the function reads {}, a PyOpenCL array that is not one of its arguments",
    "Pass it as an argument, or keep its .get() there instead.",
)


def make_private(value: Any, name: str, sandbox: Sandbox) -> Any:
    """What the function sees for `value`, which messages call `name`."""
    if value is getattr or value is hasattr or value is vars:
        return uncopied.attribute_reader(value, sandbox)
    if id(value) in _FIXED:
        return _FIXED[id(value)]
    if substitute(value) is not value:
        return substitute(value)
    if isinstance(value, types.ModuleType):
        return functions.PrivateModule(value, sandbox)
    if isinstance(value, type):
        return _copy_class(value, name, sandbox)
    if reason := impure.why_impure(value):
        refused = impure.Refused(name, reason)
        # Libraries pass their `rng` argument through this, to accept a seed too.
        if reason is impure.RANDOM and value is np.random.default_rng:
            return lambda seed=None: (
                seed if isinstance(seed, TracedGenerator) else refused()
            )
        return refused
    if (distribution := enter_distribution(value, name, sandbox)) is not None:
        return distribution
    if isinstance(value, np.ndarray):
        return _copy_array(value, name, sandbox)
    if is_opencl(value):
        return impure.Refused(name, _ON_OPENCL)
    if twin_for(type(value)):
        return twins.copy_instance(value, name, sandbox)
    if is_copyable(type(value)):
        return _copy_composite(value, name, sandbox)
    if inspect.isroutine(value) and (real := owner_of(value)) is not None:
        return getattr(sandbox.enter(real, real.__name__), value.__name__)
    if isinstance(value, types.FunctionType):
        return _copy_function(value, sandbox)
    if _is_method(value):
        return _copy_method(value, name, sandbox)
    if (wrapper := _copy_wrapper(value, name, sandbox)) is not None:
        return wrapper
    if is_compiled_function(value) and not is_standard(package_of(value)):
        uncopied.note_library(value, name, sandbox)
        stand_in = callbacks.uncopied_function(value)
        return uncopied.noting_getter(value, stand_in, sandbox)
    uncopied.guard_object(value, name, sandbox)
    if is_compiled_function(value) and package_of(value) != "builtins":
        return uncopied.noting_getter(value, value, sandbox)
    return value


def _copy_class(cls: type, name: str, sandbox: Sandbox) -> Any:
    if reason := impure.why_impure(cls):
        return type_stand_in(cls, impure.Refused(name, reason))
    if clocks := impure.clock_methods(cls):
        return type_stand_in(cls, cls, **clocks)
    if cls is imported("ml_dtypes.bfloat16"):
        return number_type(cls)
    if twin := twin_for(cls):
        return sandbox.enter(twin, name)
    if can_clone(cls) and issubclass(cls, Twin):
        return twins.clone_twin(cls, sandbox)
    if can_clone(cls):
        return classes.clone_class(cls, sandbox)
    sandbox.remember(cls, cls)
    uncopied.guard_class(cls, sandbox)
    return cls


def _copy_array(array: Any, name: str, sandbox: Sandbox) -> Any:
    sandbox.guards.array(array)
    copy = array.copy("K")
    is_subclass = can_clone(type(array))
    if type(array) in (np.ndarray, np.memmap) or is_subclass:
        plain = np.asarray(copy, native(array.dtype))
        if is_supported(plain.dtype):
            x = wrap(plain, "array", frozen=f"the captured array {name}")
            return classes.copy_subarray(array, x, name, sandbox) if is_subclass else x
    if array.dtype == object:
        for index in np.ndindex(array.shape):
            copy[index] = sandbox.enter(array[index], f"{name}[...]")
    elif array.dtype.hasobject:
        uncopied.guard_object(array, name, sandbox)
    copy.flags.writeable = False
    return copy


def _copy_composite(value: Any, name: str, sandbox: Sandbox) -> Any:
    cls = sandbox.class_for(value)
    if (made := sandbox.private_for(value)) is not None:  # Its class refers to it.
        return made
    frozen = state.is_frozen(value)
    if not frozen and state.has_items(value):
        sandbox.guards.items(value)
    inner = name if isinstance(value, types.CellType) else f"{name}[...]"
    # A mutable one is remembered before its items enter, which may lead back to it.
    entered = (sandbox.enter(item, inner) for item in state.read_items(value))
    private = state.blank_like(value, cls, tuple(entered) if frozen else ())
    sandbox.remember(value, private)
    state.write(private, State(tuple(entered), {}))
    if type(value) in (tuple, frozenset):
        return private
    sandbox.track(value, private, name).unread = True
    if cls is not type(value):
        sandbox.guards.require("type({}) is {}", value, type(value))
    is_lazy = sandbox.fetches_lazily and not classes.handles_attributes(type(value))
    if cls is type(value) or not is_lazy:  # Only a clone tells us what is read.
        sandbox.fetch(private, "__dict__")
    return private


def _copy_function(function: types.FunctionType, sandbox: Sandbox) -> Any:
    package = package_of(function)
    if is_users(function):
        return functions.copy_function(function, sandbox)
    if package == "functools" and hasattr(function, "registry"):
        return functions.copy_dispatcher(function, sandbox)
    if functions.wrapped_users_code(function):
        return functions.copy_decorator(function, sandbox)
    if callbacks.is_solver(function):
        return callbacks.solver(function, sandbox)
    uncopied.note_library(function, function.__name__, sandbox)
    if package == "numpy" or lookup(function):
        return uncopied.noting_getter(function, numpy_function(function), sandbox)
    if function is importlib.import_module:
        return functions.import_privately(sandbox)
    if not is_compiled(package):
        return function
    private = functions.copy_if_traced(function, sandbox)
    return uncopied.noting_getter(function, private, sandbox)


def _is_method(value: Any) -> bool:
    """A built-in function, such as `len`, is bound to its module, but is no method."""
    if isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
        return not isinstance(value.__self__, types.ModuleType | type | None)
    return isinstance(value, types.MethodType)


def _copy_method(method: Any, name: str, sandbox: Sandbox) -> Any:
    owner = sandbox.enter(method.__self__, name)
    if isinstance(owner, impure.Refused):
        return owner
    if not isinstance(method, types.MethodType) or issubclass(type(owner), Twin):
        return getattr(owner, method.__name__)
    if owner is method.__self__ and not is_users(method.__func__):
        return method
    return types.MethodType(sandbox.enter(method.__func__, name), owner)


def _copy_wrapper(value: Any, name: str, sandbox: Sandbox) -> Any:
    """Partials, descriptors and the like, around private copies of what they hold."""
    enter, cls = functools.partial(sandbox.enter, name=name), type(value)
    if cls in (functools.partial, functools.partialmethod):
        return cls(enter(value.func), *enter(value.args), **enter(value.keywords))
    if cls in (staticmethod, classmethod):
        return cls(enter(value.__func__))
    if cls is property:
        return property(enter(value.fget), enter(value.fset), enter(value.fdel))
    if cls is functools.cached_property:
        copy = functools.cached_property(enter(value.func))
        copy.attrname = value.attrname
        return copy
    if cls is functools.singledispatchmethod:
        return functions.copy_dispatching_method(value, sandbox)
    if cls is types.MappingProxyType:
        sandbox.guards.mapping(value)
        return cls({enter(key): enter(entry) for key, entry in value.items()})
    if cls in _VIEWS:
        return getattr(enter(value.mapping), _VIEWS[cls])()
    if cls is _CACHED:
        return functions.copy_cached(value, sandbox)
    if cls is np.vectorize and not (value.signature or value.excluded):
        return vectorize(enter(value.pyfunc), value.otypes)
    if package_of(value) == "numba" and hasattr(value, "py_func"):
        return enter(value.py_func)
    if package_of(value) == "numba":
        return enter_vectorized(value, name, sandbox)
    return None
