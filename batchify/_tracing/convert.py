"""Between the user's objects, traced arrays and the values of the graph."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchify._backends.executable import MOST_ELEMENTS, TOO_MANY_ELEMENTS
from batchify._ir import BOOL, Failure, Value, emit_loop, native, number_kind
from batchify._tracing import data
from batchify._tracing.matrix import (
    BatchedMatrix,
    as_kind,
    class_for,
    is_concrete,
    known_value,
    wrap,
)
from batchify._tracing.origins import user_source
from batchify._tracing.subarray import Subarray, plain
from batchify._tracing.trace import (
    Buffer,
    Data,
    Kind,
    active_trace,
    current_trace,
    refuse,
)
from batchify._tracing.views import Reshape, Slice, View

_NUMBERS = (bool, int, float, complex)
_SUBCLASSES_ARE_WEAK = np.lib.NumpyVersion(np.__version__) < "2.1.0"
_SEQUENCES = (list, tuple, deque)
_CONTAINERS = (*_SEQUENCES, slice, Subarray)
OUTSIDE_ARRAY = "an array that was made outside the function"
_FOR_A_KERNEL = ContextVar("batchify_for_a_kernel", default=False)


def matrices_in(obj: object) -> Iterator[BatchedMatrix]:
    """Those in `obj`, which may be nested lists, tuples and slices."""
    if isinstance(obj, BatchedMatrix):
        yield obj
    elif isinstance(obj, _SEQUENCES):
        for element in obj:
            if isinstance(element, BatchedMatrix):
                yield element
            elif isinstance(element, _CONTAINERS):
                yield from matrices_in(element)
    elif isinstance(obj, slice):
        yield from matrices_in((obj.start, obj.stop, obj.step))
    elif isinstance(obj, Subarray):
        yield plain(obj)


def map_matrices(function: Callable[[BatchedMatrix], Any], obj: Any) -> Any:
    """`obj` with `function` applied to each of ``matrices_in(obj)``."""
    if isinstance(obj, BatchedMatrix):
        return function(obj)
    if isinstance(obj, Subarray):
        return function(plain(obj))
    if isinstance(obj, slice):
        return slice(*map_matrices(function, (obj.start, obj.stop, obj.step)))
    if isinstance(obj, _SEQUENCES) and next(matrices_in(obj), None) is not None:
        mapped = [map_matrices(function, element) for element in obj]
        return tuple(mapped) if isinstance(obj, tuple) else mapped
    return obj


def map_arguments(
    function: Callable[[BatchedMatrix], Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    named = {name: map_matrices(function, value) for name, value in kwargs.items()}
    return map_matrices(function, tuple(args)), named


def static_value(obj: Any, what: str) -> Any:
    """`obj` with real arrays and numbers in it, or a refusal that names `what`."""

    def require_known(x: BatchedMatrix) -> Any:
        known = known_value(x)
        if known is None:
            refuse(
                f"{what} differs from item to item",
                "Pass a value that all items share, or keep the shape fixed and select "
                "with np.where.",
            )
        return known

    return map_matrices(require_known, obj)


def _is_weak(obj: object) -> bool:
    if _SUBCLASSES_ARE_WEAK:
        return isinstance(obj, _NUMBERS) and not isinstance(obj, np.generic)
    return type(obj) in _NUMBERS


def as_matrix(obj: Any) -> BatchedMatrix:
    """An operand as a `BatchedMatrix`. A Python number stays weak."""
    if isinstance(obj, BatchedMatrix):
        return obj
    if isinstance(obj := plain(obj), BatchedMatrix):
        return obj
    if _is_weak(obj):
        return wrap(np.asarray(obj), "python")
    if isinstance(obj, Value):
        return wrap(obj)
    if isinstance(obj, _SEQUENCES) and not all(map(is_concrete, matrices_in(obj))):
        dtype = np.array(map_matrices(stand_in, obj)).dtype
        return wrap(stack_nested(obj, lambda x: data.cast(contents_of(x), dtype)))
    if isinstance(obj, np.ma.MaskedArray | np.matrix):
        name = "np.matrix" if isinstance(obj, np.matrix) else "a masked array"
        refuse(
            f"{name} changes what operators mean, and cannot meet a traced array",
            "Use plain arrays: @ for products, np.where for masks.",
        )
    array = np.array(obj)
    if number_kind(array.dtype) not in "biufc":
        refuse(
            f"a traced array meets {type(obj).__name__} data that are not numbers",
            "Keep to arrays and numbers.",
        )
    array = array.astype(native(array.dtype), copy=False)
    frozen = OUTSIDE_ARRAY if isinstance(obj, np.ndarray) else None
    return wrap(array, "array" if frozen else None, frozen=frozen)


def stack_nested(obj: Any, convert: Callable[[Any], Data]) -> Data:
    """``np.array(obj)`` for nested sequences that are known to be rectangular."""
    if not isinstance(obj, _SEQUENCES) or not obj:
        return convert(obj)
    if isinstance(obj[-1], _SEQUENCES) and any(map(_row_number, obj[-1])):
        # A loop appended tuples. Each column of them is a run of one array's rows.
        columns = [stack_nested(column, convert) for column in zip(*obj, strict=True)]
        return data.concatenate([_with_axis(column, 1) for column in columns], 1)
    parts = [
        convert(element) if is_run else _with_axis(stack_nested(element, convert), 0)
        for element, is_run in join_rows(obj)
    ]
    return data.concatenate(parts, 0)


def _with_axis(x: Data, axis: int) -> Data:
    return data.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def split_rows(x: BatchedMatrix, kind: Kind) -> list[BatchedMatrix]:
    """The rows of a new array, as a list of views. Nothing is emitted."""
    cls, (count, *shape) = class_for(kind, x.dtype), x.shape
    rest, drop_axis = tuple(map(range, shape)), Reshape(tuple(shape))
    slices = (_Row((range(i, i + 1), *rest)) for i in range(count))
    views = (View(x._view.buffer, (row, drop_axis)) for row in slices)
    return [cls(view, drop_axis.shape, x.dtype) for view in views]


def join_rows(elements: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    """Each element, or one slice and True for a run of those from `split_rows`.

    So ``np.array(xs)`` costs the same however many steps filled `xs`.
    """

    def run_of(pair: tuple[int, Any]) -> Any:
        """Equal for consecutive rows of one array. None for what is no such row."""
        position, x = pair
        row = _row_number(x)
        return row and (x._view.buffer, row.start - position)

    for key, group in itertools.groupby(enumerate(elements), run_of):
        run = [x for _, x in group]
        if not key:
            yield from ((x, False) for x in run)
            continue
        first, *rest = run[0]._view.steps[0].ranges
        rows = Slice((range(first.start, first.start + len(run)), *rest))
        yield wrap(rows.read(key[0].data), "array"), True


class _Row(Slice):
    """Marks the views that `split_rows` makes."""


def _row_number(x: object) -> range | None:
    steps = x._view.steps if isinstance(x, BatchedMatrix) and not x._is_ragged else ()
    return steps[0].ranges[0] if len(steps) == 2 and type(steps[0]) is _Row else None


@contextmanager
def tracing_for_a_kernel(required: bool) -> Iterator[None]:
    """If a kernel is `required`, no `stand_in` is made that is too large for one."""
    token = _FOR_A_KERNEL.set(required)
    try:
        yield
    finally:
        _FOR_A_KERNEL.reset(token)


def stand_in(x: BatchedMatrix, integer: int = 0) -> Any:
    """A real object like `x`, for NumPy to find shapes, dtypes and mistakes with."""
    if is_concrete(x):
        return realise(x, x._read())
    if x.size >= MOST_ELEMENTS and _FOR_A_KERNEL.get() and value_of(x).batched:
        # The engine would say so too, but only after NumPy had filled gigabytes.
        refuse(
            f"this function cannot run as one kernel: {TOO_MANY_ELEMENTS}",
            'Use engine="auto" or engine="replay".',
        )
    return realise(x, integer if x.dtype.kind in "iu" else 1)


def hollow_stand_in(x: BatchedMatrix) -> Any:
    """A `stand_in` that takes no memory. Only its shape and dtype are like `x`'s."""
    if x.size <= 1:
        return stand_in(x)
    return np.broadcast_to(np.ones((), x.dtype), x.shape)


