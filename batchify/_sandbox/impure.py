"""Random numbers, clocks and iterators from outside the function.

The loop reads them anew for each item, but a trace would read them once for all. So the
function gets a `Refused` in their place.
"""

import datetime
import inspect
import io
import pickle
import queue
import random
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from batchify._structs.state import is_written_in_python
from batchify._tracing import refuse
from batchify._tracing.origins import is_standard, package_of


class Reason(NamedTuple):
    cause: str  # With a field for the object's name.
    fix: str


RANDOM = Reason(
    "{} would be drawn from once, and give every item the same numbers",
    "Pass a np.random.Generator as an argument: it gives each item its own stream.",
)
_CLOCK = Reason(
    "{} reads the clock, which would be read once for all items and all calls",
    "Read it outside the function, and pass the time in.",
)
_ITERATOR = Reason(
    "{} is an iterator from outside, which would advance once for all items",
    "Take the values from it outside the function, and pass them in as a batch.",
)
_CLOCK_FUNCTIONS = {
    *(name for name in vars(time) if "time" in name and not name.startswith("strp")),
    *("monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"),
}
_RANDOM_FUNCTIONS = {"urandom", "getrandom", "uuid1", "uuid4"}
_RANDOM_MODULES = ("numpy.random", "random", "secrets", "cupy.random")
_TODAY = ("now", "utcnow", "today")


def why_impure(obj: Any) -> Reason | None:
    """Why the function must not use `obj`, if so."""
    is_function = inspect.isroutine(obj)
    owner = getattr(obj, "__self__", None) if is_function else None
    named = obj if is_function or isinstance(obj, type) else type(obj)
    module = f"{getattr(named, '__module__', '')}."
    if module.startswith(tuple(f"{name}." for name in _RANDOM_MODULES)):
        return RANDOM
    if isinstance(obj, random.Random) or _is_numpys_random(obj):
        return RANDOM
    if is_function and module in ("posix.", "nt.", "uuid."):
        return RANDOM if obj.__name__ in _RANDOM_FUNCTIONS else None
    if owner is time and obj.__name__ in _CLOCK_FUNCTIONS:
        return _CLOCK
    is_of_dates = owner is datetime.datetime or owner is datetime.date
    if is_of_dates and obj.__name__ in _TODAY:
        return _CLOCK
    is_queue = isinstance(obj, queue.Queue | queue.SimpleQueue)
    if obj is input or is_queue or (_is_iterator(obj) and not _is_output(obj)):
        return _ITERATOR
    return None


def _is_iterator(obj: Any) -> bool:
    """A MagicMock has every special method, but its ``__next__`` is only a mock."""
    if not isinstance(obj, Iterator):
        return False
    method = inspect.getattr_static(obj, "__next__", None)
    return not (is_standard(package_of(obj)) and is_written_in_python(type(method)))


def _is_output(obj: Any) -> bool:
    """Every file is an iterator, also one that can only be written to."""
    if obj is sys.stdout or obj is sys.stderr:
        return True
    return isinstance(obj, io.IOBase) and not obj.closed and not obj.readable()


def global_random_state() -> bytes:
    """Changes when a library draws from Python's or NumPy's own generator."""
    numpys = sys.modules.get("numpy.random")
    return pickle.dumps((random.getstate(), numpys and numpys.get_state(legacy=False)))


def clock_methods(cls: type) -> dict[str, "Refused"]:
    if cls not in (datetime.datetime, datetime.date):
        return {}
    return {name: Refused(f"{cls.__name__}.{name}", _CLOCK) for name in _TODAY}


def _is_numpys_random(obj: object) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and isinstance(obj, module.Generator | module.RandomState)


class Refused:
    """Stands for an object that may be held and passed on, but not used."""

    def __init__(self, name: str, reason: Reason) -> None:
        self._cause, self._fix = reason.cause.format(name), reason.fix

    def give_up(self) -> NoReturn:
        refuse(self._cause, self._fix)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.give_up()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") and not name.startswith("__array"):
            raise AttributeError(name)
        self._refuse()

    __call__ = __iter__ = __next__ = __getitem__ = __setitem__ = __len__ = _refuse
    __bool__ = __float__ = __int__ = __index__ = __neg__ = __abs__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __pow__ = _refuse
    __hash__ = object.__hash__
