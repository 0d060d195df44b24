"""Primitives and loops on NumPy, on CuPy's code path with a double, and on a GPU."""

import threading
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from batchify import config
from batchify._backends.replay import (
    ReplayExecutable,
    evaluate_shared,
    executable,
    host,
)
from batchify._ir import PathStep
from tests.library.linalg.matrices import adjoint, gaussian
from tests.support import to_numpy
from tests.transforms.graphs import Builder, assert_same_bits, run

rng = np.random.default_rng(0)


@pytest.fixture(params=["numpy", "double", pytest.param("cupy", marks=pytest.mark.gpu)])
def replay(request):
    """Runs a graph on host arrays. Shared ones stay on the host."""
    if request.param == "double":
        xp = request.getfixturevalue("cupy_double")
    else:
        xp = pytest.importorskip(request.param)

    def call(graph, *inputs):
        pairs = zip(inputs, graph.inputs, strict=True)
        moved = [xp.asarray(x) if value.batched else x for x, value in pairs]
        engine = ReplayExecutable(graph, "cpu" if xp is np else "cuda")
        outputs, _ = run(graph, *moved, executable=engine, xp=xp)
        return [np.asarray(to_numpy(x)) for x in outputs]

    return call


@pytest.mark.parametrize(
    ("dtype", "numbers", "ops"),
    [
        ("float32", [0, -0.0, 1e-44, 2, np.inf, np.nan], "add divide less remainder"),
        ("float64", [1, -0.0, 5e-324, 2, np.inf, np.nan], "multiply divide minimum"),
        ("int8", [-128, -7, -1, 0, 2, 127], "subtract floor_divide left_shift"),
    ],
)
def test_edge_cases_with_shared_and_broadcast_operands(replay, dtype, numbers, ops):
    x, n = np.array(numbers, dtype), len(numbers)
    b = Builder()
    each = b.emit("broadcast", b.take(dtype=dtype), shape=(n,))
    shared = b.take(n, dtype=dtype, batched=False)
    results = replay(b.finish([b.emit(op, each, shared) for op in ops.split()]), x, x)
    for op, result in zip(ops.split(), results, strict=True):
        with np.errstate(all="ignore"):
            assert_same_bits(result, getattr(np, op)(x[:, None], x))


def test_a_negative_integer_power_spoils_no_other_item(replay):
    b = Builder()
    x = b.take(dtype="int64")
    (result,) = replay(b.finish([b.emit("power", x, x)]), np.array([3, -1, 2]))
    assert_array_equal(result[::2], [27, 4])


def test_integer_products_never_pass_through_floats(replay):
    b = Builder()
    graph = b.finish([b.emit("matmul", *(b.take(1, 1, dtype="uint16") for _ in "ab"))])
    assert replay(graph, np.uint16([[[51307]]]), np.uint16([[[327]]]))[0].item() == 173


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reductions(replay, dtype):
    cases = [("sum", (0, 2)), ("prod", (1,)), ("max", (0, 1, 2)), ("argmin", (1,))]
    b = Builder()
    x = b.take(2, 3, 150, dtype=dtype)
    graph = b.finish(
        [b.emit("reduce", x, kind=kind, axes=axes) for kind, axes in cases]
    )
    data = rng.integers(-5, 5, (3, 2, 3, 150)).astype(dtype)
    data[1, 0, 2, 1] = np.nan
    for (kind, axes), result in zip(cases, replay(graph, data), strict=True):
        axis = axes[0] if len(axes) == 1 else axes
        assert_array_equal(result, [getattr(item, kind)(axis) for item in data])


@pytest.mark.parametrize("batched", [(True, True), (True, False), (False, True)])
def test_indices_are_clipped_and_the_last_write_wins(replay, batched):
    b = Builder()
    x, at = (
        b.take(4, 2, batched=batched[0]),
        b.take(3, dtype="int64", batched=batched[1]),
    )
    taken = b.emit("gather", x, at)
    graph = b.finish(
        [
            taken,
            b.emit(
                "update", x, b.constant(np.eye(3, 2)), at, path=(PathStep("gather"),)
            ),
        ]
    )
    tables, indices = rng.normal(size=(2, 4, 2)), np.array([[-5, 1, 0], [2**40, 3, 2]])
    inputs = [
        a if flag else a[0] for a, flag in zip((tables, indices), batched, strict=True)
    ]
    gathered, scattered = replay(graph, *inputs)
    for i in range(2):
        table, rows = tables[i * batched[0]].copy(), indices[i * batched[1]].clip(0, 3)
        assert_array_equal(gathered[i], table[rows])
        for row, update in zip(rows, np.eye(3, 2), strict=True):
            table[row] = update
        assert_array_equal(scattered[i], table)


@pytest.mark.parametrize(("n", "dtype"), [(1, float), (3, float), (72, complex)])
def test_factorisations_of_stacks_with_a_failed_matrix(replay, n, dtype):
    b = Builder()
    a, right = b.take(2, n, n, dtype=dtype), b.take(2, n, 2, dtype=dtype, batched=False)
    factor, failed = b.emit_all("cholesky", a)
    solutions = [
        b.emit("triangular_solve", a, right, lower=lower, unit_diagonal=not lower)
        for lower in (True, False)
    ]
    roots, columns = gaussian(rng, dtype, 3, 2, n, n), gaussian(rng, dtype, 2, n, 2)
    data = roots @ adjoint(roots) / n + np.eye(n)
    data[1, 0, -1, -1] *= -1
    factor, failed, low, high = replay(
        b.finish([factor, failed, *solutions]), data, columns
    )
    assert_array_equal(np.argwhere(failed), [[1, 0]])
    assert_allclose(factor[~failed], np.linalg.cholesky(data[~failed]), atol=1e-13)
    for triangle, x in ((np.tril(data), low), (np.triu(data, 1) + np.eye(n), high)):
        assert_allclose(triangle @ x - columns, 0, atol=1e-12)


