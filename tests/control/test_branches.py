"""Branches on values give what the loop gives, whatever state lies around them."""

import contextlib
import functools
import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from batchify import BatchError, TraceError
from tests.control.samples import VECTORS, Table, without_source
from tests.support import ENGINES, Each

matches, fails = Table(), Table()


@dataclass
class Box:
    value: object
    count: int = 0

    def add_if_positive(self, x):
        if x > 0:
            self.value = self.value + x
            self.count += 1


def relu(x):
    return x if x > 0 else 0


def either(flag, a, b):
    return a if flag else b


def positive(x):
    if x <= 0:
        raise ValueError("not positive")
    return x


@matches
def elif_chain(v):
    if v[0] > 1:
        return v
    elif v[0] > 0 and v[1] > 0:
        return 2 * v
    elif not (v[1] < -1 or v[2] < 0):
        return np.zeros(3)
    return -v


@matches
def and_or_give_operands(v):
    return (v[0] > 0 and v[1]) + (v[2] * (v[2] > 0) or 7.0), bool(-1 < v[0] < 1)


@matches
def helper_called_many_times(v):
    return sum(relu(v[i % 3] + i / 20 - 1) for i in range(40)) + 0.0


@matches
def lambda_called_many_times(v):
    clip = lambda x, top=0.5, /, *, sign=1: sign * (top if x > top else x)  # noqa: E731
    return sum(clip(v[0] + i / 20, sign=-1) for i in range(-20, 20))


@matches
def helper_writes_to_an_array(v):
    def fold(a, i):
        if a[i] < 0:
            a[i] *= -1
            a[:1] += 1

    a = v.copy()
    view = a[1:]
    for i in (0, 1, 2, 0):
        fold(a, i)
    return a, view


@matches
def helper_appends_on_one_path(v):
    def keep(kept, x):
        if x > 0:
            kept.append(x)

    kept = []
    for x in v:
        keep(kept, x)
    return len(kept), sum(kept, 0.0)


@matches
def helper_appends_on_both_paths(v):
    def note(log, x):
        log.append(x if x > 0 else -2 * x)

    log = []
    for i in range(30):
        note(log, v[i % 3] - i / 30)
    return np.array(log)


@matches
def helper_sets_a_nonlocal(v):
    total, hits = 0.0, 0

    def add(x):
        nonlocal total, hits
        hits += 1
        if x > 0:
            total += x

    for i in range(30):
        add(v[i % 3] + i / 30)
    return total, hits


@matches
def method_sets_attributes(v):
    box = Box(0.0)
    for i in range(30):
        box.add_if_positive(v[i % 3] + i / 30)
    return box


@matches
def helper_changes_a_dict_and_a_set(v):
    def sort_in(groups, seen, i):
        key = "up" if v[i] > 0 else "down"
        groups[key] = groups.get(key, 0.0) + v[i]
        seen.add(key)

    groups, seen = {}, set()
    for i in range(3):
        sort_in(groups, seen, i)
    return groups.get("up", -1.0), len(seen)


@matches
def helper_advances_an_iterator(v):
    def skip(values):
        x = next(values)
        return next(values) if x > 0 else x

    values = iter([*v, *v])
    return skip(values) + 10 * skip(values) + 100 * next(values)


@matches
def generator_with_branches(v):
    def positives():
        for x in v:
            if x > 0:
                yield x

    return sum(positives(), 0.0), all(x > -1 for x in v), any([x > 1 for x in v])  # noqa: C419


@matches
def write_through_an_alias_of_some_items(v):
    a, b = v.copy(), -v
    either(v[0] > 0, a, b)[1] = 100.0
    return a, b


@matches
def write_to_the_source_of_an_alias(v):
    a, b = v.copy(), -v
    chosen = either(v[0] > 0, a, b)
    a[1] = 100.0
    return chosen


