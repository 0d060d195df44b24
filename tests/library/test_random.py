"""A generator argument gives each item its own stream."""

import math

import numpy as np
import pytest
from scipy import stats

from batchify import Batched, BatchError, TraceError, batched, config, scan, while_loop
from batchify._library.random.philox import multiply_high, philox
from tests.support import Each, assert_same, to_numpy

COUNT = 20_000
UNLIKELY = 1e-4  # The seeds are fixed, so a test that passes once always does.

# Counter, key and result, from kat_vectors of Random123 by D. E. Shaw Research.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 "
    "6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff "
    "408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 "
    "d16cfe09 94fdcceb 5001e420 24126ea1",
]


def draw(engine, f, count=COUNT, seed=0):
    """The stacked results of ``f(rng)``."""
    items = engine.wrap(np.zeros(count))
    result = engine.batched(lambda _, rng: [f(rng)])(items, np.random.default_rng(seed))
    (arrays,) = result.to("cpu").arrays
    return arrays


def test_philox_gives_the_known_answers(engine):
    rows = np.array([[int(w, 16) for w in row.split()] for row in KNOWN_ANSWERS], "u4")
    f = engine.batched(lambda row: np.stack(philox(row[:4], row[4:6])))
    assert_same(to_numpy(f(engine.wrap(rows)).arrays), rows[:, 6:])


