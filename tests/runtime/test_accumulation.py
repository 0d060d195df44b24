"""Items add into shared arguments as they do in the loop."""

from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, BatchedMatrix, TraceError, batched, config, grad, vmap
from tests.cases import accumulation as cases
from tests.cases.ragged import Series
from tests.runtime.test_memory import peak_of
from tests.support import ENGINES, Each, assert_same, on_engine, slow, to_numpy
from tests.support.guard_pages import guarded

W = Batched.from_arrays
ITEMS = 37  # No whole number of vectors or warps.
CASES = cases.ADDING | cases.FAILING
QUICK_ON_THE_HARNESS = {"by_integers", "branches_and_jumps"}


def items(count=ITEMS):
    rng = np.random.default_rng(0)
    return rng.integers(-8, 13, (count, 3)) / 4, rng.integers(-4, 4, (count, 3))


def compare(engine, f, target, *, fails=False):
    x, k = items()
    engine.assert_adds_as_loop(f, [Each(x), Each(k)], [target], fails=fails, tol=0)


@pytest.mark.parametrize(
    ("engine", "name"),
    [
        on_engine(
            e, name, slow=e.name == "cuda-host" and name not in QUICK_ON_THE_HARNESS
        )
        for e in ENGINES
        for name in CASES
    ],
    indirect=["engine"],
)
def test_targets_end_as_in_the_loop(engine, name):
    f, shape = CASES[name]
    start = np.arange(np.prod(shape, dtype=int), dtype=float).reshape(shape)
    compare(engine, f, guarded(start, alignment=8), fails=name in cases.FAILING)


@pytest.mark.parametrize("team_size", [5, slow(32), slow(64)])
@pytest.mark.parametrize("name", ["long_rows", slow("branches_and_jumps")])
def test_threads_that_share_an_item_add_once(engine, force, team_size, name):
    if engine.name not in ("cuda-host", "gpu-fused"):
        pytest.skip("only CUDA has teams")
    force(team_size)
    compare(engine, CASES[name][0], np.zeros(CASES[name][1]))


@pytest.mark.parametrize(
    ("engine", "count"),
    [on_engine(e, ITEMS, slow=e.name == "cuda-host") for e in ENGINES],
    indirect=["engine"],
)
def test_particles_to_grid(engine, count):
    rng = np.random.default_rng(0)
    particles = Each(cases.particle(rng) for _ in range(count))
    grids = np.zeros((32, 32, 32, 3)), np.zeros((32, 32, 32))
    engine.assert_adds_as_loop(cases.mpm_p2g, [particles], grids, tol=1e-18)


@dataclass
class Tallies:
    sums: list
    largest: list
    least: list
    weight: float


def tally(x, k, t):
    for total in t.sums:
        value = (k if total.dtype.kind in "iu" else x).astype(total.dtype)
        total[k[0]] += value * (1 - 2j if total.dtype.kind == "c" else 1)
        np.subtract.at(total[:, 1], k, 1)
    numbers = np.where(k == k[0] * k[1] + 9, np.nan, x * t.weight)
    for extremes, ufunc in (t.largest, np.maximum), (t.least, np.minimum):
        for extreme in extremes:
            value = numbers if extreme.dtype.kind == "f" else k * 9
            ufunc.at(extreme, k, value.astype(extreme.dtype))


def tallies(length=4):
    sums = [np.zeros((length, 3), code) for code in "HqfD"]
    largest, least = ([np.ones(length, c) for c in codes] for codes in ("bd", "Qf"))
    return Tallies(sums, largest, least, 2.0)


def test_every_dtype_in_a_struct(engine):
    compare(engine, tally, tallies())


def test_neighbours_that_wrap_round_or_do_not_exist(engine):
    """Long runs of ordinary items, whose two additions a CPU makes as one."""

    def deposit(i, v, grid):
        grid[i] += v
        grid[i + 1] += 2 * v

    rng = np.random.default_rng(0)
    nodes, v = rng.integers(9, size=200), rng.normal(size=(200, 3))
    nodes[[40, 90, 150]] = -1, 9, 10
    grid = np.zeros((10, 3))
    engine.assert_adds_as_loop(deposit, [Each(nodes), Each(v)], [grid], fails=True)


@pytest.mark.parametrize("engine", ["fused", slow("replay")])
@pytest.mark.parametrize("budget", [1 << 28, 30_000], ids=["copies", "atomics"])
def test_threads_lose_nothing(engine, budget):
    config.threads, config.memory_budget = 4, budget
    (x, k), repeats = items(200), 400

    def spread(x, k, t):
        tally(x, k * 260 + k[::-1], t)

    once, many = tallies(2200), tallies(2200)
    for item in zip(x, k, strict=True):
        spread(*item, once)
    batched(spread, engine=engine)(*(W(np.tile(a, (repeats, 1))) for a in (x, k)), many)
    once.sums = [total * np.array(repeats).astype(total.dtype) for total in once.sums]
    assert_same(many, once, tol=0)


def deposit(x, k, t):
    t[k[0]] += x


