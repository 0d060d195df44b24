"""Kernels read and write their operands, in any layout, and nothing else."""

import mmap
import os
import tracemalloc

import numpy as np
import pytest

from batchify._backends.cpu import CpuExecutable, jit
from batchify._backends.cpu.emitter import generate
from batchify._ir import ArrayType, GraphBuilder, PathStep, emit_loop
from tests.backends.cpu.graphs import build, product, run
from tests.support.guard_pages import guarded

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
COUNTS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]
rng = np.random.default_rng(0)


def check_between_guards(graph, make_inputs, expected):
    executable = CpuExecutable(graph)
    for count in COUNTS:
        for side in ("start", "end"):
            inputs = [guarded(x, side) for x in make_inputs(count)]
            wanted = expected(*inputs)
            outputs = [guarded(np.zeros_like(x, order="C"), side) for x in wanted]
            executable.run(count, inputs, outputs)
            for got, want in zip(outputs, wanted, strict=True):
                np.testing.assert_array_equal(got, want)


@posix_only
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint16", "bool"])
def test_every_kind_of_transpose_stays_inside(dtype):
    """Items shorter than a block, in registers, staged, and with a pointer per lane."""
    sizes = [0, 1, 2, 3, 5, 8, 17, 203, 1031]

    def reverse(g, *xs):
        return [g.emit("slice", x, ranges=(range(x.size)[::-1],)) for x in xs]

    check_between_guards(
        build(reverse, *[((size,), dtype) for size in sizes]),
        lambda count: [rng.integers(-3, 99, (count, n)).astype(dtype) for n in sizes],
        lambda *xs: [x[:, ::-1] for x in xs],
    )


@posix_only
@pytest.mark.parametrize("n", [3, 8, 13, 17])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_stay_inside(n, dtype):
    check_between_guards(
        product(n, dtype),
        lambda count: rng.integers(-9, 9, (2, count, n, n)).astype(dtype),
        lambda a, b: [a @ b],
    )


@posix_only
def test_a_long_series_is_streamed():
    length = 20_000

    def running_sum(g, start, series):
        body = GraphBuilder()
        step = body.input(ArrayType((), np.dtype(np.int64)), batched=False)
        total = body.input(start.type, batched=True)
        total = body.emit("add", total, body.emit("gather", series, step))
        true = g.constant(True)
        body = body.finish([true, total, total])
        return emit_loop(g.emit_all, true, [start], body, steps=length)[1:]

    graph = build(running_sum, ((), np.int32), ((length,), np.int32))
    assert generate(graph, jit.host_target()).scratch_bytes < length
    check_between_guards(
        graph,
        lambda n: (
            np.zeros(n, np.int32),
            rng.integers(9, size=(n, length), dtype="i4"),
        ),
        lambda _, series: [series.sum(1, "i4"), series.cumsum(1, "i4")],
    )


@posix_only
@pytest.mark.parametrize("size", [3, 40, 5000])
def test_wild_indices_stay_inside(size):
    def gather_and_scatter(g, x, table, at):
        taken = g.emit("gather", table, at)
        changed = g.emit("update", x, taken, at, path=(PathStep("gather"),))
        return [g.emit("gather", x, at), changed]

    def make_inputs(count):
        at = rng.choice([-(2**63), -1, 0, 1, size - 1, size, 2**40], (count, 2))
        return rng.normal(size=(count, size)), rng.normal(size=size), at

    def expected(x, table, at):
        at, changed = at.clip(0, size - 1), x.copy()
        np.put_along_axis(changed, at, table[at], axis=1)
        return [np.take_along_axis(x, at, axis=1), changed]

    types = ((size,), float), ((size,), float), ((2,), np.int64)
    graph = build(gather_and_scatter, *types, shared=[1])
    check_between_guards(graph, make_inputs, expected)


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


LAYOUTS = {
    "transposed": lambda x: x.mT,
    "reversed items": lambda x: x[::-1],
    "flipped rows": lambda x: x[:, ::-1],
    "spaced items": lambda x: np.repeat(x, 3, axis=0)[::3],
    "fortran": np.asfortranarray,
    "one item repeated": lambda x: np.broadcast_to(x[0], x.shape),
    "one row repeated": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "subclass": lambda x: x.view(np.memmap),
}


@pytest.mark.parametrize("n", [2, 12])
def test_any_layout(n):
    graph = product(n)
    executable = CpuExecutable(graph)
    for count in (1, 13, 200_000 // n**2):
        a, b = rng.integers(-9, 9, (2, count, n, n)).astype(float)
        for name, arrange in LAYOUTS.items():
            odd = arrange(a)
            (got,) = run(executable, graph, odd, b)
            np.testing.assert_array_equal(got, odd @ b, name)


def test_shared_operands_in_any_form():
    def scale(g, x, matrix, factor):
        factors = g.emit("broadcast", factor, shape=(2, 2))
        return [g.emit("multiply", g.emit("matmul", x, matrix), factors)]

    graph = build(scale, ((2, 2), float), ((2, 2), float), ((), float), shared=[1, 2])
    x, matrix = np.arange(20.0).reshape(5, 2, 2), np.array([[1, 2], [3, 4]], ">f8").T
    (got,) = run(CpuExecutable(graph), graph, x, matrix, np.float64(3))
    np.testing.assert_array_equal(got, 3 * x @ matrix)


def test_an_odd_layout_is_copied_in_small_pieces():
    graph = product(4)
    executable = CpuExecutable(graph)
    a = np.ones((200_000, 4, 4)).mT
    out = np.empty(a.shape)
    executable.run(1, [a[:1], a[:1]], [out[:1]])
    tracemalloc.start()
    executable.run(len(a), [a, a], [out])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (out == 4).all()
    assert peak < a.nbytes / 3


@posix_only
@pytest.mark.parametrize("n", [2, 12])
def test_items_more_than_four_gigabytes_apart(n):
    count, stride = 19, 1 << 28
    memory = mmap.mmap(-1, count * stride)  # Only the pages in use ever exist.
    a = np.ndarray((count, n, n), float, memory, strides=(stride, 8 * n, 8))
    a[...] = rng.integers(-9, 9, a.shape)
    graph = product(n)
    np.testing.assert_array_equal(run(CpuExecutable(graph), graph, a, a)[0], a @ a)


@pytest.mark.slow
def test_more_than_two_billion_items():
    graph = build(lambda g, x: [g.emit("invert", x)], ((), np.uint8))
    x = np.zeros(2**31 + 77, np.uint8)
    x[-3:] = 1, 2, 3
    (got,) = run(CpuExecutable(graph), graph, x)
    assert got[-4:].tolist() == [255, 254, 253, 252]
    assert got[:-3].min() == 255
