"""The `batched` decorator and the function that it returns."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import (
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    get_args,
    overload,
)

from numpy.typing import DTypeLike

from batchify._api.cache import ProgramCache, note_tables
from batchify._api.checking import check
from batchify._api.plan import Plan, make_plan
from batchify._api.precision import PlainCalls, checked_precision, trace_in_precision
from batchify._api.rerun import Rerun
from batchify._control import trace_inline
from batchify._data import Batched
from batchify._devices import CPU, device_kind, is_current, on_device
from batchify._interop.ipython import follow_reloads
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call, gather, holds_batch
from batchify._runtime.engines import EngineName
from batchify._runtime.failures import BatchError
from batchify._runtime.into import run_into, written_arrays
from batchify._runtime.program import OnError, Options, Program
from batchify._runtime.running import run
from batchify._tracing import active_trace, refuse
from batchify._transforms import Reduction

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")


class BatchedFunction(Generic[P, R]):
    """A function of one item that also takes batches. `batched` makes one."""

    __wrapped__: Callable[P, R]
    __name__: str
    __qualname__: str

    def __init__(self, f: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, f, updated=())
        follow_reloads(f)
        self._cache = ProgramCache(f, options)
        self._bound: Args = ()  # The instance, when this is a method.
        if options.precision is not None:
            self._plain_calls = PlainCalls(f, options.precision)

    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(
        self: "BatchedFunction[P, tuple[A, B]]", /, *args: Any, **kwargs: Any
    ) -> tuple[Batched[A], Batched[B]]: ...
    @overload
    def __call__(
        self: "BatchedFunction[P, tuple[A, B, C]]", /, *args: Any, **kwargs: Any
    ) -> tuple[Batched[A], Batched[B], Batched[C]]: ...
    @overload
    def __call__(
        self: "BatchedFunction[P, tuple[A, B, C, Any]]", /, *args: Any, **kwargs: Any
    ) -> tuple[Batched[A], Batched[B], Batched[C], Batched[Any]]: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> Batched[R]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cache, args = self._cache, self._bound + args
        call = None if active_trace() else gather(cache.f, args, kwargs)
        if call is None:
            return self._call_on_one_item(args, kwargs)
        program = cache.program(call, args, kwargs)
        if call.is_lazy:
            from batchify._interop import dask_calls  # It loads Dask.

            rerun = Rerun(cache.f, program, args, kwargs)
            with on_device(call.device):
                return dask_calls.run_lazily(program, call, rerun)
        try:
            if call.device == CPU or is_current(call.device):
                return run(program, call)
            with on_device(call.device):
                return run(program, call)
        except BatchError as error:
            error._rerun = Rerun(cache.f, program, args, kwargs)
            raise

    def into(self, out: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Write the result into a batch that exists, instead of allocating one.

        Parameters
        ----------
        out : Batched or tuple of Batched
            It must have the result's structure, shapes and dtypes, and no ragged field.
            Slices and fields of a batch are views, so to write them changes that batch.
        *args, **kwargs
            The arguments of the call.

        Returns
        -------
        out
            The same batch, or ``(out, ok)`` with ``on_error="mask"``.

        Notes
        -----
        `out` may overlap the inputs, and the result is as if they had been read first.
        A failed item's old state is then lost. If items overlap *other* items, as in
        ``f.into(b[1:], b[:-1])``, that input is first copied whole.

        This holds for any view, and for two maps of one file or of shared memory. Linux
        tells what each map is of. On Windows and macOS only an ``np.memmap`` does, by a
        file name that must still be its file's. If neither `out` nor an input is in
        NumPy's own memory, and one of them is of unknown origin, such as a tensor or an
        ``mmap.mmap``, that input is copied whole.

        A field of `out` is refused before anything is written if it is read-only, if
        `out` holds it twice, or if an earlier call passed it through from another
        batch. The exception is a field that already is the result.

        Afterwards a field of `out` holds Python numbers exactly if the result's does.

        Examples
        --------
        >>> halve, state = batched(lambda x: x / 2), Batched.from_list([8.0, 4.0])
        >>> for _ in range(2):
        ...     state = halve.into(state, state)
        >>> state.to_list()
        [2.0, 1.0]
        """
        if self._cache.options.reduce:
            raise TypeError(
                f"{self._cache.name} has reduce=, so it gives no batch for into to "
                "write. Call it, and keep what it returns."
            )
        program, call = self._prepare("into", args, kwargs)
        try:
            if call.device == CPU or is_current(call.device):
                return run_into(program, call, out)
            with on_device(call.device):
                return run_into(program, call, out)
        except BatchError as error:
            args, written = self._bound + args, written_arrays(program, call, out)
            error._rerun = Rerun(self._cache.f, program, args, kwargs, written)
            raise

    def explain(self, /, *args: Any, device: str | None = None, **kwargs: Any) -> Plan:
        """Describe what a call would do, without running it.

        Parameters
        ----------
        *args, **kwargs
            The arguments of the call.
        device : str, optional
            Plan for this device instead of the batches' own. It need not be there.

        Returns
        -------
        Plan

        Examples
        --------
        >>> plan = batched(np.linalg.inv).explain(Batched.from_list([np.eye(3)]))
        >>> plan.engine, plan.kernels
        ('fused', 1)
        """
        if device is not None:
            device_kind(device)
        program, call = self._prepare("explain", args, kwargs)
        if call.is_lazy:
            from batchify._interop import dask_calls

            call = dask_calls.without_data(program, call)
        return make_plan(program, call, device or call.device)

    def check(self, /, *args: Any, **kwargs: Any) -> None:
        """Compare a sample of the items with the plain Python loop.

        The first item, the last and up to 32 others run both ways. The tolerance
        follows how much the loop's own answer moves when its inputs change by a few
        roundings. With ``reduce``, the sample's reduction is compared too. So are the
        arrays that the function adds into, on copies. A function that draws random
        numbers is refused.

        The first three derivatives that each item takes are also compared with central
        differences of the plain function, along one direction. Kinks and jumps are
        passed over, and so is a function that calls `stop_gradient`.

        Raises
        ------
        AssertionError
            If a structure, a shape or a value differs, if a dtype is narrower than the
            loop's, or if only one side fails an item, even because of rounding.

        Examples
        --------
        >>> batched(np.linalg.inv).check(Batched.from_list([np.eye(3), 2 * np.eye(3)]))
        """
        program, call = self._prepare("check", args, kwargs)
        if call.is_lazy:
            from batchify._interop import dask_calls

            args, kwargs = dask_calls.first_chunk(program, call, args, kwargs)
            program, call = self._prepare("check", args, kwargs)
        with on_device(call.device):
            check(self._cache.f, program, call, self._bound + args, kwargs)

    def _prepare(self, method: str, args: Args, kwargs: Kwargs) -> tuple[Program, Call]:
        cache, args = self._cache, self._bound + args
        if active_trace():
            refuse(
                f"{cache.name}.{method} is called inside a batched function",
                f"Call {cache.name} itself there.",
            )
        call = gather(cache.f, args, kwargs)
        if call is None:
            raise TypeError(f"{cache.name}.{method} {_NEEDS_A_BATCH}")
        return cache.program(call, args, kwargs), call

    def _call_on_one_item(self, args: Args, kwargs: Kwargs) -> Any:
        cache, precision = self._cache, self._cache.options.precision
        if cache.options.on_error == "mask":
            raise TypeError(f'With on_error="mask", {cache.name} {_NEEDS_A_BATCH}')
        if reduction := cache.options.reduce:
            if active_trace():
                refuse(
                    f"{cache.name} has reduce=, but a batched function calls it",
                    f"Map the plain function with vmap, and take the {reduction}.",
                )
            raise TypeError(f'With reduce="{reduction}", {cache.name} {_NEEDS_A_BATCH}')
        if not active_trace():
            try:
                if precision is not None:
                    return self._plain_calls(args, kwargs)
                return cache.f(*args, **kwargs)
            except Exception as error:
                note_tables(error, args, kwargs)
                raise
        if holds_batch(args, kwargs):
            refuse(
                f"{cache.name} is given a Batched inside a batched function",
                "Call it outside and pass the result in, or map over arrays with vmap.",
            )
        if precision is not None:
            return trace_in_precision(cache.f, precision, args, kwargs)
        return trace_inline(cache.f, *args, **kwargs)

    def __get__(
        self, instance: object, owner: type | None = None
    ) -> "BatchedFunction[..., Any]":
        f: Any = self.__wrapped__
        is_method = hasattr(f, "__get__") and not isinstance(f, staticmethod)
        if instance is None or self._bound or not is_method:
            return self
        method = object.__new__(type(self))
        method.__dict__.update(
            self.__dict__,
            __wrapped__=f.__get__(instance, owner),
            _bound=(instance,),
            _unbound=self,
        )
        return method

    def __repr__(self) -> str:
        return f"<batched {self._cache.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._bound:
            bind = operator.methodcaller("__get__", *self._bound)
            return operator.call, (bind, self.__dict__["_unbound"])
        remake = functools.partial(batched, **self._cache.options._asdict())
        return importable_name(self) or (remake, (self._cache.f,))


