"""Arguments, results and errors of the functions that differentiate."""

import logging
import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize

from batchify import (
    Batched,
    TraceError,
    batched,
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from tests.support import Each, assert_same

X = np.array([1.0, 2.0])


@dataclass
class Model:
    weights: np.ndarray
    bias: float
    degree: int
    counts: np.ndarray
    name: str

    def loss(self, x):
        return (self.weights @ x + self.bias * self.counts[0]) ** self.degree


class Pair(NamedTuple):
    first: object
    second: object


MODEL = Model(np.array([3.0, -1.0]), 0.5, 2, np.array([2, 5]), "line")


def loss(model, x):
    return model.loss(x)


def test_the_gradient_of_a_struct_has_its_structure(real_engine):
    expected = Model(4 * X, np.float64(8), 0, np.array([0, 0]), "line")
    assert_same(grad(loss)(MODEL, X), expected)
    real_engine.assert_matches_loop(grad(loss), MODEL, Each([X, 2 * X]))
    real_engine.assert_matches_loop(grad(loss, (1, 0)), Each([MODEL] * 2), X)


def test_the_hessian_of_a_struct_is_a_struct_of_structs():
    found = hessian(loss)(MODEL, X)
    assert_same(found.weights.weights, 2 * np.outer(X, X))
    assert_same([found.bias.weights, found.weights.bias], [4 * X] * 2)
    assert (found.bias.bias, found.bias.name, found.degree.bias) == (8, "line", 0)


def test_argnums_aux_and_keywords():
    def f(a, b, *, scale):
        return scale * a * b**2, {"sum": a + b, "note": "kept"}

    aux = {"sum": 5.0, "note": "kept"}
    assert grad(f, -1, True)(2.0, 3.0, scale=10) == (120, aux)
    assert value_and_grad(f, (0, 1), True)(2.0, 3.0, scale=1) == ((18, aux), (9, 12))
    assert hessian(f, (0, 1), True)(2.0, 3.0, scale=1) == (((0, 6), (6, 4)), aux)


def test_one_array_given_twice_is_two_arguments():
    f = batched(lambda x: grad(lambda a, b: a @ (b * x), (0, 1))(x, x))
    assert_same([y[0] for y in f(Batched.from_list([X]))], [X * X] * 2)


def test_an_inner_derivative_does_not_confuse_an_outer_one():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(2.0))(1.0) == 2
    assert grad(grad(grad(grad(np.sin))))(1.0) == pytest.approx(np.sin(1))


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_a_jacobian_has_the_results_structure_then_the_arguments(mode):
    def f(p):
        return {"outer": np.outer(p.first, [1, 1j, p.second]), "count": np.int64(3)}

    by_first = np.einsum("ik,j->ijk", np.eye(2), [1, 1j, 5])
    expected = {
        "outer": Pair(by_first, np.outer(X, [0, 0, 1 + 0j])),
        "count": Pair(np.zeros(2), np.float64(0)),
    }
    assert_same(jacobian(f, mode=mode)(Pair(X, 5.0)), expected)


def test_single_precision_stays_single(engine):
    def f(x):
        return grad(lambda v: np.sum(np.sin(v) ** 2))(x), hessian(np.linalg.norm)(x)

    x = np.float32([0.6, 0.8])
    got = engine.batched(f)(engine.pack([x]))
    assert_same(
        [y[0] for y in got], [np.sin(2 * x), np.eye(2, dtype="f4") - np.outer(x, x)]
    )


def test_empty_and_unused_arguments():
    assert_same(grad(lambda x, y: np.sum(x), (0, 1))(X[:0], X), (X[:0], 0 * X))
    assert jacobian(lambda x: x[:0])(X).shape == (0, 2)
    assert jacobian(lambda x: X)(X[:0]).shape == (2, 0)
    assert grad(lambda x: 1.0)(2.0) == 0


