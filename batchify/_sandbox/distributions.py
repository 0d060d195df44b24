"""Stand-ins for the distributions of ``scipy.stats``, frozen or not.

With concrete arguments a method is SciPy's own. With traced ones it is that of
`_library/scipy/stats`, and where there is none, the call is refused by its name.
"""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from batchify._errors import TraceError
from batchify._library.random.generator import TracedGenerator
from batchify._library.scipy.special.ufuncs import any_length
from batchify._library.scipy.stats.formulas import FORMULAS
from batchify._library.scipy.stats.multivariate import MULTIVARIATE
from batchify._library.scipy.stats.univariate import (
    Arguments,
    Continuous,
    Discrete,
    Univariate,
)
from batchify._sandbox import impure
from batchify._sandbox.functions import copy_function
from batchify._sandbox.guards import fingerprint
from batchify._sandbox.proxies import Proxy
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Holder
from batchify._sandbox.stand_ins import StandIn
from batchify._tracing import (
    Function,
    buffer_of,
    call_concretely,
    current_trace,
    is_concrete,
    known_value,
    matrices_in,
    refuse,
)
from batchify._tracing.subarray import plain

_FROZEN = {"rv_frozen", "multi_rv_frozen"}
_BASES = {"rv_generic", "multi_rv_generic", *_FROZEN}
# What a formula raises when it does not get the flat real arrays that it expects.
_UNTRACEABLE = (TraceError, TypeError, ValueError, IndexError, AttributeError)
_OF_RVS = ("size", "random_state")  # The parameters of a frozen distribution's `rvs`.
_FREEZE_ANOTHER = "Freeze a new distribution with the parameters that you want."
_ADVICE = (
    "Write its formula with NumPy and scipy.special, or call it outside the batched "
    "function and pass the result in. docs/functions.md lists what can be batched."
)


def enter_distribution(value: Any, name: str, sandbox: Sandbox) -> Any:
    """The stand-in for a distribution or for one of its methods; else None."""
    if isinstance(value, types.MethodType) and _bases(value.__self__) & _BASES:
        return getattr(sandbox.enter(value.__self__, name), value.__name__)
    if not _bases(value) & _BASES:
        return None
    if _public_name(value) is None:
        sandbox.guards.require("{}({}) == {}", _state, value, _state(value))
    return Distribution(value, sandbox)


def _bases(obj: Any) -> set[str]:
    """The names of its classes, if it is of one of ``scipy.stats`` itself."""
    is_scipys = str(type(obj).__module__).startswith("scipy.stats.")
    return {cls.__name__ for cls in type(obj).__mro__} if is_scipys else set()


def _family(real: Any) -> Any:
    """The distribution that `real` was frozen from, or else `real`."""
    if not _bases(real) & _FROZEN:
        return real
    return getattr(real, "dist", None) or getattr(real, "_dist", real)


def _public_name(real: Any) -> str | None:
    """Its name in ``scipy.stats``, if it is that distribution or a copy of it."""
    name = getattr(real, "name", None) or type(real).__name__.removesuffix("_gen")
    public = getattr(sys.modules["scipy.stats"], name, None)
    is_same = type(public) is type(real) and all(
        repr(getattr(public, key, None)) == repr(getattr(real, key, None))
        for key in ("a", "b", "badvalue")
    )
    return name if is_same else None


def _state(real: Any) -> bytes:
    """All that a method may depend on, but for random numbers."""
    if _public_name(_family(real)) is None:
        return fingerprint(real)
    return fingerprint({k: v for k, v in vars(real).items() if v is not _family(real)})


def _arguments(args: Any, kwargs: dict[str, Any]) -> Arguments:
    """SciPy converts a subclass of ndarray to a plain array."""
    return Arguments(plain(args), {name: plain(x) for name, x in kwargs.items()})


def _are(test: Callable[[Any], bool], call: Arguments) -> bool:
    """Whether no argument is an item's generator, and all arrays pass the test."""
    given = (*call.args, *call.kwargs.values())
    draws = any(isinstance(x, TracedGenerator) for x in given)
    return not draws and all(map(test, matrices_in(given)))


def _is_known(x: Any) -> bool:
    return not x._is_ragged and known_value(x) is not None


def _is_fixed(x: Any) -> bool:
    return (buffer := buffer_of(x)) is None or bool(buffer.frozen)


