"""A list that a loop fills is right under each of its names, or the loop is refused."""

import functools
import itertools

import numpy as np
import pytest

from batchify import Batched, TraceError, batched
from tests.support import Each

SIZES = np.linspace(0.1, 900, 20)
READS = {
    "last": lambda xs: xs[-2],
    "slice": lambda xs: sum(xs[1:]),
    "comparison": lambda xs: xs == [],
    "pop": lambda xs: xs.pop() * len(xs),
}
with_each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


def halve_into(x, seen):
    while x > 1:
        x = x / 2
        seen.append(x)


def passed_in(x, read):
    seen = [x, x]
    halve_into(x, seen)
    return x + read(seen)


def passed_from_a_dict(x, read):
    logs = {"sizes": [x, x]}
    halve_into(x, logs["sizes"])
    return x + read(logs["sizes"])


def under_two_names(x, read):
    seen = other = [x, x]
    while x > 1:
        x = x / 2
        seen.append(x)
    return x + read(other)


@with_each_read
@pytest.mark.parametrize("f", [passed_in, passed_from_a_dict, under_two_names])
def test_one_of_unknown_length_is_refused(f, read):
    with pytest.raises(TraceError, match=r"also held(.|\n)*under one name"):
        batched(f)(Batched.from_arrays(SIZES), read)


@pytest.mark.parametrize(
    "read",
    [
        lambda log, run: (log[0], run())[0][1:],
        lambda log, run: (iter(log[0]), run())[0],
        lambda log, run: ((x for x in log[0]), run())[0],
    ],
    ids=["expression", "iterator", "generator"],
)
def test_one_that_no_variable_holds_is_refused_when_it_is_read(read):
    def f(x):
        log = [[x, x]]

        def run(x=x):
            while x > 1:
                x = x / 2
                log[0].append(x)

        return x + sum(itertools.islice(read(log, run), 1, None))

    with pytest.raises(TraceError, match="length of this list differs"):
        batched(f)(Batched.from_arrays(SIZES))


def test_the_advice_works(engine):
    def halvings(x):
        seen = [x, x]
        while x > 1:
            x = x / 2
            seen.append(x)
        return seen

    def f(x):
        seen = halvings(x)
        return seen[-2] * len(seen)

    engine.assert_matches_loop(f, Each(SIZES))


def test_an_object_may_hold_it_for_the_caller(engine):
    class Solver:
        def run(self, x):
            while x > 1:
                x = x / 2
                self.seen.append(x)

    def f(x):
        solver = Solver()
        solver.seen = [x, x]
        solver.run(x)
        return solver.seen[-2] * len(solver.seen)

    engine.assert_matches_loop(f, Each(SIZES))


@pytest.mark.parametrize(
    "hold",
    [
        lambda xs: lambda pair=(xs, 1): sum(pair[0][1:2]),
        lambda xs: lambda held=xs: sum(held[1:2]),
        lambda xs: functools.partial(lambda held: sum(held[1:2]), xs),
    ],
    ids=["tuple", "default", "partial"],
)
def test_a_counted_loop_reads_it_under_the_other_name(real_engine, hold):
    def f(x):
        seen = [x, x]
        second = hold(seen)
        for _ in range(300):
            seen.append(x / 2)
            x = x + second()
        return x

    real_engine.assert_matches_loop(f, Each(SIZES))


def test_a_handler_reads_it_under_the_other_name(real_engine):
    def f(x):
        seen = other = [x, x]
        try:
            for _ in range(40):
                x = x / 2
                seen.append(x)
                if x < 1:
                    raise KeyError
        except KeyError:
            return sum(other[1:])
        return x

    real_engine.assert_matches_loop(f, Each(SIZES))
