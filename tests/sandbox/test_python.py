"""Python as people write it: imports, decorators, classes, builtins and `math`."""

import abc
import cmath
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import numbers
import operator
import types
from dataclasses import dataclass, field
from importlib.metadata import version
from math import cos as cosine
from typing import Generic, NamedTuple, Protocol, TypeVar

import attrs
import numpy as np
import pytest
import scipy
import scipy.linalg as sla
from numpy import array, float32, zeros
from numpy import linalg as la

import batchify
from tests.control.samples import VECTORS, Table, without_source
from tests.support import Each, assert_same, to_numpy
from tests.support.oracle import run_loop

matches = Table()
T = TypeVar("T")
SHEAR = np.triu(np.ones((3, 3)))
FUNCTIONS = {"sin": math.sin, "cos": cosine, "pack": array}


def rotate(angle):
    return array([[cosine(angle), -math.sin(angle)], [math.sin(angle), cosine(angle)]])


def doubled(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return np.array([f(*args, **kwargs)] * 2)

    return wrapper


@contextlib.contextmanager
def scratch(first):
    yield np.array([first, 0.0])


@functools.singledispatch
def describe(x):
    return -1.0


@describe.register
def _(x: np.ndarray):
    return math.fabs(x[0])


class Shape(abc.ABC):
    sides = 0

    def __init__(self, size):
        self.__size = size

    @property
    def size(self):
        return self.__size

    @size.setter
    def size(self, value):
        self.__size = float(value)

    @abc.abstractmethod
    def area(self): ...

    def outline(self):
        return np.array([self.size, math.exp(self.size)])

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def angle(x):
        return math.atan(x)


class Square(Shape):
    sides = 4

    def area(self):
        return self.size**2

    def outline(self):
        return super().outline() * self.sides


@Shape.register
class Blob:
    pass


class Angle(NamedTuple):
    radians: float
    turns: int = 0

    def direction(self):
        return np.array([math.cos(self.radians), math.sin(self.radians)])


@dataclass(frozen=True, slots=True)
class Vector(Generic[T]):
    data: T

    def __add__(self, other):
        return Vector(np.array([a + b for a, b in zip(self, other, strict=True)]))

    def __rmul__(self, k):
        return type(self)(k * self.data)

    def __iter__(self):
        yield from self.data

    def __abs__(self):
        return math.hypot(*self.data)

    def __lt__(self, other):
        return abs(self) < abs(other)


@dataclass
class Normalised:
    x: np.ndarray
    scratch: np.ndarray = field(default_factory=lambda: np.zeros(2))
    length: float = field(init=False)

    def __post_init__(self):
        self.length = math.sqrt(1 + self.x @ self.x)
        self.x = self.x / self.length
        self.scratch[0] = self.length

    @functools.cached_property
    def first(self):
        return math.tanh(self.x[0])


@attrs.define
class Checked:
    x = attrs.field(
        converter=np.asarray, validator=attrs.validators.instance_of(np.ndarray)
    )
    scale = attrs.field(default=1.0, converter=float, validator=attrs.validators.gt(-1))

    @functools.cached_property
    def total(self):
        return math.fsum(self.x)


class Counting(type):
    def twice(cls, x):
        return cls(math.sin(x) * 2)


class Measured(metaclass=Counting):
    def __init__(self, x):
        self.x = x


class HasArea(Protocol):
    def area(self): ...


class Disc(HasArea):
    def area(self):
        return math.pi


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


class Sine:
    """A descriptor."""

    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, obj, owner=None):
        return math.sin(getattr(obj, self.name))

    def __set__(self, obj, value):
        setattr(obj, self.name, value)


class Lookup(collections.abc.Mapping):
    def __init__(self, entries):
        self.entries = entries

    def __getitem__(self, key):
        return float(self.entries[key])

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


CAPTURED_LOOKUP = Lookup({"a": 2})


class Wave:
    height = Sine()


@matches
def names_however_imported(v):
    a = zeros((2, 2))
    a[:] = rotate(v[0]) + 3 * np.eye(2)
    same = sla.solve(a, v[:2]) - scipy.linalg.inv(a) @ v[:2]
    return (
        la.det(a),
        same,
        FUNCTIONS["pack"]([FUNCTIONS[k](v[1]) for k in ("sin", "cos")]),
    )


@matches
def imports_inside(v):
    import importlib
    from math import tan

    import numpy.linalg as linalg
    from scipy.special import expit

    again = importlib.import_module("numpy")
    return again.array([tan(v[0]), linalg.norm(v), expit(v[1])])


@matches
def captured_arrays_are_copied_and_indexed(v):
    a = SHEAR.copy()
    a[0, 1] = v[0]
    b = 2 * SHEAR[0]
    b += v
    return a, b, SHEAR[np.argmax(v)]


@matches
def decorators_and_partials(v):
    with scratch(v[0]) as pair:
        pair[1] = functools.partial(math.atan2, 1.0)(v[1])
    quiet = np.errstate(all="ignore")(rotate)
    return doubled(rotate)(v[0]), pair, quiet(v[1]), describe(v), describe(v[0])