class Distribution(StandIn):
    """Stands for a real distribution. If it is frozen, its parameters are concrete."""

    _sandbox: Sandbox
    _title: str

    def __init__(self, real: Any, sandbox: Sandbox) -> None:
        name = _public_name(_family(real)) or type(_family(real)).__name__
        title = f"scipy.stats.{name}"
        vars(self).update(__wrapped__=real, _sandbox=sandbox, _title=title)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        refuse(f"the function sets {name} of {self._title}", _FREEZE_ANOTHER)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        if name.startswith(("__", "_parse_args")):  # That only sorts its arguments.
            return attribute
        if not isinstance(attribute, types.MethodType):
            return self._sandbox.enter(attribute, f"{self._title}.{name}")
        call = self._formula if name.startswith("_") else self._method
        return StandIn(attribute, functools.partial(call, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._method("__call__", *args, **kwargs)

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        real, call = self.__wrapped__, _arguments(args, kwargs)
        method, (args, kwargs) = getattr(real, name), call
        if name == "rvs":
            given = inspect.signature(method).bind(*args, **kwargs).arguments | kwargs
            self._require_generator(given.get("random_state"))
        freezes = name in ("__call__", "freeze")
        # SciPy keeps the arrays that it is given, so it would see a later write.
        keeps_arrays = freezes and self._ours("_freeze") and not _are(_is_fixed, call)
        if _are(is_concrete, call) and not keeps_arrays:
            made = call_concretely(method, *args, **kwargs)
            return Distribution(made, self._sandbox) if _bases(made) & _BASES else made
        if freezes:
            return Frozen(self, call)
        return self._traced(name, call, _parameters_of(real), lambda: real)

    def _require_generator(self, random_state: Any) -> None:
        if random_state is None or isinstance(random_state, impure.Refused):
            fix = f"{impure.RANDOM.fix} Hand it to rvs as random_state."
            refuse(impure.RANDOM.cause.format(f"{self._title}.rvs"), fix)

    def _ours(self, name: str) -> Any:
        """Our version of a method of the unfrozen distribution, or None."""
        family = _family(self.__wrapped__)
        methods: Any = None
        if _public_name(family) in MULTIVARIATE:
            methods = MULTIVARIATE[str(_public_name(family))]()
        elif _public_name(family) and "rv_generic" in _bases(family):
            kind = Discrete if "rv_discrete" in _bases(family) else Continuous
            if _is_usual(family, name):
                methods = kind(Distribution(family, self._sandbox))
        return getattr(methods, name, None)

    def _traced(
        self,
        name: str,
        call: Arguments,
        frozen: Arguments | None,
        real: Callable[[], Any],
    ) -> Any:
        """Call our method, or else that of ``real()`` if all items share the values."""
        refusals, cause = current_trace().refusals, ""
        before = len(refusals)
        if ours := self._ours(name):
            args, kwargs = _unfrozen(ours, call, frozen)
            if isinstance(ours.__self__, Univariate) and name != "rvs":
                ours = functools.partial(any_length, ours)
            try:
                return ours(*args, **kwargs)
            except TraceError as error:
                del refusals[before:]
                cause = ": " + str(error).partition("\n")[0]
        if _are(_is_known, call) and (obj := real()) is not None:
            return call_concretely(getattr(obj, name), *call.args, **call.kwargs)
        refuse(f"{self._title}.{name} cannot be batched{cause}", _ADVICE)

    def _formula(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A private method, such as ``_pdf``: SciPy's own Python, or our formula."""
        method, sandbox = getattr(self.__wrapped__, name), self._sandbox
        if ours := FORMULAS.get(method.__qualname__):
            return ours(self, *args, **kwargs)
        # The sandbox knows a copy by its id, so a second one must not displace it.
        function, suspects = method.__func__, len(sandbox.maybe_random)
        private = sandbox.private_for(function) or copy_function(function, sandbox)
        try:
            return private(self, *args, **kwargs)
        except _UNTRACEABLE:
            refuse("SciPy computes it with code that needs real arrays", _ADVICE)
        finally:
            del sandbox.maybe_random[suspects:]  # No formula draws random numbers.


def _is_usual(family: Any, name: str) -> bool:
    """Whether the public method is the one that all distributions have."""
    method = getattr(family, "freeze" if name == "_freeze" else name, None)
    return getattr(method, "__qualname__", "").startswith("rv_")


def _parameters_of(real: Any) -> Arguments | None:
    if "multivariate_normal_frozen" in _bases(real):
        return Arguments((real.mean, real.cov_object), {})
    return Arguments(real.args, real.kwds) if "rv_frozen" in _bases(real) else None


def _unfrozen(ours: Function, call: Arguments, frozen: Arguments | None) -> Arguments:
    """The arguments for `ours`, which takes its point by position."""
    args, kwargs = call.args, dict(call.kwargs)
    if not args and ours.__code__.co_posonlyargcount:
        points = [name for name in ("x", "q", "confidence", "k") if name in kwargs]
        args = tuple(map(kwargs.pop, points[:1]))
    if frozen is None:
        return Arguments(args, kwargs)
    if ours.__name__ == "rvs":
        args, kwargs = (), dict(zip(_OF_RVS, args, strict=False), **kwargs)
    return Arguments((*args, *frozen.args), kwargs | frozen.kwargs)


class Frozen(Holder, Proxy):
    """A distribution that the function froze with traced or writable parameters."""

    _family: Distribution
    _parameters: Arguments

    def __init__(self, family: Distribution, given: Arguments) -> None:
        parameters, attributes = given, {}
        if freeze := family._ours("_freeze"):
            parameters, attributes = freeze(*given.args, **given.kwargs)
        vars(self).update(attributes, _family=family, _parameters=parameters)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        refuse(f"the function sets {name} of {self._family._title}", _FREEZE_ANOTHER)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            if inspect.ismethod(getattr(self._family.__wrapped__, name, None)):
                return functools.partial(self._method, name)
            if (real := self._real()) is not None:
                return getattr(Distribution(real, self._family._sandbox), name)
        raise AttributeError(
            f"{name!r} is not available on a distribution with per-item parameters"
        )

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "rvs":
            given = dict(zip(_OF_RVS, args, strict=False), **kwargs)
            self._family._require_generator(given.get("random_state"))
        call = _arguments(args, kwargs)
        if _are(is_concrete, call) and _are(is_concrete, self._parameters):
            return call_concretely(getattr(self._real(), name), *args, **kwargs)
        return self._family._traced(name, call, self._parameters, self._real)

    def _real(self) -> Any:
        """SciPy's own frozen distribution, if all items share the parameters."""
        if not _are(_is_known, self._parameters):
            return None
        args, kwargs = self._parameters
        return call_concretely(self._family.__wrapped__, *args, **kwargs)

    def contents(self) -> Iterable[Any]:
        return *self._parameters.args, *self._parameters.kwargs.values()

    def give_up(self) -> NoReturn:
        refuse(
            f"the result holds a frozen {self._family._title}",
            "Return its parameters, and freeze it after the call.",
        )
