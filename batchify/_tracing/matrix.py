"""`BatchedMatrix`, the symbolic array. What its operations mean is in the registry."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from batchify._ir import (
    BOOL,
    ArrayType,
    Shape,
    Value,
    as_in_the_loop,
    chosen_precision,
    is_single,
    number_kind,
    working_dtype,
)
from batchify._tracing import data
from batchify._tracing.advice import NEEDS_REAL_ARRAY
from batchify._tracing.calls import dispatch
from batchify._tracing.known import evaluate
from batchify._tracing.origins import is_users_frame
from batchify._tracing.registry import Function, lookup
from batchify._tracing.trace import (
    Buffer,
    Data,
    Kind,
    StridedModel,
    active_trace,
    current_trace,
    refuse,
)
from batchify._tracing.views import Step, View, is_fortran, layout_like

PYTHON_TYPES = {"b": bool, "i": int, "u": int, "O": int, "f": float, "c": complex}


def _call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """``call_numpy(function, ...)``. It imports this file, so it is looked up."""
    return dispatch(_implementation(BatchedMatrix), function, args, kwargs)


def _operate(function: Function, *operands: Any) -> Any:
    """Like `_call`, for what always takes our version, even on concrete operands."""
    return dispatch(_apply, function, operands, {})


def _apply(function: Function, *operands: Any) -> Any:
    if any(isinstance(x, BatchedMatrix) and x._is_ragged for x in operands):
        return _implementation(BatchedMatrix)(function, *operands)
    return _implementation(function)(*operands)


def _implementation(function: Function) -> Function:
    implementation = lookup(function)
    assert implementation is not None
    return implementation


def _unary(function: Function) -> Callable[[BatchedMatrix], BatchedMatrix]:
    return lambda self: _operate(function, self)


def _binary(function: Function) -> Callable[[BatchedMatrix, Any], BatchedMatrix]:
    return lambda self, other: _operate(function, self, other)


def _reflected(function: Function) -> Callable[[BatchedMatrix, Any], BatchedMatrix]:
    return lambda self, other: _operate(function, other, self)


def _both(
    function: Function,
) -> tuple[Callable[[BatchedMatrix, Any], BatchedMatrix], ...]:
    return _binary(function), _reflected(function)


class BatchedMatrix:
    """The symbolic array that a batched function sees, with the shape of one item.

    It stands for whatever the plain loop would have in its place: an array of any rank,
    a NumPy scalar or a Python number. It is only valid while the function is traced.
    You never make one, but you meet it in a debugger or a ``print``.

    Examples
    --------
    >>> @batched
    ... def trace(A):
    ...     print(A.shape, isinstance(A, BatchedMatrix))
    ...     return np.trace(A)
    >>> traces = trace(Batched.from_arrays(np.ones((1000, 3, 3))))
    (3, 3) True
    """

    __module__ = "batchify"
    __slots__ = ("__weakref__", "_dtype", "_shape", "_view")
    _kind: ClassVar[Kind]
    _is_ragged: ClassVar[bool] = False

    def __init__(self, view: View, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._view, self._shape, self._dtype = view, shape, dtype

    def _read(self) -> Data:
        contents = self._view.read()
        # Under a chosen precision, the buffer may hold floats of another.
        is_as_stored = contents.dtype is self._dtype and chosen_precision() is None
        return contents if is_as_stored else data.cast(contents, self._dtype)

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaped = self.reshape(shape)
        if reshaped._view.buffer is not self._view.buffer:
            raise AttributeError("Incompatible shape for in-place modification.")
        self._view.require_writeable()
        if self._view.buffer.born < current_trace().undoable_since:
            refuse("an array's shape is set in place here", "Use x = x.reshape(shape).")
        self._view, self._shape = reshaped._view, reshaped._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return working_dtype(self._dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> BatchedMatrix:
        return _operate(np.transpose, self)  # type: ignore[no-any-return]

    @property
    def mT(self) -> BatchedMatrix:
        return _operate(np.matrix_transpose, self)  # type: ignore[no-any-return]

    @property
    def real(self) -> BatchedMatrix:
        return _operate(np.real, self)  # type: ignore[no-any-return]

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> BatchedMatrix:
        return _operate(np.imag, self)  # type: ignore[no-any-return]

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    @property
    def flat(self) -> Any:
        return _operate(np.flatiter, self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def _specimen(self) -> Any:
        """A real object of the loop's class and rank, to answer duck typing."""
        rank = self.ndim if self._is_ragged else len(self._shape)
        return as_kind(np.zeros((1,) * rank, self.dtype), self._kind)

    def __dir__(self) -> list[str]:
        return dir(self._specimen())

    def __getattr__(self, name: str) -> Any:
        # Libraries look for special names to reach an array's memory. So does NumPy's
        # C code, which has no frame to tell it from the user's code that calls it.
        is_special = name.startswith("__") and not name.startswith("__array")
        if name.startswith("_") and not (
            is_special and is_users_frame(sys._getframe(1))
        ):
            raise AttributeError(f"'BatchedMatrix' object has no attribute {name!r}")
        return self._borrow(name)

    def _borrow(self, name: str) -> Any:
        """An attribute of the array or number that this stands for."""
        real = getattr(BatchedMatrix._specimen(self), name)
        if isinstance(getattr(real, "__self__", None), type):  # A class method.
            return real
        if callable(real):
            owners = (np.ndarray, float, loop_type(self))
            method = next(getattr(cls, name) for cls in owners if hasattr(cls, name))
            return partial(_call, method, self)
        if name in ("device", "denominator", "__array_priority__"):
            return real
        if name == "numerator":
            return +self
        if name == "flags":
            layout = self._view.layout().view()
            layout.flags.writeable &= self._view.writeable
            return layout.flags
        refuse(
            f"the attribute {name} is not available on a traced array",
            "Work with its shape, dtype and values alone.",
        )

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __matmul__, __rmatmul__ = _both(operator.matmul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __divmod__, __rdivmod__ = _both(divmod)
    __rpow__ = _reflected(operator.pow)
    __lshift__, __rlshift__ = _both(operator.lshift)
    __rshift__, __rrshift__ = _both(operator.rshift)
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __xor__, __rxor__ = _both(operator.xor)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__ = _binary(operator.eq)  # type: ignore[assignment]
    __ne__ = _binary(operator.ne)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)

    def __pow__(self, other: Any, modulus: Any = None) -> BatchedMatrix:
        if modulus is not None:
            refuse("pow with a modulus cannot be batched", "Use % after each product.")
        return _operate(operator.pow, self, other)  # type: ignore[no-any-return]

    if TYPE_CHECKING:  # The subclasses have those that their kind has in the loop.

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[BatchedMatrix]: ...
        def __getitem__(self, key: Any) -> BatchedMatrix: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any
    ) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _call(function, *inputs, **kwargs)

    def __array_function__(
        self, function: Function, types: Any, args: Any, kwargs: Any
    ) -> Any:
        return _call(function, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        known = known_value(self)
        if known is None:
            refuse(
                NEEDS_REAL_ARRAY,
                "Keep to the supported NumPy functions, and make arrays that you write "
                "to or index by a traced value inside the function, or pass them as "
                "arguments.",
            )
        array = np.array(known, dtype)
        array.flags.writeable = bool(copy)  # A write would not reach this array.
        return array

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of an array with {self.size} elements is ambiguous. "
                "Use a.any() or a.all()"
            )
        flag = data.reshape(data.cast(self._read(), BOOL), ())
        return current_trace().decide(flag) if isinstance(flag, Value) else bool(flag)

    def _number(self, what: str) -> Any:
        if (known := known_value(self)) is not None:
            return known
        return current_trace().per_item_number(data.to_value(self._read()), what)

    def __index__(self) -> int:
        if self.shape or not issubclass(PYTHON_TYPES[number_kind(self.dtype)], int):
            name = loop_type(self).__name__
            raise TypeError(f"{name!r} object cannot be interpreted as an integer")
        return operator.index(self._number("index"))

    def __int__(self) -> int:
        return int(self._number("int"))

    def __float__(self) -> float:
        return float(self._number("float"))

    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    def __copy__(self) -> BatchedMatrix:
        return self if self._kind != "array" else self.copy("K")

    def __deepcopy__(self, memo: Any) -> BatchedMatrix:
        return self.__copy__()

    def __repr__(self) -> str:
        if is_concrete(self):
            return repr(known_value(self))
        self._announce_placeholder()
        shape = ", ".join(map(str, self._shape))
        return f"BatchedMatrix({self.dtype}[{shape}])"

    def __format__(self, spec: str) -> str:
        if is_concrete(self):
            return format(known_value(self), spec)
        self._announce_placeholder()
        return repr(self) if self._shape else f"<{self.dtype}>"

    def _announce_placeholder(self) -> None:
        contents = self._view.buffer.data
        if (trace := active_trace()) and isinstance(contents, Value):
            trace.before_text(contents)

    def __str__(self) -> str:
        return format(self)


