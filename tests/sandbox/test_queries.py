"""What a function reads from a library is never stale, and asking is harmless."""

import argparse
import calendar
import collections
import configparser
import contextlib
import contextvars
import cProfile
import decimal
import enum
import functools
import gc
import io
import locale
import logging
import operator
import optparse
import os
import pstats
import queue
import string
import sys
import tempfile
import threading
import types
import warnings
from fractions import Fraction
from pathlib import Path
from unittest import mock

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import scipy.fft

from batchify import Batched, TraceError, batched
from tests.control.samples import Table
from tests.sandbox.test_guards import module

BATCH = Batched.from_list([1.0, 2.0])
settings = Table()  # Each gives a reader, then contexts in which it reads otherwise.
patch = mock.patch.object


@contextlib.contextmanager
def calling(setter, new, old):
    setter(new)
    try:
        yield
    finally:
        setter(old)


def make_logger(name):
    logger = logging.getLogger(f"queries.{name}")
    logger.setLevel(logging.WARNING)
    return logger, calling(logger.setLevel, logging.DEBUG, logging.WARNING)


def unit_logger(read):
    logger, change = make_logger("level")
    return (lambda: read(logger)), change


def values(read):
    options = optparse.Values({"gain": 1.0, "gains": [1.0]})
    changes = {"gain": 2.0, "gains": [2.0], "late": 3.0}
    return (lambda: read(options)), mock.patch.dict(vars(options), changes)


READ_A_LOGGER = {
    "level": lambda log: log.level,
    "effective": lambda log: log.getEffectiveLevel(),
    "enabled": lambda log: log.isEnabledFor(logging.DEBUG),
    "by_name": lambda log: logging.getLogger("queries.level").level,
    "child": lambda log: log.getChild("child").getEffectiveLevel(),
    "parent": lambda log: logging.getLogger("queries.level.child").parent.level,
}
READ_VALUES = {
    "attribute": lambda o: o.gain,
    "inside": lambda o: o.gains[0],
    "computed_name": lambda o: getattr(o, "GAIN".lower()),
    "absent": lambda o: getattr(o, "late", 0.0),
    "hasattr": lambda o: hasattr(o, "late"),
    "vars": lambda o: vars(o)["GAIN".lower()],
    "dict": lambda o: o.__dict__["GAIN".lower()],
    "attrgetter": lambda o: operator.attrgetter("gain")(o),
    "text": lambda o: len(str(o)),
}


@settings
def module_with_getattr():
    m = module(
        "TABLE = {'K': 1.0, 'A': 1.0}\n"
        "def __getattr__(name):\n"
        "    if name not in TABLE: raise AttributeError(name)\n"
        "    return np.full(2, TABLE[name]) if name == 'A' else TABLE[name]"
    )
    changes = [mock.patch.dict(m.TABLE, {name: 5.0}) for name in ("K", "A", "L")]
    shadowed = mock.patch.dict(vars(m), K=7.0)
    return (lambda: m.K + m.A[0] + getattr(m, "L", 0)), *changes, shadowed


@settings
def module_with_a_property():
    class Module(types.ModuleType):
        gain = property(lambda self: 2 * self.half)

    m = Module("made")
    m.half = 1.0
    return (lambda: m.gain), patch(m, "half", 2.0)


@settings
def mocks():
    config = mock.Mock(gain=1.0)
    config.solver.tolerance, config.offset.return_value = 1.0, 1.0
    return (
        lambda: config.gain + config.solver.tolerance + config.offset(),
        patch(config, "gain", 2.0),
        patch(config.solver, "tolerance", 2.0),
        calling(functools.partial(setattr, config.offset, "return_value"), 2.0, 1.0),
    )


@settings
def users_object_inside_a_library_object():
    m = module("K = 1.0\nclass Model:\n    def gain(self): return K * self.half")
    model = m.Model()
    model.half, options = 1.0, optparse.Values({"model": model})
    return (lambda: options.model.gain()), patch(model, "half", 2.0), patch(m, "K", 2.0)