def test_copies_stay_within_the_budget():
    config.threads, config.memory_budget = 8, 1 << 20
    f, (x, k), target = batched(deposit), items(400_000), np.zeros((100_000, 3))
    arguments = W(x), W(k * 20_000), target
    assert f.explain(*arguments).peak_bytes < config.memory_budget
    assert peak_of(lambda: f(*arguments)) < config.memory_budget
    expected = np.zeros_like(target)
    np.add.at(expected, k[:, 0] * 20_000, 2 * x)  # It was called twice.
    assert np.array_equal(target, expected)


def test_one_thread_gives_the_same_bits_every_time(real_engine):
    config.threads, (_, k) = 1, items(50_000)
    x = np.random.default_rng(0).normal(size=k.shape)
    targets = np.zeros((3, 4, 3))
    for target in targets:
        batched(deposit, engine=real_engine.option)(W(x), W(k), target)
    assert (targets == targets[0]).all()


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1, ::2],
        lambda a: a.reshape(6, 4)[:3].T,
        lambda a: np.ndarray((4, 3), float, a, offset=1),
    ],
    ids=["strided", "transposed", "unaligned"],
)
def test_a_target_may_have_any_layout(real_engine, view):
    (x, k), memory, expected = items(), np.zeros((4, 6)), np.zeros((4, 6))
    real_engine.batched(deposit)(real_engine.wrap(x), real_engine.wrap(k), view(memory))
    np.add.at(view(expected), k[:, 0], x)
    assert memory.tobytes() == expected.tobytes()


def test_the_data_of_a_sparse_matrix(real_engine):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_array(np.array([[1.0, 0, 2], [0, 3, 0], [4, 0, 0]]))
    f = real_engine.batched(lambda slots, x, data: np.add.at(data, slots, x))
    f(real_engine.wrap(np.array([[0, 3], [3, 3]])), np.array([10.0, 20]), matrix.data)
    assert matrix.toarray().tolist() == [[11, 0, 2], [0, 3, 0], [54, 0, 0]]


@pytest.mark.parametrize("order", "CFAK")
def test_ravel_is_a_view_of_a_target_where_it_is_in_the_loop(order):
    def count(k, t):
        t.ravel(order)[k] += 1
        t.T.ravel()[k] += 10

    f = batched(count, engine="replay")
    for layout in "CFC":
        got, expected = np.zeros((4, 5), order=layout), np.zeros((4, 5), order=layout)
        f(W(np.array([1, 7, 7])), got)
        for k in (1, 7, 7):
            count(k, expected)
        assert got.tolist() == expected.tolist()


def test_a_whole_sparse_matrix_is_told_to_pass_its_data():
    def assemble(slot, matrix):
        matrix.data[slot] += 1

    matrix = pytest.importorskip("scipy.sparse").csr_array(np.eye(2))
    with pytest.raises(TraceError, match=r"pass K\.data as an argument"):
        batched(assemble)(W(np.arange(2)), matrix)
    assert matrix.data.tolist() == [1, 1]


def test_ragged_series(engine):
    def histogram(series, counts):
        for y in series:
            counts[int(y)] += 1
        counts[0] += len(series)

    rng = np.random.default_rng(0)
    series = Series(rng.uniform(0, 5, n) for n in rng.integers(0, 9, ITEMS))
    engine.assert_adds_as_loop(histogram, [series], [np.zeros(5, int)])


def doubled(x, k, t):
    t[k[0] * 2] += x[0]
    return 2 * x


def test_with_every_way_to_call(real_engine):
    (x, k), engine, once = items(), real_engine, np.zeros(7)
    ok = (k[:, 0] * 2 >= -7) & (k[:, 0] * 2 < 7)
    np.add.at(once, k[ok, 0] * 2, x[ok, 0])
    target, batches = engine.array(np.zeros(7)), (engine.wrap(x), engine.wrap(k))
    masked = engine.batched(doubled, on_error="mask")
    masked.check(*batches, target)
    assert "Adds into\n  t  float64[7]" in repr(masked.explain(*batches, target))
    masked(batches[0][:0], batches[1][:0], target)
    assert not to_numpy(target).any()
    _, survived = masked.into(batches[0].copy(), *batches, t=target)
    total, _ = engine.batched(doubled, on_error="mask", reduce="sum")(*batches, target)
    masked(batches[0][None], engine.wrap(np.stack([k, k]), batch_ndim=2), target)
    inputs = engine.array(x[ok]), engine.array(k[ok])
    vmap(doubled, in_axes=(0, 0, None))(*inputs, target)
    assert np.array_equal(to_numpy(survived), ok)
    assert np.array_equal(to_numpy(total), 2 * x[ok].sum(0))
    assert np.array_equal(to_numpy(target), 5 * once)


def test_check_sees_a_difference_in_a_target():
    def only_when_traced(x, t):
        t += isinstance(x, BatchedMatrix)

    with pytest.raises(AssertionError, match="add into t"):
        batched(only_when_traced).check(W(np.ones(3)), np.zeros(2))


def stale(x, k, t):
    old = t[k[0]]
    t[k[1]] += 1
    t[k[0]] = old + 1


def stale_in_a_loop(x, k, t):
    old = t.copy()
    for _ in range(50):
        t[...] = old + 1


