"""Code that asks which object it has gets the loop's answer, or a refusal."""

import enum
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import TraceError
from tests.control.samples import VECTORS, Table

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


@matches.each
def test_matches_the_loop(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS)


@pytest.mark.parametrize(
    ("f", "shared"),
    [
        (lambda v, mode: v * (mode is AIR), AIR),
        (lambda v, mode: v * (AIR is mode), AIR),
        (lambda v, q: v * (q is EYE), EYE),
        (lambda v, sensor: v + OFFSETS.get(sensor, 0.0), GPS),
        (lambda v, sensors: v * (sensors[0] == sensors[1]), [GPS, GPS]),
    ],
)
def test_the_identity_of_an_argument_is_refused(real_engine, f, shared):
    with pytest.raises(TraceError, match=r"(?s)arguments are copies.*Compare a field"):
        real_engine.assert_matches_loop(f, VECTORS, shared)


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
