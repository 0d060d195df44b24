"""Random programs with Python's own loops, jumps, aliases and exceptions.

No number is rounded, so the results and the items that fail must be exactly the loop's.
"""

import itertools

import numpy as np

from tests.cases.ragged import Series
from tests.differential.loop_forms import LONG, MOST, TARGETS
from tests.differential.loop_writer import LoopWriter
from tests.differential.sources import Source, load
from tests.support import Each
from tests.support.oracle import run_loop

ITEMS = 19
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


def _targets(source):
    """Zeros for the arguments that the function adds into, if it has any."""
    adds = ", ".join(TARGETS) in source.text
    return tuple(np.zeros(*kind) for kind in TARGETS.values() if adds)


def errors_of(source):
    """What the items that fail raise in the plain loop."""
    f = load(source.text, visible=False)["f"]
    outcomes = run_loop(f, arguments(source.seed) + _targets(source))
    errors = [x for x in outcomes if isinstance(x, Exception)]
    assert all(isinstance(error, ERRORS) for error in errors), (errors, source.text)
    return errors


def random_source(seed, *, visible=True, adds=False, longest=16):
    """The first attempt for this seed that a third of the items or more survive."""
    for attempt in itertools.count():
        writer = LoopWriter(f"{seed} {attempt}", visible, adds, longest)
        source = Source(writer.program(), seed, visible)
        is_short = visible or writer.tests <= MOST_TESTS_WITHOUT_SOURCE
        if is_short and len(errors_of(source)) <= 2 / 3 * ITEMS:
            return source


def prepare(source):
    f, errors = load(source.text, source.visible)["f"], errors_of(source)

    def check(engine):
        if len(errors) == ITEMS:  # The error may then come while tracing.
            return 0, 0
        args, targets = arguments(source.seed), _targets(source)
        engine.assert_adds_as_loop(
            f, args, targets, fails=bool(errors), tol=0, exact_types=False
        )
        return ITEMS, ITEMS

    return check
