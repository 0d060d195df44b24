"""What cannot be traced is refused with its line and a rewrite, never miscomputed."""

import collections
import datetime
import functools
import io
import itertools
import os
import random
import time
import uuid
from dataclasses import dataclass
from random import gauss
from time import perf_counter

import numpy as np
import pytest
from numpy.random import normal
from scipy import stats
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

from batchify import TraceError, batched, scan
from tests.control.samples import VECTORS, without_source

RNG = np.random.default_rng(0)
DRAW = RNG.normal
COUNTER = itertools.count()
TABLE = np.zeros(3)
COUNTS = collections.Counter()
LINES = io.StringIO("1\n2\n")
LOG = []
STATE = {"level": 0.0}
STEPS = 0


@dataclass
class Holder:
    value: object


class Plain:
    def __init__(self):
        self.rng, self.total = RNG, 0.0

    def noisy(self, v):
        return v + self.rng.normal()

    def accumulate(self, v):
        self.total += 1
        return v * self.total


@functools.cache
def shared_generator():
    return np.random.default_rng()


WHILE_ON_A_VALUE = """def f(v):
    x = v[0]
    while abs(x) > 1e-3:
        x = x / 2
    return x"""
WHILE_TRUE = """def f(v):
    x = v[0]
    while True:
        x = x / 2
        if abs(x) < 1e-3:
            return x"""


def recursion_on_a_value(v):
    def split(x):
        return 1.0 if x < 1 else split(x / 2) + split(x / 3)

    return split(v[0])


def list_grows_in_a_long_for(v):
    kept = []
    for i in range(50):
        if v[i % 3] > i / 50:
            kept.append(v[0])
    return sum(kept)


def swallowed(v):
    try:
        return np.setxor1d(v, v)[0]
    except:  # noqa: E722
        return 0.0


def swallowed_in_a_helper(v):
    def safe(x):
        try:
            return np.random.normal() + x
        except BaseException:
            return x

    return safe(v[0]) if v[1] > 0 else safe(v[2])


def counts_in_a_global(v):
    global STEPS
    STEPS += 1
    return v * STEPS


def appends_around_a_branch(v):
    if v[0] > 0:
        LOG.append(1)
    return v


def reads_what_it_appends(v):
    LOG.append(1)
    return v * len(LOG)


def keeps_state_in_a_dict(v):
    STATE["level"] = STATE["level"] + v[0]
    return STATE["level"]


def first_item_differs(v):
    first = "seen" not in STATE
    STATE["seen"] = True
    return v * first


def writes_to_a_captured_array(v):
    TABLE[0] = v[0]
    return TABLE + v


def writes_to_its_argument(v):
    v += 1
    return v


def writes_to_its_argument_through_a_branch(v):
    w = (lambda: v if v[0] > -100 else -v)()
    w *= 2
    return w


def changes_an_object_kept_in_a_global(v):
    def mark(x):
        if x > 0:
            LOG[-1].value += 1
        return LOG[-1].value

    LOG.append(Holder(0.0))
    result = mark(v[0])
    LOG.pop()
    return result


def counts_in_a_scan(v):
    def step(total, x):
        STATE["level"] += 1
        return total + x * STATE["level"], None

    before = STATE["level"]
    total, _ = scan(step, 0.0, v)
    STATE["level"] = before
    return total


def counts_in_a_counter(v):
    COUNTS.update("a")
    return v * COUNTS["a"]


REFUSALS = {
    changes_an_object_kept_in_a_global: "outside itself",
    counts_in_a_scan: "changes STATE",
    counts_in_a_counter: "changes COUNTS",
    without_source("f = lambda v: v * (v.dtype.type is np.float64)"): "Compare with ==",
    (lambda v: v * float(LINES.readline())): "LINES is an iterator",
    (lambda v: distance.pdist(np.outer(v, v))): "pdist cannot be batched",
    list_grows_in_a_long_for: r"length of this list.*\n.*sum\(kept\).*\n.*np.zeros",
    swallowed: "unique",
    swallowed_in_a_helper: "same numbers",
    counts_in_a_global: "changes STEPS",
    appends_around_a_branch: r"outside itself.*\n.*if v\[0\] > 0",
    reads_what_it_appends: "changes LOG",
    keeps_state_in_a_dict: "changes STATE",
    first_item_differs: "changes STATE",
    writes_to_a_captured_array: r"captured array TABLE.*\n.*TABLE\[0\] =",
    writes_to_its_argument: r"argument v.*\n.*v \+= 1",
    Plain().accumulate: r"changes .*total",
    (lambda v: v[1:] if v[0] > 0 else v): r"shape \(2,\) on one path and .*\(3,\)",
    (lambda v: None if v[0] > 0 else v): "None on one path",
    (lambda v: v[v > 0]): "differs from item to item",
    (lambda v: f"{v[0]:.1f}"): "string made from a traced value",
    (lambda v: float(f"{v[0]:.1f}")): "cannot be done with a traced value",
    (lambda v: {1.0, 2.0}): "holds set data",
    (lambda v: v + next(COUNTER)): "COUNTER is an iterator",
    (lambda v: v + time.time()): "clock",
    (lambda v: v + perf_counter()): "clock",
    (lambda v: v + datetime.datetime.now().microsecond): "clock",
    (
        lambda v: v + np.random.normal()
    ): r"same numbers.*\n.*np.random.normal.*\n.*Generator",
    (lambda v: v + np.random.default_rng().random()): "same numbers",
    (lambda v: v + np.random.RandomState().rand()): "same numbers",
    (lambda v: v + normal()): "same numbers",
    (lambda v: v + RNG.normal()): "RNG would be drawn from once",
    (lambda v: v + DRAW()): "same numbers",
    (lambda v: v + shared_generator().normal()): "same numbers",
    (lambda v: v + random.random()): "same numbers",
    (lambda v: v + gauss(0, 1)): "same numbers",
    (lambda v: v + os.urandom(1)[0]): "same numbers",
    (lambda v: v + uuid.uuid4().int % 7): "same numbers",
    (lambda v: v + __import__("random").random()): "same numbers",
    (lambda v: v + stats.norm.rvs()): r"norm.*\n.*\n.*Generator",
    (lambda v: v + stats.bernoulli.rvs(1e-12)): "same numbers",
    (lambda v: v + Rotation.random().as_rotvec()): "another result each time",
    Plain().noisy: "same numbers",
}


