"""Captured values are never stale, and an unchanged function is not traced again."""

import collections
import contextvars
import ctypes
import enum
import functools
import gc
import importlib
import logging
import math
import os
import sys
import threading
import types
import warnings
import weakref
from dataclasses import dataclass, field
from xml.etree import ElementTree

import attrs
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from batchify import Batched, batched
from tests.control.samples import VECTORS, Table
from tests.support import Each, assert_same
from tests.support.oracle import run_loop

scenarios = Table()  # Each returns a function, then the changes to make to it.


def module(text):
    made = types.ModuleType("made")
    exec(f"import numpy as np\n{text}", vars(made))
    return made


def setting(obj, name, value):
    return lambda: setattr(obj, name, value)


def storing(container, key, value):
    return lambda: container.__setitem__(key, value)


@scenarios
def global_variable():
    m = module("K = 1\ndef f(v): return v * K + np.array(K).itemsize")
    return m.f, *(setting(m, "K", k) for k in (2, True, 1.0, 0.0, np.ones(3)))


@scenarios
def signed_zero():
    m = module("K = 0.0\ndef f(v): return np.copysign(v, K)")
    return m.f, setting(m, "K", -0.0)


@scenarios
def helper_rebound_or_reloaded():
    m = module("def g(v, k=1, *, j=1): return v * k + j\ndef f(v): return g(v)")
    g = m.g
    return (
        m.f,
        setting(g, "__defaults__", (3,)),
        storing(g.__kwdefaults__, "j", 7),
        setting(g, "__code__", (lambda v, k=1, *, j=1: v - k * j).__code__),
        setting(m, "g", np.sin),
    )


@scenarios
def builtin_shadowed():
    m = module("def f(v): return v * len(v)")
    return m.f, setting(m, "len", lambda v: 10)


@scenarios
def attribute_of_a_module():
    other = module("K = 1.0\ndef g(v): return v + K")
    return (
        lambda v: other.g(v) * other.K,
        setting(other, "K", 2.0),
        setting(other, "g", np.cos),
    )


@scenarios
def closure_variable():
    k = 1.0

    def change():
        nonlocal k
        k = 5.0

    return (lambda v: (lambda: v * k)()), change


@scenarios
def array_edited_in_place():
    base = np.arange(6.0)
    view = base[::2]
    return (lambda v: v + view), storing(base, 2, -1.0), storing(view, 0, np.nan)


@scenarios
def array_as_a_default():
    weights = np.ones(3)
    return (lambda v, w=weights: v @ w), storing(weights, 1, 4.0)


@scenarios
def nested_containers():
    table = {"a": [1.0, (np.ones(3),)], "b": {1}, "c": collections.deque([1.0])}

    def f(v):
        extra = table.get("d", 0) + len(table["b"]) + sum(table["c"])
        return v * table["a"][0] + table["a"][-1][0] + extra

    return (
        f,
        storing(table["a"], 0, 2.0),
        storing(table["a"][1][0], 1, 9.0),
        lambda: table["a"].append((7.0,)),
        lambda: table["b"].add(2),
        lambda: table["c"].append(3.0),
        storing(table, "d", 100),
    )


@scenarios
def long_list():
    weights = [1.0] * 50
    return (lambda v: v * sum(weights)), storing(weights, 30, 2.0)


@scenarios
def captured_object():
    class Config:
        offset = 1

        def __init__(self):
            self.inner = types.SimpleNamespace(gain=np.ones(3))

        def apply(self, v):
            return v * self.inner.gain + self.offset + getattr(self, "late", 0)

    class Other(Config):
        offset = -4

    config = Config()
    return (
        lambda v: config.apply(v),
        storing(config.inner.gain, 0, 3.0),
        setting(config.inner, "gain", 2.0),
        setting(Config, "offset", 5),
        setting(config, "__class__", Other),
        setting(config, "offset", 6),
        setting(config, "late", 8),
        setting(Config, "apply", lambda self, v: -v),
        setting(Other, "apply", lambda self, v: 3 * v),
        setting(config, "apply", np.exp),
    )


