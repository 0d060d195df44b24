"""Outer state that libraries change harmlessly, and signals that they make errors."""

import contextlib
import math
import warnings

import numpy as np
import pytest

from batchify import TraceError
from tests.support import ENGINES, Each

REPLAY = ENGINES[0]
VECTORS = Each(np.array([[1.0, 2], [0, 1], [0, 0], [-1, 800], [np.nan, 1], [2, -3]]))
MODE, OPTIONS, HAS_WARNED = "loose", {"scale": 1.5}, False


def set_mode(mode):
    global MODE
    MODE = mode.lower()  # A new string each time.


class Mode:
    def __init__(self, mode):
        self.mode, self.previous = mode, MODE

    def __enter__(self):
        set_mode(self.mode)

    def __exit__(self, *exception):
        set_mode(self.previous)


@contextlib.contextmanager
def scale(value):
    before, OPTIONS["scale"] = OPTIONS["scale"] + 0.0, value
    try:
        yield
    finally:
        OPTIONS["scale"] = before


def gain():
    return len(MODE) * OPTIONS["scale"]


def with_a_class(v):
    with Mode("Strict"):
        if v[0] > 0:
            with Mode("x"):
                v = v * gain()
        if v[1] > 1:
            return v * gain()
    return v + gain()


def with_a_generator(v):
    for _ in range(30):
        with scale(0.5):
            if v[0] > 1:
                break
            v = v + gain()
    return v * gain()


def with_finally(v):
    before = MODE
    set_mode("x")
    try:
        if v[0] > 0:
            return v * gain()
        v = v + gain()
    finally:
        set_mode(before)
    return v * gain()


def warns_once(v):
    global HAS_WARNED
    if not HAS_WARNED:
        HAS_WARNED = True
    return v


class Node:
    count = 0

    def __init__(self, value):
        self.name, self.value = f"node {Node.count}", value
        Node.count += 1


def numbers_its_nodes(v):
    return Node(v).value if v[0] > 0 else Node(-v).value


@pytest.mark.parametrize(
    "f", [with_a_class, with_a_generator, with_finally, warns_once, numbers_its_nodes]
)
def test_a_harmless_change(f):
    REPLAY.assert_matches_loop(f, VECTORS)
    assert (MODE, OPTIONS) == ("loose", {"scale": 1.5})


def test_a_setting_that_the_first_item_normalises(monkeypatch):
    def f(v):
        with Mode("x"):
            return v * gain()

    monkeypatch.setitem(globals(), "MODE", "Loose")
    assert REPLAY.batched(f)(REPLAY.pack(VECTORS))[0].tolist() == [1.5, 3]
    assert MODE == "loose"


def test_a_serial_number_does_not_make_each_call_trace_again():
    f, batch = REPLAY.batched(numbers_its_nodes), REPLAY.pack(VECTORS)
    f(batch)
    count = Node(0).count
    f(batch)
    assert Node.count == count


def left_changed(v):
    found = gain()
    set_mode("x")
    return v * found


def left_changed_by_some(v):
    before = MODE
    set_mode("x")
    try:
        if v[0] > 0:
            return v
        before = "y"
    finally:
        set_mode(before)
    return v


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (left_changed, "changes MODE"),
        (left_changed_by_some, "outside itself"),
        (lambda v: v * int(Node(v).name[5:]), "changes Node.count"),
        (lambda v: (v, Node(v).name), "changes Node.count"),
    ],
)
def test_a_change_that_the_next_item_sees_is_refused(f, message):
    count = Node.count
    with pytest.raises(TraceError, match=message):
        REPLAY.batched(f)(REPLAY.pack(VECTORS))
    assert (MODE, Node.count) == ("loose", count)


OPERATIONS = [
    lambda v: v[1] / v[0],
    lambda v: np.log(v).sum(),
    lambda v: np.exp(v[1]) * np.sqrt(v[0]),
    lambda v: math.atan(v[1] / math.hypot(v[0], 0)),
    lambda v: v[v > 1].mean(),
    lambda v: np.divide(1, v, out=v.copy(), where=v > 0)[0] + np.exp(-v[1]),
    lambda v: (np.isnan(v) + 1) // (v > 0).astype(int) @ v,
]


def as_warnings(v):
    results = []
    for operation in OPERATIONS:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                results.append(operation(v))
        except RuntimeWarning:
            results.append(-7.0)
    return np.array(results), 1 / v


def as_errors(v):
    results = []
    for kind in ("divide", "over", "under", "invalid"):
        for operation in OPERATIONS:
            try:
                with np.errstate(all="ignore"), np.errstate(**{kind: "raise"}):
                    results.append(operation(v))
            except FloatingPointError:
                results.append(-7.0)
    return np.array(results)


def some_warnings(v):
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        warnings.filterwarnings("error", "overflow")
        with np.errstate(invalid="ignore"):
            return np.exp(v) / v


@np.errstate(divide="raise")
def in_a_loop(v):
    for i in range(40):
        if v[1] > 0:
            v = v + 1 / (v[0] + i)
    return v


def own_warning(v):
    with warnings.catch_warnings(action="error", category=UserWarning):
        if v[0] > 1:
            warnings.warn("large", stacklevel=1)
    return v


def test_warnings_as_errors_are_caught(engine):
    engine.assert_matches_loop(as_warnings, VECTORS)


def test_each_signal_is_told_from_the_others():
    REPLAY.assert_matches_loop(as_errors, VECTORS)


@pytest.mark.parametrize(
    "f",
    [some_warnings, own_warning, in_a_loop],
)
def test_a_signal_fails_its_item(f):
    REPLAY.assert_matches_loop(f, VECTORS, fails=True)


def test_a_warning_under_a_branch_is_silent():
    def f(v):
        if v[0] > 10:
            warnings.warn("large", stacklevel=1)
        return v

    REPLAY.assert_matches_loop(f, VECTORS)


def test_a_record_that_would_lack_a_warning_is_not_read():
    def f(v):
        with warnings.catch_warnings(record=True) as log:
            warnings.simplefilter("always")
            v = np.sqrt(v)
        return v * (1 + len(log))

    REPLAY.assert_matches_loop(f, Each(VECTORS[:3]))
    with pytest.raises(TraceError, match="cannot record"):
        REPLAY.batched(f)(REPLAY.pack(VECTORS))


def test_signals_set_outside_a_with_statement_are_refused():
    def f(v):
        np.seterr(divide="raise")
        return 1 / v

    with pytest.raises(TraceError, match=r"with np\.errstate"):
        REPLAY.batched(f)(REPLAY.pack(VECTORS))