class TracedArray(BatchedMatrix):
    """Stands for an ndarray."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    _kind = "array"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[BatchedMatrix]:
        if not self._shape:
            raise TypeError("iteration over a 0-d array")
        return self._rows()

    def _rows(self) -> Iterator[BatchedMatrix]:
        """A generator, so that ``iter(x)`` works even where the length is refused."""
        for position in range(len(self)):
            yield self[position]

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __setitem__(self, key: Any, value: Any) -> None:
        _operate(operator.setitem, self, key, value)

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    __getitem__ = _binary(operator.getitem)
    __iadd__, __isub__ = _binary(operator.iadd), _binary(operator.isub)
    __imul__, __imatmul__ = _binary(operator.imul), _binary(operator.imatmul)
    __itruediv__, __imod__ = _binary(operator.itruediv), _binary(operator.imod)
    __ifloordiv__, __ipow__ = _binary(operator.ifloordiv), _binary(operator.ipow)
    __ilshift__, __irshift__ = _binary(operator.ilshift), _binary(operator.irshift)
    __iand__, __ior__ = _binary(operator.iand), _binary(operator.ior)
    __ixor__ = _binary(operator.ixor)


def _hidden(attribute: Any) -> Any:
    """A property that the real number lacks: ours to use, but not the user's."""

    def get(self: BatchedMatrix) -> Any:
        if is_users_frame(sys._getframe(1)):
            raise AttributeError  # `__getattr__` gives the real number's message.
        return attribute.fget(self)

    return property(get)


