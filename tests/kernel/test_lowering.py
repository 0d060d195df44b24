"""Straight-line code and loops give the loop's result, with no needless work."""

from collections import Counter

import numpy as np
import pytest

from batchify import scan
from batchify._ir import ArrayType, GraphBuilder, InvalidGraphError
from batchify._kernel import Schedule, lower, verify_kernel
from batchify._kernel.ir import Index, Op, Store, walk
from tests.kernel.programs import PROGRAMS, maker
from tests.support import ENGINES, Each, columns, on_engine


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("engine", "shape"),
    [
        *(on_engine(e, (3, 3, 2)) for e in ENGINES),
        *(on_engine(e, (19, 22, 13), slow=e.name == "cuda-host") for e in ENGINES),
    ],
    indirect=["engine"],
)
def test_every_rule(engine, program, shape):
    engine.assert_matches_loop(program, *columns(maker(*shape, np.float64), 9))


def test_long_sums_are_as_accurate_as_pairwise(engine):
    tenths = Each([np.full(1_000_003, 0.1, np.float32)])
    engine.assert_matches_loop(
        lambda x: (x.sum(), x[:-3].reshape(-1, 1000).sum()), tenths, tol=2e-6
    )


def test_a_long_chain_of_operations(engine):
    def chain(x):
        for _ in range(400):
            x = (x * 0.999 + 0.5)[::-1]
        return x

    engine.assert_matches_loop(chain, Each([np.arange(3.0)]))


def test_a_product_of_zeros_is_positive(engine):
    def angle(a, b):
        return np.arctan2((a @ b)[0, 0], -1.0)

    engine.assert_matches_loop(angle, Each([np.zeros((2, 2))]), -np.ones((2, 2)))


def test_a_short_scan_backwards_keeps_every_row(engine):
    def rows(a):
        return scan(lambda x, row: (x + row, x), a[0], a, reverse=True)[1] * 2

    engine.assert_matches_loop(rows, Each([np.arange(9.0).reshape(3, 3)]))


def gram_kernel(n, schedule):
    builder = GraphBuilder()
    x = builder.input(ArrayType((n, n), np.dtype(np.float32)), batched=True)
    gram = builder.emit("matmul", builder.emit("transpose", x, axes=(1, 0)), x)
    return lower(builder.finish([gram]), schedule)


def operations(kernel):
    return Counter(s.name for s in walk(kernel.body) if isinstance(s, Op))


def test_a_symmetric_product_is_computed_once():
    assert operations(gram_kernel(4, Schedule(1000))) == {"load": 16, "fma": 10 * 4}


def test_looped_code_does_not_grow_with_the_matrix():
    small, large = (operations(gram_kernel(n, Schedule(1000))) for n in (24, 96))
    assert small == large


def test_the_verifier_refuses_a_stray_store():
    kernel = gram_kernel(2, Schedule(1000))
    verify_kernel(kernel)
    next(s for s in kernel.body if isinstance(s, Store)).index = Index(4)
    with pytest.raises(InvalidGraphError, match="out of bounds"):
        verify_kernel(kernel)