@matches
def vectorized(v):
    return (
        np.vectorize(lambda x, k: math.sqrt(x) if x > 0 else k)(v, 2.0),
        np.vectorize(lambda x, k: (x * k, x > k))(
            v.astype(np.float32), k=np.float32(2)
        ),
        np.vectorize(abs, otypes=[float])(v[:0]),
    )


@matches
def inheritance_and_properties(v):
    square = Square.unit()
    square.size = v[0]
    facts = isinstance(square, Shape), type(square) is Square, isinstance(Blob(), Shape)
    kinds = [cls.sides for cls in Shape.__subclasses__()]
    return square.outline(), square.area(), square.angle(v[1]), facts, kinds


@matches
def plain_class_as_the_result(v):
    return [Square(v[0]), types.SimpleNamespace(x=v), Measured.twice(v[1])]


@matches
def named_tuples(v):
    local = collections.namedtuple("local", "a b")(v[0], v[1])
    return [Angle(local.a)._replace(turns=2), Angle._make([local.b, 1]).direction()]


@matches
def operators_of_a_class(v):
    total = Vector(v) + 2 * Vector(v[::-1])
    return min(total, Vector(v + 1)), abs(total)


@matches
def post_init_and_replace(v):
    first = Normalised(v)
    return dataclasses.replace(first, x=first.x + first.first), dataclasses.asdict(
        first
    )


@matches
def converters_validators_and_evolve(v):
    checked = Checked([v[0], v[1]], abs(v[2]))
    checked.x = [v[2], 1]
    return attrs.evolve(checked, scale=math.exp(checked.x[0])), attrs.astuple(checked)


@matches
def copies_of_objects(v):
    original = Normalised(v)
    shallow, deep = copy.copy(original), copy.deepcopy(original)
    original.scratch[1] = v[0]
    return shallow, deep


@matches
def protocols_enums_and_descriptors(v):
    wave = Wave()
    wave.height = v[0]
    return wave.height * Disc().area() * Mode.EXACT.value, Mode(1) is Mode.FAST


@matches
def collections_of_the_user(v):
    class Local(collections.UserList):
        pass

    table = Lookup({"a": math.sin(v[0])})
    return list(table.values()), Local([v[1]]).pop(), CAPTURED_LOOKUP.get("a") * v[0]


@matches
def class_defined_inside(v):
    @dataclass
    class Local:
        x: float
        scale = math.pi * SHEAR[0, 0]

        def get(self):
            return math.sin(self.x) * self.scale if self.x > 0 else self.x

    return Local(v[0]).get()


@matches
def number_types(v):
    x = v[0]
    narrow = float32(x) * float(x), np.array([x], dtype=float32), v.astype(int)
    return float(x), int(10 * x), complex(x, 1), round(x), np.float64(int(x)), narrow


@matches
def types_are_those_of_the_loop(v):
    x = float(v[0])
    return [
        *(isinstance(each, (int, float)) for each in (v, v[0], x, int(x))),
        *(isinstance(each, np.ndarray) for each in (v, v[0], x)),
        *(isinstance(each, numbers.Real | str) for each in (v, v[0], x)),
        *(isinstance(each, collections.abc.Iterable) for each in (v, v[0], x)),
        *(type(x) is float, type(v) is np.ndarray, type(v[0]) is np.float64),
        *(v.dtype == float, v.dtype.type == np.float64, v.dtype in (np.float32, int)),
        *(issubclass(v.dtype.type, float), np.issubdtype(v.dtype, np.floating)),
        *(hasattr(each, "shape") for each in (v, v[0], x)),
        *(getattr(x, "ndim", -1), getattr(v, "ndim", -1)),
        *(isinstance(float, type), np.finfo(float).eps, np.isscalar(x)),
    ]


@matches
def builtins_on_numbers(v):
    x, y, z = v
    extremes = min(v), max(x, y, 0.0), min(max(z, -1.0), 1.0), max([x], default=0)
    return abs(x), sum(v), divmod(x, 0.3), pow(y, 2), [float(e) for e in extremes]


@matches
def standard_library(v):
    pairs = [a * b for a, b in itertools.combinations(v, 2)]
    window = collections.deque(itertools.accumulate(v), maxlen=2)
    total = functools.reduce(operator.add, map(math.sin, pairs))
    return total, list(window), math.prod(v), math.dist(v, [1, 2, 3])


@matches
def deep_copy_of_an_object_that_holds_functions(v):
    model = copy.deepcopy(types.SimpleNamespace(x=v, squash=np.tanh, pick=max))
    return model.pick(model.squash(model.x))


@matches
def matching_the_class_of_a_number(v):
    match v[0]:
        case int(n):
            return n
        case float(x):
            return 2 * x


@dataclass(frozen=True)
class Elastic:
    modulus: float = 2.0


class Material(enum.Enum):
    STEEL = Elastic()


@matches
def asking_about_classes_and_parameters(v):
    def count(kind):
        return sum(f.type is kind for f in dataclasses.fields(Elastic))

    held = isinstance(Material.STEEL.value, (int, Elastic))
    return v * (held + 2 * count(float) + 4 * len(inspect.getfullargspec(rotate).args))


