"""`scan` and `while_loop`. Outside a trace they are the plain loops to compare with."""

import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, BatchError, TraceError, batched, scan, while_loop
from tests.control.samples import VECTORS, Table
from tests.support import Each, assert_same

matches, fails = Table(), Table()
SERIES = np.random.default_rng(1).normal(size=(7, 3))


@dataclass
class Belief:
    mean: np.ndarray
    variance: float

    def observe(self, z):
        gain = self.variance / (self.variance + 1)
        mean = self.mean + gain * (z - self.mean)
        return Belief(mean, math.sqrt((1 - gain) * self.variance))


class Plain:
    def __init__(self, x):
        self.x = x


def test_the_plain_scan_follows_jax():
    def step(total, x):
        return total + x["a"], (total, x["b"] * 2)

    xs = {"a": np.float32([1, 2, 3]), "b": np.eye(3)}
    expected = np.float32(6), (np.float32([0, 1, 3]), 2 * np.eye(3))
    assert_same(scan(step, 0.0, xs), expected)
    assert_same(scan(step, 0.0, xs, reverse=True)[1][0], np.float32([5, 3, 0]))
    assert scan(lambda n, _: (2 * n, None), 1, length=10) == (1024, None)


def test_the_plain_while_loop_stops_at_max_steps():
    assert while_loop(lambda n: n < 5, lambda n: n + 1, 0, max_steps=5) == 5
    with pytest.raises(RuntimeError, match="max_steps=4"):
        while_loop(lambda n: n < 5, lambda n: n + 1, 0, max_steps=4)


@matches
def struct_state_and_shared_inputs(v):
    def step(belief, z):
        belief = belief.observe(z * v)
        return belief, {"belief": belief, "z": z[0]}

    return scan(step, Belief(v, 1.0), SERIES)


@matches
def reverse_over_a_struct_of_inputs(v):
    def step(total, x):
        return total * x[0] + x[1], total

    return scan(step, 0.0, (v, np.arange(3)), reverse=True)


@matches
def length_only_and_a_plain_class(v):
    return scan(lambda p, _: (Plain(np.sin(p.x) + v), None), Plain(v), length=20)[0]


@matches
def python_zero_becomes_float32(v):
    return scan(lambda total, x: (total + x, total), 0.0, v.astype(np.float32))


@matches
def python_number_that_float32_would_round(v):
    def step(last, x):
        return x.astype(np.float32), last * v[0]

    return scan(step, 0.1, v)


@matches
def python_zero_becomes_an_array(v):
    return scan(lambda s, x: (s + x * v, np.sum(s + 1)), 0, SERIES, reverse=True)


@matches
def counter_stays_a_python_int(v):
    return scan(lambda n, _: (n + 1, v[n]), 0, length=3)


@matches
def state_written_in_place(v):
    def step(x, dx):
        x += dx
        x[0] = 0
        return x, x

    start = v.copy()
    return scan(step, start, SERIES), start


@matches
def branches_in_the_body(v):
    def step(total, z):
        if z[0] > v[0]:
            return total + math.sqrt(z[0] - v[0]), True
        try:
            return total - math.log(z[1]), False
        except ValueError:
            return 0.0, False

    return scan(step, 0.0, SERIES)


@matches
def nested_scans(v):
    def outer(total, row):
        inner, sums = scan(lambda s, x: (s + x * total, s), v[0], row * v)
        return np.tanh(inner), sums

    return scan(outer, v[1], SERIES)


@matches
def scan_on_one_path(v):
    if v[0] > 0:
        return scan(lambda s, _: (s + math.sqrt(v[0]), None), v[1], length=4)[0]
    return v[2]


@matches
def no_steps(v):
    return scan(lambda s, x: (s + x, np.outer(x, s)), v, SERIES[:0])


@matches
def newton(v):
    def far(state):
        x, steps = state
        return abs(x * x - 1 - v @ v) > 1e-9 and steps < 50

    def improve(state):
        x, steps = state
        return (x + (1 + v @ v) / x) / 2, steps + 1

    return while_loop(far, improve, (np.float64(1), 0))


