"""A traced array or number answers questions about its type as the real one does."""

import collections.abc
import copy
import inspect
import math
import numbers
import operator
import typing

import numpy as np
import pytest

from batchify import Batched, BatchedMatrix, TraceError, batched
from batchify._ir import NUMPY_DTYPES
from tests.support import Each

ARRAYS = [np.ones(()), np.ones(3, int), np.ones((2, 2)), np.ones((0, 2), complex)]
NUMBERS = [
    *(dtype.type(1) for dtype in sorted(NUMPY_DTYPES, key=str)),
    True,
    1,
    1.0,
    1j,
]
# With names that a class has, or only a traced value, and no real array or number.
NAMES = sorted(
    {name for x in (*ARRAYS, *NUMBERS, type, list, BatchedMatrix) for name in dir(x)}
    | {*dir(type(float)), "__dict__", "__next__", "__cuda_array_interface__", "units"}
)
ABOUT_MEMORY = {"base", "ctypes", "data", "strides"}


@typing.runtime_checkable
class Shaped(typing.Protocol):
    shape: tuple


@typing.runtime_checkable
class Summable(typing.Protocol):
    def sum(self): ...


CLASSES = [
    *(
        getattr(collections.abc, n)
        for n in collections.abc.__all__
        if n != "ByteString"
    ),
    *(getattr(numbers, name) for name in numbers.__all__),
    *(getattr(typing, name) for name in typing.__all__ if name.startswith("Supports")),
    *(np.generic, np.number, np.integer, np.floating, np.ndarray, np.flatiter),
    *(Shaped, Summable, bool, int, float, complex, object, type),
]


def outcome(use, *args):
    try:
        return use(*args)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        return type(error).__name__


def works(use, *args):
    return outcome(lambda: (use(*args), "works")[1])


def has_each_name(x):
    return {name: outcome(hasattr, x, name) for name in NAMES}


def gets_each_name(x):
    def describe(name):
        found = getattr(x, name, "absent")
        if name == "__array_interface__" or name == "__array_struct__":
            return found is None, isinstance(found, str)  # Any use is refused.
        return isinstance(found, str) and found == "absent", callable(found)

    return {name: outcome(describe, name) for name in NAMES if name not in ABOUT_MEMORY}


def reads_each_name(x):
    """As in ``try: x.shape``, which does not go through the builtin `getattr`."""
    names = [name for name in NAMES if name[0] != "_" and name not in ABOUT_MEMORY]
    names += ["__call__", "__iter__", "__len__", "__name__", "__trunc__", "__dlpack__"]
    names += ["__getitem__", "__contains__", "__iadd__"]
    return {name: works(operator.attrgetter(name), x) for name in names}


def is_of_each_class(x):
    return {
        f"{cls.__module__}.{cls.__name__}": isinstance(x, cls) for cls in CLASSES
    } | {"type": type(x).__name__}


def matches_each_pattern(x):
    found = {}
    for cls in (
        *(numbers.Number, numbers.Real, numbers.Rational, numbers.Integral),
        *(collections.abc.Sized, collections.abc.Iterable, collections.abc.Hashable),
        *(np.ndarray, np.float64, float, int),
    ):
        match x:
            case cls():
                found[cls.__name__] = True
    return found


def answers_functions(x):
    asks = (callable, np.iterable, np.isscalar, inspect.isroutine, inspect.isclass, dir)
    return {ask.__name__: ask(x) for ask in asks} | {"iter": works(iter, x)}


def takes_each_use(x):
    uses = {
        "len": len,
        "reversed": reversed,
        "vars": vars,
        "call": lambda x: x(),
        "index": lambda x: x[0],
        "empty index": lambda x: x[()],
        "unpack": lambda x: [*x],
        "delete": lambda x: operator.delitem(x, 0),
        "hash an array": lambda x: np.isscalar(x) or hash(x),
        "round": lambda x: round(x, 1),
    }
    return {name: works(use, x) for name, use in uses.items()}


def assert_answers_alike(ask, items, select=lambda x: x, **options):
    class Answers(Exception):
        """Carries text out of the function, which can return only numbers."""

    def report(x):
        raise Answers(ask(select(x)))

    with pytest.raises(Answers) as caught:
        batched(report, engine="replay")(Batched.from_list(items, **options))
    assert caught.value.args[0] == ask(select(items[0]))


ABOUT_THE_TYPE = [
    has_each_name,
    is_of_each_class,
    matches_each_pattern,
    answers_functions,
]
QUESTIONS = [*ABOUT_THE_TYPE, gets_each_name, reads_each_name, takes_each_use]


@pytest.mark.parametrize("ask", QUESTIONS)
@pytest.mark.parametrize(
    "x", [*ARRAYS, *NUMBERS], ids=lambda x: f"{type(x).__name__}{np.shape(x)}"
)
def test_an_argument(ask, x):
    assert_answers_alike(ask, [x])


@pytest.mark.parametrize("ask", QUESTIONS)
def test_an_array_that_is_made_inside(ask):
    assert_answers_alike(ask, [1.0], lambda x: np.zeros(3))


@pytest.mark.parametrize("ask", ABOUT_THE_TYPE)
def test_a_ragged_array(ask):
    assert_answers_alike(ask, [np.ones((2, 3)), np.ones((1, 3))], ragged=True)


@pytest.mark.parametrize("ask", ABOUT_THE_TYPE)
@pytest.mark.parametrize("select", [lambda x: x[x > 0], lambda x: x.flat])
def test_a_selection_and_a_flat_view(ask, select):
    assert_answers_alike(ask, [np.ones(3)], select)


def test_a_parameter_may_be_a_function_or_a_value(real_engine):
    def f(x, gain):
        return x * (gain(x) if hasattr(gain, "__call__") else gain)  # noqa: B004

    items = Each([1.0, 2.0])
    for gain in (np.ones(2), 3.0, math.sqrt):
        real_engine.assert_matches_loop(f, items, gain)


def test_a_python_number_can_be_copied(real_engine):
    real_engine.assert_matches_loop(lambda x: copy.deepcopy([x])[0], Each([1.0, 2.0]))


def test_an_integer_is_a_fraction(real_engine):
    real_engine.assert_matches_loop(
        lambda n: (n.numerator, n.denominator), Each([3, -4])
    )


@pytest.mark.parametrize(
    "f",
    [
        *(lambda x, name=name: getattr(x, name, None) for name in sorted(ABOUT_MEMORY)),
        lambda x: getattr(x, "__array_interface__", None)["data"],
        lambda x: getattr(int(x[0]), "bit_length", None)(),
    ],
)
def test_what_is_there_but_cannot_be_traced_is_refused(f):
    with pytest.raises(TraceError, match=r"not available|memory|cannot be batched"):
        batched(f, engine="replay")(Batched.from_list([np.ones(3)]))
