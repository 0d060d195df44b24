import pickle

import numpy as np
import pytest

from batchify import (
    Batched,
    TraceError,
    batched,
    custom_jvp,
    grad,
    hessian,
    jacobian,
    scan,
    stop_gradient,
)
from tests.derivatives.oracle import quick_on
from tests.support import assert_same


@custom_jvp
def cube_root(y, steps=60):
    """A bisection, whose code has the derivative zero."""

    def halve(bounds, _):
        low, high = bounds
        middle = (low + high) / 2
        return ((middle, high) if middle**3 < y else (low, middle)), None

    return scan(halve, (0.0, 10.0), length=steps)[0][0]


@cube_root.defjvp
def _cube_root_jvp(primals, tangents):
    x = cube_root(*primals)
    return x, tangents[0] / (3 * x**2)


@quick_on("replay", "fused")
def test_a_rule_serves_both_modes_and_every_order(engine):
    def f(y):
        modes = [jacobian(cube_root, mode=m)(y) for m in ("forward", "reverse")]
        return [*modes, hessian(cube_root)(y), grad(grad(grad(cube_root)))(y)]

    (got,) = engine.batched(f)(engine.pack([8.0]))
    assert_same(np.array(got), np.array([1 / 12, 1 / 12, -1 / 144, 5 / 3456]))
    assert grad(cube_root.__wrapped__)(8.0) == 0


def test_a_rule_in_a_loop_and_a_branch(real_engine):
    def f(y):
        return scan(lambda s, _: (cube_root(s) if s > 1 else s, None), y, length=2)[0]

    got = real_engine.batched(grad(f))(real_engine.pack([512.0, 0.0]))
    assert_same(np.array(got.to_list()), np.array([1 / 2304, 1]))


def test_structs_keywords_and_linear_algebra_in_a_rule():
    @custom_jvp
    def solve(system, label="x"):
        return {label: np.linalg.solve(system["a"], system["b"]), "size": 2}

    @solve.defjvp
    def _(primals, tangents):
        (system, label), (change, _) = primals, tangents
        found = solve(system, label)
        dx = np.linalg.solve(system["a"], change["b"] - change["a"] @ found[label])
        return found, {"size": 0, label: dx}

    def both(system):
        return solve(system, label="y")["y"] - np.linalg.solve(system["a"], system["b"])

    system = {"a": np.array([[2.0, 1], [0, 3]]), "b": np.ones(2)}
    gradient = grad(lambda s: both(s).sum())
    assert_same(gradient(system), {"a": np.zeros((2, 2)), "b": np.zeros(2)})
    assert abs(jacobian(gradient)(system)["a"]["a"]).max() < 1e-14


def test_a_new_rule_is_noticed():
    f = custom_jvp(np.round)
    slope = grad(lambda x: f(x))
    for factor in 1.0, 2.0:
        f.defjvp(lambda p, t, factor=factor: (np.round(p[0]), factor * t[0]))
        assert slope(0.3) == factor


def test_without_a_derivative_it_is_the_function():
    assert cube_root(8.0) == pytest.approx(2)
    assert batched(cube_root)(Batched.from_list([8.0]))[0] == cube_root(8.0)
    assert pickle.loads(pickle.dumps(cube_root)) is cube_root


def with_rule(rule):
    f = custom_jvp(lambda x: x)
    f.defjvp(rule)
    return f


def closing_over(x):
    f = custom_jvp(lambda y: x * y)
    f.defjvp(lambda p, t: (x * p[0], x * t[0]))
    return f(x)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (custom_jvp(lambda x: x), "has no rule"),
        (with_rule(lambda p, t: t[0]), "returns no pair"),
        (with_rule(lambda p, t: (p[0], t[0] ** 2)), "not linear"),
        (with_rule(lambda p, t: (p[0], np.clip(t[0], -1, 1))), "not linear"),
        (with_rule(lambda p, t: (p[0], np.ones(2) * t[0])), "that shape"),
        (closing_over, r"(?s)closes over.*return f\(x\)"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(TraceError, match=message):
        grad(f)(1.0)


def test_stop_gradient(real_engine):
    def f(x):
        fixed = stop_gradient({"x": x, "n": 3})
        fixed["x"][0] += 1
        return x @ fixed["x"] * fixed["n"] + x[1] ** 2

    def derivatives(x):
        return [f(x), grad(f)(x), hessian(f)(x)]

    x = np.array([1.0, 2.0])
    expected = [np.float64(22), np.array([6.0, 10]), np.diag([0.0, 2])]
    assert_same(derivatives(x), expected)
    assert_same(real_engine.batched(derivatives)(real_engine.pack([x]))[0], expected)