@matches
def batched_inside(v):
    return batchify.batched(rotate)(v[0]), batchify.vmap(rotate)(v)


@matches.each
def test_matches_the_loop(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS)


def test_methods_of_arguments_run_in_the_sandbox(engine):
    def f(angle, vector, normalised):
        return angle.direction() * abs(vector) * normalised.first, isinstance(
            angle, Angle
        )

    angles = Each(Angle(v[0], 1) for v in VECTORS)
    normalised = Each(map(Normalised, VECTORS))
    engine.assert_matches_loop(f, angles, Each(map(Vector, VECTORS)), normalised)


def test_a_registered_struct(real_engine):
    class Pair:
        def __init__(self, a, b):
            self.parts = a, b

        def swapped(self):
            return Pair(np.array([self.parts[1]]), math.cos(self.parts[0]))

    batchify.register_struct(Pair, lambda p: (p.parts, None), lambda _, p: Pair(*p))
    real_engine.assert_matches_loop(Pair.swapped, Each(Pair(*v[:2]) for v in VECTORS))


def test_a_function_compiled_by_numba_is_traced_from_its_python(real_engine):
    numba = pytest.importorskip("numba")
    fold = numba.njit(lambda x: math.sin(x) if x > 0 else -float(x))
    result = real_engine.batched(lambda x: fold(x))(real_engine.pack([1.0, -2.0]))
    assert_same(result.to_list(), [math.sin(1.0), 2.0])


@pytest.mark.skipif(version("attrs") < "23.2", reason="attrs has none with slots")
def test_a_cached_property_of_an_argument_with_slots(real_engine):
    items = Each(map(Checked, VECTORS))
    real_engine.assert_matches_loop(lambda checked: checked.total, items)


@pytest.mark.parametrize("module", [None, "scipy.made_up"])
def test_a_dataclass_from_a_call_or_a_compiled_package(real_engine, module):
    outer = dataclasses.make_dataclass("Outer", ["inner"])
    outer.__module__ = module or outer.__module__

    def f(given):
        x = float(given.inner.direction()[1])
        return outer(Square(math.sin(x))) if x > 0 else outer(Square(-x))

    real_engine.assert_matches_loop(f, Each(outer(Angle(x, 0)) for x in (1.0, -1.0)))


def test_a_validator_fails_its_items(real_engine):
    real_engine.assert_matches_loop(lambda v: Checked(v, v[0]), VECTORS, fails=True)


def test_no_source_text_is_needed(real_engine):
    f = without_source(
        "import numpy as np\n"
        "from math import *\n"
        "class Turn:\n"
        "    def __call__(self, a): return np.array([cos(a), sin(a) if a > 0 else a])\n"
        "f = lambda v, turn=Turn(): turn(v[0])"
    )
    real_engine.assert_matches_loop(f, VECTORS)


EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.0, 1e-300, 750.0, math.inf, -math.inf]
EDGES += [math.nan]
UNARY = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh "
    "cosh tanh asinh acosh atanh erf erfc gamma lgamma fabs degrees radians isnan "
    "isinf isfinite floor ceil trunc modf frexp"
)
BINARY = "atan2 hypot copysign fmod remainder pow log isclose nextafter"
COMPLEX = "sqrt exp log sin cos phase polar"


def check_edges(engine, f, *arguments):
    expected = run_loop(f, arguments)
    batches = [engine.pack(each) for each in arguments]
    result, ok = engine.batched(lambda *x: [f(*x)], on_error="mask")(*batches)
    assert to_numpy(ok).tolist() == [not isinstance(e, Exception) for e in expected]
    for (got,), wanted in zip(result, expected, strict=True):
        if not isinstance(wanted, Exception):
            assert_same(got, wanted)


@pytest.mark.parametrize("name", UNARY.split())
def test_math_of_one_number(real_engine, name):
    check_edges(real_engine, getattr(math, name), Each(EDGES))


@pytest.mark.parametrize("name", BINARY.split())
def test_math_of_two_numbers(real_engine, name):
    pairs = zip(*itertools.product(EDGES, repeat=2), strict=True)
    check_edges(real_engine, getattr(math, name), *map(Each, pairs))


@pytest.mark.parametrize("name", COMPLEX.split())
def test_cmath(real_engine, name):
    check_edges(real_engine, getattr(cmath, name), Each([0j, -4 + 0j, 1 - 2j]))


@pytest.mark.parametrize("f", [int, min, max])
def test_builtins_at_the_edges(real_engine, f):
    pairs = zip(*itertools.product(EDGES, repeat=1 if f is int else 2), strict=True)
    check_edges(real_engine, f, *map(Each, pairs))


def test_math_computes_in_double_precision(real_engine):
    real_engine.assert_matches_loop(math.exp, Each(np.float32([0.1, 80])))


def test_fsum_is_exact_where_a_plain_sum_is_not(real_engine):
    items = Each([np.array([1e100, 1.0, -1e100, 1e-100, 1e50, -1.0, -1e50])])
    result = real_engine.batched(math.fsum)(real_engine.pack(items))
    assert result.to_list() == [1e-100]