@pytest.mark.parametrize("f", REFUSALS, ids=lambda f: f.__name__)
def test_is_refused(real_engine, f):
    STATE.pop("seen", None)
    with pytest.raises(TraceError, match=REFUSALS[f]):
        real_engine.batched(f)(real_engine.pack(VECTORS))
    assert (STEPS, LOG, STATE["level"], TABLE.tolist()) == (0, [], 0.0, [0, 0, 0])


@pytest.mark.parametrize(
    ("f", "error", "cause"),
    [
        (
            recursion_on_a_value,
            RecursionError,
            r"calls itself.*\n.*def split.*\n.*while loop",
        ),
        (writes_to_its_argument_through_a_branch, TraceError, "argument v"),
    ],
)
def test_is_refused_for_the_items_that_get_there(real_engine, f, error, cause):
    batch = real_engine.pack([np.full(3, 1e3), np.full(3, -1e3)])
    with pytest.warns(RuntimeWarning, match=cause), pytest.raises(error) as caught:
        real_engine.batched(f)(batch)
    assert caught.value.indices.tolist() == [0]


@pytest.mark.parametrize("text", [WHILE_ON_A_VALUE, WHILE_TRUE])
def test_a_while_on_values_with_no_source_text(real_engine, text):
    advice = r"while loop.*\n.*:3, in f\n.*source text is missing.*\n.*while_loop"
    with pytest.raises(TraceError, match=advice):
        real_engine.batched(without_source(text))(real_engine.pack(VECTORS))


def test_an_if_in_a_long_for_with_no_source_text(real_engine):
    f = without_source(
        "def f(v):\n"
        "    total = 0.0\n"
        "    for i in range(100):\n"
        "        if v[0] > i: total += 1\n"
        "    return total"
    )
    with pytest.raises(
        TraceError,
        match=r"too many paths.*\n.*:4, in f\n.*source text is missing.*\n.*np.where",
    ):
        real_engine.batched(f)(real_engine.pack(VECTORS))


def set_attribute(target, v):
    target.value = 1.0
    return v


def set_attribute_on_one_path(target, v):
    if v[0] > 0:
        target.value = v[0]
    return v


@pytest.mark.parametrize("f", [set_attribute, set_attribute_on_one_path])
@pytest.mark.parametrize("make", [lambda: Holder(0.0), Plain])
def test_setting_an_attribute_of_an_argument(real_engine, f, make):
    target = make()
    before = dict(vars(target))
    with pytest.raises(TraceError, match="changes"):
        real_engine.batched(f)(target, real_engine.pack(VECTORS))
    assert vars(target) == before


def test_appending_to_an_argument(real_engine):
    given = []
    with pytest.raises(TraceError, match="changes a list that it was given"):
        real_engine.batched(lambda v, out: out.append(v))(
            real_engine.pack(VECTORS), given
        )
    assert given == []


def test_a_traced_value_kept_in_a_list_cannot_be_used_later(real_engine):
    kept = []

    def keep(v):
        kept.append(v * 2)
        return v

    batch = real_engine.pack(VECTORS)
    real_engine.batched(keep)(batch)
    with pytest.raises(TraceError, match="outside the call"):
        kept[0] + 1
    with pytest.raises(TraceError, match="outside the call"):
        batched(lambda v: v + kept[0])(batch)


def test_a_cache_never_keeps_a_traced_value(real_engine):
    memo = {}

    @functools.cache
    def double(x):
        return 2 * x

    def remember(v):
        return memo.setdefault("first", v)

    real_engine.assert_matches_loop(lambda v: double(v[0]), VECTORS)
    with pytest.raises(TraceError, match="changes memo"):
        real_engine.batched(remember)(real_engine.pack(VECTORS))
    assert memo == {}