@scenarios
def object_with_slots():
    @attrs.define
    class Config:
        gain: float

        @property
        def double(self):
            return 2 * self.gain

    config = Config(1.0)
    return (lambda v: v * config.double), setting(config, "gain", 3.0)


@scenarios
def object_with_getattr():
    class Settings(dict):
        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return self[name]

    settings = Settings(gain=1.0)
    return (lambda v: v * settings.gain), storing(settings, "gain", 3.0)


@scenarios
def callable_object_and_bound_method():
    class Scale:
        k = 1.0

        def __call__(self, v):
            return v * self.k

    scale = Scale()
    method = scale.__call__
    return (lambda v: scale(v) + method(v)), setting(scale, "k", 2.0)


@scenarios
def partial_with_an_array():
    weights = np.ones(3)
    return functools.partial(np.multiply, weights), storing(weights, 0, 2.0)


@scenarios
def function_attribute():
    def f(v):
        return v * f.gain

    f.gain = 1.0
    return f, setting(f, "gain", 2.0)


@scenarios
def captured_struct_in_the_result():
    @dataclass
    class Point:
        x: np.ndarray

    origin = Point(np.zeros(3))
    return (lambda v: [v, origin]), storing(origin.x, 0, 1.0), setting(origin, "x", 2.0)


@scenarios
def cached_function():
    source = [1.0]

    @functools.cache
    def table(n):
        return np.full(n, source[0])

    def refill():
        source[0] = 7.0
        table.cache_clear()

    return (lambda v: v * table(3)), lambda: table(3).fill(2.0), refill


@scenarios
def object_of_a_compiled_library():
    spline = CubicSpline([0, 1, 2], [0.0, 1.0, 4.0])
    return (lambda v: v * spline(0.5)), lambda: spline.c.fill(1.0)


@scenarios
def method_of_an_enum():
    m = module(
        "import enum\nK = [1.0]\n"
        "class Mode(enum.Enum):\n"
        "    A = 1\n"
        "    def apply(self, v): return v * K[0]\n"
        "def f(v): return Mode.A.apply(v)"
    )
    return m.f, storing(m.K, 0, 2.0), setting(m, "K", [3.0])


@scenarios
def context_variable_and_thread_local():
    variable, local = contextvars.ContextVar("k", default=1.0), threading.local()
    local.k = 1.0
    return (
        lambda v: v * variable.get() + local.k,
        lambda: variable.set(2.0),
        setting(local, "k", 3.0),
    )


@scenarios
def views_and_buffers():
    table, ordered = {"a": 1.0}, collections.OrderedDict(a=1.0)
    values, items = table.values(), ordered.items()
    memory, number = memoryview(bytearray(1)), ctypes.c_double(1)
    return (
        lambda v: v * sum(values) + dict(items)["a"] + memory[0] + number.value,
        storing(table, "a", 3.0),
        storing(ordered, "a", 3.0),
        storing(memory, 0, 5),
        setting(number, "value", 4),
    )


@scenarios
def lists_inside_an_array_or_an_enum():
    class Gains(enum.Enum):
        LOW = [1.0]  # noqa: RUF012

    array = np.empty(1, object)
    array[0] = [1.0]
    return (
        lambda v: v * array[0][0] + Gains.LOW.value[0],
        storing(array[0], 0, 4.0),
        storing(Gains.LOW.value, 0, 3.0),
    )


@scenarios
def attribute_of_an_enum_member():
    class Sensor(enum.Enum):
        GPS = 1

    Sensor.GPS.noise = 2.0
    return (lambda v: v * Sensor.GPS.noise), setting(Sensor.GPS, "noise", 3.0)


@scenarios
def names_that_a_module_does_not_have_yet():
    m = module("def f(v): return v * globals().get('A', 1) + ('B' in globals())")
    other = module("X = 1.0")

    def f(v):
        constants = [x for name, x in vars(other).items() if name.isupper()]
        return m.f(v) * getattr(m, "C", 1) * getattr(m.f, "k", 1) + sum(constants)

    targets = [(m, "A"), (m, "B"), (m, "C"), (m.f, "k"), (other, "Y"), (other, "X")]
    return f, *(setting(*target, 3.0) for target in targets)


