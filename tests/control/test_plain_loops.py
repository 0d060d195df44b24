"""Python's own loops give what they give in Python, and long ones stay loops."""

import collections
import contextlib
import itertools
import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter

from tests.control.samples import Table
from tests.support import ENGINES, Each, on_engine

STEPS = 300
SERIES = Each(np.random.default_rng(0).normal(size=(11, STEPS)))
WEIGHTS = [math.sin(i) for i in range(STEPS)]
MATRICES = [np.eye(2) * 0.5 + math.cos(i) / 4 for i in range(STEPS)]

# Each function takes one series. Those in `rolls` must have a long loop that stays one.
rolls, unrolls, fails = Table(), Table(), Table()


@dataclass(frozen=True)
class Point:
    x: float
    v: np.ndarray


class Tracker:
    def __init__(self):
        self.level, self.history, self.alarm = 0.0, [], None

    def update(self, y):
        self.level += 0.1 * (y - self.level)
        self.history.append(self.level)
        if abs(y) > 2.5:
            self.alarm = y


@rolls
def iterables(y):
    total = 0
    for i, (a, b) in enumerate(zip(y, reversed(y), strict=True), start=3):
        total += i * a * b
    for i in range(len(y) - 2, 10, -3):
        total += y[i + 1] - y[-i]
    for k, w in zip(itertools.count(5, 2), WEIGHTS):
        total += w * y[k % 7]
    return total, i, k


@rolls
def bounds_of_each_item(y):
    n, total = int(abs(y[0]) * 40), 0.0
    for i in range(n % 5, n, 1 + n % 3):
        for j in range(i, -1, -2):
            total += y[i] * y[j]
    return total


@rolls
def comprehensions(y):
    squares = [a * a for a in y]
    pairs = np.array([(i, a) for i, a in enumerate(y)])
    grid = np.array([[a * b for a in y[:40]] for b in y[:30]])
    return np.array(squares), pairs, grid, np.mean(squares), np.stack(list(grid)[:2])


@rolls
def folds(y):
    return (
        sum(a * w for a, w in zip(y, WEIGHTS, strict=True) if a > 0) + 0.0,
        sum(y, 1.0),
        max(abs(a) for a in y),
        min(y),
        any(a > 2.9 for a in y),
        all([a < 2.9 for a in y]),  # noqa: C419
    )


@rolls
def jumps(y):
    found = -1
    for i, a in enumerate(y):
        if a < 0:
            continue
        for j in range(20):
            if y[j] > a + 1:
                break
        else:
            if a > 2.8:
                return i, 1000
            found = i
        if a > 2.6:
            break
    else:
        found = -found
    return found, j


@rolls
def walrus_in_the_test(y):
    i = 0
    while i < 200 and (size := abs(y[i])) < 2:
        i += 1
    return i, size


@rolls
def counted_while_that_appends(y):
    t, xs = 0.0, [y[0]]
    while t < 10:
        xs.append(0.9 * xs[-1] + np.sin(t))
        t += 0.125
    return np.array(xs), t


@rolls
def last_elements_of_an_endless_list(y):
    xs = [y[0], y[0] + 1]
    while abs(xs[-1] - xs[-2]) > 1e-3:
        xs.append((xs[-1] + 2 * xs[-2]) / 3)
    return xs[-1], len(xs)


@rolls
def a_list_that_is_whole_unless_the_loop_returns(y):
    xs = [0.0]
    for a in y:
        if a > 2.9:
            return np.full(STEPS + 1, xs[-1])
        xs.append(xs[-1] / 2 + a)
    return np.array(xs)


@rolls
def a_list_that_is_filled_is_a_list(y):
    xs, total = [], 0.0
    for a in y:
        xs.append(a)
        total += a * (type(xs) is list) * isinstance(xs, list)
    return total


@rolls
def every_tenth(y):
    kept, x = [], np.zeros(2)
    for i, a in enumerate(y):
        x = 0.5 * x + a
        if i % 10 == 0:
            kept.append(x)
    return np.vstack(kept), len(kept)