def importable_name(wrapper: Any) -> str | None:
    """The name of a decorated function, under which the original cannot be pickled.

    For `__reduce__` to call. Another process has another ``__main__``, so cloudpickle
    is given the function itself, as it would be for a plain one. It has no public hook
    for this, but it is the caller of `__reduce__`.
    """
    pickler = sys._getframe(1).f_back
    by_value = pickler and "cloudpickle" in pickler.f_globals.get("__name__", "")
    if by_value and wrapper.__module__ == "__main__":
        return None
    name = getattr(wrapper, "__qualname__", "")
    found = sys.modules.get(wrapper.__module__)
    for step in name.split("."):
        found = getattr(found, step, None)
    return name if found is wrapper else None


_NEEDS_A_BATCH = (
    "needs a Batched argument. Pack items with Batched.from_list, or wrap stacked "
    "arrays with Batched.from_arrays."
)


class _Decorator(Protocol):
    def __call__(self, f: Callable[P, R], /) -> BatchedFunction[P, R]: ...


@overload
def batched(
    f: Callable[P, R],
    *,
    engine: EngineName = "auto",
    on_error: Literal["raise"] = "raise",
    reduce: None = None,
    precision: DTypeLike | None = None,
) -> BatchedFunction[P, R]: ...
@overload
def batched(
    f: Callable[..., Any],
    *,
    engine: EngineName = "auto",
    on_error: OnError = "raise",
    reduce: Reduction | None = None,
    precision: DTypeLike | None = None,
) -> BatchedFunction[..., Any]: ...
@overload
def batched(
    *,
    engine: EngineName = "auto",
    on_error: Literal["raise"] = "raise",
    reduce: None = None,
    precision: DTypeLike | None = None,
) -> _Decorator: ...
@overload
def batched(
    *,
    engine: EngineName = "auto",
    on_error: OnError = "raise",
    reduce: Reduction | None = None,
    precision: DTypeLike | None = None,
) -> Callable[[Callable[..., Any]], BatchedFunction[..., Any]]: ...
def batched(
    f: Callable[..., Any] | None = None,
    *,
    engine: EngineName = "auto",
    on_error: OnError = "raise",
    reduce: Reduction | None = None,
    precision: DTypeLike | None = None,
) -> Any:
    """Make a NumPy function of one item run on whole batches.

    ``batched(f)(batch)`` gives what ``[f(item) for item in batch]`` gives. It works as
    ``@batched``, as ``@batched(...)`` and on methods. With no `Batched` argument, `f`
    is simply called. Inside another batched function it becomes part of that one.

    Parameters
    ----------
    f : callable
        A function of one item. It may not change its arguments, except that it may add
        into a shared array that it does not read: see docs/accumulation.md.
    engine : {"auto", "fused", "replay"}
        ``"fused"`` runs one generated kernel, or raises a `TraceError` that says why it
        cannot. ``"replay"`` runs one NumPy or CuPy operation at a time. ``"auto"``
        takes the faster for the function, the item's shapes and dtypes, and the device.
        The number of items plays no part in that choice.
    on_error : {"raise", "mask"}
        What happens when items fail. ``"raise"`` raises `BatchError`. With ``"mask"``,
        every call needs a `Batched` argument and returns ``(result, ok)``, where ``ok``
        is a bool array of the batch's shape, on its device.
    reduce : {"sum", "mean", "max", "min", "logsumexp"}, optional
        Combines the items' results over all batch axes, without storing them. The call
        needs a `Batched` argument, has no `f.into`, and returns one plain struct of
        NumPy arrays and scalars, or of the device's arrays.
    precision : {np.float32, np.float64}, optional
        Every real and complex number is computed and returned in this precision,
        whatever the dtypes of the arguments and constants. That holds on one plain item
        and inside another batched function too. See docs/precision.md.

    Returns
    -------
    callable
        It takes the arguments of `f`, and has the methods `f.into`, `f.explain` and
        `f.check`. Where `f` returns a plain tuple, or one of NumPy's result tuples, it
        returns a tuple of `Batched`. Any other result becomes one `Batched`. A field
        that is returned unchanged shares its memory with the input.

    Notes
    -----
    The type of an argument decides its role, and when `f` is traced again:

    - A `Batched` is *mapped*, wherever it sits in a struct. A new structure, shape or
      dtype of its items traces again. All batches must be on one device.
    - An array, a NumPy scalar, a ``float`` or a ``complex`` is *shared*, and may be on
      that device or on the host. A new shape or dtype traces again. A new value does
      only if tracing needed it, as it does for ``np.zeros(int(T / dt))``.
    - An ``np.random.Generator`` gives each item its own stream. Each call advances it.
    - An ``int``, a ``bool``, a string, None or any other object is *static*. A new type
      or value traces again, and so does a change to an attribute that `f` read.

    With `reduce`, the dtypes are those of ``np.sum``, ``np.mean``, ``np.max``,
    ``np.min`` and ``scipy.special.logsumexp``, and NaN spreads. Complex fields have
    only a sum and a mean. Sums are pairwise; a CUDA kernel sums pairwise within a tile
    and with compensation between tiles. Failed items are left out. Over no items, a sum
    is 0, a mean is NaN and a ``logsumexp`` is minus infinity. A maximum or a minimum is
    then NaN, or 0 for integers, but for an empty batch under ``"raise"`` it is a
    ``ValueError``.

    A batched function pickles as a plain one does: by name, or with cloudpickle by
    value if it was defined in a script or a notebook.

    Examples
    --------
    >>> @batched
    ... def length(v, scale):
    ...     return scale * np.sqrt(v @ v)
    >>> vectors = Batched.from_arrays(np.array([[3.0, 4.0], [5.0, 12.0]]))
    >>> length(vectors, 2.0).arrays
    array([10., 26.])

    One result for the whole batch:

    >>> batched(length, reduce="sum")(vectors, 2.0)
    np.float64(36.0)
    """
    for name, value, choices in (
        ("engine", engine, get_args(EngineName)),
        ("on_error", on_error, get_args(OnError)),
        ("reduce", reduce, (None, *get_args(Reduction))),
    ):
        if not isinstance(value, str | None) or value not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    options = Options(engine, on_error, reduce, checked_precision(precision))
    if f is None:
        return functools.partial(batched, **options._asdict())
    if not callable(f):
        raise TypeError(
            f"batched takes a function, not {f!r}. Give options by keyword, and put "
            "@classmethod or @property above @batched."
        )
    if isinstance(f, BatchedFunction):
        # Unlike the other options, the precision is part of what f computes.
        if precision is None:
            options = options._replace(precision=f._cache.options.precision)
        f = f.__wrapped__
    return BatchedFunction(f, options)


batched.__module__ = "batchify"  # What a pickle refers to.