@matches
def two_results_alias_on_one_path(v):
    def pair(x):
        a = x + 1
        return (a, a[::-1]) if x[0] > 0 else (a, a.copy())

    a, b = pair(v)
    a[0] = 50.0
    return b


@matches
def alias_of_an_object(v):
    a, b = Box(v[0]), Box(v[1])
    either(v[2] > 0, a, b).value = 9.0
    return a.value, b.value


@matches
def alias_of_a_list(v):
    a = [v[0]]
    chosen = either(v[2] > 0, a, [v[1]])
    a[0] = 3.0
    return chosen[0]


@matches
def integer_array_on_one_path(v):
    a = (lambda: np.array([1, 2, 3]) if v[0] > 0 else v * 1)()
    a[0] = 0.5
    return a * 1.0


@matches
def shapes_differ_inside_only(v):
    def tail(x):
        return x[1:] if x[0] > 0 else x

    return tail(v).sum(), len(tail(v))


@matches
def none_and_strings_inside_only(v):
    def label(x):
        return None if x < -1 else "small" if x < 1 else "large"

    name = label(v[0])
    return 0.0 if name is None else {"small": v[1], "large": v[2]}[name]


@matches
def bools_of_two_kinds(v):
    def test(x):
        return True if x > 1 else x < 0

    return int(test(v[0]) + test(v[1]))


@matches
def predicate_called_many_times(v):
    def inside(x, i):
        return bool(x > -1) and x < i / 20

    def either_inside(i):
        return inside(v[0], i) or inside(v[1], i)

    return sum(map(lambda i: 1.0 if either_inside(i) else 0.0, range(20)))  # noqa: C417


@matches
def result_is_the_argument(v):
    w = -v
    return 1.0 if either(v[0] > 0, v, w) is v else 2.0


@matches
def result_is_one_of_the_arguments(v):
    w = -v
    chosen = either(v[0] > 0, v, w)
    if chosen is not v and chosen is not w:
        raise ValueError("neither")
    return chosen


@matches
def is_true(v):
    def test(x):
        if x > 0:  # noqa: SIM103
            return True
        return False

    return (test(v[0]) is True) + 2 * ((math.sin(v[1]) > 0) is False)


@matches
def integer_from_a_branch_indexes_a_list(v):
    def largest(x):
        return 0 if x[0] > x[1] else 1

    i = largest(v)
    return [v[2], -1.0][i], (10, 20, 30)[(np.argmax(v) + 1) % 3], {0: 5, 1: 6}[i]


@matches
def few_values_as_keys(v):
    return {0: 1.0, 1: 2.0, 2: 3.0}[np.argmax(v)] + {-1: 4, 0: 5, 1: 6}[
        np.argmin(v) - 1
    ]


@matches
def count_from_values(v):
    return sum(v[i] for i in range(np.sum(v > 0))) + 0.0


@matches
def sorting_by_value(v):
    values = list(v)
    values.sort(key=abs)
    return sorted(v), values[0], max(range(3), key=lambda i: v[i])


@matches
def break_out_of_a_loop(v):
    x = abs(v[0]) + 1
    for steps in range(30):  # noqa: B007
        x, before = (x + 2 / x) / 2, x
        if abs(x - before) < 1e-3:
            break
    else:
        steps = -1
    return x, steps


@matches
def break_out_of_a_long_loop(v):
    x = np.ones(3)
    for steps in range(60):
        change = 0.5 * (v - x)
        if change @ change < 1e-8 * (1 + v[0] ** 2):
            break
        x += change if steps % 2 else change / 2
    else:
        steps = -1
    return x, steps


@matches
def return_out_of_nested_loops(v):
    for i in range(9):
        for j in range(9):
            if v[0] < (9 * i + j) / 30 - 1.5:
                return v * j, i
    return -v, -1


@matches
def if_in_a_long_for(v):
    total, a = 0.0, np.zeros(3)
    for i in range(60):
        x = v[i % 3] + np.sin(i)
        if x > 0.5:
            excess = x - 0.5
            total += excess
        elif x < -0.5:
            a[i % 3] += 1
    return total, a


