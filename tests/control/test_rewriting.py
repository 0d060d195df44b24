"""Rewritten code means what the original means, wherever its source text comes from."""

import asyncio
import collections
import functools
import importlib.util
import logging
import math
import warnings

import numpy as np
import pytest

from batchify import Batched, BatchError, TraceError, batched, config
from batchify._control import patience
from tests.cases.ragged import Series
from tests.control.samples import VECTORS, Table, without_source
from tests.support import Each, assert_same

matches = Table()
CACHE = {}


class Base:
    def __init__(self):
        self.__gain = 2.0

    def apply(self, x):
        __result = x
        while abs(__result) < 10:
            __result = self.__gain * __result + 3
        return __result


class Derived(Base):
    def apply(self, x):
        if x > 0:
            return sum(super(Derived, self).apply(x + i) for i in range(2))
        return super().apply(x + 10)


@matches
def private_names_and_super(v):
    return Derived().apply(v[0])


@matches
def a_class_and_a_generator_inside(v):
    scale = 2.0 if v[0] > 0 else 3.0

    class Local:
        factor = scale if v[1] > 0 else -scale
        table = [i for i in range(3) if i]  # noqa: RUF012

    def signs():
        for x in v:
            yield 1.0 if x > 0 and scale > 2 else -1.0

    return Local.factor * sum(signs()) + len(Local.table), len(Local.__qualname__)


@matches
def a_coroutine_inside(v):
    async def double(x):
        return 2 * x if x > 0 else x

    try:
        double(v[0]).send(None)
    except StopIteration as stop:
        return stop.value + (asyncio.iscoroutine(None) or 0)


@matches
def late_binding(v):
    readers = [lambda: i for i in range(40)]  # noqa: B023
    early = [lambda i=i: i for i in range(3)]
    return v * readers[0]() + early[1]()


@matches
def annotations_imports_and_del(v):
    total: float = 0.0
    if v[0] > 0:
        from math import sin as wave

        step: float = 1.0
    else:
        from math import cos as wave

        step = 2.0
    total += wave(v[1]) * step
    del step
    try:
        return total + step  # noqa: F821
    except UnboundLocalError:
        return -total


@matches
def identity_of_types_and_bools(v):
    flag = float(v[0]) > 0
    return (v.dtype.type is np.float64) + 2 * (flag is not True) + 4 * (flag is None)


@matches
def hundreds_of_branches(v):
    total, label = 0.0, "none"
    for i in range(3):
        for j in range(4):
            for k in (1, 2, 3, 4):
                if v[i] > (j - k) / 3 and not v[i - 1] > k / 2:
                    total, label = total + k, "up"
                elif -1 < v[i - 2] < j / 4 or j in (int(v[0] > 0), 3):
                    total, label = total / 2, "down"
    return total if label == "up" else -total