@scenarios
def an_xml_element():
    link = ElementTree.fromstring('<link mass="2"/>')
    return (lambda v: v * float(link.get("mass"))), lambda: link.set("mass", "3")


@scenarios
def attribute_read_past_the_class():
    class Config:
        k = 1.0

    config = Config()
    config.k = 2.0
    return (lambda v: v * object.__getattribute__(config, "k")), setting(
        config, "k", 3.0
    )


@scenarios.each
def test_a_change_is_seen(f, caplog):
    function, *changes = f()
    wrapped, batch = batched(function, engine="replay"), Batched.from_list(VECTORS[:2])
    before = None
    for change in (lambda: None, *changes):
        change()
        expected = run_loop(function, [Each(VECTORS[:2])])
        assert repr(expected) != before, "this change has no effect"
        before = repr(expected)
        with warnings.catch_warnings(action="ignore"):  # Of tracing again and again.
            assert_same(wrapped(batch).to_list(), expected)
        with caplog.at_level(logging.INFO, "batchify"):
            caplog.clear()
            wrapped(batch)
        assert "traced" not in caplog.text


def test_a_change_is_seen_on_every_engine(engine):
    weights = np.ones(3)
    f, batch = engine.batched(lambda v: v * weights), engine.pack(VECTORS)
    f(batch)
    weights[1] = 5
    assert_same(f(batch).to_list(), [v * weights for v in VECTORS])


@pytest.mark.parametrize("read", [lambda name: os.environ[name], os.getenv])
def test_the_environment_is_guarded(real_engine, monkeypatch, read):
    f = real_engine.batched(lambda x: 2 * x * float(read("GAIN")))
    for gain in (2, 3):
        monkeypatch.setenv("GAIN", str(gain))
        assert f(real_engine.pack([1.0])).to_list() == [2.0 * gain]


def test_an_attribute_of_a_static_argument(real_engine):
    class Filter:
        def __init__(self):
            self.gain, self.unrelated = np.ones(3), 0

        @real_engine.batched
        def apply(self, v):
            calls.append(1)
            return v * self.gain

    calls, model, batch = [], Filter(), real_engine.pack(VECTORS)
    model.apply(batch)
    model.unrelated += 1
    model.apply(batch)
    assert calls == [1]
    model.gain[0] = 3
    assert_same(model.apply(batch).to_list(), [v * model.gain for v in VECTORS])


def test_an_attribute_of_a_static_field(real_engine):
    class Config:
        gain = 1.0

    @dataclass
    class Item:
        x: float
        config: Config = field(metadata={"static": True})

    config = Config()
    f = real_engine.batched(lambda item: Item(item.x * item.config.gain, item.config))
    batch = real_engine.pack([Item(2.0, config)])
    f(batch)
    config.gain = 4.0
    assert f(batch).to_list() == [Item(8.0, config)]


def test_static_one_true_and_one_point_zero(real_engine):
    def f(x, k):
        return x + k, isinstance(k, bool), isinstance(k, float)

    wrapped, batch = real_engine.batched(f), real_engine.pack([np.int8(1)])
    for k in (1, True, 1.0):
        assert_same(tuple(each[0] for each in wrapped(batch, k)), f(np.int8(1), k))


def test_tallies_count_traces(real_engine):
    count, log, counts = 0, [], {"n": 0}

    def f(x):
        nonlocal count
        count += 1
        counts["n"] += 1
        log.append("traced")
        return x + 1

    wrapped = real_engine.batched(f)
    for items in ([1.0], [2.0, 3.0], [np.float32(1)]):
        wrapped(real_engine.pack(items))
    assert (count, counts, log) == (2, {"n": 2}, ["traced"] * 2)