def realise(x: BatchedMatrix, values: Any) -> Any:
    """A new real object like `x`, with these values.

    It is laid out so that NumPy takes a view of it exactly where it would of `x`.
    """
    if x.size <= 1 or (not x._view.steps and x._view.buffer.layout is None):
        array = np.empty(x.shape, x.dtype)
    elif (layout := x._view.layout()).flags.forc:
        array = np.empty_like(layout, x.dtype)
    else:
        # Every other element of a wider array, so that it is not contiguous either.
        with_gaps = np.empty_like(
            layout, x.dtype, shape=(*x.shape[:-1], 2 * x.shape[-1])
        )
        array = with_gaps[..., ::2]
    array[...] = values
    return as_kind(array, x._kind)


def contents_of(obj: Any) -> Data:
    return obj if isinstance(obj, Value) else as_matrix(obj)._read()


def value_of(obj: Any) -> Value:
    return data.to_value(contents_of(obj))


def kind_of(obj: Any) -> Kind:
    return as_matrix(obj)._kind


def buffer_of(x: BatchedMatrix) -> Buffer | None:
    """The memory that `x` shares with its views. A number has none."""
    return x._view.buffer if x._kind == "array" else None


def may_alias(a: BatchedMatrix, b: BatchedMatrix) -> bool:
    return a._view.buffer is b._view.buffer