@matches
def continue_in_a_long_for(v):
    total = 0.0
    for i in range(40):
        if v[0] > i / 20 - 1:
            continue
        total += v[1] if v[2] > i / 40 else 1.0
    return total


@matches
def long_comprehension(v):
    return np.array(
        [x if x > 0 else x / 10 for x in np.outer(v, np.arange(9) - 4).flat]
    )


@matches
def rebinding_then_writing_in_a_long_for(v):
    x = v.copy()
    for i in range(20):
        if x[i % 3] > 0:
            x = -x
        x += 0.1
    return x


@matches
def if_in_a_counted_while(v):
    i, total = 0, 0.0
    while i < 40:
        if v[0] > i / 20 - 1:
            total += v[1]
        i += 1
    return total


@matches
def bounded_recursion(v):
    def halve(x, depth):
        return halve(x / 2, depth - 1) if depth and abs(x) > 0.2 else x

    return halve(v[0], 5)


@matches
def untaken_path_neither_fails_nor_warns(v):
    if v[0] > 100:
        warnings.warn("never", stacklevel=1)
        return np.float64(1) / 0 + math.sqrt(-abs(v[1]) - 1)
    return math.log(v[0]) if v[0] > 0 else v[1]


@matches
def except_linalg_error(v):
    a = np.diag(v) + 0.1
    try:
        root = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.eye(3), False
    else:
        return root, True


@matches
def except_around_a_helper(v):
    cleaned = []
    try:
        try:
            x = positive(v[0])
        except KeyError:
            x = 1000.0
        finally:
            cleaned.append(1)
    except ValueError:
        x = -1.0
    return x + len(cleaned)


@matches
def except_math_domain_error_many_times(v):
    total = 0.0
    for i in range(20):
        try:
            total += math.sqrt(v[i % 3] + i / 20)
        except ValueError:
            total -= 1
    return total


@matches
def except_zero_division(v):
    try:
        return 1 / math.floor(v[0])
    except ZeroDivisionError:
        return -5.0


@matches
def suppressed(v):
    x = 0.0
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        x = math.acos(v[0])
    return x


@matches
def struct_replaced_on_one_path(v):
    box = Box(v, 1)
    return replace(box, value=2 * v) if v[0] > 0 else box


@matches
def dict_keys_in_another_order(v):
    return {"a": v[0], "b": v[1]} if v[2] > 0 else {"b": v[0], "a": v[1]}


@matches
def match_statement(v):
    match v[0], int(v[1] > 0):
        case float(), 1:
            return v[2]
        case _:
            return -v[2]


@fails
def raises(v):
    return positive(v[0]) + positive(v[1] + 1)


@fails
def asserts(v):
    assert v[0] > -1, f"too small: {v[0]:.2f}"
    return v


@fails
def raises_with_percent_format(v):
    if v[0] > 1:
        raise OverflowError("%g and %d are too large" % (v[0], v[1]))  # noqa: UP031
    return v


@fails
def fails_only_on_its_path(v):
    return math.sqrt(v[1]) if v[0] > 0 else 0.0


@fails
def fails_though_unused(v):
    math.log(v[0])
    return v


@fails
def handler_for_another_error(v):
    try:
        return math.sqrt(v[0])
    except KeyError:
        return 0.0


@fails
def handler_raises_another(v):
    try:
        return positive(v[0])
    except ValueError as error:
        raise KeyError("other") from error


@fails
def plain_mistake_on_one_path(v):
    return v[5] if v[0] > 1 else v[0]


# They have more paths than can be followed one by one.
NEED_THE_SOURCE = (
    break_out_of_a_long_loop,
    if_in_a_long_for,
    continue_in_a_long_for,
    long_comprehension,
    rebinding_then_writing_in_a_long_for,
    if_in_a_counted_while,
    except_math_domain_error_many_times,
)


@matches.each
def test_matches_the_loop(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS, exact_types=False)