@pytest.mark.parametrize("n", [4, 100])
def test_lu_has_lapacks_pivots(replay, n):
    b = Builder()
    data = rng.normal(size=(1, n, n))
    factors, order, swaps = replay(b.finish(b.emit_all("lu", b.take(n, n))), data)
    product = (np.tril(factors, -1) + np.eye(n)) @ np.triu(factors)
    assert_allclose(product, data[0, order], atol=1e-12)
    assert_array_equal(swaps[0], scipy.linalg.lu_factor(data[0])[1])


def test_outputs_that_are_inputs_constants_or_repeated(replay):
    b = Builder()
    x, shared = b.take(2, 3), b.take(batched=False)
    minus = b.emit("negative", x)
    flat = b.emit("reshape", minus, shape=(6,))
    graph = b.finish([x, shared, b.constant([1, 2]), flat, minus, flat])
    data = rng.normal(size=(4, 2, 3))
    negated = -data.reshape(4, 6)
    expected = [data, [5.0] * 4, [[1, 2]] * 4, negated, -data, negated]
    for result, wanted in zip(
        replay(graph, data, np.float64(5)), expected, strict=True
    ):
        assert_array_equal(result, wanted)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(replay, reverse):
    body = Builder()
    step, total, series = body.step(), body.take(), body.take(5)
    total = body.emit("add", total, body.emit("gather", series, step))
    b = Builder()
    inner = body.finish([total, total, step])
    results = b.scan(
        inner, b.constant(0.0), b.take(5), states=1, length=5, reverse=reverse
    )
    data, order = rng.normal(size=(3, 5)), slice(None, None, -1 if reverse else 1)
    last, sums, steps = replay(b.finish(results), data)
    assert_allclose(last, data.sum(axis=1))
    assert_allclose(sums, data[:, order].cumsum(axis=1)[:, order])
    assert_array_equal(steps, [range(5)] * 3)


def test_each_item_leaves_a_while_loop_on_its_own(replay):
    body = Builder()
    x, limit = body.take(), body.take()
    doubled = body.emit("add", x, x)
    inner = body.finish([body.emit("less", doubled, limit), doubled])
    b = Builder()
    limit, one = b.take(), b.constant(1.0)
    operands = b.emit("less", one, limit), one, limit
    graph = b.finish(b.repeat_while(inner, *operands, steps=6))
    running, x = replay(graph, np.array([5, 0, np.inf, 64, 2]))
    assert_array_equal(x, [8, 1, 64, 64, 2])
    assert_array_equal(running, [False, False, True, False, False])


def test_blocks_on_threads_cover_any_layout_and_report_an_alarm(monkeypatch):
    monkeypatch.setattr(executable, "_BLOCK_BYTES", 100)
    config.threads = 3
    b = Builder()
    root = b.emit("sqrt", b.take())
    b.emit_all("alarm", b.emit("not_equal", root, root))
    graph = b.finish([root])
    data = np.arange(-1.0, 200).astype(">f8")[::-2]
    (roots,), alarm = run(graph, data)
    assert alarm
    assert_array_equal(roots[:-1], np.sqrt(data[:-1]))
    assert not run(graph, data[:-1])[1]


def test_an_interrupt_ends_the_loops_of_other_threads(monkeypatch):
    monkeypatch.setattr(executable, "_BLOCK_BYTES", 1)
    config.threads = 2
    helper_started = threading.Event()

    def step(x, out):
        if threading.current_thread() is not threading.main_thread():
            helper_started.set()
        elif helper_started.is_set():
            raise KeyboardInterrupt

    monkeypatch.setitem(host._OPERATIONS, "sin", step)
    body, b = Builder(), Builder()
    endless = body.finish([body.constant(True), body.emit("sin", body.take())])
    operands = b.constant(True), b.take()
    graph = b.finish(b.repeat_while(endless, *operands, steps=10**15))
    with pytest.raises(KeyboardInterrupt):
        run(graph, np.zeros(2))


def test_values_are_freed_after_their_last_use():
    config.threads = 1
    b = Builder()
    x = b.take(16, 16)
    for _ in range(20):
        x = b.emit("matmul", b.emit("transpose", b.emit("sin", x), axes=(1, 0)), x)
    engine = ReplayExecutable(b.finish([x]), "cpu")
    assert engine.peak_bytes_per_item == 3 * x.nbytes
    data = rng.normal(size=(2000, 16, 16))
    out = np.empty_like(data)
    tracemalloc.start()
    engine.run(len(data), [data], [out])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak == pytest.approx(engine.scratch_bytes(len(data)), rel=0.1)


@pytest.mark.parametrize(
    "module", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def test_shared_work_follows_its_inputs(module):
    xp = pytest.importorskip(module)
    b = Builder()
    f, scale = b.take(2, 2, batched=False), b.take(batched=False)
    graph = b.finish([b.emit("matmul", f, f), b.emit("log", scale)])
    square, logarithm = evaluate_shared(graph, [xp.ones((2, 2)), np.float64(0)])
    assert isinstance(square, xp.ndarray)
    assert_array_equal(to_numpy(square), np.full((2, 2), 2.0), strict=True)
    assert_array_equal(to_numpy(logarithm), np.array(-np.inf), strict=True)
