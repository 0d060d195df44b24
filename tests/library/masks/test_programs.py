"""Masks in whole programs: in branches and loops, with derivatives, and refused."""

from functools import partial

import numpy as np
import pytest

from batchify import TraceError, grad, jacobian, scan
from tests.cases.ragged import Series
from tests.library.masks.rows import function_of, make_items
from tests.support import ENGINES, Each, assert_same
from tests.support.compiling import assert_compiles_for_cuda
from tests.support.oracle import columns

REPLAY = ENGINES[0]


def partial_update(x, P, z, H, R):
    """A Kalman update with only the sensors that reported."""
    seen = ~np.isnan(z)
    H, R = H[seen], R[np.ix_(seen, seen)]
    K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
    return x + K @ (z[seen] - H @ x), P - K @ H @ P


def spd(rng, n):
    a = rng.normal(size=(n, n))
    return a @ a.T / n + np.eye(n)


def with_gaps(rng, *shape):
    return np.where(rng.random(shape) < 0.5, np.nan, rng.normal(size=shape))


def make_update(rng):
    x, H = rng.normal(size=2), rng.normal(size=(3, 2))
    return x, spd(rng, 2), with_gaps(rng, 3), H, spd(rng, 3)


def qp_active_set(H, g, lo, hi):
    x, mu = np.zeros(len(g)), np.zeros(len(g))
    for _ in range(20):
        upper, lower = mu + x - hi > 0, mu + x - lo < 0
        free = ~(upper | lower)
        x = np.where(upper, hi, np.where(lower, lo, 0.0))
        x[free] = np.linalg.solve(H[np.ix_(free, free)], -(g + H @ x)[free])
        mu = np.where(free, 0.0, -(H @ x + g))
        is_inside = np.all((x >= lo) & (x <= hi))
        if is_inside and np.all(mu[upper] >= 0) and np.all(mu[lower] <= 0):
            break
    return x


def filter_with_gaps(x, P, zs, H, R):
    likelihood = 0.0
    for z in zs:
        P = P + 0.1 * np.eye(2)
        seen = np.flatnonzero(np.isfinite(z))
        if len(seen) == 0:
            continue
        S = H[seen] @ P @ H[seen].T + R[seen][:, seen]
        likelihood -= np.linalg.slogdet(S)[1] + len(seen) * np.log(2 * np.pi)
        x, P = partial_update(x, P, z, H, R)
    return x, P, np.float64(likelihood)


def make_series(rng):
    x, P, _, H, R = make_update(rng)
    return x, P, with_gaps(rng, 30, 3), H, R


def sigma_clip(x):
    while True:
        keep = abs(x - x.mean()) < 2.5 * x.std()
        if keep.all():
            break
        x = x[keep]
    return x.mean(), len(x)


def robust_line(t, y):
    A, ok = np.column_stack([t, np.ones_like(t)]), np.isfinite(y)
    for _ in range(3):
        line = np.linalg.lstsq(A[ok], y[ok])[0]
        misfit = abs(A @ line - y)
        ok = misfit < 3 * misfit[ok].mean()
    return line, ok.sum()


def make_line(rng, n=1000):
    t = rng.normal(size=n)
    return t, 2 * t + rng.standard_t(2, n) + 0 * with_gaps(rng, n)


def either_side(x):
    chosen = x[x > 0] if x[0] > 0 else x[1:][x[1:] < 0]
    if x[1] > 0:
        chosen *= 2
    elif x[2] > 0:
        chosen = np.append(chosen, 1.0)
    return chosen.max() if chosen.size else np.float64(0.0)


def one_at_a_time(x):
    y = np.zeros(len(x))
    for count, i in enumerate(np.flatnonzero(x > 0)):
        y[i] = y[i - 1] + count * x[i]
    try:
        first = x[x > 1][0]
    except IndexError:
        first = x[0]
    return y, first


def collected(x):
    found = []
    for i in np.flatnonzero(x > 0):
        found.append(i * x[i])
    return np.median([0.0, *found])


def leave_one_out(x):
    return np.array([np.pad(x[np.arange(40) != i], 1)[1] for i in range(40)])


def vector(n):
    return lambda rng: (rng.standard_t(3, n),)


def make_qp(rng):
    return spd(rng, 4), 2 * rng.normal(size=4), -np.ones(4), np.ones(4)


PROGRAMS = [
    (qp_active_set, make_qp),
    (filter_with_gaps, make_series),
    (sigma_clip, vector(50)),
    (robust_line, make_line),
    (either_side, vector(4)),
    (one_at_a_time, vector(40)),
    (collected, vector(5)),
    (leave_one_out, vector(40)),
]


def test_a_kalman_update_with_sensors_missing(engine):
    engine.assert_matches_loop(partial_update, *columns(make_update, 24))


@pytest.mark.parametrize(("f", "make"), PROGRAMS)
def test_programs(f, make):
    REPLAY.assert_matches_loop(f, *columns(make, 12), tol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("f", "make"), PROGRAMS)