@matches.each
def test_matches_the_loop_with_no_source_text(f):
    if f in NEED_THE_SOURCE:
        with pytest.raises(TraceError, match="source text is missing"):
            _run_without_source(f)
    else:
        _run_without_source(f)


@fails.each
def test_the_same_items_fail_with_no_source_text(f):
    _run_without_source(f, fails=True)


@functools.cache
def _typed_at_a_prompt():
    """The globals of this file, run again where Python keeps no text of it."""
    return without_source(Path(__file__).read_text("utf-8"), "relu").__globals__


def _run_without_source(f, **options):
    typed = _typed_at_a_prompt()[f.__name__]
    ENGINES[0].assert_matches_loop(typed, VECTORS, exact_types=False, **options)


@fails.each
def test_the_same_items_fail(real_engine, f):
    real_engine.assert_matches_loop(f, VECTORS, exact_types=False, fails=True)


def test_branches_and_failures_on_every_engine(engine):
    def f(v):
        return elif_chain(v), except_linalg_error(v)[0], fails_only_on_its_path(v)

    engine.assert_matches_loop(f, VECTORS, exact_types=False, fails=True)


def test_what_comes_before_a_branch_runs_once(real_engine, capsys):
    def helper(x):
        print("run")
        return x if x > 0 else -x

    def f(v):
        return sum(helper(v[0] + i) for i in range(6))

    real_engine.batched(f)(real_engine.pack(VECTORS))
    assert capsys.readouterr().out.count("run") == 6


def test_nested_functions_merge_with_no_source_text(real_engine):
    f = without_source(
        "from math import sin\n"
        "def f(v):\n"
        "    def fold(x):\n"
        "        return sin(x) if x > 0 else -x\n"
        "    return sum(fold(v[0] + i / 9) for i in range(-15, 15))"
    )
    real_engine.assert_matches_loop(f, VECTORS, exact_types=False)


def test_a_failure_names_the_line_that_raised(real_engine):
    with pytest.raises(BatchError, match=r'(?s)not positive.*raise ValueError\("not'):
        real_engine.batched(raises)(real_engine.pack(VECTORS))


def test_a_failure_in_a_conditional_expression_names_its_function(real_engine):
    with pytest.raises(BatchError, match="in fails_only_on_its_path"):
        real_engine.batched(fails_only_on_its_path)(real_engine.pack(VECTORS))


def test_a_python_bool_argument_is_true(real_engine):
    def f(x, flag):
        return x if flag is True else -x

    real_engine.assert_matches_loop(f, Each([1.0, 2.0]), Each([True, False]))


def test_a_python_number_does_not_widen_float32(real_engine):
    items = Each(np.float32([-1, 2]))
    result = real_engine.batched(lambda x: relu(x) * 2)(real_engine.pack(items))
    assert result.arrays.dtype == np.float32
    assert result.to_list() == [0, 4]


def rarely_untraceable(v):
    return np.setxor1d(v, v)[0] if v[0] > 10 else v[1]


def rarely_grows(v):
    x = [v[0]]
    if x[0] > 10:
        while x[-1] > 1:
            x.append(x[-1] / 2)
    return sum(x)


@pytest.mark.parametrize("f", [rarely_untraceable, rarely_grows])
def test_a_refusal_on_one_path_waits_for_an_item_that_takes_it(real_engine, f):
    with pytest.warns(RuntimeWarning, match="(?s)cannot be traced.*differs from item"):
        real_engine.assert_matches_loop(f, VECTORS)
    batch = real_engine.pack([np.zeros(3), np.full(3, 11.0)])
    refusal = pytest.raises(TraceError, match="differs from item to item")
    with pytest.warns(RuntimeWarning), refusal as caught:
        real_engine.batched(f)(batch)
    assert caught.value.indices.tolist() == [1]
    with pytest.raises(TraceError, match="differs from item to item"):
        real_engine.batched(f, on_error="mask")(batch[:1])
