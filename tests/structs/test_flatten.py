import abc
import dataclasses
import enum
import functools
import gc
import weakref
from collections import OrderedDict, defaultdict
from fractions import Fraction
from typing import Generic, NamedTuple, TypeVar

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchify import Batched, register_struct
from batchify._structs import MAX_DEPTH, flatten, static_key
from tests.support import assert_same


class Colour(enum.IntEnum):
    RED = 1


class Point(NamedTuple):
    x: float
    y: float


@dataclasses.dataclass
class Doubling:
    x: np.ndarray
    derived: float = dataclasses.field(init=False)
    never_set: float = dataclasses.field(init=False, repr=False)

    def __post_init__(self):
        self.x = self.x * 2
        self.derived = self.x.sum()
        self.not_a_field = self.x[0]


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    x: np.ndarray
    order: int = dataclasses.field(default=3, metadata={"static": True})


class SlottedChild(Slotted):
    pass


@attrs.define
class Converting:
    _x: np.ndarray = attrs.field(converter=lambda x: x + 1)

    @_x.validator
    def _is_a_vector(self, attribute, value):
        assert value.ndim == 1


@register_struct
class Plain:
    def __init__(self, x):
        self.x, self.name = x + 1, "plain"


class Interval:
    def __init__(self, low, high, unit):
        self.low, self.high, self.unit = low, high, unit


register_struct(
    Interval,
    lambda i: ((i.high, i.low), i.unit),
    lambda unit, ends: Interval(ends[1], ends[0], unit),
)

MAKERS = {
    "post_init": Doubling,
    "slots": Slotted,
    "slots and dict": SlottedChild,
    "converter and validator": Converting,
    "registered": Plain,
    "registered with functions": lambda x: Interval(x[0], x, "m"),
    "NamedTuple": lambda x: Point(x, 1.5),
    "containers": lambda x: [(x, 2), {"k": x[0], 7: None}, OrderedDict(a=x)],
    "defaultdict": lambda x: defaultdict(list, a=x),
    "statics": lambda x: (x, "name", b"raw", None, Colour.RED, np.sin, np.dtype("f4")),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_items_come_back_as_they_went_in(make, device):
    items = [make(np.arange(3.0) + i) for i in range(4)]
    batch = Batched.from_list(items, device=device)
    assert_same(batch.to_list(), items, tol=0)
    assert type(batch.arrays) is type(items[0])


@pytest.mark.parametrize("slots", [True, False])
def test_a_cached_hash_is_not_data(slots):
    @attrs.frozen(cache_hash=True, slots=slots)
    class Key:
        x: int

    items = [Key(1), Key(2)]
    hash(items[0])
    assert [hash(key) for key in Batched.from_list(items)] == list(map(hash, items))


def test_a_cached_property_that_only_some_items_hold_is_computed_again():
    @dataclasses.dataclass
    class Square:
        side: float

        @functools.cached_property
        def area(self):
            return self.side**2

    for touched in (0, 1):
        items = [Square(2.0), Square(3.0)]
        assert items[touched].area
        assert [item.area for item in Batched.from_list(items)] == [4.0, 9.0]


def test_paths():
    _, tree = flatten({"k": [Point(1, Slotted(2))]})
    assert tree.paths == ("['k'][0].x", "['k'][0].y.x")


def test_fields_of_a_class_registered_with_functions():
    batch = Batched.from_list([Interval(0.0, 1.0, "m"), Interval(2.0, 5.0, "m")])
    assert (batch.low.to_list(), batch.high.to_list()) == ([0.0, 2.0], [1.0, 5.0])


def test_statics_are_compared_by_type_and_value():
    def values():
        return [
            *(
                1,
                True,
                1.0,
                1 + 0j,
                np.int64(1),
                Colour.RED,
                Fraction(1),
                "1",
                0.0,
                -0.0,
            ),
            *((1,), (True,), [1], {1: 0}, {True: 0}, {1}, {1.0}, float("nan")),
            *(
                np.ones(1),
                np.ones(1, "f4"),
                np.ones((1, 1)),
                Point(1, 2),
                Point(1.0, 2),
            ),
        ]

    keys = [static_key(value) for value in values()]
    assert len(set(keys)) == len(keys)
    assert keys == [static_key(value) for value in values()]


def test_an_equality_that_skips_an_attribute_is_not_trusted():
    class Named:
        def __init__(self, gain):
            self.gain = gain

        def __eq__(self, other):
            return True

    assert static_key(Named(1)) == static_key(Named(1)) != static_key(Named(2))


def test_cycles_and_depth_are_refused():
    ring = Point([], 1.0)
    ring.x.extend([ring, ring])
    with pytest.raises(ValueError, match=r"x\[0\] leads back to a Point"):
        Batched.from_list([ring])
    deep = 1.0
    for _ in range(MAX_DEPTH):
        deep = [deep]
    assert Batched.from_list([deep])[0] == deep
    with pytest.raises(ValueError, match=f"more than {MAX_DEPTH} levels"):
        Batched.from_list([[deep]])


def test_flatten_keeps_no_leaf_alive():
    array = np.ones(2)
    alive = weakref.ref(array)
    gc.disable()
    try:
        _, tree = flatten([array])
        del array, _
        assert alive() is None
        assert tree.size == 1
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Plain(1),), TypeError, "takes a class"),
        ((dict,), ValueError, "already a struct"),
        ((type("Bag", (dict,), {}),), TypeError, "attributes alone"),
        ((Colour,), TypeError, "attributes alone"),
        ((Plain, len), TypeError, "two functions"),
    ],
)
def test_bad_registrations(arguments, error, message):
    with pytest.raises(error, match=message):
        register_struct(*arguments)


def _struct_maker(children):
    """A strategy's value is a function from an item's number to that item."""

    @st.composite
    def struct(draw):
        makers = draw(st.lists(children, max_size=3))
        names = ["mean", "shape", "_private"][: len(makers)]
        options = {"frozen": draw(st.booleans()), "slots": draw(st.booleans())}
        build = draw(
            st.sampled_from(
                [
                    dataclasses.make_dataclass("Made", names, **options),
                    attrs.make_class("Made", names, **options),
                    lambda *values: values,
                    lambda *values: list(values),
                    lambda *values: dict(zip(names, values, strict=True)),
                ]
            )
        )
        return lambda i: build(*(make(i) for make in makers))

    return struct()


LEAVES = [float, int, bool, np.float32, np.array, np.eye(2).__mul__, lambda i: "static"]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.recursive(st.sampled_from(LEAVES), _struct_maker, max_leaves=6))
def test_generated_structs_survive_packing(make):
    items = [make(i) for i in range(3)]
    assert_same(Batched.from_list(items).to_list(), items, tol=0)


def test_a_generic_abstract_dataclass_is_a_struct():
    @dataclasses.dataclass
    class Box(abc.ABC, Generic[TypeVar("T")]):
        x: float

    assert Batched.from_list([Box[float](1.0), Box[float](2.0)])[1] == Box(2.0)
