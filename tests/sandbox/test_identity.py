"""Code that asks which object it has gets the loop's answer, or a refusal."""

import enum
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import TraceError
from batchify._sandbox import bytecode
from tests.control.samples import VECTORS, Table, without_source

matches = Table()


@dataclass(frozen=True)
class Mode:
    drag: float


@dataclass(eq=False)
class Sensor:
    gain: float


Kind = enum.Enum("Kind", "NEAR FAR")
Pair = namedtuple("Pair", "low high")
AIR, GROUND = Mode(1.0), Mode(2.0)
MODES = [GROUND, AIR]
WIDE, NARROW = Pair(0.0, 9.0), Pair(1.0, 2.0)
EYE, ONES = np.eye(3), np.ones((3, 3))
GPS, RADAR = Sensor(1.0), Sensor(2.0)
OFFSETS = {GPS: 5.0}
ABSENT = object()


def choose(v, first, second):
    return first if v[0] > 0 else second


@matches
def a_chosen_global(v):
    return 1.0 * (choose(v, AIR, GROUND) is AIR)


@matches
def a_chosen_tuple(v):
    return 1.0 * (choose(v, WIDE, NARROW) is WIDE)


@matches
def a_chosen_array(v):
    return 1.0 * (choose(v, EYE, ONES) is not ONES)


@matches
def a_chosen_key(v):
    return OFFSETS.get(choose(v, GPS, RADAR), 0.0)


@matches
def all_but_the_least(v):
    sensors = [Sensor(x) for x in v]
    least = min(sensors, key=lambda sensor: sensor.gain)
    return sum(sensor.gain for sensor in sensors if sensor != least)


@matches
def removing_an_instance_of_a_local_class(v):
    class Track:
        def __init__(self, x):
            self.x = x

    tracks = [Track(x) for x in v]
    tracks.remove(choose(v, *tracks[:2]))
    return tracks[0].x


@matches
def many_choices_that_nothing_identifies(v):
    sensor = Sensor(v[2])
    for i in range(20):
        sensor = choose(v + i / 10, sensor, Sensor(v[1] + i))
    return sensor.gain


@matches
def many_choices_beside_a_test_of_something_else(v, kind=Kind.NEAR, scale=EYE):
    best = WIDE
    for i in range(20):
        best = choose(v - i / 10, best, Pair(v[1], 1.0 * i))
        v = choose(v, v, -v)
    return best.high * (kind is Kind.NEAR and scale is EYE)


@matches
def many_choices_beside_calls_on_generators(v):
    """From Python 3.14 each of these calls hides an ``is``."""
    sizes = [*tuple(n for n in (1, 2)), *list(n for n in (3, 4))]  # noqa: C400
    sizes += set(n for n in sizes)  # noqa: C401
    if all(n > 0 for n in sizes) and any(n > 1 for n in sizes):
        for i in range(20):
            v = choose(v - i / 10, v, -v)
    return v


@matches
def many_choices_beside_an_equality_of_dataclasses(v):
    """From Python 3.13 the generated ``__eq__`` begins with an ``is``."""
    for i in range(20):
        v = choose(v - i / 10, v, -v)
    return v * (Mode(1.0) == AIR)


@matches
def a_bool_on_the_right(v):
    flag = float(v[0]) > 0
    return v if flag is True else -v


@matches
def a_bool_on_the_left(v):
    return v if False is (float(v[0]) > 0) else -v


@matches
def a_bool_behind_a_jump(v, strict=True):
    flag = float(v[0]) > 0
    return 1.0 * (flag is (True if strict else None))


@matches
def a_bool_in_a_pattern(v):
    match float(v[0]) > 0:
        case True:
            return v
    return -v


@matches
def all_but_the_greatest_tuple(v):
    points = [(v[0], 1), (v[1], 2), (v[2], 3)]
    greatest = max(points)
    return sum(p[0] for p in points if p is not greatest)


@matches
def a_chosen_number(v):
    a, b = v[0], v[1]
    return 1.0 * (choose(v, a, b) is a) + 2 * (choose(-v, np.nan, b) is np.nan)


@matches
def all_but_one_in_a_long_loop(v):
    numbers = [v[0] * i for i in range(100)]
    pairs = [(x, v[1]) for x in numbers]
    return (
        sum(np.exp(-abs(x)) for x in numbers if x is not numbers[0]),
        sum(np.exp(-abs(p[0])) for p in pairs if p is not pairs[0]),
    )


@matches
def a_numpy_bool(v):
    return v if (v[0] > 0) is np.True_ else -v


@matches.each
def test_matches_the_loop(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS)


