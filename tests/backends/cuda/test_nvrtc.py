"""The real compiler takes the kernels, and they stay in registers. No GPU is needed."""

import re

import numpy as np
import pytest

from batchify import Batched, batched
from batchify._backends.cuda import nvrtc
from benchmarks import derivatives, uneven
from benchmarks.workloads import WORKLOADS
from tests.backends.cuda.test_interrupts import normalise
from tests.kernel.programs import PROGRAMS, maker
from tests.runtime.test_accumulation import items, tallies, tally
from tests.support import columns, slow
from tests.transforms.test_branching import fallback, nested_writes
from tests.transforms.test_stacking import SERIES, after_a_first_row

pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC has no build for this system")

THREE = pytest.mark.parametrize("name", ["update", "kalman", "kalman_cov"])


@pytest.fixture(autouse=True)
def no_driver_cache(monkeypatch):
    """Where there is a driver, NVRTC gives no log for a kernel that it has seen."""
    monkeypatch.setattr(nvrtc, "_OPTIONS", (*nvrtc._OPTIONS, "--no-cache"))


def workload_source(name, n, dtype):
    workload = WORKLOADS[name]
    stacks, shared = workload.make(np.random.default_rng(0), 2, n, np.dtype(dtype))
    arguments = *map(Batched.from_arrays, stacks), *shared
    plan = batched(workload.load()).explain(*arguments, device="cuda")
    assert (plan.engine, plan.kernels) == ("fused", 1)
    return plan.source


def local_bytes(source, architecture):
    """Spills, and arrays that could not be kept in registers."""
    log = nvrtc.compile_source(source, architecture).log
    return max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log)))


@THREE
@pytest.mark.parametrize("architecture", [slow("sm_80"), "sm_90"])
@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (8, "float32"),
        (4, "float64"),
        *(slow(n, "float32") for n in range(1, 8)),
        *(slow(n, "float64") for n in range(1, 4)),
    ],
)
def test_small_items_never_spill(name, n, dtype, architecture):
    assert local_bytes(workload_source(name, n, dtype), architecture) == 0


@THREE
@pytest.mark.parametrize("n", [17, *(slow(n) for n in range(9, 33) if n != 17)])
def test_large_items_hardly_spill(name, n):
    # Here one thread that spills beats any number of threads, by a fifth on an H100.
    allowed = 1024 if (name, n) == ("kalman_cov", 10) else 256
    assert local_bytes(workload_source(name, n, "float32"), "sm_90") <= allowed


@pytest.mark.parametrize("workload", uneven.WORKLOADS, ids=lambda w: w.f.__name__)
def test_uneven_loops_never_spill(workload):
    arguments = map(Batched.from_arrays, workload.make(np.random.default_rng(0), 2))
    source = batched(workload.f).explain(*arguments, device="cuda").source
    assert local_bytes(source, "sm_90") == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", derivatives.WORKLOADS)
def test_derivatives_hardly_spill(name):
    """CUDA's own sine takes 40 bytes. A filter's gradient outgrows the registers."""
    workload = derivatives.WORKLOADS[name]
    arguments = map(Batched.from_arrays, workload.make(np.random.default_rng(0), 2))
    plan = batched(workload.derivative(workload.f)).explain(*arguments, device="cuda")
    assert local_bytes(plan.source, "sm_90") <= (1024 if "kalman" in name else 64)


def test_spills_are_noticed(force):
    force(1)
    assert local_bytes(workload_source("update", 12, "float64"), "sm_90") > 256


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(("team_size", "architecture"), [(1, "sm_75"), (5, "sm_80")])
def test_every_construct_compiles(force, program, team_size, architecture):
    force(team_size)
    arguments = map(Batched.from_list, columns(maker(3, 3, 2, np.float64), 1))
    plan = batched(program, engine="fused").explain(*arguments, device="cuda")
    assert nvrtc.compile_source(plan.source, architecture).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("team_size", [slow(1), 4])
def test_branches_and_stacked_rows_compile(force, team_size):
    def f(zs):
        rows = after_a_first_row(zs)
        return rows, fallback(zs[:3], zs[3]), nested_writes(zs, np.argmax(zs[0]), zs[1])

    force(team_size)
    plan = batched(f, engine="fused").explain(Batched.from_list(SERIES), device="cuda")
    assert nvrtc.compile_source(plan.source, "sm_80").cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("team_size", [1, 5, 32, 64, 256])
def test_polls_compile(force, team_size):
    force(team_size)
    batch = Batched.from_list([np.eye(4)])
    source = batched(normalise, engine="fused").explain(batch, device="cuda").source
    assert "flags->stop" in source
    assert local_bytes(source, "sm_75") == 0


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("sm_61", r"capability 6\.1, but .* need 7\.0"),
        ("sm_70", r"capability 7\.0, which is too old .* extra cuda12"),
        ("sm_990", r"capability 99\.0, .* does not know.* extra cuda13"),
    ],
)
def test_a_card_that_cannot_be_served_is_told_what_to_do(
    monkeypatch, architecture, message
):
    of_cuda_13 = [75, 80, 90, 100, 120]
    monkeypatch.setattr(
        nvrtc._bindings(), "nvrtcGetSupportedArchs", lambda: (0, of_cuda_13)
    )
    with pytest.raises(RuntimeError, match=message) as caught:
        nvrtc.cubin_for("", architecture)
    assert "replay" not in str(caught.value)


def test_cache_tells_architectures_apart(monkeypatch):
    source = workload_source("update", 2, "float32")
    first = [nvrtc.cubin_for(source, name) for name in ("sm_80", "sm_90")]
    assert first[0] != first[1]
    monkeypatch.delattr(nvrtc, "compile_source")
    assert [nvrtc.cubin_for(source, name) for name in ("sm_80", "sm_90")] == first


def test_a_failed_compile_gives_the_log():
    with pytest.raises(RuntimeError, match=r'(?s)engine="replay".*no_such_type'):
        nvrtc.compile_source("no_such_type x;", "sm_80")


@pytest.mark.parametrize("architecture", ["sm_90", slow("sm_75")])
def test_every_kind_of_accumulation_compiles(architecture):
    def f(x, k, targets):
        tally(x, k, targets)
        return x

    arguments = *map(Batched.from_arrays, items()), tallies()
    plan = batched(f, reduce="logsumexp").explain(*arguments, device="cuda")
    assert local_bytes(plan.source, architecture) < 32
