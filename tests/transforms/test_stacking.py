"""A loop that fills an array at its counter costs no more than one that stacks rows."""

import numpy as np
import pytest

from batchify import scan, while_loop
from tests.support import Each
from tests.transforms.graphs import operations
from tests.transforms.test_branching import program_of

N = 130  # Shorter plain loops may be unrolled.
rng = np.random.default_rng(0)
SERIES = Each(rng.normal(size=(5, N, 3)))


def for_each(counters, array, body):
    return scan(lambda x, k: (body(x, k) or x, None), array, np.asarray(counters))[0]


def rows(zs):
    def body(x, k):
        x[k] = 2 * zs[k]

    return for_each(range(N), np.zeros((N, 3)), body)


def after_a_first_row(zs):
    def body(x, k):
        x[k + 1] = x[k] / 2 + zs[k]

    return for_each(range(N), np.ones((N + 1, 3)), body)


def two_earlier_rows(zs):
    def body(x, k):
        x[k] += x[k - 1] / 2 - x[k - 3] + x[k + 1]

    return for_each(range(3, N - 1), zs.copy(), body)


def from_the_end(zs):
    def body(x, k):
        x[k] = x[k + 1] / 2 + zs[k]

    return for_each(range(N - 2, -1, -1), zs.copy(), body)


def columns(zs):
    def body(x, k):
        x[:, k] = x[:, k - 1] * zs[k]

    return for_each(range(1, N), np.ones((3, N)), body)


def under_a_branch(zs):
    def body(x, k):
        x[k] = np.where(zs[k, 0] > 0, x[k - 1], x[k])

    return for_each(range(1, N), zs.copy(), body)


def with_a_carried_counter(zs):
    def step(state, z):
        up, down, k = state
        up[k], down[N - k] = z, up[k - 1] - z
        return (up, down, k + 1), z.sum()

    return scan(step, (np.zeros((N + 1, 3)), np.zeros((N, 3)), np.int64(1)), zs)


def appended(zs):
    xs = [zs[0]]
    for z in zs:
        xs.append(xs[-1] / 2 + z)
    return np.array(xs)


def assigned_backwards(zs):
    x = zs.copy()
    for k in reversed(range(N - 1)):
        if zs[k, 0] > 0:
            x[k] += x[k + 1] / 2
    return x


STACKED = [
    *(appended, assigned_backwards),
    *(rows, after_a_first_row, two_earlier_rows, from_the_end, columns),
    *(under_a_branch, with_a_carried_counter),
]


def elements(zs):
    def body(x, k):
        x[k, 0] = zs[k, 1] + x[k - 1, 2]
        x[k, 1:] = x[k, 0] * zs[k, :2]

    return for_each(range(1, N), np.ones((N, 3)), body)


def reads_all(zs):
    def body(x, k):
        x[k] = x.sum(0) / N

    return for_each(range(N), zs.copy(), body)


def wraps_around(zs):
    def body(x, k):
        x[k] = x[k - 1] + 1

    return for_each(range(N), zs.copy(), body)


def stops_early(zs):
    def body(state):
        x, k = state
        x[k] = zs[k]
        return x, k + 1

    first = np.zeros((N, 3)), np.int64(0)
    return while_loop(lambda s: (s[1] < N - 1) & (zs[s[1], 0] < 1), body, first)


def test_filled_arrays_match_the_loop(engine):
    def all_of_them(zs):
        return [
            f(zs) for f in (*STACKED, elements, reads_all, wraps_around, stops_early)
        ]

    engine.assert_matches_loop(all_of_them, SERIES)


def test_a_filled_array_that_is_read_later_and_blanked(engine):
    def f(zs):
        x = after_a_first_row(zs)
        last = x[-1].copy()
        if zs[0, 0] > 0:
            raise ValueError
        return np.where(zs[0, 1] > 0, x, -1.0), last, from_the_end(zs)

    engine.assert_matches_loop(f, SERIES, fails=True)


@pytest.mark.parametrize("f", STACKED)
def test_the_array_is_not_carried_and_no_index_is_checked(f):
    program = program_of(f, SERIES)
    assert program.body.holds("loop") and not program.body.holds("update")
    assert not program.failures


def test_a_counter_is_shared_though_items_stop_at_different_steps():
    body = program_of(stops_early, SERIES).body
    (update,) = (node for node in body.walk() if node.op == "update")
    assert not update.inputs[-1].batched


JOINS = {
    "rows": (lambda x: np.array([x[i] for i in range(N)]), {}),
    "reversed": (lambda x: np.stack([x[i] for i in range(9, 0, -2)]), {"slice"}),
    "slices": (lambda x: np.concatenate([x[2:5], x[5:6], x[6:9]]), {"slice"}),
    "as columns": (lambda x: np.stack(list(x), axis=1), {"transpose", "reshape"}),
    "end to end": (lambda x: np.concatenate(list(x)), {"reshape"}),
    "columns": (lambda x: np.array([x[:, 0], x[:, 1], x[:, 2]]), {"transpose"}),
}


@pytest.mark.parametrize("name", JOINS)
def test_neighbouring_parts_of_an_array_are_not_joined(name):
    f, views = JOINS[name]
    assert set(operations(program_of(f, SERIES).body)) == set(views)


def test_random_joins_of_parts_match_the_loop(engine):
    rng = np.random.default_rng(1)

    def random_join():
        axis, stride = rng.integers(3), rng.choice([1, 1, 2, -1])
        places = (7 + np.cumsum(rng.choice([stride] * 4 + [0, 1], 4)) + 9).tolist()
        width = rng.choice([0, 1, 2])
        keys = [
            slice(i * width // 2, i * width // 2 + width) if width else i
            for i in places
        ]
        join, to = [np.stack, np.concatenate][rng.integers(2)], rng.integers(2)
        return lambda x: join([x[(slice(2),) * axis + (key,)] for key in keys], to)

    joins = [random_join() for _ in range(8 if engine.is_fused else 200)]
    cubes = Each(rng.normal(size=(2, 28, 28, 28)))
    engine.assert_matches_loop(lambda x: [join(x) for join in joins], cubes, tol=0)