@rolls
def appends_in_nested_loops(y):
    out = []
    for i in range(20):
        for j in range(25):
            out += [y[i] * y[j]]
        out.extend([1.0, y[i]])
    return np.array(out)


@rolls
def forwards_and_backwards_over_lists(y):
    xs, x = [], np.ones(2)
    for t, a in enumerate(y):
        x = MATRICES[t] @ x + a
        xs.append(x.copy())
    gains = [0.0] * len(y)
    for t in range(len(y) - 2, -1, -1):
        xs[t] += 0.5 * (xs[t + 1] - xs[t])
        gains[t] = xs[t][0] + gains[t + 1] / 2
    return np.array(xs), np.array(gains), xs[5], gains[-2]


@rolls
def a_list_changed_while_it_is_read(y):
    xs = list(y)
    for i, x in enumerate(xs):
        xs[i] = x + xs[i - 1] / 2
    return np.array(xs)


@rolls
def list_of_structs(y):
    p, path = Point(0.0, np.zeros(2)), []
    for a in y:
        p = replace(p, x=p.x + a, v=0.5 * p.v + p.x)
        path.append(p)
    return np.array([q.v * q.x for q in path]), path[17], p


@rolls
def object_with_a_history(y):
    tracker = Tracker()
    for a in y:
        tracker.update(a)
    return np.array(tracker.history), 0.0 if tracker.alarm is None else tracker.alarm


@rolls
def filterpy_filter(y):
    kf = KalmanFilter(dim_x=2, dim_z=1)
    kf.F, kf.H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    for z in y:
        kf.predict()
        kf.update(z)
    return kf.x, kf.P, kf.K


@rolls
def dict_and_nonlocal(y):
    stats, last = {"sum": 0.0, "peaks": 0, "name": "y"}, None

    def note(a):
        nonlocal last
        if last is not None and a > last + 2:
            stats["peaks"] += 1
        last = a

    for a in y:
        stats["sum"] += a
        note(a)
    return stats, last


@rolls
def best_so_far(y):
    best = where = None
    for i, a in enumerate(y):
        if a > 1 and (best is None or a < best):
            best, where = a, i
    return (best, where) if best is not None else (0.0, -1)


@rolls
def two_buffers_that_swap(y):
    u, v = y[:9].copy(), np.zeros(9)
    for _ in range(51):
        v[1:-1] = (u[:-2] + u[2:]) / 2
        u, v = v, u
    return u, v


@rolls
def two_arrays_that_swap_for_some_items(y):
    low, high = y[:2].copy(), y[2:4].copy()
    for a in y:
        low += a
        if low[0] > high[0]:
            low, high = high, low
    return low, high


@rolls
def views_and_rows(y):
    table = y[:200].reshape(50, 4).copy()
    column = table[:, 0]
    for i, row in enumerate(table):
        row *= 2
        column[(i + 1) % 50] += row[1]
    return table


@rolls
def sliding_window(y):
    window, total = collections.deque([0.0] * 3, maxlen=3), 0.0
    for a in y:
        window.append(a)
        total += window[0] * window[-1]
    return total


@rolls
def a_number_becomes_an_array(y):
    total, mode = 0, "rise"
    for a in y.reshape(-1, 3):
        total += a if mode == "rise" else -a
        if abs(total[0]) > 2:
            mode = "fall" if total[0] > 0 else "rise"
    return total


@rolls
def float32_settles(y):
    h, x = 0.1, 0.3
    for a in y.astype(np.float32)[:50]:
        x = x * h + a
    return x


@rolls
def try_inside_and_around(y):
    total, errors = 0.0, 0
    try:
        for i, a in enumerate(y):
            try:
                total += math.sqrt(a + 2)
                if a > 2.7:
                    raise KeyError(i)
            except ValueError:
                errors += 1
                continue
            finally:
                total += 0.5
    except KeyError as error:
        total = error.args[0] - total
    return total, errors, i


