import numpy as np
import pytest

from batchify._backends.cpu import CpuExecutable, jit
from tests.backends.cpu.graphs import build, run

ULPS = dict.fromkeys(["exp", "log", "sin", "cos", "log1p", "power"], 2)
ULPS |= dict.fromkeys(["expm1", "tanh", "arctan", "arctan2", "arcsin", "arccos"], 4)
WIDER = {np.float32: np.float64, np.float64: np.longdouble}


@pytest.fixture(scope="module", params=list(WIDER))
def functions(request):
    def body(g, *xs):
        return [g.emit(name, *xs[: getattr(np, name).nin]) for name in ULPS]

    graph = build(body, *[((), request.param)] * 2)
    executable = CpuExecutable(graph)
    return request.param, executable, lambda x, y: run(executable, graph, x, y)


def hard_arguments(dtype, count=30_000):
    rng = np.random.default_rng(0)
    any_bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    quarter_turns = np.rint(2 ** rng.uniform(0, 31, count)) * (np.pi / 2)
    exp_limit = 1.2 * np.log(np.finfo(dtype).max)
    parts = [
        any_bits[np.isfinite(any_bits)],
        quarter_turns,
        np.arange(count) * (np.pi / 2),
        rng.uniform(-10, 10, count),
        rng.uniform(-1, 1, count),
        rng.uniform(-exp_limit, exp_limit, count),
        1 + rng.normal(size=count) * 10 ** rng.uniform(-8, 0, count),
    ]
    return np.concatenate(parts, dtype=dtype)


def test_errors_stay_within_a_few_ulp(functions):
    dtype, _, evaluate = functions
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("no wider float to compare with")
    x = hard_arguments(dtype)
    y = np.random.default_rng(2).permutation(x)
    for name, got in zip(ULPS, evaluate(x, y), strict=True):
        function = getattr(np, name)
        with np.errstate(all="ignore"):
            exact = function(*np.array([x, y], WIDER[dtype])[: function.nin])
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            ulps = np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))
        np.testing.assert_array_equal(got[~finite], rounded[~finite], name)
        assert ulps.max() < ULPS[name], (name, x[finite][ulps.argmax()])


def test_a_huge_neighbour_changes_no_bit(functions):
    dtype, _, evaluate = functions
    x = np.random.default_rng(1).uniform(0, 50, 4096).astype(dtype)
    mixed = x.copy()
    mixed[::2] = -1e30
    for alone, beside in zip(evaluate(x, x), evaluate(mixed, x), strict=True):
        assert alone[1::2].tobytes() == beside[1::2].tobytes()


@pytest.mark.skipif(not jit.host_target().has_fma, reason="needs fused multiply-add")
def test_exp_and_log_never_call_the_c_library(functions):
    _, executable, _ = functions
    for name in ("exp", "log", "expf", "logf"):
        assert f"@{name}(" not in executable.source
    assert "@vector_sincos" in executable.source