class _Immutable(BatchedMatrix):
    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self._number("key"))

    def __round__(self, ndigits: int | None = None) -> Any:
        return _operate(round, self, ndigits)


class TracedNumber(_Immutable):
    """Stands for a Python number, which is weak in promotion."""

    __slots__ = ()
    _kind = "python"
    shape, dtype = _hidden(BatchedMatrix.shape), _hidden(BatchedMatrix.dtype)
    ndim, size = _hidden(BatchedMatrix.ndim), _hidden(BatchedMatrix.size)
    itemsize, nbytes = _hidden(BatchedMatrix.itemsize), _hidden(BatchedMatrix.nbytes)
    T, mT = _hidden(BatchedMatrix.T), _hidden(BatchedMatrix.mT)
    flat = _hidden(BatchedMatrix.flat)


class TracedScalar(_Immutable):
    """Stands for a NumPy scalar, which can be indexed but not iterated over."""

    __slots__ = ()
    _kind = "scalar"
    __getitem__ = _binary(operator.getitem)
    __iter__ = None  # type: ignore[assignment]

    def __getattribute__(self, name: str) -> Any:
        if name in {"__iter__", "mT"}:  # The class has them, but a real scalar has not.
            raise AttributeError(name)
        return object.__getattribute__(self, name)


@cache
def class_for(kind: Kind, dtype: np.dtype[Any]) -> type[BatchedMatrix]:
    """A number's class is registered like the real one, for ``case numbers.Real()``."""
    if kind == "array":
        return TracedArray
    base = TracedScalar if kind == "scalar" else TracedNumber
    cls = type(base.__name__, (base,), {"__slots__": ()})
    real = dtype.type if kind == "scalar" else PYTHON_TYPES[number_kind(dtype)]
    for abstract in (numbers.Complex, numbers.Real, numbers.Integral):
        if issubclass(real, abstract):
            abstract.register(cls)
    return cls


def wrap(
    contents: Data,
    kind: Kind | None = None,
    *,
    frozen: str | None = None,
    layout: StridedModel | None = None,
) -> BatchedMatrix:
    """A new array or number. `frozen` names an array that must not be written to."""
    if layout is None and not isinstance(contents, Value):
        layout = layout_like(contents)
    cls = class_for(kind or ("array" if contents.shape else "scalar"), contents.dtype)
    return cls(View(Buffer(contents, frozen, layout)), contents.shape, contents.dtype)


def parameter(
    type: ArrayType, *, batched: bool, kind: Kind, name: str = "", value: Any = None
) -> BatchedMatrix:
    """The next input of the graph. `value` is a shared one's concrete value."""
    trace = current_trace()
    position = len(trace.builder.inputs)
    symbol = trace.builder.input(type, batched=batched, name=name)
    if not batched and value is not None:
        trace.shared_values[symbol] = (position, value)
    layout = layout_like(value) if is_fortran(value) else None
    return wrap(symbol, kind, frozen=f"the argument {name}".rstrip(), layout=layout)


def view_of(
    x: BatchedMatrix,
    shape: Shape,
    *steps: Step,
    dtype: np.dtype[Any] | None = None,
    writeable: bool = True,
) -> BatchedMatrix:
    """An array that shares memory with `x`, unless `x` is a number."""
    parent = x._view if x._kind == "array" else View(Buffer(x._read()))
    view = View(parent.buffer, parent.steps + steps, parent.writeable and writeable)
    return TracedArray(view, shape, dtype or x.dtype)


def is_concrete(x: object) -> bool:
    return not isinstance(x, BatchedMatrix) or x._view.is_concrete


def loop_type(x: BatchedMatrix) -> type:
    """The class of what the plain loop would have in the place of `x`."""
    if x._kind == "python":
        return PYTHON_TYPES[number_kind(x.dtype)]
    return np.ndarray if x._kind == "array" else x.dtype.type


def as_kind(array: NDArray[Any], kind: Kind) -> Any:
    return array if kind == "array" else array[()] if kind == "scalar" else array.item()


def known_value(x: object) -> Any:
    """What the loop would have for `x`, or None if that differs from item to item.

    Shared parameters that this reads join the cache key. Do not write to the result.
    """
    if not isinstance(x, BatchedMatrix):
        return x
    if is_single() and is_concrete(x):
        with as_in_the_loop():
            return known_value(x)
    contents = x._read()
    known = evaluate(contents) if isinstance(contents, Value) else contents
    if known is None:
        current_trace().note_unknown(data.to_value(contents))
    return None if known is None else as_kind(known, x._kind)
