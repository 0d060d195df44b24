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

from batchify._api.cache import ProgramCache
from batchify._api.checking import check
from batchify._api.plan import Plan, make_plan
from batchify._control import trace_inline
from batchify._data import Batched
from batchify._devices import CPU, device_kind, is_current, on_device
from batchify._interop.ipython import follow_reloads
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call, gather, holds_batch
from batchify._runtime.engines import EngineName
from batchify._runtime.into import run_into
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

            with on_device(call.device):
                return dask_calls.run_lazily(program, call)
        if call.device == CPU or is_current(call.device):
            return run(program, call)
        with on_device(call.device):
            return run(program, call)

    def into(self, out: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Write the result into the batch `out`, or a tuple of batches, and return it.

        `out` may also be an input, though a failed item's old state is then lost. A
        field that `out` holds twice, or that an earlier call passed through from
        another batch, is never written: it must already be the result.
        """
        if self._cache.options.reduce:
            raise TypeError(
                f"{self._cache.name} has reduce=, so it gives no batch for into to "
                "write. Call it, and keep what it returns."
            )
        program, call = self._prepare("into", args, kwargs)
        if call.device == CPU or is_current(call.device):
            return run_into(program, call, out)
        with on_device(call.device):
            return run_into(program, call, out)

    def explain(self, /, *args: Any, device: str | None = None, **kwargs: Any) -> Plan:
        """What a call would do, without running it. ``device="cuda"`` needs no GPU."""
        if device is not None:
            device_kind(device)
        program, call = self._prepare("explain", args, kwargs)
        if call.is_lazy:
            from batchify._interop import dask_calls

            call = dask_calls.without_data(program, call)
        return make_plan(program, call, device or call.device)

    def check(self, /, *args: Any, **kwargs: Any) -> None:
        """Compare a sample of the items with the plain loop.

        Raises:
            AssertionError: If a structure, shape, dtype or value differs by more than
                rounding explains, or if only one of the two fails an item.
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
        cache = self._cache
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
            return cache.f(*args, **kwargs)
        if holds_batch(args, kwargs):
            refuse(
                f"{cache.name} is given a Batched inside a batched function",
                "Call it outside and pass the result in, or map over arrays with vmap.",
            )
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
    name, found = (
        getattr(wrapper, "__qualname__", ""),
        sys.modules.get(wrapper.__module__),
    )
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
) -> BatchedFunction[P, R]: ...
@overload
def batched(
    f: Callable[..., Any],
    *,
    engine: EngineName = "auto",
    on_error: OnError = "raise",
    reduce: Reduction | None = None,
) -> BatchedFunction[..., Any]: ...
@overload
def batched(
    *,
    engine: EngineName = "auto",
    on_error: Literal["raise"] = "raise",
    reduce: None = None,
) -> _Decorator: ...
@overload
def batched(
    *,
    engine: EngineName = "auto",
    on_error: OnError = "raise",
    reduce: Reduction | None = None,
) -> Callable[[Callable[..., Any]], BatchedFunction[..., Any]]: ...
def batched(
    f: Callable[..., Any] | None = None,
    *,
    engine: EngineName = "auto",
    on_error: OnError = "raise",
    reduce: Reduction | None = None,
) -> Any:
    """Make a NumPy function of one item run on whole batches.

    Every `Batched` in the arguments is mapped, and all else is shared by the items.
    A returned plain tuple becomes a tuple of `Batched`, and any other result one
    `Batched`. `f` may add into a shared array that it does not read, with ``+=`` or
    ``np.add.at``. With no `Batched` argument, `f` is simply called.

    Args:
        f: The function. Leave it out to write ``@batched(engine=...)``.
        engine: ``"fused"`` runs one generated kernel, ``"replay"`` one NumPy or CuPy
            operation at a time, and ``"auto"`` takes the faster.
        on_error: If an item fails, ``"raise"`` raises `BatchError`. With ``"mask"``
            every call returns ``(result, ok)``.
        reduce: ``"sum"``, ``"mean"``, ``"max"``, ``"min"`` or ``"logsumexp"`` combines
            the results of all items into one plain struct, without storing them.
            Failed items are left out.
    """
    for name, value, choices in (
        ("engine", engine, get_args(EngineName)),
        ("on_error", on_error, get_args(OnError)),
        ("reduce", reduce, (None, *get_args(Reduction))),
    ):
        if not isinstance(value, str | None) or value not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    if f is None:
        return functools.partial(
            batched, engine=engine, on_error=on_error, reduce=reduce
        )
    if not callable(f):
        raise TypeError(
            f"batched takes a function, not {f!r}. Give options by keyword, and put "
            "@classmethod or @property above @batched."
        )
    if isinstance(f, BatchedFunction):
        f = f.__wrapped__
    return BatchedFunction(f, Options(engine, on_error, reduce))


batched.__module__ = "batchify"  # What a pickle refers to.