def test_a_cache_that_the_first_item_fills(real_engine):
    class Model:
        @functools.cached_property
        def scale(self):
            return np.arange(3.0)

    memo, model = {}, Model()

    def f(v):
        if len(v) not in memo:
            memo[len(v)] = np.eye(len(v))[::-1]
        scaled = v * model.scale
        return memo[len(v)] @ scaled if v[0] > 0 else scaled

    got = real_engine.batched(f)(real_engine.pack(VECTORS))
    assert type(memo[3]) is type(model.scale) is np.ndarray
    assert_same(got.to_list(), [f(v) for v in VECTORS])


@pytest.mark.parametrize(
    ("f", "traces"),
    [
        (lambda x, t: x * t if t > 1 else -x, 1),
        (lambda x, t: sum(x for _ in range(int(t))), 1),
        (lambda x, t: np.array([x * i for i in range(int(t))]), 3),
        (lambda x, t: np.full(2, x) if t > 1 else x, 3),
        (lambda x, t: _doublings(x, t), 1),
    ],
)
def test_a_shared_value_joins_the_key_only_if_tracing_needs_it(f, traces, caplog):
    wrapped, batch = batched(f, engine="replay"), Batched.from_list([np.float64(2)])
    with caplog.at_level(logging.INFO, "batchify"):
        for t in (1.0, 2.5, 3.5, 2.5):
            assert_same(wrapped(batch, t)[0], f(np.float64(2), t))
    assert caplog.text.count(" traced ") == traces


def _doublings(x, end):
    t = 0.0
    while t < end:
        x, t = 2 * x, t + 0.5
    return x


def test_nothing_that_another_thread_sees_is_changed(real_engine):
    class Base:
        subclasses = 0

        def __init_subclass__(cls):
            Base.subclasses += 1

    class Point(Base):
        def norm(self, v):
            return math.sqrt(np.array([v[0], v[1]]) @ v[:2])

    def look():
        owners = (np, math, sys.modules[__name__], Point, Base)
        zeros = np.zeros(2)
        return [dict(vars(each)) for each in owners], type(zeros), Point().norm(zeros)

    class Pause(enum.Enum):
        """Uncopied, so that the other thread runs the real code in mid-trace."""

        NOW = 0

        def wait(self):
            started.set()
            looked.wait(30)

    started, looked, seen = threading.Event(), threading.Event(), []

    def watch():
        started.wait(30)
        seen.append(
            (look(), Base.subclasses, Base.__subclasses__(), Point.__subclasses__())
        )
        looked.set()

    def f(v):
        norm = Point().norm(v)
        Pause.NOW.wait()
        return norm

    before, thread = look(), threading.Thread(target=watch)
    thread.start()
    real_engine.batched(f)(real_engine.pack(VECTORS))
    thread.join()
    assert seen == [(before, 1, [Point], [])]


def test_a_reloaded_module(real_engine, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = tmp_path / "reloaded_helpers.py"
    file.write_text("def g(x): return x + 1")

    def f(x):
        from reloaded_helpers import g

        return g(x)

    wrapped, batch = real_engine.batched(f), real_engine.pack([1.0])
    try:
        assert wrapped(batch).to_list() == [2.0]
        file.write_text("def g(x): return x + 100")
        importlib.reload(sys.modules["reloaded_helpers"])
        assert wrapped(batch).to_list() == [101.0]
    finally:
        del sys.modules["reloaded_helpers"]


def test_a_dropped_function_lets_go_of_what_it_captured():
    class Model:
        def apply(self, v):
            return (lambda: v if v[0] > 0 else -v)()

    model = Model()
    batched(model.apply, engine="replay")(Batched.from_list(VECTORS))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_static_objects_that_are_equal_but_differ(real_engine):
    def first_is(x, settings):
        v = np.full(2, settings.fill)
        v[0] = x
        return v

    f, half = real_engine.batched(first_is), real_engine.pack([0.5])
    for fill in (0, 0.0):
        settings = types.SimpleNamespace(fill=fill)
        assert_same(f(half, settings)[0], first_is(0.5, settings))
