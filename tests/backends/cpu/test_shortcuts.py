"""Items that avoid a very costly branch skip it, and the others are packed together."""

import numpy as np
import pytest

from batchify import Batched, batched, config
from tests.support import ENGINES, Each

W, FUSED = Batched.from_arrays, ENGINES[1]


def fallback(a, b, scale):
    return np.linalg.pinv(a) @ b * scale if a[0, 0] > 100 else a @ b


def guarded(a, b, scale):
    if a[0, 0] <= 100:
        assert b[0] < 1.5
        return b
    assert b[1] < 1.5
    return np.linalg.pinv(a) @ b * scale


def two_fallbacks(a, b, scale):
    if a[0, 0] > 100:
        b = np.linalg.pinv(a) @ b
    return np.linalg.pinv(a.T) @ b * scale if b[0] > 1 else -b


def settles(a, b, scale):
    """Its costly side has stragglers."""
    if a[0, 0] > 100:
        b, steps = np.linalg.pinv(a) @ b, 3000 if b[0] > 1.5 else 2
        while steps > 0:
            b, steps = b + scale / 4096, steps - 1
    return b


def operands(count, share, n=3):
    rng = np.random.default_rng(count)
    a, b = rng.normal(size=(count, n, n)) + 4 * np.eye(n), rng.normal(size=(count, n))
    a[rng.random(count) < share, 0, 0] = 101
    return a, b


def has_shortcut(f, *arguments):
    return "@shortcut(" in batched(f).explain(*arguments).source


@pytest.mark.parametrize("f", [fallback, guarded, two_fallbacks, settles])
def test_items_give_what_the_loop_gives(f):
    """With long runs of either kind, and a mixture."""
    parts = [operands(*x) for x in [(70, 1), (1100, 0.02), (90, 0.5), (37, 0.95)]]
    a, b = map(np.concatenate, zip(*parts, strict=True))
    assert has_shortcut(f, W(a), W(b), 2.0)
    FUSED.assert_matches_loop(f, Each(a), Each(b), 2.0, fails=f is guarded)


@pytest.mark.parametrize("n", [3, 8])
def test_bits_depend_on_no_neighbour_stride_or_thread(n):
    f, (a, b) = batched(fallback), operands(3001, 0.3, n)
    assert has_shortcut(fallback, W(a), W(b), 2.0)
    wanted = np.asarray(f(W(a), W(b), 2.0))
    config.threads = 3
    grouped = np.argsort(a[:, 0, 0])
    for chosen in grouped, slice(None, None, -3), slice(1), slice(5, 22):
        got = f(W(a[chosen]), W(b[chosen]), 2.0)
        np.testing.assert_array_equal(got, wanted[chosen])


def test_an_item_does_not_fail_with_the_values_of_the_other_side():
    def checked(a, b):
        x = abs(np.linalg.pinv(a) @ b) if a[0, 0] > 100 else b
        assert x[0] >= 0
        return x

    a, b = operands(50, 0.5)
    b = np.where(a[:, :1, 0] > 100, -1, 1) * abs(b)
    assert has_shortcut(checked, W(a), W(b))
    FUSED.assert_matches_loop(checked, Each(a), Each(b))


def test_a_loop_does_not_run_on_the_values_of_the_other_side():
    def grows(a, b):
        x = abs(np.linalg.pinv(a) @ b)[0] if a[0, 0] > 100 else b[0]
        while x < 10:
            x *= 2
        return x

    a, b = operands(50, 0.5)
    b = np.where(a[:, :1, 0] > 100, -1, 1) * abs(b)
    FUSED.assert_matches_loop(grows, Each(a), Each(b))


def test_an_item_adds_into_a_target_once():
    def tallies(a, b, total):
        total += b
        return fallback(a, b, 1.0)

    FUSED.assert_adds_as_loop(
        tallies, list(map(Each, operands(50, 0.5))), [np.zeros(3)]
    )