@settings
def magic_mock():
    config = mock.MagicMock(gain=1.0)
    config.__getitem__.return_value = 1.0
    type(config).late = late = mock.PropertyMock(return_value=1.0)

    def answering(method):
        return calling(functools.partial(setattr, method, "return_value"), 2.0, 1.0)

    return (
        lambda: config.gain + config["k"] + config.late,
        patch(config, "gain", 2.0),
        *map(answering, (config.__getitem__, late)),
    )


@settings
def function_inside_a_library_object():
    m = module("K = 1.0\ndef gain(): return K")
    options = optparse.Values({"gain": m.gain})
    return (lambda: options.gain()), patch(m, "K", 2.0)


@settings
def module_that_makes_functions():
    m = module("K = 1.0\ndef __getattr__(name): return lambda k=K: k")
    return (lambda: m.gain()), patch(m, "K", 2.0)


@settings
def method_with_a_marker_as_its_default():
    template = string.Template("a")
    return (lambda: len(template.substitute())), patch(template, "template", "abc")


@settings
def captured_decimal_context():
    context = decimal.Context(prec=3)
    change = calling(functools.partial(setattr, context, "prec"), 5, 3)
    return (lambda: float(context.divide(1, 3))), change


@settings
def list_inside_a_library_object():
    options = optparse.Values({"gains": [1.0]})
    store = functools.partial(options.gains.__setitem__, 0)
    return (lambda: options.gains[0]), calling(store, 2.0, 1.0)


@settings
def pandas_option():
    name = "display.precision"
    return (lambda: pd.get_option(name)), pd.option_context(name, 3)


@settings
def pandas_option_as_an_attribute():
    change = pd.option_context("display.precision", 3)
    return (lambda: pd.options.display.precision), change


@settings
def pandas_option_in_an_enum():
    class Format(enum.Enum):
        SHORT = 1

        def digits(self):
            return pd.get_option("display.precision")

    return (lambda: Format.SHORT.digits()), pd.option_context("display.precision", 3)


@settings
def matplotlib_parameters():
    return (lambda: mpl.rcParams["lines.linewidth"]), mpl.rc_context(
        {"lines.linewidth": 7}
    )


@settings
def print_options():
    return (lambda: np.get_printoptions()["precision"]), np.printoptions(precision=3)


@settings
def error_state():
    return (lambda: len(np.geterr()["divide"])), np.errstate(divide="ignore")


@settings
def fft_workers():
    return (lambda: scipy.fft.get_workers()), scipy.fft.set_workers(2)


@settings
def decimal_precision():
    return (lambda: decimal.getcontext().prec), decimal.localcontext(prec=3)


@settings
def decimal_arithmetic():
    return (lambda: float(decimal.Decimal(1) / 3)), decimal.localcontext(prec=3)


@settings
def recursion_limit():
    limit = sys.getrecursionlimit()
    change = calling(sys.setrecursionlimit, limit + 1, limit)
    return (lambda: sys.getrecursionlimit()), change


@settings
def working_directory():
    return (lambda: len(os.getcwd())), contextlib.chdir(Path(np.__file__).parent)


@settings
def working_directory_as_a_path():
    return (lambda: len(str(Path.cwd()))), contextlib.chdir(Path(np.__file__).parent)


@settings
def environment_through_a_library():
    change = mock.patch.dict(os.environ, QUERIED="1")
    return (lambda: len(os.path.expandvars("$QUERIED"))), change


@settings
def temporary_directory():
    tempfile.gettempdir()
    return (lambda: len(tempfile.gettempdir())), patch(tempfile, "tempdir", "x" * 99)


@settings
def first_weekday():
    return (lambda: calendar.firstweekday()), calling(calendar.setfirstweekday, 3, 0)


@settings
def level_names():
    change = calling(functools.partial(logging.addLevelName, 7), "X", "Level 7")
    return (lambda: len(logging.getLevelName(7))), change


@settings
def locale_conventions():
    change = mock.patch.dict(locale._override_localeconv, decimal_point="abc")
    return (lambda: len(locale.localeconv()["decimal_point"])), change


@settings
def configuration_file():
    parser = configparser.ConfigParser()
    parser.read_string("[a]\nk = 1")
    section, store = parser["a"], functools.partial(parser.set, "a", "k")
    return (
        lambda: parser.getfloat("a", "k") + section.getfloat("k"),
        calling(store, "2", "1"),
    )