def test_the_high_half_of_a_product():
    x, y = np.random.default_rng(0).integers(2**64, size=(2, 100), dtype=np.uint64)
    x[0] = y[0] = 2**64 - 1
    expected = [a * b >> 64 for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert multiply_high(x, y).tolist() == expected


def test_an_items_stream_is_philox_of_its_position_and_index(engine):
    got = draw(engine, lambda rng: (rng.random(3), rng.random()), count=5)
    key = np.random.default_rng(0).integers(2**32, size=2, dtype=np.uint32)
    position, index = np.meshgrid(*(np.arange(n, dtype=np.uint32) for n in (3, 5)))
    words = np.stack(philox([position, 0 * index, index, 0 * index], key), -1)
    units = (words.view("<u8").reshape(5, 6) >> 11) * 2.0**-53
    assert_same(got, (units[:, :3], units[:, 4]), tol=0)


CONTINUOUS = {
    "random": (lambda r: r.random(3), stats.uniform()),
    "random32": (lambda r: r.random(5, np.float32), stats.uniform()),
    "uniform": (lambda r: r.uniform(-1, 3, 3), stats.uniform(-1, 4)),
    "standard_normal": (lambda r: r.standard_normal(3), stats.norm()),
    "standard_normal32": (lambda r: r.standard_normal(5, np.float32), stats.norm()),
    "normal": (lambda r: r.normal([2, 2], 3), stats.norm(2, 3)),
    "lognormal": (lambda r: r.lognormal(0, 0.5, 2), stats.lognorm(0.5)),
    "exponential": (lambda r: r.exponential(2, 3), stats.expon(0, 2)),
    "wide": (lambda r: r.integers(3 * 2**61, size=2) / 2**61, stats.uniform(0, 3)),
    "full": (
        lambda r: r.integers(2**64, size=2, dtype="u8") / 2.0**64,
        stats.uniform(),
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_distribution_and_independence(real_engine, name):
    f, law = CONTINUOUS[name]
    x = draw(real_engine, f)
    for column in x.T:
        assert stats.kstest(column, law.cdf).pvalue > UNLIKELY
    ranks = law.cdf(np.hstack([x[1:], x[:-1]]))  # Beside each item, the one before it.
    for moments in (ranks, (ranks - 0.5) ** 2):
        correlations = np.corrcoef(moments.T) - np.eye(ranks.shape[1])
        assert abs(correlations).max() < 4.5 / math.sqrt(COUNT)


DISCRETE = {
    "integers": (lambda r: r.integers(-2, 3) + 2, [0.2] * 5),
    "endpoint": (lambda r: r.integers(253, 255, None, "u1", True) - 253, [1 / 3] * 3),
    "choice": (lambda r: r.choice(4), [0.25] * 4),
    "weights": (lambda r: r.choice([0, 1, 2], p=[0.5, 0.1, 0.4]), [0.5, 0.1, 0.4]),
    "second": (lambda r: r.choice(3, 2, False, [0.5, 0.25, 0.25])[1], [1 / 3] * 3),
    "permutation": (lambda r: r.permutation(4)[2], [0.25] * 4),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_frequencies(real_engine, name):
    f, chances = DISCRETE[name]
    counts = np.bincount(draw(real_engine, f))
    assert stats.chisquare(counts, COUNT * np.array(chances)).pvalue > UNLIKELY


@pytest.mark.parametrize("method", ["svd", "cholesky"])
def test_multivariate_normal(real_engine, method):
    mean, root = np.array([1.0, -2, 0]), np.array([[1, 0.5, -1], [0, 2, 1], [0, 0, 1]])
    root = root[:2] if method == "svd" else root  # Only that one takes a singular one.
    x = draw(
        real_engine, lambda r: r.multivariate_normal(mean, root.T @ root, method=method)
    )
    np.testing.assert_allclose(x.mean(0), mean, atol=0.06)
    np.testing.assert_allclose(np.cov(x.T), root.T @ root, atol=0.15)


def test_shapes_and_types_are_numpys(real_engine):
    def f(x, rng):
        rng = np.random.default_rng(rng)
        assert isinstance(rng, np.random.Generator)
        return [
            *(rng.random(), rng.random(()), rng.random((2, 0)), rng.random(1, "f4")),
            *(rng.normal(x), rng.normal(x[0]), rng.normal(x, size=(3, 2))),
            *(rng.uniform(x, 9), rng.exponential(), rng.standard_normal(out=x * 1)),
            *(rng.integers(5), rng.integers([1, 2], 5), rng.integers(2, dtype="i1")),
            *(rng.choice(3), rng.choice(x), rng.choice(np.eye(2), 3), rng.choice(3, 2)),
            *(rng.permutation(x), rng.multivariate_normal(x, np.eye(2), (4, 1))),
        ]

    def describe(results):
        return [(type(x), np.shape(x), np.asarray(x).dtype) for x in results]

    rng = np.random.default_rng(0)
    got = real_engine.batched(f)(real_engine.pack([np.ones(2)]), rng)[0]
    assert describe(got) == describe(f(np.ones(2), rng))


def walk(rng):
    def step(x, _):
        return (x + rng.normal() if rng.random() < 0.5 else x), rng.integers(10)

    end, labels = scan(step, 0.0, length=4)
    tries = while_loop(lambda _: rng.random() > 0.3, lambda n: n + 1, 0)
    return end, labels, tries, rng.standard_normal(2)


def test_every_engine_gives_the_same_draws(engine):
    items = Batched.from_arrays(np.zeros(50))
    f = batched(lambda _, rng: [walk(rng)], engine="replay")
    assert_same(draw(engine, walk, 50), f(items, np.random.default_rng(0)).arrays[0])


def test_threads_chunks_and_batch_shapes_change_no_draw(real_engine):
    expected = draw(real_engine, walk, 3000)
    config.threads, config.memory_budget = 1, 100_000
    assert_same(draw(real_engine, walk, 3000), expected, tol=0)
    grid = real_engine.wrap(np.zeros((30, 100)), batch_ndim=2)
    f = real_engine.batched(lambda _, rng: walk(rng)[0])
    ends = to_numpy(f(grid, np.random.default_rng(0)).arrays)
    assert_same(ends.ravel(), expected[0], tol=0)


def test_a_scan_draws_what_a_for_loop_does(real_engine):
    def unrolled(rng):
        return np.array([rng.normal() for _ in range(5)])

    def rolled(rng):
        first = scan(lambda _, x: (None, rng.normal()), None, length=4)[1]
        return np.append(first, rng.normal())

    assert_same(draw(real_engine, rolled, 9), draw(real_engine, unrolled, 9))


def test_draws_in_a_while_loop(real_engine):
    tries = draw(real_engine, walk)[2]
    assert abs(tries.mean() - 0.7 / 0.3) < 0.08


def test_each_call_advances_the_generator_and_traces_nothing(real_engine):
    traces = []

    def f(x, rng):
        traces.append(1)
        return x + rng.random()

    f, items = real_engine.batched(f), real_engine.pack([0.0] * 10)
    rng, again = np.random.default_rng(1), np.random.default_rng(1)
    first, second = (f(items, rng).to_list() for _ in range(2))
    f.explain(items, again)
    assert len({*first, *second}) == 20
    assert f(items, again).to_list() == first
    assert traces == [1]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x, rng: rng.normal(0, x), "scale < 0"),
        (lambda x, rng: rng.choice(2, p=[0.5, 0.5 + (x < 0) * 1e-5]), "sum to 1"),
        (lambda x, rng: rng.multivariate_normal([0], [[np.sqrt(x)]]), "NaN"),
    ],
)
def test_a_bad_parameter_fails_its_item(real_engine, f, message):
    f = real_engine.batched(f)
    with pytest.raises(ValueError, match=message) as caught:
        f(real_engine.pack(Each([1.0, -1.0])), np.random.default_rng(0))
    assert isinstance(caught.value, BatchError)
    assert caught.value.indices.tolist() == [1]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda rng: rng.zipf(2.0), r"Generator.zipf.*\n.*\n.*standard_normal"),
        (lambda rng: rng, "holds TracedGenerator"),
        (lambda rng: scan(lambda s, _: (s, None), rng, length=2), "a generator too"),
    ],
)
def test_is_refused(real_engine, f, message):
    with pytest.raises(TraceError, match=message):
        draw(real_engine, f, 2)