def assigns(value):
    def f(x, k, t):
        t[k[0]] = value(t[k[0]], t[k[1]], x[0])

    return f


def reads_on_one_side(x, k, t):
    if t[k[0]] < 5:
        t[k[0]] += 1


def transposed(x, k, t):
    t.reshape(2, 2)[...] = t.reshape(2, 2).T + 1


def differentiated(x, k, t):
    return grad(lambda x: deposit(x[0], k, t) or x.sum())(x)


REFUSED = {
    "returns it": (lambda x, k, t: deposit(x[0], k, t) or t, "also returns"),
    "reads it": (lambda x, k, t: deposit(t[0], k, t), "also reads in line"),
    "tests it": (reads_on_one_side, "also reads"),
    "a stale read": (stale, "writes to the argument t"),
    "a stale read in a loop": (stale_in_a_loop, "writes to the argument t"),
    "assigns": (assigns(lambda own, other, x: x), "writes to the argument t"),
    "multiplies": (assigns(lambda own, other, x: own * x), "writes to"),
    "subtracts it": (assigns(lambda own, other, x: x - own), "writes to"),
    "another element": (assigns(lambda own, other, x: other + x), "writes to"),
    "rounds it": (assigns(lambda own, other, x: np.float32(own) + x), "writes to"),
    "transposes it": (transposed, "writes to"),
    "another ufunc": (lambda x, k, t: np.multiply.at(t, k, x), "writes to"),
    "complex values": (lambda x, k, t: np.add.at(t, k, 1j * x), "cannot hold"),
    "two kinds": (
        lambda x, k, t: np.add.at(t, k, x) or np.maximum.at(t, k, x),
        "order of the items",
    ),
    "in a derivative": (differentiated, "has_aux"),
    "a mapped argument": (lambda x, k, t: np.add.at(x, 0, 1), "the argument x"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_writes_are_refused(name):
    (f, message), target = REFUSED[name], np.zeros(4)
    with pytest.raises(TraceError, match=message):
        batched(f)(*map(W, items()), target)
    assert not target.any()


@pytest.mark.parametrize(
    ("f", "dtype", "wider"),
    [
        (lambda x, k, t: deposit(x[0], k, t), int, "float64"),
        (lambda x, k, t: np.add.at(t, k, x), int, "float64"),
        (lambda x, k, t: deposit(k[1], k, t), np.int8, "int64"),
        (lambda x, k, t: np.maximum.at(t, k, 99 * k), np.int8, "int64"),
        (lambda x, k, t: deposit(True, k, t), bool, "uint8"),
    ],
)
def test_a_target_must_hold_the_values(f, dtype, wider):
    with pytest.raises(TraceError, match=f"(?s)cannot hold.*dtype {wider}"):
        batched(f)(*map(W, items()), np.zeros(4, dtype))
    batched(f)(*map(W, items()), target := np.zeros(4, wider))
    assert target.any()


def test_a_write_that_no_item_reaches_is_no_refusal():
    def f(x, table):
        if x > 100:
            table += 1
        return x * table

    with pytest.warns(RuntimeWarning, match="also reads"):
        assert batched(f)(W(np.arange(3.0)), np.ones(1)).arrays.tolist() == [
            [0],
            [1],
            [2],
        ]


OUTSIDE = np.zeros((4, 3))


def test_memory_that_cannot_be_a_target():
    (x, k), f, memory = items(4), batched(deposit), np.zeros((4, 3))
    frozen = np.zeros((4, 3))
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(memory, (4, 3), (0, 8))
    both = batched(lambda x, k, s, t: deposit(x, k, s) or deposit(x, k, t))
    scaled = batched(lambda x, k, scale, t: deposit(x * scale, k, t))
    returning = batched(lambda x, k, t: deposit(x, k, t) or 2 * x)
    captures = batched(lambda x, k, t: deposit(x + OUTSIDE[0], k, t))
    calls = {
        "read-only": lambda: f(W(x), W(k), frozen),
        "converted copy": lambda: f(W(x), W(k), memory.astype(">f8")),
        "elements share": lambda: f(W(x), W(k), repeated),
        "memory with x": lambda: f(W(memory), W(k), memory),
        "memory with t": lambda: both(W(x), W(k), memory, memory),
        "memory with scale": lambda: scaled(W(x), W(k), memory[1], memory),
        "memory with out": lambda: returning.into(W(memory), W(x), W(k), memory),
        "from outside": lambda: captures(W(x), W(k), OUTSIDE),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    config.memory_budget = 50
    with pytest.raises(ValueError, match="ascontiguousarray"):
        f(W(x), W(k), memory.reshape(3, 4).T)
    assert not memory.any() and not OUTSIDE.any()


def test_columns_of_one_array_are_two_targets():
    def f(x, first, second):
        first += x
        second -= x

    batched(f)(W(np.ones(5)), *(both := np.zeros((2, 2))).T)
    assert both.tolist() == [[5, -5]] * 2


def test_a_dask_batch_is_refused():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="Dask"):
        batched(deposit)(*(W(da.from_array(a)) for a in items()), np.zeros((4, 3)))