@matches
def while_in_a_scan(v):
    def step(total, x):
        x = while_loop(lambda x: abs(x) > 0.1, lambda x: x / 2 if x > 0 else -x, x)
        return total + x, x

    return scan(step, 0.0, v)


@matches
def endless_only_on_the_other_path(v):
    if v[0] > 0.05:
        return while_loop(lambda x: x < 5, lambda x: x + v[0], v[1], max_steps=200)
    return v[0]


@matches
def finished_items_do_not_fail_later(v):
    return while_loop(lambda x: x > 0, lambda x: np.float64(math.sqrt(x)) - 1, 9 * v[0])


@fails
def too_many_steps(v):
    return while_loop(
        lambda x: x < 1, lambda x: x + abs(v[0]), np.float64(0), max_steps=3
    )


@matches
def keys_in_another_order(v):
    def body(s):
        return {"n": s["n"] + 1, "x": 2 * next(iter(s.values()))}

    first = {"x": v[0], "n": v[1]}
    ended = while_loop(lambda s: s["n"] < 1, body, first)
    scanned, _ = scan(lambda s, _: (body(s), None), first, length=3)
    return [*ended.values(), *scanned.values()]


@matches
def a_first_state_that_float32_cannot_hold(v):
    x = np.float32(v[0])
    return while_loop(lambda s: s > 1.5, lambda s: (s % 1024) / 2 + 0 * x, 2**30 + 9.25)


@fails
def the_first_step_counts_towards_max_steps(v):
    x = np.float32(v[0])
    return while_loop(lambda s: s < 1, lambda s: s + abs(x), 0.1, max_steps=2)


@fails
def a_step_fails(v):
    return scan(lambda s, x: (s + math.sqrt(x + 1), s), 0.0, v)


@matches.each
def test_matches_the_loop(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS)


@fails.each
def test_the_same_items_fail(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS, fails=True)


def test_loops_on_every_engine(engine):
    def f(v):
        parts = struct_state_and_shared_inputs, nested_scans, newton, while_in_a_scan
        return [part(v) for part in (*parts, too_many_steps)]

    engine.assert_matches_loop(f, VECTORS, fails=True)


def test_the_program_does_not_grow_with_the_length(real_engine):
    f = real_engine.batched(
        lambda xs: scan(lambda s, x: (0.5 * s + x, None), 0.0, xs)[0]
    )
    short, long = (
        f.explain(real_engine.wrap(np.ones((2, n)))) for n in (1000, 100_000)
    )
    poll = 30  # The lines by which a long loop hears Ctrl-C.
    assert len(long.source.splitlines()) - poll <= len(short.source.splitlines()) < 1000


def prepares_its_sequence(x, B):
    inputs = np.exp(x - x[0]) @ B
    pairs = np.stack([np.diff(x[:, 0]), x[:0:-1].max(axis=1)], axis=1)
    xs = inputs[1:], np.where(pairs > 0, pairs, 0.0), np.isnan(x)[1:, None]
    return scan(lambda s, x: (s / 2 + x[0] * x[1] + x[2].sum(), None), B[0], xs)[0]


def test_a_long_sequence_is_computed_as_the_scan_goes(engine):
    rng = np.random.default_rng(0)
    series, B = rng.standard_normal((3, 150, 3)), rng.standard_normal((3, 2))
    engine.assert_matches_loop(prepares_its_sequence, Each(series), B)


# A CPU kernel copies a series to its cache if it fits, so that one must be longer.
@pytest.mark.parametrize(
    ("option", "items", "short"), [("fused", 2, 100_000), ("replay", 500, 200)]
)
def test_memory_does_not_grow_with_the_length(option, items, short):
    f = batched(prepares_its_sequence, engine=option)

    def peak(length):
        arguments = Batched.from_arrays(np.ones((items, length, 3))), np.ones((3, 2))
        f(*arguments)
        tracemalloc.start()
        try:
            f(*arguments)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4 * short) < peak(short) + 200_000


def test_a_shared_length(real_engine):
    def f(x, end):
        return scan(lambda s, _: (s * 2, s), x, length=int(end))

    real_engine.assert_matches_loop(f, Each(np.arange(3.0)), 4.0)