@settings
def argument_parser():
    parser, options = argparse.ArgumentParser(), argparse.Namespace(k=1.0)
    parser.set_defaults(k=1.0)
    return (
        lambda: parser.get_default("k") + options.k,
        calling(lambda k: parser.set_defaults(k=k), 2.0, 1.0),
        patch(options, "k", 2.0),
    )


@settings
def chained_maps():
    defaults = {"k": 1.0}
    chain = collections.ChainMap({}, defaults)
    return (lambda: chain["k"]), mock.patch.dict(defaults, k=2.0)


@settings
def context_variable_holding_an_object():
    variable = contextvars.ContextVar("options", default=optparse.Values({"k": 1.0}))  # noqa: B039
    return (lambda: variable.get().k), patch(variable.get(), "k", 2.0)


@settings
def property_of_a_standard_class():
    thread = threading.Thread(name="a")
    rename = functools.partial(setattr, thread, "name")
    return (lambda: len(thread.name)), calling(rename, "abc", "a")


@settings
def an_event():
    event = threading.Event()
    change = calling(lambda on: event.set() if on else event.clear(), True, False)
    return (lambda: event.is_set()), change


@settings
def attribute_of_a_standard_class():
    change = patch(logging.Formatter, "default_msec_format", "")
    return (lambda: len(logging.Formatter.default_msec_format)), change


def traces_of(caplog, call):
    with caplog.at_level(logging.INFO, "batchify"):
        caplog.clear()
        call()
    return caplog.text.count(" traced ")


def assert_follows(caplog, read, *changes):
    f = batched(lambda x: x * read(), engine="replay")
    usual = read()
    for change in changes:
        assert f(BATCH).to_list() == [usual, 2 * usual]
        assert traces_of(caplog, lambda: f(BATCH)) == 0
        with change, warnings.catch_warnings(action="ignore"):  # Of tracing again.
            assert read() != usual, "this change has no effect"
            assert f(BATCH).to_list() == [read(), 2 * read()]
            assert traces_of(caplog, lambda: f(BATCH)) == 0


@settings.each
def test_a_changed_setting_is_seen(f, caplog):
    assert_follows(caplog, *f())


@pytest.mark.parametrize("how", READ_A_LOGGER)
def test_the_level_of_a_logger(how, caplog):
    assert_follows(caplog, *unit_logger(READ_A_LOGGER[how]))


@pytest.mark.parametrize("how", READ_VALUES)
def test_an_object_of_the_standard_library(how, caplog):
    assert_follows(caplog, *values(READ_VALUES[how]))


def test_an_object_of_the_standard_library_as_a_shared_argument():
    options = mock.Mock(gain=1.0)
    f = batched(lambda x, options: x * options.gain, engine="replay")
    for options.gain in (1.0, 3.0):
        assert f(BATCH, options)[0] == options.gain


def test_a_function_that_logs_is_traced_once_and_logs_once(caplog):
    logger, _ = make_logger("logs")
    logger.addHandler(handler := logging.StreamHandler(stream := io.StringIO()))

    def f(x):
        logger.warning("a")
        logging.getLogger("queries.logs").warning("b")
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("never")
        return (lambda: logger.warning("c"))() or x

    wrapped = batched(f, engine="replay")
    wrapped(BATCH)
    for n in range(3):
        logger.warning("-")
        logging.getLogger(f"queries.other{n}").setLevel(logging.INFO)
        assert traces_of(caplog, lambda: wrapped(BATCH)) == 0
    logger.removeHandler(handler)
    assert stream.getvalue().split() == list("abc---")


def test_a_function_that_logs_about_the_process_is_traced_once(caplog):
    def f(x):
        thread, here = threading.current_thread().name, sys._getframe().f_code.co_name
        logging.debug("%s", (thread, gc.get_count(), sys.getallocatedblocks()))
        return x * len(here)

    wrapped = batched(f, engine="replay")
    assert wrapped(BATCH).to_list() == [1.0, 2.0]
    other = threading.Thread(target=wrapped, args=(BATCH,))
    assert traces_of(caplog, lambda: (other.start(), other.join())) == 0


