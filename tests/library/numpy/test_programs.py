"""Uses of NumPy that need more than a line, or more than per-item inputs."""

import enum
from collections import deque

import numpy as np

import batchify
from tests.support import ENGINES, Each

REPLAY = ENGINES[0]
RNG = np.random.default_rng(1)
VECTORS = Each(RNG.normal(size=(6, 5)))
MATRICES = Each(RNG.normal(size=(6, 3, 3)))
WEIGHTS = RNG.normal(size=(3, 3))


def test_elimination_with_pivots_chosen_for_each_item(engine):
    def invert(a):
        a = np.c_[a, np.eye(3)]
        for c in range(3):
            pivot = c + np.argmax(abs(a[c:, c]))
            a[[c, pivot]] = a[[pivot, c]]
            a[c] /= a[c, c]
            for row in {0, 1, 2} - {c}:
                a[row] -= a[row, c] * a[c]
        return a[:, 3:]

    engine.assert_matches_loop(invert, MATRICES)


def test_a_window_moves_with_the_step_of_a_scan(engine):
    def running(x):
        def step(total, i):
            marks = np.zeros(3)
            marks[i] = total
            return total + x[i : i + 2].sum(), marks

        return batchify.scan(step, 0.0, np.arange(3))

    engine.assert_matches_loop(running, VECTORS)


def test_shared_arguments_may_decide_shapes():
    def f(x, mask, n, positions):
        y = x.copy()
        y[mask] = np.arange(mask.sum())
        y[:n] += 1
        return [
            *(y, x[mask], x[np.nonzero(mask)], np.outer(x, x)[np.ix_(mask, positions)]),
            *(np.delete(x, positions), np.delete(x, mask), np.unique(positions) * x[0]),
            *(np.eye(n) * x[0], np.tile(x, n), np.diag(x, n), np.pad(x, n)),
        ]

    for mask, n, positions in (
        ([1, 0, 1, 1, 0], 2, [3, 1]),
        ([0, 0, 0, 1, 0], 1, [4, 4]),
    ):
        shared = np.array(mask, bool), np.int64(n), np.array(positions)
        REPLAY.assert_matches_loop(f, VECTORS, *shared)


def test_copies_of_captured_arrays_take_traced_values():
    def f(a):
        copied, doubled = WEIGHTS.copy(), WEIGHTS * 2
        copied[0, 1] = a[0, 0]
        doubled += a
        return copied, doubled, WEIGHTS[np.argmax(a[0])]

    REPLAY.assert_matches_loop(f, MATRICES)


def test_arrays_made_inside_serve_as_python_values():
    def f(x):
        counts = np.arange(5)
        counts[0] = 2
        total = sum(x[i] * [1, 2, 3, 4, 5][i] for i in counts) if counts.all() else 0
        return (
            total,
            np.zeros(counts[1:3]),
            x[counts[counts > 2]],
            f"{counts!r} {counts}",
        )

    REPLAY.assert_matches_loop(f, VECTORS)


def test_a_scalar_is_no_sequence():
    def probe(x):
        found = [hasattr(x, "__len__"), hasattr(x, "__iter__")]
        for use in (len, iter):
            try:
                use(x)
                found.append(True)
            except TypeError:
                found.append(False)
        return found

    REPLAY.assert_matches_loop(lambda x: [*map(probe, (x, x[0], x.item(0)))], VECTORS)


def test_python_division_by_zero_can_be_caught():
    def f(x):
        try:
            return 1.0 / int(x[0] > 0)
        except ZeroDivisionError:
            return -1.0

    REPLAY.assert_matches_loop(f, VECTORS)


class Axis(enum.IntEnum):
    X = 0
    Y = 1


class Wrapper:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class Deferred:
    __array_ufunc__ = None

    def __rmatmul__(self, other):
        return other.sum()


def test_other_objects_meet_traced_arrays_as_they_meet_real_ones():
    def f(x):
        single = x.astype(np.float32)
        return [
            *(x[Axis.Y], single * Axis.Y, np.mean(deque(x, maxlen=3))),
            *(np.sum(Wrapper(x)), x @ Deferred(), np.eye(2) @ Deferred()),
            *(single * np.ones(5, np.float16), x + np.arange(5, dtype=">f8")),
        ]

    REPLAY.assert_matches_loop(f, VECTORS)


def test_the_sorting_network_is_right_and_stable_at_any_length():
    def f(x):
        return [np.argsort(x[:n], stable=True) for n in (*range(1, 19), 31, 33, 70)]

    REPLAY.assert_matches_loop(f, Each(RNG.integers(20, size=(50, 70))))