def cast(obj: Any, dtype: DTypeLike) -> BatchedMatrix:
    """A new array or NumPy scalar of `dtype`, with no check that the values fit."""
    x = as_matrix(obj)
    contents = data.cast(x._read(), np.dtype(dtype))
    return wrap(contents, "array" if x._kind == "array" else "scalar")


def bind_all(op: str, *operands: Any, **attrs: Any) -> tuple[BatchedMatrix, ...]:
    """Apply a primitive as it is: nothing is promoted or broadcast."""
    return tuple(map(wrap, current_trace().emit(op, *map(value_of, operands), **attrs)))


def bind(op: str, *operands: Any, **attrs: Any) -> BatchedMatrix:
    (result,) = bind_all(op, *operands, **attrs)
    return result


def repeat_while(
    step: Callable[..., Sequence[Any]], max_steps: int, running: Any, *state: Any
) -> tuple[BatchedMatrix, ...]:
    """The state after ``while running: running, *state = step(*state)``."""
    trace = current_trace()
    first = [value_of(x) for x in state]
    with trace.loop_body(max_steps) as (scope, _):
        carried = [wrap(scope.input(value.type, batched=True)) for value in first]
        body = trace.finish([value_of(x) for x in step(*carried)])
    _, *last = emit_loop(trace.emit, value_of(running), first, body, steps=max_steps)
    return tuple(map(wrap, last))


def call_merging(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a Python function, so that its branches merge when it returns."""
    call = getattr(active_trace(), "call", None)
    return call(function, args, kwargs) if call else function(*args, **kwargs)


def fail_if(condition: Any, exception: type[BaseException], message: str) -> None:
    """Fail the items for which any element of `condition` is true."""
    flag = data.cast(contents_of(condition), BOOL)
    if not isinstance(flag, Value):
        if flag.any():
            raise exception(message)
    elif flag.size:
        if flag.shape:
            flag = data.emit("reduce", flag, kind="any", axes=tuple(range(flag.ndim)))
        trace, failure = current_trace(), Failure(exception, message, user_source())
        if trace.deferred is None:
            trace.check(flag, failure)
        else:
            trace.deferred.append((flag, failure))
