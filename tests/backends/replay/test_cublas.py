import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from batchify._backends.replay import ReplayExecutable, cublas
from tests.backends.replay.cupy_double import OP_N, OP_T, POINTER_MODE_DEVICE
from tests.transforms.graphs import Builder, run

rng = np.random.default_rng(0)


def test_two_chained_products_are_two_gemms_and_no_copy(cupy_double):
    g = Builder()
    a, b, c = (g.take(4, 4) for _ in range(3))
    first = g.emit("matmul", a, c)
    graph = g.finish([first, g.emit("matmul", b, first)])
    a, b, c = (cupy_double.asarray(rng.normal(size=(5, 4, 4))) for _ in range(3))
    executable = ReplayExecutable(graph, "cuda")
    (first, second), _ = run(graph, a, b, c, executable=executable, xp=cupy_double)
    assert_allclose(second, b @ (a @ c))
    calls = cupy_double.cuda.cublas.calls
    assert [[x.address for x in (call.a, call.b, call.c)] for call in calls] == [
        [x.data.ptr for x in arrays] for arrays in ((c, a, first), (first, b, second))
    ]
    assert cupy_double.allocations == 2  # The outputs themselves.
    assert (executable.kernels, executable.peak_bytes_per_item) == (2, 0)
    assert cupy_double.cuda.cublas.pointer_mode == POINTER_MODE_DEVICE


def test_a_shared_transposed_operand_is_a_flag_and_a_zero_stride(cupy_double):
    g = Builder()
    p, f = g.take(2, 3), g.take(4, 3, batched=False)
    graph = g.finish([g.emit("matmul", p, g.emit("transpose", f, axes=(1, 0)))])
    p, f = (cupy_double.asarray(rng.normal(size=s)) for s in ((5, 2, 3), (4, 3)))
    executable = ReplayExecutable(graph, "cuda")
    assert_allclose(
        run(graph, p, f, executable=executable, xp=cupy_double)[0][0], p @ f.T
    )
    (call,) = cupy_double.cuda.cublas.calls
    assert (call.flags, call.a, call.count) == ((OP_T, OP_N), (f.data.ptr, 3, 0), 5)


# Each takes a large array and a shape. With it goes whether cuBLAS needs no copy.
LAYOUTS = [
    (lambda x, n, r, c: x[:n, :r, :c].copy(), True),
    (lambda x, n, r, c: x[:n, :c, :r].copy().mT, True),
    (lambda x, n, r, c: x[: 2 * n : 2, 1 : r + 1, 2 : c + 2], True),
    (lambda x, n, r, c: x[:1, :r, :c], True),
    (lambda x, n, r, c: x[:n, :r, :c][::-1], False),
    (lambda x, n, r, c: x[:n, : 2 * r : 2, : 2 * c : 2], False),
    (lambda x, n, r, c: x[:n, :r, :c].copy("F"), False),
    (lambda x, n, r, c: np.broadcast_to(x[:n, :1, :c], (n, r, c), subok=True), False),
]


@pytest.mark.parametrize("dtype", "fdFD")
def test_every_layout_of_every_shape(cupy_double, dtype):
    pool = rng.integers(-9, 9, (8, 8, 8, 2)) @ [1, 1j if dtype in "FD" else 0]
    pool = cupy_double.asarray(pool.astype(dtype))
    for (m, k, n), (left, in_place), (right, _) in itertools.product(
        [(2, 3, 4), (1, 3, 2), (3, 1, 2), (3, 2, 1), (1, 1, 1)], LAYOUTS, LAYOUTS
    ):
        a, b = left(pool, 3, m, k), right(pool, 3, k, n)
        out = cupy_double.empty((3, m, n), dtype)
        cublas.matmul(cupy_double, a, b, out)
        assert (out == a @ b).all()
        if in_place:
            assert cupy_double.cuda.cublas.calls[-1].b.address == a.data.ptr


@pytest.mark.parametrize(
    "shape", [(3, 2, 4, 5), (1, 2, 4, 5), (3, 1, 4, 5), (1, 1, 4, 5)]
)
def test_stacks_inside_an_item(cupy_double, shape):
    a, b = (cupy_double.asarray(rng.normal(size=s)) for s in ((3, 2, 6, 4), shape))
    out = cupy_double.empty((3, 2, 6, 5), float)
    cublas.matmul(cupy_double, a, b, out)
    assert_allclose(out, a @ b)


def test_a_count_past_a_c_int_goes_in_chunks(cupy_double, monkeypatch):
    monkeypatch.setattr(cublas, "_LARGEST_COUNT", 4)
    a, b = (cupy_double.asarray(rng.normal(size=s)) for s in ((10, 2, 3), (1, 3, 2)))
    out = cupy_double.empty((10, 2, 2), float)
    cublas.matmul(cupy_double, a, b, out)
    assert_allclose(out, a @ b)
    assert [call.count for call in cupy_double.cuda.cublas.calls] == [4, 4, 2]


def test_a_product_over_nothing_is_zero(cupy_double):
    a, b, out = (cupy_double.empty((3, *s), float) for s in ((2, 0), (0, 2), (2, 2)))
    cublas.matmul(cupy_double, a, b, out)
    assert not out.any()