def test_programs_on_every_engine(engine, f, make):
    engine.assert_matches_loop(f, *columns(make, 12), tol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "make"),
    [
        (partial_update, make_update),
        *PROGRAMS[:2],
        (robust_line, partial(make_line, n=12)),
    ],
)
def test_programs_compile_for_cuda(f, make):
    batches = map(REPLAY.pack, columns(make, 2))
    assert_compiles_for_cuda(f, *batches)


def test_a_step_along_a_ragged_series():
    x, P, _, H, R = make_update(rng := np.random.default_rng(0))
    series = Series(with_gaps(rng, n, 3) for n in (5, 1, 9))
    REPLAY.assert_matches_loop(lambda zs: filter_with_gaps(x, P, zs, H, R), series)


def test_values_that_all_items_share_give_plain_arrays():
    def f(x, I):  # noqa: E741
        return x * np.unique(I, return_index=True)[1], np.argwhere(I), np.eye(I[0])

    REPLAY.assert_matches_loop(f, Each([1.0, 2.0]), np.array([2, 0, 2]))


# `t` scales the data, which are NaN wherever they are left out.
DIFFERENTIATED = """
(t * z)[m].sum() + np.exp(t * z[m]).sum() + np.log(t + z[m] ** 2).sum()
(t * Z[m]).mean() + (t * z[m]).std() + np.median(t * z[m]) + (t * z[m]).max()
np.linalg.norm(t * Z[m] @ X[0] - z[m]) + (Z[m].T @ (t * z[m])).sum()
R = t * S[np.ix_(m, m)]; z[m] @ np.linalg.solve(R, t * z[m]) + np.linalg.slogdet(R)[1]
R = S[np.ix_(m, m)] + t * np.eye(m.sum()); np.linalg.inv(R).sum() + np.linalg.det(R)
np.linalg.lstsq(Z[m] + t, t * z[m])[0].sum() + np.linalg.pinv(Z[m] + t).sum()
a = t * x; a[I[m]] = np.sin(t * z[m]); a[: m.sum()] += np.sort(t * z[m]); a @ y
np.interp(np.sort(x), np.sort(x)[m], t * z[m]) @ y + np.trapezoid(z[m], t * y[m])
A = X[m | (y > y.min())] + t; np.linalg.svd(A)[2][0, 0] ** 2
np.linalg.eigvalsh(S[np.ix_(m, m)] + t * np.diag(z[m]))[-1]
""".strip().splitlines()


def derivatives_of(row):
    compute = function_of(f"t = item['t']; {row}", lambda result, _: result[0])

    def f(t, item):
        return compute({**item, "t": t})

    return f, lambda t, item: [grad(f)(t, item), jacobian(f, mode="forward")(t, item)]


def assert_derivatives(engine, row):
    f, both = derivatives_of(row)
    items = [item for item in make_items(4, 8) if item["m"].sum() > 1]
    found = engine.batched(both)(1.3, engine.pack(items)).to_list()
    for item, got in zip(items, found, strict=True):
        slope = (f(1.3 + 1e-6, item) - f(1.3 - 1e-6, item)) / 2e-6
        assert_same(got, [slope, slope], tol=1e-6, exact_types=False)


@pytest.mark.parametrize("row", DIFFERENTIATED)
def test_derivatives_match_central_differences(row):
    assert_derivatives(REPLAY, row)


@pytest.mark.slow
@pytest.mark.parametrize("row", DIFFERENTIATED)
def test_derivatives_on_every_engine(engine, row):
    assert_derivatives(engine, row)


def test_a_selection_as_data_of_a_gradient():
    def f(x):
        return grad(lambda mean, z: ((z - mean) ** 2).sum())(x[0], x[x > 0])

    (xs,) = columns(vector(5), 6)
    expected = [-2 * (x[x > 0] - x[0]).sum() for x in xs]
    assert_same(REPLAY.batched(f)(REPLAY.pack(xs)).arrays, np.array(expected))


def written_through_a_view(x):
    chosen = x[:4][x[:4] > 0]
    np.rot90(chosen[None])[:] = 0
    return chosen.sum()


REFUSALS = [
    (lambda x: {"a": x[x > 0]}, r"result at \['a'\] holds(.|\n)*x\[mask\].mean\(\)"),
    (lambda x: np.pad(x[x > 0], 1).sum(), r"numpy.pad takes(.|\n)*up to 32"),
    (lambda x: np.i0(x[:3][x[:3] > 0]).sum(), "numpy.i0 cannot be batched"),
    (lambda x: grad(np.sum)(x[x > 0]).sum(), "of a derivative holds an array"),
    (lambda x: scan(lambda s, _: (s, s), x[x > 0], x)[0].sum(), "loop's state holds"),
    (written_through_a_view, "writes to a selection that numpy.rot90 gave a view"),
]


@pytest.mark.parametrize(("f", "message"), REFUSALS)
def test_refusals(f, message):
    with pytest.raises(TraceError, match=message):
        REPLAY.batched(f)(REPLAY.pack(*columns(vector(40), 3)))


def test_a_result_is_refused_where_its_mask_was_used():
    def gate(z):
        kept = z[z < 3.0]
        return 2 * kept

    with pytest.raises(TraceError, match=r"in gate:  kept = z\[z < 3.0\]"):
        REPLAY.batched(gate)(REPLAY.pack(Each([np.ones(3)])))
