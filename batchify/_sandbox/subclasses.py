"""Subclasses of ndarray, such as a quaternion with its own ``*``.

The clone of such a class has `ArrayBase` in the place of ndarray. An operation runs on
the plain arrays inside. NumPy itself, given real instances of a subclass, then shows
which results are of that class.
"""

import inspect
import operator
import warnings
from types import FunctionType
from typing import Any

import numpy as np

from batchify._library.numpy.define import as_array
from batchify._library.numpy.operators import ufunc_of
from batchify._library.numpy.selection import whole_of
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_numpy,
    current_trace,
    implements,
    is_concrete,
    name_of,
    refuse,
    stand_in,
)
from batchify._tracing.calls import dispatch
from batchify._tracing.subarray import Subarray, first_subarray, instance_of, plain

_BINARY = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_ONE_WAY = "lt le gt ge eq ne neg pos abs invert"
_AS_THEY_ARE = "len bool contains int float complex index repr str format"
_ARRAYS = (BatchedMatrix, Subarray, np.ndarray)
_OPERANDS = (*_ARRAYS, np.generic, int, float, complex, list, tuple, range)


class ArrayBase(Subarray):
    """What ndarray is to its subclasses."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 0.0

    def __new__(
        cls,
        shape: Any,
        dtype: Any = float,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
    ) -> Any:
        dtype = np.dtype(getattr(dtype, "__wrapped__", dtype))
        array = call_numpy(np.zeros, shape, dtype, order or "C")
        if buffer is not None:
            memory = as_matrix(buffer)
            if memory.dtype != dtype or offset or strides is not None:
                refuse(
                    f"{cls.__name__} reads the memory of an array with another dtype, "
                    "an offset or strides",
                    f"Give it an array of {dtype}.",
                )
            if not memory.flags.forc:
                raise ValueError("ndarray is not contiguous")
            if memory.size < array.size:
                raise TypeError("buffer is too small for requested array")
            flat = (memory if memory.flags.c_contiguous else memory.T).ravel()
            array = flat[: array.size].reshape(array.shape, order=order or "C")
        return instance_of(cls, array, None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __array_finalize__(self, obj: Any) -> None:
        pass

    def __array_wrap__(
        self, array: Any, context: Any = None, scalar: bool = False
    ) -> Any:
        return instance_of(type(self), as_array(plain(array)), self)

    def __array_ufunc__(
        self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any
    ) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _on_plain_arrays(call_numpy, function, inputs, kwargs)

    def __array_function__(
        self, function: Any, types: Any, args: Any, kwargs: Any
    ) -> Any:
        return _on_plain_arrays(call_numpy, function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._plain_array.__array__(dtype, copy)

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        is_dtype = dtype and not _is_class(dtype)  # NumPy also takes ``x.view(cls)``.
        array = self._plain_array.view(dtype) if is_dtype else self._plain_array.view()
        cls = type or (dtype if _is_class(dtype) else self.__class__)
        return instance_of(cls, array, self) if issubclass(cls, Subarray) else array

    def __getitem__(self, key: Any) -> Any:
        return self._derived(self._plain_array[plain(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._plain_array[plain(key)] = plain(value)

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self._plain_array)))

    def __copy__(self, memo: Any = None) -> Any:
        return self._derived(self._plain_array.copy("K"))

    __deepcopy__ = __copy__

    def _derived(self, x: Any) -> Any:
        is_array = isinstance(x, BatchedMatrix) and x._kind == "array"
        return instance_of(type(self), x, self) if is_array else x


def _is_class(obj: Any) -> bool:
    """Whether it is ndarray or a subclass, and so no dtype."""
    real = getattr(obj, "__wrapped__", obj)
    return isinstance(real, type) and issubclass(real, Subarray | np.ndarray)


def _operator(name: str, *, is_reflected: bool = False, in_place: bool = False) -> Any:
    ufunc = ufunc_of(getattr(operator, f"__{name}__"))
    assert ufunc is not None

    def method(self: Any, *other: Any) -> Any:
        if not all(isinstance(x, _OPERANDS) for x in other):
            return NotImplemented
        operands = (*other, self) if is_reflected else (self, *other)
        return dispatch(
            call_numpy, ufunc, operands, {"out": (self,)} if in_place else {}
        )

    return method


def _inherited(name: str) -> Any:
    """A method or a property of ndarray."""
    real = getattr(np.ndarray, name)
    if callable(real):
        return lambda *args, **kwargs: _on_plain_arrays(call_numpy, real, args, kwargs)
    return property(
        lambda self: self._derived(getattr(self._plain_array, name)),
        lambda self, value: setattr(self._plain_array, name, plain(value)),
    )


def _unchanged(name: str) -> Any:
    return lambda self, *args: getattr(self._plain_array, name)(*plain(args))


_MEMBERS = {
    **{name: _inherited(name) for name in dir(np.ndarray) if name[0] != "_"},
    **{f"__{name}__": _unchanged(f"__{name}__") for name in _AS_THEY_ARE.split()},
    **{f"__{name}__": _operator(name) for name in f"{_BINARY} {_ONE_WAY}".split()},
    **{f"__r{name}__": _operator(name, is_reflected=True) for name in _BINARY.split()},
    **{f"__i{name}__": _operator(name, in_place=True) for name in _BINARY.split()},
    "flat": property(lambda self: self._plain_array.flat),
}
for _name, _member in _MEMBERS.items():
    if _name not in vars(ArrayBase):
        setattr(ArrayBase, _name, _member)


def unbound_methods() -> dict[str, Any]:
    """For ``np.ndarray.sum(x)``, which passes over the methods of a subclass."""

    def unbound(name: str) -> Any:
        def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(x, Subarray) or name == "__new__":
                return getattr(ArrayBase, name)(x, *args, **kwargs)
            return getattr(x, name)(*args, **kwargs)

        return call

    members = vars(ArrayBase).items()
    return {
        name: unbound(name)
        for name, member in members
        if isinstance(member, FunctionType | staticmethod) and hasattr(np.ndarray, name)
    }


@implements(Subarray)
def call_with_subarrays(
    run: Function, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """A call of NumPy, or an operator of a plain array, that is given an instance."""
    if getattr(function, "__module__", "") == "_operator":
        if function.__name__.startswith(("i", "getitem", "setitem")):  # "i" as in iadd.
            return dispatch(run, function, plain(tuple(args)), kwargs)
        if not any(isinstance(x, BatchedMatrix) and x._kind == "scalar" for x in args):
            if any(isinstance(x, Subarray) for x in args):
                return NotImplemented  # Python goes on to the instance's own operator.
            return dispatch(run, function, plain(tuple(args)), kwargs)
        run, function = call_numpy, ufunc_of(function)
    owner: Any = first_subarray((*args, *kwargs.values()))
    ufunc = getattr(function, "__self__", function)
    if isinstance(ufunc, np.ufunc) and any(x is owner for x in args):
        method = "__call__" if ufunc is function else function.__name__
        if not isinstance(kwargs.get("out", ()), tuple):
            kwargs = {**kwargs, "out": (kwargs["out"],)}
        result = owner.__array_ufunc__(ufunc, method, *args, **kwargs)
    elif type(function) is type(np.sum):  # One that `__array_function__` can override.
        result = owner.__array_function__(function, (type(owner),), args, kwargs)
    else:
        return _on_plain_arrays(run, function, args, kwargs)
    if result is NotImplemented:
        raise TypeError(f"{type(owner).__name__} does not support {name_of(function)}")
    return result


def _on_plain_arrays(
    run: Function, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """The call on the arrays inside, with its results in the class that NumPy gives."""
    given = (*args, *kwargs.values())
    if (owner := first_subarray(given)) is None:
        return dispatch(run, function, args, kwargs)
    model, uses_overrides = _rehearse(type(owner), function, args, kwargs)
    if uses_overrides and isinstance(source := inspect.unwrap(function), FunctionType):
        # Only NumPy's own Python shows how it calls the class's methods.
        trace: Any = current_trace()
        return trace.enter_library(source)(*args, **kwargs)
    named = {name: plain(value) for name, value in kwargs.items()}
    result = dispatch(run, function, plain(tuple(args)), named)
    if uses_overrides or isinstance(model, Exception):
        refuse(
            f"{name_of(function)} cannot be batched on this {type(owner).__name__}",
            "Give it a plain array: np.asarray(x).",
        )
    is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
    candidates = [*given, *(x for each in given if type(each) is tuple for x in each)]

    def like(x: Any, model: Any) -> Any:
        if isinstance(model, tuple | list) and isinstance(x, tuple | list):
            return getattr(x, "_make", type(x))(map(like, x, model))
        if not isinstance(model, _Probe):
            return x
        for each in candidates:
            if isinstance(each, Subarray) and plain(each) is x:
                return each
        if is_ufunc:
            return owner.__array_wrap__(as_array(x))  # type: ignore[attr-defined]
        return instance_of(type(owner), as_array(x), owner)

    return like(result, model)


class _Probe(np.ndarray):
    """A real subclass, for NumPy to show what it does with one."""


def _rehearse(
    cls: type, function: Function, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, bool]:
    """NumPy's result or error, and whether it used a member that `cls` overrides."""
    if any(isinstance(x, FunctionType) for x in (*args, *kwargs.values())):
        return None, True
    used: list[str] = []

    def noting(name: str) -> property:
        def get(self: Any) -> Any:
            used.append(name)
            return getattr(super(probe, self), name)

        return property(get)

    own = (
        name
        for base in cls.__mro__[: cls.__mro__.index(ArrayBase)]
        for name in vars(base)
    )
    overridden = {
        x for x in own if x in _MEMBERS or x in ("__getitem__", "__setitem__")
    }
    probe: Any = type("Probe", (_Probe,), {name: noting(name) for name in overridden})

    def real(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(real, x))
        if isinstance(x, Subarray):
            return real(x._plain_array).view(probe)
        if not isinstance(x, BatchedMatrix):
            return x.copy() if isinstance(x, np.ndarray) else x
        array = stand_in(whole_of(x) if x._kind == "array" else x)
        if x.ndim > 1 and x.dtype.kind in "fc" and not is_concrete(x):
            array += np.eye(*array.shape[-2:])  # So that it has an inverse.
        return array

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            named = {name: real(value) for name, value in kwargs.items()}
            return function(*real(tuple(args)), **named), bool(used)
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        return error, bool(used)