@rolls
def inside_context_managers(y):
    with np.errstate(all="ignore"), contextlib.suppress(ValueError):
        for i, a in enumerate(y):
            if math.log(a + 2.8) > 1.7:
                return i
    return -i


@rolls
def powers_of_the_counter(y):
    total = 0.0
    for k in range(40):
        total += (-1) ** k * y[k] * 2**-k / 2**k + 0.5**k
    return total


@rolls
def a_count_that_all_items_share(y):
    n, total = 0, 0.0
    for a in y:
        n, total = n + (n % 3 == 0) + 1, total + a
    return np.full(n // 100, total)


@rolls
def temporaries_of_any_kind(y):
    total = 0.0
    for a in y:
        scale = lambda x, a=a: x * a  # noqa: E731
        part = y[:2] if a > 0 else y[:3]
        total += sum(map(scale, part))
        del scale
    return total


@rolls
def windows_that_fit(y):
    return np.array([y[i : i + 5].mean() for i in range(len(y) - 4)])


@rolls
def a_python_zero_in_the_first_step(y):
    total, level, t, spread = 0.0, 0.0, 0, 0.0
    for i, a in enumerate(y):
        try:
            spread += 1 / level
        except ZeroDivisionError:
            spread -= 1
        pair = np.array([t, 1])
        pair[1] = 2.5
        total += (
            pair[1] + isinstance(t, int) + (y[t] if i == 0 and type(t) is int else 0)
        )
        level, t = level + abs(a) + 1, t + 0.5
    return total, spread


@rolls
def a_flag_of_two_kinds(y):
    done, i = False, 0
    while not done and i < 200:
        if y[i] > 0:
            done = y[i] > 2
        i += 1
    return done, i


@rolls
def a_list_of_zeros_is_filled_backwards(y):
    xs = [0] * len(y)
    for i in range(len(y) - 2, -1, -1):
        xs[i] = y[i] - xs[i + 1] / 2
    return np.array(xs)


@unrolls
def windows_cut_short(y):
    return np.array([y[i : i + 5].mean() for i in range(240, len(y))])


@unrolls
def one_array_many_times_in_a_list(y):
    xs = [np.zeros(2)] * 60
    for i in range(60):
        xs[i] += np.sin(y[:2] * i)
    return np.array(xs)


@unrolls
def arithmetic_on_a_flag_of_two_kinds(y):
    flag, total = True, 0
    for a in y[:60]:
        total += (flag + flag) * np.exp(a)
        flag = a > 0
    return total


@unrolls
def complex_powers_and_identity(y):
    last = 59
    return sum(y[k] * (-1) ** (k / 50) + (k is last) for k in range(60))


@unrolls
def slices_that_grow(y):
    return sum(y[: i + 1].max() for i in range(40))


@unrolls
def big_integers(y):
    factorial, a, b, total = 1, 0, 1, 0.0
    for k in range(1, 100):
        factorial, a, b = factorial * k, b, a + b
        total += y[0] ** 2 / factorial + y[1] * (a / b)
    return total


@unrolls
def keys_from_the_counter(y):
    named = {f"y{i}": y[i] for i in range(60)}
    total, i = 0.0, 0
    while i < 60:
        total += named[f"y{i}"] * np.exp(y[0]) * np.sin(y[1] * i)
        i += 1
    return total


@unrolls
def compiled_code_gets_the_counter(y):
    return sum(y[k] * math.comb(60, k) * float(Fraction(k, 2**60)) for k in range(60))


@unrolls
def an_array_that_grows(y):
    x = np.zeros(1)
    for a in y[:60]:
        x = np.append(x, x[-1] + np.sin(a))
    return x


@unrolls
def the_same_array_appended_again_and_again(y):
    x, xs = np.zeros(2), []
    for a in y[:80]:
        x += np.sin(a) * x + a
        xs.append(x)
    return np.array(xs)


@unrolls
def an_older_name_sees_the_write(y):
    x, total = np.ones(2), 0.0
    for a in y[:80]:
        old = x
        if total > 1e9:
            break
        x = x * 0.5 + a
        old += 1
        total += old[0]
    return total


@unrolls
def a_list_cut_short(y):
    kept = []
    for a in y[:30]:
        if abs(a) > 1.8:
            break
        kept.append(np.exp(np.sin(a)) * np.ones(2) @ np.cos(a * np.ones(2)))
    return sum(kept, 0.0) + len(kept[1:])


@unrolls
def elements_of_a_generator(y):
    def halves(x):
        for _ in range(30):
            yield (x := x / 2)

    for x in halves(y[0]):
        if abs(x) < 1e-3:
            break
    return x


@fails
def unset_after_no_step(y):
    for a in y:
        if a > 2.9:
            peak = a
    return peak


@fails
def an_error_that_passes_two_handlers(y):
    total = 0.0
    if y[0] > 0:
        step = y[1]
    try:
        while total < 3:
            try:
                total += 1 + abs(step)
            except ValueError:
                total = 0.0
    except KeyError:
        total = -1.0
    return total


@fails
def index_out_of_range(y):
    i = 0
    while y[i] < 2.9:
        i += 1
    return i


@fails
def division_by_the_counter(y):
    total = 0.0
    for k in range(100):
        if y[k] > 0:
            total += 1 / (k - 50)
    return total


@fails
def raise_and_assert(y):
    for i, a in enumerate(y):
        assert a > -3.2, f"{a:.2f} at {i}"
        if a > 3.2:
            raise AssertionError("step %d" % i)  # noqa: UP031
    return a


@fails
def a_failed_item_does_not_spin(y):
    x = y[0]
    while x < 5:
        x += 1 + 0 * math.sqrt(x) if x > -1 else 0 * math.log(x)
    return x


def on_every_engine(table):
    """Compiling takes most of the time, so by default only some are compiled."""
    every = {"replay": 1, "fused": 4, "cuda-host": 16}
    rows = [
        on_engine(engine, f.__name__, slow=i % every.get(engine.name, 1) > 0)
        for i, f in enumerate(table)
        for engine in ENGINES
    ]
    return pytest.mark.parametrize(("engine", "name"), rows, indirect=["engine"])


@on_every_engine(rolls)
def test_a_long_loop_stays_a_loop(engine, name):
    f = globals()[name]
    tol = 1e-6 if f is float32_settles else 1e-11
    engine.assert_matches_loop(f, SERIES, exact_types=False, tol=tol)
    if engine.name == "replay":
        plan = str(engine.batched(f).explain(engine.pack(SERIES)))
        assert "stays a loop" in plan
        assert plan.count("unrolled: ") == plan.count("unrolled: it is short")


@on_every_engine(unrolls)
def test_a_loop_that_cannot_stay_one_is_unrolled(engine, name):
    engine.assert_matches_loop(globals()[name], SERIES, exact_types=False, tol=1e-11)


@on_every_engine(fails)
def test_the_same_items_fail(engine, name):
    engine.assert_matches_loop(globals()[name], SERIES, exact_types=False, fails=True)


@pytest.mark.parametrize("start", [np.int8(120), np.int64(3), None])
def test_count_keeps_the_type_of_a_numpy_integer(real_engine, start):
    def f(x, own):
        for k in itertools.count(own if start is None else start):
            x = x * np.float32(0.5)
            if x < 1:
                return x * k, k

    sizes, starts = np.float32([1.5, 40, 9]), np.int16([4, 5, 6])
    real_engine.assert_matches_loop(f, Each(sizes), Each(starts))


def test_no_item_runs_off_the_end_of_an_endless_loop(engine):
    def halve(x):
        while True:
            x = x / 2
            if x < 0.6:
                raise KeyError
            if x < 1:
                return x

    def f(x):
        try:
            return halve(x)
        except KeyError:
            return -x

    sizes = Each(np.linspace(0.1, 900, 50))
    engine.assert_matches_loop(f, sizes)
    assert "fails" not in str(engine.batched(f).explain(engine.pack(sizes)))