def appends_in_the_body(v):
    seen = []
    scan(lambda s, x: (s, seen.append(x)), 0.0, v)
    return len(seen)


def writes_outside_the_body(v):
    total = np.zeros(3)
    scan(lambda s, x: (s, total.__iadd__(x)), 0.0, v)
    return total


def iterates_in_the_body(v):
    values = iter(range(3))
    return scan(lambda s, x: (s + x * next(values), None), 0.0, v)


def catches_around_the_loop(v):
    try:
        return a_step_fails(v)[0]
    except ValueError:
        return 0.0


REFUSALS = {
    (lambda v: scan(lambda b, x: (Belief(b.mean[1:], x), x), Belief(v, 1.0), v)): (
        r"state.mean enters .* float64\[3\], but leaves it as float64\[2\]"
    ),
    (lambda v: scan(lambda s, x: ({"n": s["n"] + x}, x), {"n": np.int64(0)}, v)): (
        r"state\['n'\] enters .* int64\[\], but leaves it as float64\[\]"
    ),
    (
        lambda v: while_loop(lambda s: s[0] < 1, lambda s: (*s, 1), (v[0],))
    ): "tuple of 2",
    (
        lambda v: while_loop(lambda s: np.all(s < 1), lambda s: s + v, 0.0)
    ): r"float64\[3\]",
    appends_in_the_body: "changes an object from outside",
    writes_outside_the_body: "made outside this call or loop body",
    iterates_in_the_body: "range_iterator",
    catches_around_the_loop: "Move the try",
}


@pytest.mark.parametrize("f", REFUSALS, ids=lambda f: f.__name__)
def test_is_refused(real_engine, f):
    with pytest.raises(TraceError, match=REFUSALS[f]):
        real_engine.batched(f)(real_engine.pack(VECTORS))


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda v: scan(lambda s, x: (s, x), 0.0), ValueError, "xs or length"),
        (lambda v: scan(lambda s, x: (s, x), 0, v, length=2), ValueError, "2, xs: 3"),
        (lambda v: scan(lambda s, x: (s, x), 0, [1.0, 2.0]), ValueError, "no axis"),
        (lambda v: scan(lambda s, x: s, 0.0, v), TypeError, r"\(state, y\)"),
        (lambda v: while_loop(lambda s: s > 0, abs, v), ValueError, r"any\(\)"),
        (lambda v: while_loop(bool, abs, 0, max_steps=-1), ValueError, "negative"),
    ],
)
def test_a_mistake_gives_one_error_traced_or_not(real_engine, f, error, message):
    for call in (f, lambda v: real_engine.batched(f)(real_engine.pack([v]))):
        with pytest.raises(error, match=message) as caught:
            call(np.ones(3))
        assert not isinstance(caught.value, BatchError)


def test_scan_along_a_range(real_engine):
    def f(x):
        total, seen = scan(lambda s, i: (s + x * i, i), x, range(7, 0, -3))
        pairs = range(len(x)), x
        return total, seen, scan(lambda s, p: (s + p[0] * p[1], None), x[0], pairs)[0]

    items = Each(SERIES.astype(np.float32))
    total, seen, weighted = f(items[0])  # A Python int leaves float32 as it is.
    assert_same((total, seen), (13 * items[0], np.array([7, 4, 1])))
    assert_same(weighted, items[0] @ np.float32([1, 1, 2]))
    real_engine.assert_matches_loop(f, items)
    assert scan(lambda s, x: (s + x["i"], None), 0, {"i": range(4)})[0] == 6
    assert scan(lambda s, i: (s + i, i), 1, range(0))[1].shape == (0,)


def test_an_object_array_in_the_state_is_told_what_to_be():
    def f(x, convert):
        state = np.empty(2, object)
        state[0], state[1] = x, 2 * x
        return scan(lambda s, _: (2 * s, None), convert(state), length=2)[0]

    batch, f = Batched.from_list([1.0]), batched(f, engine="replay")
    with pytest.raises(TraceError, match=r"(?s)dtype object.*np\.array\(x\.tolist"):
        f(batch, lambda x: x)
    assert f(batch, lambda x: np.array(x.tolist()))[0].tolist() == [4, 8]