def test_a_chosen_tuple_with_no_source_text(real_engine):
    f = without_source(
        "def f(v):\n"
        "    a, b = (v[0], 1), (v[1], 2)\n"
        "    return 1.0 * ((lambda: a if v[0] > 0 else b)() is a)"
    )
    real_engine.assert_matches_loop(f, VECTORS)


def kept_by_a_while(v):
    first = best = (v[0], v[1])
    while best[0] > 0.1:
        best = (best[0] / 2, best[1])
    return best is first


def looked_up(v):
    rows = [v * i for i in range(3)]
    return rows[int(v[0])] is rows[0]


@pytest.mark.parametrize("f", [kept_by_a_while, looked_up])
def test_an_identity_that_differs_between_items_is_refused(real_engine, f):
    with pytest.raises(TraceError, match=r"(?s)`is` is asked.* is .*Compare an index"):
        real_engine.batched(f)(real_engine.pack(VECTORS))


def closure_over(air):
    return lambda v, mode: v if air is mode else -v


@pytest.mark.parametrize(
    ("f", "shared"),
    [
        (closure_over(AIR), AIR),
        (lambda v, mode: v * (mode is AIR), AIR),
        (lambda v, mode: v * (AIR is mode), AIR),
        (lambda v, mode: v if AIR is mode else -v, AIR),
        (lambda v, modes: v * (AIR is modes[0]), [AIR]),
        (lambda v, modes: v * (AIR is modes.get("now")), {"now": AIR}),
        (lambda v, mode: v * (mode is (AIR if v.ndim else GROUND)), AIR),
        (lambda v, mode: v * (AIR is mode is not None), AIR),
        (lambda v, mode, usual=AIR: v * (mode is usual), AIR),
        (lambda v, mode: v * any(mode is each for each in MODES), AIR),
        (lambda v, q: v * (q is EYE), EYE),
        (lambda v, sensor: v + OFFSETS.get(sensor, 0.0), GPS),
        (lambda v, sensors: v * (sensors[0] == sensors[1]), [GPS, GPS]),
    ],
)
def test_the_identity_of_an_argument_is_refused(real_engine, f, shared):
    with pytest.raises(TraceError, match=r"(?s)arguments are copies.*Compare a field"):
        real_engine.assert_matches_loop(f, VECTORS, shared)


@pytest.mark.parametrize(
    ("test", "found"),
    [
        ("x is None or 1 is y.size or ... is x[0]", set()),
        ("all(a for a in x) or any(a for a in x) or tuple(a for a in x)", set()),
        ("list(a for a in x) or set(a for a in x)", set()),
        ("x is AIR or AIR is y or x.__class__ is y.__class__", set()),
        ("x is True", {"bool"}),
        ("False is not x.get(y, z=1)", {"bool"}),
        ("x is y", {"variable"}),
        ("x is y.last or x[0] is y()", {"variable"}),
        ("x.dtype.type is np.float64", {"dtype"}),
        ("np.float64 is x.dtype.type", {"dtype"}),
    ],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_every_python_reads_an_is_alike(test, found):
    f = without_source(f"def f(x, y): return {test}")
    assert bytecode.identity_tests(f.__code__) == found


def test_the_worst_is_assumed_of_an_opcode_that_is_not_known(monkeypatch):
    monkeypatch.setattr(bytecode, "_CONSTANTS", set())
    code = without_source("def f(flag): return Modes.AIR, flag is False").__code__
    assert bytecode.identity_tests(code) == {"bool", "variable"}
    assert bytecode.globals_beside_is(code) == {("Modes",), ("Modes", "AIR")}


def test_a_closure_may_be_tested_against_another_object(real_engine):
    real_engine.assert_matches_loop(closure_over(AIR), VECTORS, GROUND)


def test_a_sentinel_may_be_tested(real_engine):
    def f(v, mode, other):
        return v * (mode.drag if mode is not ABSENT and other is ABSENT else 0)

    real_engine.assert_matches_loop(f, VECTORS, GROUND, ABSENT)


def test_only_the_call_that_passes_the_very_object_is_refused(real_engine):
    f = real_engine.batched(lambda v, mode: v * mode.drag * (mode is not AIR))
    ones = real_engine.pack([1.0])
    assert f(ones, GROUND).to_list() == [2.0]
    with pytest.raises(TraceError, match="arguments are copies"):
        f(ones, AIR)


def test_distinct_arguments_may_be_keys(real_engine):
    def f(v, sensors):
        numbers = {sensor: i for i, sensor in enumerate(sensors)}
        return v * numbers[sensors[1]]

    real_engine.assert_matches_loop(f, VECTORS, [GPS, RADAR])
