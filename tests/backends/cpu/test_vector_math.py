"""The vector functions against wider floats, and the results that must be exact."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import scipy.special

from batchify._backends.cpu import CpuExecutable, jit
from batchify._backends.cpu.target import Target
from batchify._ir import SCALAR_OPS
from tests.backends.cpu.graphs import build, run

pytestmark = pytest.mark.skipif(
    not jit.host_target().has_fma, reason="the C library does all of these"
)

BOUNDS = {
    0.8: "cbrt hypot",
    1: "power",
    1.5: "exp exp2 log log2 log10 log1p sin cos arccos arcsinh arccosh arctanh",
    2: "tan sinh cosh erf",
    3: "expm1 tanh arcsin arctan arctan2 erfc gammaln",
}
ULPS = {name: bound for bound, names in BOUNDS.items() for name in names.split()}
EXACT = "fmod", "remainder", "floor_divide", "nextafter"
SPECIAL = "erf", "erfc", "gammaln"
NAMES = (*ULPS, *EXACT)
WIDER = {np.float32: np.float64, np.float64: np.longdouble}

each_dtype = pytest.mark.parametrize("dtype", list(WIDER))


def all_functions(dtype, shared=()):
    def body(g, *xs):
        return [g.emit(name, *xs[: SCALAR_OPS[name].arity]) for name in NAMES]

    return build(body, *[((), dtype)] * 2, shared=shared)


@functools.cache
def compiled(dtype):
    graph = all_functions(dtype)
    return CpuExecutable(graph), graph


def evaluate(dtype, x, y=1):
    """Every function's results, by its name."""
    arguments = (np.array(a, dtype).ravel() for a in np.broadcast_arrays(x, y))
    return dict(zip(NAMES, run(*compiled(dtype), *arguments), strict=True))


def reference(name, x, y):
    function = getattr(scipy.special if name in SPECIAL else np, name)
    with np.errstate(all="ignore"):
        return function(*(x, y)[: function.nin])


def assert_identical(got, want, name):
    np.testing.assert_array_equal(got, want, name)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all(), name


def hard_arguments(dtype, count=10_000, seed=0):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    exp_limit = 1.5 * np.log(float(info.max))
    small = rng.normal(size=count) * 2 ** rng.uniform(-info.nmant - 2, 0, count)
    parts = [
        any_bits[np.isfinite(any_bits)],
        np.rint(2 ** rng.uniform(0, 31, count)) * (np.pi / 2),
        np.arange(count) * (np.pi / 2),
        *(rng.uniform(-end, end, count) for end in (1, 3, 10, 30, exp_limit)),
        *(centre + small for centre in (0, 1, 2, -1)),
        small * float(info.smallest_normal),
    ]
    x = np.concatenate(parts, dtype=dtype)
    return x, rng.permutation(x)


def hard_pairs(dtype, count=30_000, seed=0):
    """Powers that reach from underflow to overflow, and operands of like size."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    x = np.abs(hard_arguments(dtype, count // 10, seed)[0])
    x = np.concatenate([x, rng.uniform(0.6, 1.6, count)], dtype=dtype)
    with np.errstate(all="ignore"):
        doublings = rng.uniform(info.minexp - info.nmant - 3, info.maxexp + 3, x.size)
        y = doublings / np.log2(x)
        like = x * rng.normal(size=x.size)
        multiple = x * np.rint(2 ** rng.uniform(0, info.nmant + 3, x.size))
        pairs = (x, y), (-x, np.rint(y)), (x, like), (multiple, x)
        return np.concatenate(pairs, axis=1, dtype=dtype)


def errors(got, exact):
    """In ulp. A result that is not finite must be the right one."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        size = np.minimum(np.abs(rounded), np.finfo(got.dtype).max / 1.5)
        same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
        ulps = np.abs(got - exact) / np.spacing(size)
    return np.where(np.isfinite(ulps), ulps, np.where(same, 0, np.inf))


def assert_accurate(name, got, exact, x, y):
    ulps = errors(got, exact)
    assert ulps.max() < ULPS[name], (name, x[ulps.argmax()], y[ulps.argmax()])