def test_products_with_one_vector():
    def f(x, y):
        return {"scaled": x * y, "sum": x.sum()}

    value = {"scaled": 3 * X, "sum": np.float64(3)}
    pushed = {"scaled": np.array([5.0, 4.0]), "sum": np.float64(1)}
    assert_same(jvp(f, (X, 3.0), (np.array([1, 0]), 2.0)), (value, pushed))
    x = X.copy()
    result, pull_back = vjp(f, x, 3.0)
    x[:] = 0
    assert_same(result, value)
    assert_same(pull_back({"sum": 1.0, "scaled": X}), (3 * X + 1, np.float64(5)))


def test_the_function_may_change_its_own_copy_of_the_argument():
    def f(x):
        x *= x
        return x.sum()

    x = X.copy()
    assert_same([grad(f)(x), x], [2 * X, X])


def test_a_shared_value_that_is_differentiated_is_never_read_as_a_constant():
    f = batched(grad(lambda theta, x: x * scipy.special.j0(theta)))
    with pytest.raises(TraceError, match="j0"):
        f(1.0, Batched.from_list([1.0]))


def test_the_gradient_of_a_total(engine):
    xs = np.random.default_rng(0).normal(size=(100, 2))
    f = engine.batched(value_and_grad(lambda w, x: np.sin(w @ x)), reduce="sum")
    value, gradient = f(X, engine.wrap(xs))
    np.testing.assert_allclose(float(value), np.sin(xs @ X).sum())
    np.testing.assert_allclose(gradient.tolist(), np.cos(xs @ X) @ xs)


def test_vmap_inside_and_outside():
    xs = np.arange(6.0).reshape(3, 2)
    assert_same(vmap(grad(np.dot), (None, 0))(X, xs), xs)
    assert_same(grad(lambda w: vmap(np.dot, (None, 0))(w, xs).sum())(X), xs.sum(0))


def test_through_dask():
    da = pytest.importorskip("dask.array")
    xs = np.arange(8.0).reshape(4, 2)
    lazy = Batched.from_arrays(da.from_array(xs, chunks=(2, 2)))
    assert_same(batched(grad(lambda x: x @ x))(lazy).compute().arrays, 2 * xs)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_scipy_can_use_them_and_they_are_traced_once(caplog):
    caplog.set_level(logging.INFO, "batchify")
    found = scipy.optimize.minimize(
        lambda x: value_and_grad(rosenbrock)(x),
        np.zeros(3),
        jac=True,
        hessp=lambda x, v: jvp(grad(rosenbrock), (x,), (v,))[1],
        method="trust-ncg",
    )
    np.testing.assert_allclose(found.x, 1, 1e-4)
    assert len([r for r in caplog.records if "traced" in r.message]) == 2


def test_plain_calls_on_many_lengths_do_not_warn():
    for n in range(2, 14):
        assert grad(rosenbrock)(np.ones(n)).tolist() == [0] * n


def test_a_plain_call_fails_as_the_function_does():
    with pytest.raises(
        np.linalg.LinAlgError, match=r"^LinAlgError: Sing.*\n.*inv"
    ) as caught:
        grad(lambda a: np.linalg.inv(a).sum())(np.ones((2, 2)))
    assert "on_error" not in str(caught.value)


def test_a_plain_call_sees_a_changed_closure():
    scale = np.array([1.0, 1.0])
    g = grad(lambda x: scale @ x)
    assert_same(g(X), scale)
    scale[0] = 7
    assert_same(g(X), scale)


def test_failures_are_the_functions_own(real_engine):
    def f(a):
        if a[0, 0] > 5:
            raise KeyError("too large")
        return np.linalg.inv(a)[0, 0]

    def guarded(a):
        try:
            return grad(f)(a)
        except np.linalg.LinAlgError:
            return -a

    matrices = Each([np.eye(2), np.ones((2, 2)), 9 * np.eye(2)])
    real_engine.assert_matches_loop(grad(f), matrices, fails=True)
    real_engine.assert_matches_loop(guarded, matrices, fails=True)


