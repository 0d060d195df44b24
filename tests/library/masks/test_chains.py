"""Random chains of operations on selections, against the loop.

For a longer or another run, set FUZZ_PROGRAMS and FUZZ_SEED.
"""

import os
import random

import pytest

from batchify import TraceError
from tests.library.masks.rows import function_of, make_items
from tests.support import ENGINES
from tests.support.oracle import run_loop

FIRST = ["z[m]", "y[n]", "Z[m]", "X[:, c]", "S[np.ix_(m, n)]", "x.copy()", "X.copy()"]
# `a` is the last array and `b` an earlier one. Writes must show in views of them.
STEPS = """
a[1:] | a[::-1] | a[:k] | a[::2] | a[..., k:] | a[None] | a.T | a.copy()
a.ravel() | a.flatten() | np.ascontiguousarray(a) | np.rot90(a)
a[a > 0] | a[..., None] | a[k] | a[I[m] - 3] | a[m] | a[np.nonzero(a < 0.5)] | a[:, 0]
a + b | a * b.T | np.where(a > 0, b, 1.0) | a @ b | a.T @ a | np.outer(a, b) | -a
a.sum(0) | a.mean(-1) | a.max(0) | a.argmin(-1) * 1.0 | a.std(0, keepdims=True)
np.median(a, 0) | np.sort(a, 0) | np.cumsum(a, -1) | np.diff(a) | np.roll(a, 1, 0)
np.concatenate([a, b]) | np.stack([a, b], -1) | np.append(a, b) | np.diag(a)
np.ones(a.shape) | np.eye(len(a)) | np.tril(a) | a.reshape(-1, 1) | np.tile(a, 2)
a[a > 0] = 0.25 | a[...] = b | a[1:] *= 2 | a += b | a[::-1] = a | a[k] = 0.75
a[a < 0] = b[b > 0] | b[:k] -= 1 | a[I[n] - 3] = 0.5 | a[..., c] = 1.5
""".strip().replace("\n", " | ")
ITEMS = make_items(4)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_row(rng):
    """Each step keeps some items from failing. Its arrays are all in the result."""
    lines, count = [f"v{i} = {rng.choice(FIRST)}" for i in range(2)], 2
    for _ in range(12):
        step = rng.choice(STEPS.split(" | "))
        is_write = "= " in step
        names = f"a, b = v{count - 1}, v{rng.randrange(count)}"
        line = f"{names}; {step}" if is_write else f"{names}; v{count} = {step}"
        arrays = ", ".join(f"v{i}" for i in range(count + (not is_write)))
        check = f"1 / (v{count - is_write}.ndim in (1, 2))"
        outcomes = run_loop(
            function_of("; ".join([*lines, line, check, arrays])), [ITEMS]
        )
        if sum(not isinstance(x, Exception) for x in outcomes) >= 3 and count < 7:
            lines, count = [*lines, line], count + (not is_write)
    return "; ".join([*lines, ", ".join(f"v{i}" for i in range(count))])


def assert_chains_match(count, seed):
    for number in range(count):
        row = random_row(random.Random(f"{seed} {number}"))
        f = function_of(row)
        fails = any(isinstance(x, Exception) for x in run_loop(f, [ITEMS]))
        try:
            ENGINES[0].assert_matches_loop(f, ITEMS, fails=fails, tol=1e-9)
        except (Exception, pytest.fail.Exception) as error:
            if not (isinstance(error, TraceError) and "gave a view of" in str(error)):
                error.add_note(row)
                raise


def test_a_few_chains():
    assert_chains_match(4, 0)


@pytest.mark.slow
def test_many_chains():
    count, seed = os.getenv("FUZZ_PROGRAMS", "150"), os.getenv("FUZZ_SEED", "1")
    assert_chains_match(int(count), seed)