def test_what_has_effects_is_not_repeated(tmp_path, caplog):
    spy, tickets, results = mock.Mock(), threading.Semaphore(5), optparse.Values()
    results.seen = []

    def f(x):
        spy("called")
        results.seen.append(1)
        mine = queue.PriorityQueue()
        mine.put(2)
        made = tempfile.mkdtemp(dir=str(tmp_path))
        return x * mine.get() * tickets.acquire() * bool(made) * float(Fraction(1, 2))

    wrapped = batched(f, engine="replay")
    assert wrapped(BATCH).to_list() == [1.0, 2.0]
    results.seen.clear()
    assert traces_of(caplog, lambda: wrapped(BATCH)) == 0
    assert spy.call_count == len(list(tmp_path.iterdir())) == 1
    assert sum(tickets.acquire(blocking=False) for _ in range(5)) == 4


def test_an_unrelated_setting_causes_no_trace(caplog, monkeypatch):
    options = optparse.Values({"gain": 1.0, "step": 0})

    def f(x):
        digits = pd.get_option("display.precision")
        return x * options.gain * digits * float(os.getenv("UNSET_GAIN", "1"))

    wrapped = batched(f, engine="replay")
    wrapped(BATCH)
    options.step += 1
    monkeypatch.setenv("UNRELATED", "1")
    with pd.option_context("display.width", 3):
        assert traces_of(caplog, lambda: wrapped(BATCH)) == 0


def test_a_generator_inside_a_library_object_is_refused():
    options = optparse.Values({"rng": np.random.default_rng(0)})
    with pytest.raises(TraceError, match="another result each time"):
        batched(lambda x: x + options.rng.normal())(BATCH)


def test_an_answer_that_is_new_each_time_is_refused():
    source = mock.MagicMock()
    source.__next__.side_effect = range(100)
    with pytest.raises(TraceError, match="another result each time"):
        batched(lambda x: x + next(source))(BATCH)


def test_saving_and_restoring_the_error_state():
    def f(x):
        before = np.geterr()
        np.seterr(all="ignore")
        y = 1 / x
        np.seterr(**before)
        return y

    with np.errstate(all="raise"):
        assert batched(f, engine="replay")(BATCH).to_list() == [1.0, 0.5]


def test_vars_with_no_argument():
    def f(x):
        return vars()["x"] * 2

    assert batched(f, engine="replay")(BATCH).to_list() == [2.0, 4.0]


def test_a_profiler_goes_on_after_tracing():
    logger, _ = make_logger("profiled")

    def afterwards():
        pass

    with cProfile.Profile() as profile:
        batched(lambda x: x * logger.getEffectiveLevel(), engine="replay")(BATCH)
        afterwards()
    assert "afterwards" in pstats.Stats(profile).get_stats_profile().func_profiles
    with pytest.raises(TraceError):
        batched(lambda x: logger.level * np.setxor1d(x, x), engine="replay")(BATCH)
    assert sys.getprofile() is None


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy import is new in 3.15")
@pytest.mark.parametrize(
    "text",
    [
        "lazy import math\ndef f(x): return math.sqrt(x)",
        "lazy from math import sqrt\ndef f(x): return sqrt(x)",
        "lazy import scipy.special\ndef f(x): return x**0.5 * scipy.special.gamma(1)",
        "lazy import math\nimport enum\n"
        "class Unit(enum.Enum):\n"
        "    ONE = 1\n"
        "    def size(self): return math.cos(0)\n"
        "def f(x): return x**0.5 * Unit.ONE.size()",
    ],
)
def test_a_lazy_import_first_used_in_the_function(text, caplog):
    f = batched(module(text).f, engine="replay")
    assert f(Batched.from_list([4.0, 9.0])).to_list() == [2.0, 3.0]
    assert traces_of(caplog, lambda: f(BATCH)) == 0


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy import is new in 3.15")
def test_a_lazy_import_of_another_module():
    other = module("lazy from math import sqrt")
    f = batched(lambda x: other.sqrt(4 * x * x), engine="replay")
    assert f(BATCH).to_list() == [2.0, 4.0]
