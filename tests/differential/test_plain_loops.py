"""Random programs with Python's own loops, jumps, aliases and exceptions.

No number is rounded, so the results and the items that fail must be exactly the loop's.
None of the programs may be refused. For a longer or another run, set FUZZ_PROGRAMS and
FUZZ_SEED, which is the first seed.
"""

import itertools
import linecache
import os

import numpy as np
import pytest

from tests.cases.ragged import Series
from tests.differential.loop_forms import LONG, MOST
from tests.differential.loop_writer import LoopWriter
from tests.support import ENGINES, Each, on_engine
from tests.support.oracle import run_loop

ITEMS = 19
PROGRAMS = {
    "replay": 24,
    "fused": 6,
    "cuda-host": 2,
    "gpu-replay": 10,
    "gpu-fused": 10,
}
PROGRAMS_WITHOUT_SOURCE = {"replay": 12, "fused": 2, "cuda-host": 1, "gpu-fused": 2}
PROGRAMS_THAT_ADD = {"replay": 9, "fused": 2, "cuda-host": 1, "gpu-fused": 8}
MOST_TESTS_WITHOUT_SOURCE = 6  # Such a function runs once for each of its paths.
ERRORS = AssertionError, LookupError, ValueError, UnboundLocalError


def arguments(seed):
    rng = np.random.default_rng(seed)

    def quarters(*shape):
        return rng.integers(-8, 17, shape) / 4

    counts, lengths = (rng.permutation(ITEMS) % (MOST + 1) for _ in range(2))
    stacks = quarters(ITEMS, 3), quarters(ITEMS, 3, 3), quarters(ITEMS, LONG)
    series = Series(map(quarters, lengths))
    return *map(Each, stacks), series, Each(counts.tolist()), rng.integers(MOST + 1)


def load(source, name, with_source):
    if with_source:
        linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"__name__": "program"}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]


def targets():
    return np.zeros(8), np.zeros((4, 3))


def program(seed, *, with_source=True, adds=False):
    """The source, the function, its arguments and whether any item fails.

    It is the first attempt for this seed that a third of the items or more survive.
    """
    args = arguments(seed)
    for attempt in itertools.count():
        writer = LoopWriter(f"{seed} {attempt}", with_source, adds)
        source = writer.program()
        if with_source or writer.tests <= MOST_TESTS_WITHOUT_SOURCE:
            f = load(
                source, f"<loops {seed} {attempt} {with_source} {adds}>", with_source
            )
            outcomes = run_loop(f, args + targets() * adds)
            errors = [x for x in outcomes if isinstance(x, Exception)]
            assert all(isinstance(error, ERRORS) for error in errors), (errors, source)
            if len(errors) <= 2 / 3 * ITEMS:
                return source, f, args, bool(errors)


def seeds(counts):
    """Each engine gets programs of its own, unless their number is set from outside."""
    first, rows = int(os.getenv("FUZZ_SEED", "0")), []
    asked = os.getenv("FUZZ_PROGRAMS")
    for engine in ENGINES:
        count = int(asked or counts.get(engine.name, 0))
        rows += [on_engine(engine, seed) for seed in range(first, first + count)]
        first += 0 if asked else count
    return pytest.mark.parametrize(("engine", "seed"), rows, indirect=["engine"])


def compare(engine, seed, with_source, adds=False):
    source, f, args, fails = program(seed, with_source=with_source, adds=adds)
    try:
        engine.assert_adds_as_loop(
            f, args, targets() * adds, fails=fails, tol=0, exact_types=False
        )
    except BaseException as error:  # Also a failure of pytest's own, or Ctrl-C.
        error.add_note(f"The program with seed {seed}:\n\n{source}")
        raise


@seeds(PROGRAMS)
def test_plain_loops(engine, seed):
    compare(engine, seed, with_source=True)


@seeds(PROGRAMS_WITHOUT_SOURCE)
def test_short_loops_and_branches_need_no_source(engine, seed):
    compare(engine, seed, with_source=False)


@seeds(PROGRAMS_THAT_ADD)
def test_adding_into_shared_arrays(engine, seed):
    compare(engine, seed, with_source=seed % 4 > 0, adds=True)


def test_items_fail_in_some_programs_and_not_in_most():
    assert 5 <= sum(program(seed)[-1] for seed in range(40)) <= 20


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1056, 1791])
def test_programs_that_were_once_refused(engine, seed):
    compare(engine, seed, with_source=True)