@matches
def strings_picked_by_index(v):
    letter = "abcdefgh"[int(abs(v[0]) * 100) % 64 >> 3]
    name = ["north", "south", "east"][int(v[1]) // 3]
    return (letter.upper() >= "D") + len(name) + "abc".count(letter)


@matches
def sorting_many(v):
    values = [x * i % 1 for x in v for i in (1, 2, 3)]
    return sorted(values)[2], sorted(values, key=lambda x: x > 0.5, reverse=True)[1]


@matches
def recursion_that_ends(v):
    def ordered(a, b):
        return ordered(b, a) if a < b else a - b / 2

    def folded(x):
        if x > 0.5:
            return 1 - folded(1 - x)
        return x**3

    return ordered(v[0], v[1]) + folded(v[2])


@matches
def deep_recursion_on_constants(v):
    def power(x, n):
        if n == 0:
            return 1.0
        return x * power(x, n - 1)

    return power(np.tanh(v[0]), 120)


@matches
def a_dead_name_was_the_way_to_a_live_object(v):
    first = [0.0, [0.0, [0.0, None]]]
    rows = np.zeros((3, 2))
    node, row = first, rows[0]
    for i in range(3):
        if v[i] > 0.5:
            break
        node[0], row[0] = v[i], i + 1
        node, row = node[1], rows[(i + 1) % 3]
    return first[0], first[1][0], first[1][1][0], rows


@matches
def the_frames_variables(v):
    a = v[0] if v[1] > 0 else v[2]
    return eval("a + 1") + locals()["a"] + a


@matches
def a_merged_count_as_a_shape(v):
    if v[0] > 0:
        n, name = 2, "two"
    else:
        n, name = 3, "three"
    return v[:n].sum() + len(f"{name} {n * 50}") + 2 ** (30 * n) / 2**80


@matches
def messages_that_do_more(v):
    k, values = np.argmax(v), [1.0, 2.0, 3.0]
    print(values.pop(k), {0: "a"}.get(k), {0: "x", 1: "y", 2: "z"}[k])
    print("%.2f %s" % (v[0], "-" * int(v[1])))  # noqa: UP031
    try:
        raise StopIteration(len(range(k)) % 5)
    except StopIteration as stop:
        return values[0] + stop.value


@matches
def only_prints(v):
    print("%.2f" % v[0])  # noqa: UP031
    return v


@matches
def state_behind_an_exception_and_a_factory(v):
    def number():
        error.count += 1
        return error.count

    def look_up(table):
        return table["a"] if v[1] > 0 else table["a"] + 10

    error = ValueError()
    error.count = 0
    if v[0] > 0:
        error.count += 5
    return look_up(collections.defaultdict(number)), error.count


@matches
def empty_ranges_are_equally_long(v):
    n = np.argmax(v) - 1
    return sum(1 + i for i, _ in zip(range(n), range(max(n, 0)), strict=True))


@matches.each
def test_matches_the_loop(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS, exact_types=False)


@pytest.mark.parametrize("frames", range(12))
def test_deep_recursion_works_wherever_the_stack_runs_out(frames):
    def call_below(frames):
        if frames:
            return call_below(frames - 1)
        return batched(deep_recursion_on_constants, engine="replay")(
            Batched.from_list(VECTORS[:1])
        )

    assert_same(call_below(frames)[0], deep_recursion_on_constants(VECTORS[0]))


def test_a_rewritten_function_that_is_kept_works_after_tracing():
    def f(v):
        def first_square_above(limit):
            for i in range(100):
                try:
                    if i and i * i > limit:
                        return [i, sum(j for j in range(i))]
                finally:
                    i += 1

        CACHE.setdefault("helper", first_square_above)
        return v

    batched(f, engine="replay")(Batched.from_list([1.0]))
    assert CACHE.pop("helper")(20) == [5, 10]


HALVING = """\
import numpy as np

def f(x):
    while np.abs(x) > 1:
        x = x / 2
    return x
"""
NUMBERS = Batched.from_list([0.5, 12.0])
SWALLOWS = """\
import math

def f(v):
    for x in v:
        try:
            return math.sqrt(x)
        finally:
            if x < 0:
                continue
    return -1.0
"""


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_jump_in_finally_swallows_the_error(real_engine, tmp_path):
    with warnings.catch_warnings(action="ignore"):  # Python 3.14 advises against it.
        module = imported(tmp_path / "swallows.py", SWALLOWS)
    real_engine.assert_matches_loop(module.f, VECTORS)


def test_an_edited_file_is_not_taken_for_the_source(tmp_path):
    module = imported(path := tmp_path / "halving.py", HALVING)
    path.write_text(HALVING.replace("x / 2", "x / 4 "))
    with pytest.raises(TraceError, match="missing or was edited"):
        batched(module.f, engine="replay")(NUMBERS)


def test_a_notebook_cell_with_its_own_imports(run_python):
    cell = HALVING + (
        "import batchify\n"
        "%time pass\n"
        "print(batchify.batched(f)(batchify.Batched.from_list([0.5, 12.0])).to_list())"
    )
    script = (
        "from IPython import InteractiveShell\n"
        f"InteractiveShell.instance().run_cell({cell!r}).raise_error()"
    )
    assert "[0.5, 0.75]" in run_python("-c", script, IPYTHONDIR=".")


def test_a_range_with_no_source_says_so():
    f = without_source("def f(n):\n for i in range(n): n += i\n return n")
    with pytest.raises(TraceError, match="source text is missing"):
        batched(f, engine="replay")(Batched.from_list([1, 2]))


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def counts_to(n, x):
    for _ in range(n):
        x = np.sin(x) + 1
    return x


def test_max_steps_fails_the_items_that_need_more(engine):
    f, batch = engine.batched(collatz), engine.pack([1, 6, 27, 7])
    assert f(batch).to_list() == [0, 8, 111, 16]
    config.max_steps = 16
    with pytest.raises(RuntimeError, match=r"(?s)max_steps=16.*while n != 1") as caught:
        f(batch)
    assert caught.value.indices.tolist() == [2]


@pytest.mark.parametrize("limit", [0, 2, 500])
def test_max_steps_holds_for_counted_loops_too(limit):
    config.max_steps = limit
    f = batched(counts_to, engine="replay")
    assert_same(f(limit, NUMBERS)[1], counts_to(limit, 12.0), exact_types=False)
    with pytest.raises(RuntimeError, match="max_steps"):
        f(limit + 1, NUMBERS)


@pytest.mark.parametrize("value", [-1, 2.5, "many", True])
def test_max_steps_must_be_a_count(value):
    with pytest.raises(ValueError, match="whole number"):
        config.max_steps = value


def test_a_python_int_that_passes_64_bits_fails_its_item(real_engine):
    def factorial(n):
        product = 1
        for i in range(2, n + 1):
            product *= i
        return product

    with pytest.raises(BatchError, match="64 bits") as caught:
        real_engine.batched(factorial)(real_engine.pack([20, 21]))
    assert caught.value.indices.tolist() == [1]
    assert caught.value.result[0] == math.factorial(20)


def test_a_list_along_a_ragged_axis_is_a_ragged_array(engine):
    def smooth(y, weights):
        level, levels = 0.0, []
        for a, w in zip(y, weights, strict=True):
            level += w * (a - level)
            levels.append(level)
        backwards = sum(i * a for i, a in enumerate(reversed(y)))
        return np.array(levels), np.sum([a * a for a in y[1:]]) + backwards

    series = Series(np.arange(n) / 7 for n in (5, 0, 1, 12))
    engine.assert_matches_loop(smooth, series, series, exact_types=False)


def test_ragged_lists_with_a_head_and_by_index(engine):
    def f(y):
        out = [y[0]]
        for t in range(1, len(y)):
            out.append(0.9 * out[-1] + 0.1 * y[t])
        steps = [b - a for a, b in zip(y, y[1:], strict=False)]  # noqa: RUF007
        return np.array(out), np.array(steps), max(out) + sum(steps)

    series = Series(np.arange(n) ** 2 / 7 for n in (5, 0, 1, 12))
    engine.assert_matches_loop(f, series, exact_types=False, fails=True)


@pytest.mark.parametrize("change", ["assign", "write"])
def test_a_ragged_list_that_is_changed_later_is_refused(change):
    def f(y):
        out, total = [], np.zeros(2)
        for a in y:
            out.append(total := total + a)
            if change == "assign":
                out[-1] = 2 * total
        total *= 0
        return np.array(out)

    batch = Batched.from_list([np.ones(3), np.ones(2)], ragged=True)
    with pytest.raises(TraceError, match="length of this list"):
        batched(f, engine="replay")(batch)


def grows(x):
    path = np.array([x])
    while path[-1] > 1:
        path = np.append(path, path[-1] / 2)
    return path[-1]


def grows_until_a_break(x):
    path = np.array([x])
    while True:
        path = np.append(path, path[-1] / 2)
        if path[-1] < 1:
            return path.sum()


def returns_its_history(x):
    history = [x]
    for _ in range(1000):
        history.append(history[-1] / 2)
        if history[-1] < 1:
            break
    return np.array(history)


def writes_to_what_may_be_its_argument(x):
    y = x
    while y[0] > 1:
        y = y / 2
    y[0] = 0
    return y


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (grows, r"path is .*\(3,\) in one step.*\n.*while path\[-1\].*\n.*out\[k\]"),
        (grows_until_a_break, r"path is .* in one step.*\n.*while True.*\n.*out\[k\]"),
        (
            returns_its_history,
            r"length of this list.*\n.*np.array\(history.*\n.*out\[k",
        ),
        (writes_to_what_may_be_its_argument, r"second name.*\n.*\n.*x0.copy\(\)"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_a_refusal_has_the_line_and_a_rewrite(f, message):
    items = [np.array([9.0])] if f is writes_to_what_may_be_its_argument else [9.0]
    with pytest.raises(TraceError, match=message):
        batched(f, engine="replay")(Batched.from_list(items))


def test_the_advice_for_a_history_works(engine):
    def history(x):
        out, k = np.zeros(40), 0
        while x >= 1:
            out[k] = x = x / 2
            k += 1
        return out, k

    engine.assert_matches_loop(history, Each([0.5, 9.0, 1e6]), exact_types=False)


def running_maxima(y):
    for _ in range(2):
        total = sum(np.exp(y[: i + 1]).max() for i in range(200))
    while total > 1:
        total /= 2
    return total


def test_explain_says_what_became_of_each_loop():
    text = str(batched(running_maxima).explain(Batched.from_list([np.ones(200)])))
    loops = text.partition("Loops\n")[2].splitlines()[:3]
    assert "range(2)" in loops[0] and "unrolled: it is short" in loops[0]
    assert "range(200)" in loops[1] and "unrolled: the length of this slice" in loops[1]
    assert "while total" in loops[2] and loops[2].endswith("stays a loop")


def test_a_slow_trace_says_which_loop_it_unrolls_and_why(monkeypatch, caplog):
    monkeypatch.setattr(patience, "SECONDS", 0)
    with caplog.at_level(logging.WARNING, "batchify"):
        batched(running_maxima).explain(Batched.from_list([np.ones(200)]))
    assert "because the length of this slice differs" in caplog.text
    assert "for i in range(200)" in caplog.text


def test_the_graph_does_not_grow_with_the_steps():
    def filtered(steps, x):
        xs = []
        for i in range(steps):
            xs.append(x := np.sin(x + i))
        return np.array(xs), np.stack(xs), sum(xs)

    def size(steps):
        f = batched(functools.partial(filtered, steps), engine="replay")
        return len(f.explain(NUMBERS).source.splitlines())

    assert size(500) == size(5000)