def skip_without_wider(dtype):
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("no wider float to compare with")


@each_dtype
@pytest.mark.parametrize("arguments", [hard_arguments, hard_pairs])
def test_errors_stay_within_their_bounds(dtype, arguments):
    skip_without_wider(dtype)
    x, y = arguments(dtype)
    results, wide = evaluate(dtype, x, y), np.array([x, y], WIDER[dtype])
    for name in ULPS:
        is_tried = arguments is hard_arguments or SCALAR_OPS[name].arity == 2
        if is_tried and name not in SPECIAL:
            assert_accurate(name, results[name], reference(name, *wide), x, y)
    for name in EXACT:
        assert_identical(results[name], reference(name, x, y), name)


@each_dtype
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_stay_within_their_bounds(dtype, name):
    mp = pytest.importorskip("mpmath")
    skip_without_wider(dtype)
    x = hard_arguments(dtype, 150)[0]
    x = x[x > 0] if name == "gammaln" else x[np.abs(x) < 1e6]
    function = getattr(mp, name.replace("gammaln", "loggamma"))
    with mp.workprec(80):
        values = [function(float(value)) for value in x]
        digits = [
            str(value if abs(value) > mp.mpf("1e-400") else 0) for value in values
        ]
    exact = np.array(digits).astype(np.longdouble)
    assert_accurate(name, evaluate(dtype, x)[name], exact, x, x)


@each_dtype
def test_special_values_are_those_of_c(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.0**info.nmant + 1]
    sizes = np.array([*sizes, info.max, np.inf, np.nan], dtype)
    x, y = np.array(list(itertools.product([*sizes, *-sizes], repeat=2))).T
    for name, got in evaluate(dtype, x, y).items():
        want = reference(name, x, y)
        special = (want == 0) | ~np.isfinite(want) | np.isinf(x) | (name in EXACT)
        if name == "gammaln":  # SciPy overflows on the way to a finite value.
            special &= ~((x != 0) & (np.abs(x) < info.tiny))
        assert_identical(got[special], want[special], name)


@each_dtype
def test_powers_of_two_and_ten_are_exact(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(dtype(1), n)
    assert_identical(evaluate(dtype, n)["exp2"], twos, "exp2")
    assert_identical(evaluate(dtype, 2, n)["power"], twos, "power")
    assert_identical(evaluate(dtype, twos)["log2"], n, "log2")
    n = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    tens = [float(f"1e{power}") for power in n]
    assert_identical(evaluate(dtype, tens)["log10"], n, "log10")


@each_dtype
def test_whole_powers_and_their_roots_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(b, n, b**n) for b in range(-300, 300) for n in range(54) if b]
    base, n, result = np.array([c for c in cases if abs(c[2]) <= limit], dtype).T
    assert_identical(evaluate(dtype, base, n)["power"], result, "power")
    assert_identical(evaluate(dtype, result[n == 3])["cbrt"], base[n == 3], "cbrt")
    roots = evaluate(dtype, result[n == 4], 0.25)["power"]
    assert_identical(roots, np.abs(base[n == 4]), "power")


@each_dtype
def test_trivial_operands_change_nothing(dtype):
    x = hard_arguments(dtype)[0]
    assert_identical(evaluate(dtype, x, 1)["power"], x, "power")
    assert_identical(evaluate(dtype, x, 0)["hypot"], np.abs(x), "hypot")


