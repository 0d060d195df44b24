import functools
import pickle

import numpy as np
import pytest

from batchify import Batched, batched, register_struct, vmap
from tests.data.samples import Foo
from tests.support import Each, assert_same, to_numpy

A = np.random.default_rng(0).normal(size=(5, 3, 2))
V = np.random.default_rng(1).normal(size=(2, 4))
DEEP = np.random.default_rng(2).normal(size=(3, 4, 2, 5))
DEEP_PRODUCT = np.einsum("injk,jn->nki", DEEP, V)


def test_axes_and_nesting(engine):
    a, v, product = engine.array(A), engine.array(V), engine.batched(lambda m, x: m @ x)
    over_a, over_v = vmap(product, (0, None)), vmap(product, [None, -1], -1)
    for result, expected in [
        (over_a(a, V[:, 0]), A @ V[:, 0]),
        (over_v(A[0], v), A[0] @ V),
        (vmap(over_v, (0, None))(a, v), A @ V),
        (vmap(over_a, (None, 1), 2)(a, v), A @ V),
        (vmap(over_a, (None, 1), 1)(a, v), (A @ V).mT),
        (vmap(vmap(product, (-1, None)), (1, 1))(engine.array(DEEP), v), DEEP_PRODUCT),
    ]:
        assert type(result) is type(a)
        assert_same(to_numpy(result), expected)


def test_axes_follow_structs_and_keywords_are_mapped():
    def f(foo, power, *, shift):
        return {"y": (foo.A @ foo.B) ** power + shift, "both": (foo.B * 2, foo.A)}

    mapped = vmap(f, (Foo(1, None), None), {"y": -1, "both": (None, 1)})
    result = mapped(Foo(A, V), 2, shift=np.arange(3.0))
    y = np.moveaxis((A @ V) ** 2 + np.arange(3.0)[:, None], 1, -1)
    assert_same(result, {"y": y, "both": (V * 2, A)})


def test_out_axes_none_is_per_level():
    inner = vmap(
        batched(lambda x, y: (x * 2, x + y), engine="replay"), (None, 0), (None, 0)
    )
    doubled, sums = vmap(inner, (0, None))(V[0], V[1])
    assert_same((doubled, sums), (V[0] * 2, np.add.outer(*V)))
    with pytest.raises(ValueError, match=r"None for result\[0\], but it depends"):
        vmap(inner, (0, None), (None, 0))(V[0], V[1])


def test_vmap_inside_a_batched_function(engine):
    def f(a):
        def column(x, scale):
            return np.array([x[0] * scale, x @ a[:, 0]]) if x[1] > 0 else -x[:2]

        return vmap(column, (1, None), 1)(a, a[0, 0])

    def loop(a):
        rows = [[x[0] * a[0, 0], x @ a[:, 0]] if x[1] > 0 else -x[:2] for x in a.T]
        return np.array(rows).T

    assert_same(engine.batched(f)(engine.wrap(A)).to_list(), list(map(loop, A)))


def test_a_function_that_calls_vmap_can_be_mapped(real_engine):
    def gram(a):
        return vmap(vmap(np.dot, (None, 0)), (0, None))(a, a)

    real_engine.assert_matches_loop(gram, Each(A))
    assert_same(vmap(gram)(A), A @ A.mT)


@register_struct
class Line:
    def __init__(self, slope, offset):
        self.slope, self.offset = slope, offset


def test_structs_in_a_vmap_inside_a_batched_function():
    def f(a):
        flip = vmap(lambda line: Line(-line.slope, line.offset), (Line(0, None),))
        return flip(Line(a, a[0, 0]))

    result = batched(f, engine="replay")(Batched.from_arrays(A))
    assert_same(result[1], Line(-A[1], np.full(3, A[1, 0, 0])))


def halve(x):
    return x / 2


def test_vmap_written_out_in_a_loop_traces_once(caplog):
    caplog.set_level("INFO", "batchify")
    for _ in range(3):
        assert_same(vmap(halve)(A), A / 2)
    assert sum("traced halve" in message for message in caplog.messages) == 1


def test_mask_and_pickle():
    f = vmap(batched(np.linalg.cholesky, engine="replay", on_error="mask"), 2, 2)
    roots, ok = pickle.loads(pickle.dumps(f))(np.array([[[4.0, -1.0]]]))
    assert_same((roots, ok), (np.array([[[2, np.nan]]]), np.array([True, False])))


def add(x, y):
    return x + y


@pytest.mark.parametrize(
    ("axes", "args", "error", "message"),
    [
        ((), (A, V), ValueError, "differ in length: x has 5, y has 2"),
        ((), (A, A[:1]), ValueError, "differ in length"),
        ((), (A, 1.0), ValueError, "y is a float, which has no axis"),
        ((), (A, Batched.from_arrays(A)), TypeError, "y is a Batched"),
        ((), (A, np.ma.array(A)), TypeError, "y: a masked array"),
        ((None,), (A, A), ValueError, "at least one array"),
        ((3,), (A, A), ValueError, "in_axes is 3 for x, which has 3 axes"),
        (((0, 0, 0),), (A, A), ValueError, "in_axes is a tuple of 3"),
        ((0, -4), (A, A), ValueError, "out_axes is -4 for result"),
        ((0, (0, 0)), (A, A), ValueError, "out_axes is a tuple of 2"),
        ((0.0,), (A, A), TypeError, "integers and None"),
        (((0, "x"),), (A, A), TypeError, "integers and None"),
    ],
)
def test_misuse(axes, args, error, message):
    with pytest.raises(error, match=message):
        vmap(batched(add, engine="replay"), *axes)(*args)


def test_a_range_is_shared_only_if_that_is_asked_for():
    def scale(x, factors):
        return x * factors

    with pytest.raises(ValueError, match="factors is a range, which has no axis"):
        vmap(scale)(np.ones((3, 3)), range(3))
    assert vmap(scale, (0, None))(np.ones((1, 3)), range(3)).tolist() == [[0, 1, 2]]
    assert vmap(lambda e: e.A[e.B[-1]])(Foo(np.eye(2), range(2))).tolist() == [0, 1]


def test_along_a_ragged_axis():
    rows = [np.ones((1, 2)), np.full((3, 2), 2.0)]
    total = batched(lambda m: vmap(lambda a, b: a @ b)(m, m).sum())
    assert total(Batched.from_list(rows, ragged=True)).to_list() == [2, 24]


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @vmap
    def force(self, x):
        return self.stiffness * x

    @vmap
    @vmap
    def field(self, x):
        return self.stiffness * x

    @functools.partial(vmap, in_axes=(None, 1))
    def of_columns(self, x):
        return self.stiffness * x.sum()

    @classmethod
    @vmap
    def of_the_class(cls, x):
        return len(cls.__name__) * x

    negated = vmap(lambda x: -x)  # No method, so it is not bound.


def test_a_method_shares_its_instance():
    spring = Spring(2.0)
    assert_same(spring.force(V), 2 * V)
    assert_same(Spring(3.0).field(V), 3 * V)
    assert_same(spring.of_columns(V), 2 * V.sum(0))
    assert_same((spring.of_the_class(V), spring.negated(V)), (6 * V, -V))
    assert_same(pickle.loads(pickle.dumps(spring.force))(V), 2 * V)
    inside = batched(lambda a, spring: spring.field(a), engine="replay")
    assert_same(inside(Batched.from_arrays(A), spring).arrays, 2 * A)