def test_pickling():
    for derivative in grad(rosenbrock), hessian(rosenbrock), batched(grad(rosenbrock)):
        assert_same(pickle.loads(pickle.dumps(derivative))(X), derivative(X))


TOTAL = batched(lambda w, x: w @ x, reduce="sum")
BATCH = Batched.from_list([X])
REWRITE = r'batched\(grad\(f\), reduce="sum"\)'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(lambda x: 2 * x)(X), r"(?s)shape \(2,\).*2 \* x.*jacobian"),
        (lambda: grad(lambda x: (x, x))(1.0), "returns a tuple of 2 values"),
        (lambda: grad(lambda x: x * 1j)(1.0), "returns complex128"),
        (lambda: grad(np.argmax)(X), "returns int64"),
        (lambda: grad(lambda x: None)(X), "returns None"),
        (lambda: grad(lambda x: 1.0 * x)(3), r"(?s)by x, which is an integer.*\(3\)"),
        (lambda: jacobian(np.sin)(np.arange(2)), "which is an integer"),
        (lambda: hessian(abs)(1j), "complex argument"),
        (lambda: grad(np.sin, has_aux=True)(1.0), "returns no pair"),
        (lambda: jvp(np.sin, (X,), (1.0,)), r"tangents\[0\] is .*float64\[2\]"),
        (lambda: jvp(np.sin, (X,), (1j * X,)), "that shape and dtype"),
        (lambda: vjp(np.sin, X)[1]([X]), "the structure of the result"),
        (lambda: grad(lambda w: TOTAL(w, BATCH))(X), REWRITE),
        (lambda: grad(lambda w: batched(np.dot)(w, BATCH).arrays.sum())(X), REWRITE),
        (lambda: grad(TOTAL)(X, BATCH), REWRITE),
    ],
)
def test_refusals(call, message):
    with pytest.raises(TraceError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(1.0), TypeError, "grad takes a function"),
        (lambda: grad(abs, "x"), TypeError, "argnums must be"),
        (lambda: grad(abs, 1)(1.0), TypeError, "given 1 positional"),
        (lambda: grad(np.dot, (0, -2))(X, X), ValueError, "twice"),
        (lambda: jacobian(abs, mode="back"), ValueError, "mode must be"),
        (lambda: jvp(abs, X, X), TypeError, "tuple of primals"),
    ],
)
def test_bad_options(call, error, message):
    with pytest.raises(error, match=message):
        call()


def rotation(angle):
    if angle == 0:
        return np.eye(2)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def entry(angle):
    return rotation(angle)[1, 0]


@pytest.mark.parametrize(
    "f",
    [
        grad(entry),
        value_and_grad(entry),
        jacobian(rotation),
        hessian(rotation),
        lambda x: jvp(rotation, (x,), (2.0,)),
        lambda x: vjp(rotation, x)[1](np.tri(2)),
        lambda x: 2 * grad(entry)(x),
    ],
)
def test_check_compares_with_central_differences(f):
    f = batched(f, engine="replay")
    f.check(Batched.from_list([0.3, -2.0]))
    with pytest.raises(AssertionError, match=r"(?s)item 1: .*central differences"):
        f.check(Batched.from_list([0.3, 0.0]))


def test_check_accepts_kinks_stops_structs_and_single_precision():
    def kinked(x):
        return abs(x).sum() + x.max()

    points = Batched.from_list([X, 0 * X, np.ones(2)])
    for f in grad(kinked), grad(lambda x: x @ stop_gradient(x)), hessian(rosenbrock):
        for dtype in "f4", "f8":
            batched(f, engine="replay").check(points.astype(dtype))
    batched(grad(loss, (0, 1)), engine="replay").check(MODEL, points)
    batched(grad(lambda z: abs(z[0] * z[1] + 1j))).check(Batched.from_list([X + 1j]))