@each_dtype
def test_pythagorean_triples_are_exact_at_any_scale(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    m, n = rng.integers(1, 2 ** (info.nmant // 2), (2, 20_000))
    scale = rng.integers(info.minexp - info.nmant, info.maxexp - info.nmant - 1, m.size)
    a, b, c = np.ldexp(
        np.array([m * m - n * n, 2 * m * n, m * m + n * n], dtype), scale
    )
    assert_identical(evaluate(dtype, a, b)["hypot"], c, "hypot")


@each_dtype
@pytest.mark.parametrize("neighbour", [-1e30, 1e38, 0, 1e-42, np.inf, np.nan])
def test_a_neighbour_changes_no_bit(dtype, neighbour):
    x, y = hard_arguments(dtype, 500)
    mixed = x.copy()
    mixed[::2] = neighbour
    alone, beside = evaluate(dtype, x, y), evaluate(dtype, mixed, y)
    for name in NAMES:
        assert_identical(beside[name][1::2], alone[name][1::2], name)


@pytest.mark.skipif("+avx512f" not in jit.host_target().features, reason="AVX-512")
@each_dtype
def test_narrower_vectors_give_the_same_bits(dtype, monkeypatch):
    x, y = hard_arguments(dtype, 2000)
    wide = evaluate(dtype, x, y)
    haswell = dataclasses.replace(
        jit.host_target(), cpu="haswell", features="+avx,+avx2,+fma"
    )
    monkeypatch.setattr(jit, "host_target", lambda: haswell)
    graph = all_functions(dtype)
    for name, got in zip(NAMES, run(CpuExecutable(graph), graph, x, y), strict=True):
        assert_identical(got, wide[name], name)


def test_scalars_give_the_same_bits():
    """What only a shared operand decides is computed once for a tile."""
    graph = all_functions(np.float64, shared=[0])
    executable, (x, y) = CpuExecutable(graph), hard_arguments(np.float64, 20)
    scalars = [run(executable, graph, x[i, ...], y[i : i + 1]) for i in range(len(x))]
    for (name, want), got in zip(
        evaluate(np.float64, x, y).items(), np.hstack(scalars), strict=True
    ):
        assert_identical(got, want, name)


@each_dtype
def test_all_compile_for_neon(dtype, monkeypatch):
    target = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
    monkeypatch.setattr(jit, "host_target", lambda: target)
    source = CpuExecutable(all_functions(dtype)).source
    assert jit.compile_object(source, target).startswith(b"\x7fELF")


@each_dtype
def test_the_commonest_never_call_the_c_library(dtype):
    source = compiled(dtype)[0].source
    for name in ("exp", "log", "pow", "hypot"):
        assert f"@{name}(" not in source
        assert f"@{name}f(" not in source


@pytest.mark.slow
def test_the_coefficients_are_those_of_the_fit():
    pytest.importorskip("mpmath")
    from tests.backends.cpu import fitting

    assert fitting.PATH.read_text("utf-8") == fitting.source()


@each_dtype
@pytest.mark.parametrize("radius", [2, 0.1, 3e-12, 0, -1, 3e38])
def test_a_length_compares_with_a_constant_as_its_value_does(dtype, radius):
    def body(g, x, y):
        length, bound = g.emit("hypot", x, y), g.constant(np.array(radius, dtype))
        orders = (length, bound), (bound, length)
        return [g.emit(op, *pair) for op in ("less", "less_equal") for pair in orders]

    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    angles = np.repeat(rng.uniform(0, 7, (41, 8)), 32, axis=1)  # Whole tiles alike.
    sizes = radius * (1 + float(eps) * np.arange(-20, 21)[:, None])
    near = np.reshape([sizes * np.cos(angles), sizes * np.sin(angles)], (2, -1))
    edges = itertools.product([0, radius, np.inf, np.nan], repeat=2)
    parts = near, hard_arguments(dtype, 100), np.transpose(list(edges))
    x, y = np.concatenate(parts, axis=1, dtype=dtype)
    graph = build(body, *[((), dtype)] * 2)
    length, bound = evaluate(dtype, x, y)["hypot"], dtype(radius)
    wanted = length < bound, bound < length, length <= bound, bound <= length
    np.testing.assert_array_equal(run(CpuExecutable(graph), graph, x, y), wanted)


def test_many_lengths_share_one_copy_of_the_code():
    graph = build(lambda g, x, y: [g.emit("hypot", x, y)], *[((15,), np.float64)] * 2)
    executable, (x, y) = CpuExecutable(graph), hard_arguments(np.float64, 15)
    x, y = x[:150].reshape(10, 15), y[:150].reshape(10, 15)
    (got,) = run(executable, graph, x, y)
    assert_identical(got.ravel(), evaluate(np.float64, x, y)["hypot"], "hypot")
    assert executable.source.count("@llvm.sqrt") < 10
