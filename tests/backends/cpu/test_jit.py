import dataclasses
import gc
import logging
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from batchify import config
from batchify._backends.cpu import CpuExecutable, fingerprint, jit
from batchify._backends.cpu.target import Target
from tests.backends.cpu.graphs import build, product, run

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
TARGETS = {
    "avx512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+fma"),
    "avx2": Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"),
    "neon": Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
}
CHECK_IN_A_NEW_PROCESS = (
    "from tests.backends.cpu.test_jit import check_product; check_product()"
)


def check_product():
    graph, a = product(2), np.arange(12.0).reshape(3, 2, 2)
    np.testing.assert_array_equal(run(CpuExecutable(graph), graph, a, a)[0], a @ a)


def mixed_work(g, small, large, flags):
    factor, failed = g.emit_all("cholesky", g.emit("matmul", large, large))
    g.emit_all("alarm", failed)
    waves = g.emit("sin", g.emit("log", g.emit("exp", g.emit("tanh", small))))
    return [factor, g.emit("select", flags, waves, small)]


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kernels_compile_for_other_processors(name, dtype, monkeypatch):
    target = TARGETS[name]
    monkeypatch.setattr(jit, "host_target", lambda: target)
    types = ((3,), dtype), ((9, 9), dtype), ((3,), bool)
    for graph in (build(mixed_work, *types), product(17, dtype)):
        source = CpuExecutable(graph).source
        assert f"<{target.vector_bytes // np.dtype(dtype).itemsize} x " in source
        machine = jit.compile_object(source, target)[18]
        assert machine == ELF_MACHINES[target.triple.partition("-")[0]]


@pytest.mark.parametrize("name", TARGETS)
def test_code_shaped_for_other_processors_is_right(name, monkeypatch, tmp_path):
    """LLVM splits or joins the vectors, so every width can run on this machine."""
    types = ((3,), "f4"), ((9, 9), "f4"), ((3,), bool)
    rng = np.random.default_rng(0)
    small, large = (rng.standard_normal((37, *t[0]), np.float32) for t in types[:2])
    inputs = small, large / 20 + np.eye(9, dtype="f4"), small > 0
    for graph, arrays in [
        (build(mixed_work, *types), inputs),
        (product(17, "f4"), rng.standard_normal((2, 5, 17, 17), np.float32)),
    ]:
        wanted = run(CpuExecutable(graph), graph, *arrays)
        with monkeypatch.context() as patch:
            patch.setattr(config, "cache_dir", tmp_path / name)
            for size in ("vector_bytes", "vector_registers"):
                patch.setattr(Target, size, getattr(TARGETS[name], size))
            found = run(CpuExecutable(graph), graph, *arrays)
        for got, want in zip(found, wanted, strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-5)


def test_a_missing_symbol_is_an_error_every_time(capfd):
    source = """
        declare void @no_such_function()
        define void @kernel() { call void @no_such_function() ret void }
    """
    for _ in range(2):
        with pytest.raises(jit.CompileError, match="could not be linked"):
            jit.NativeKernel(jit.compile_object(source, jit.host_target()))
        assert "no_such_function" in capfd.readouterr().err


def test_invalid_code_is_an_error():
    with pytest.raises(jit.CompileError, match="refused"):
        jit.compile_object("define i1 @kernel() { ret i8 0 }", jit.host_target())


def test_a_kernel_goes_with_its_executable():
    graph, a = product(2), np.ones((300_000, 2, 2))
    executable = CpuExecutable(graph)
    (result,) = run(executable, graph, a, a)
    kernel, output = weakref.ref(executable._loaded.native), weakref.ref(result)
    del executable, result
    gc.collect()
    assert kernel() is None
    assert output() is None


class TestDiskCache:
    @pytest.fixture(autouse=True)
    def watch_cache(self, tmp_path, caplog):
        caplog.set_level(logging.INFO, "batchify")
        self.compiles = lambda: caplog.text.count("compiled a kernel")
        self.entries = lambda: list(tmp_path.glob("cache/kernels/*"))

    def test_the_second_use_compiles_nothing(self):
        check_product()
        check_product()
        assert self.compiles() == 1

    @pytest.mark.parametrize(
        "damage",
        [lambda b: b[:-40], lambda b: b"", lambda b: b[:200] + b"\xcc" * 64 + b[264:]],
        ids=["truncated", "empty", "overwritten"],
    )
    def test_a_damaged_entry_is_replaced(self, damage):
        check_product()
        (entry,) = self.entries()
        entry.write_bytes(damage(entry.read_bytes()))
        check_product()
        check_product()
        assert self.compiles() == 2

    def test_a_folder_that_cannot_be_made(self):
        config.cache_dir.write_text("a file is in the way")
        check_product()
        assert self.compiles() == 1

    def test_a_read_only_folder(self, monkeypatch):
        def refuse(**arguments):  # Permissions would not stop root.
            raise PermissionError

        monkeypatch.setattr("tempfile.mkstemp", refuse)
        check_product()
        assert self.entries() == []

    def test_another_processor_or_llvm_has_its_own_entry(self, monkeypatch):
        check_product()
        monkeypatch.setattr("llvmlite.binding.llvm_version_info", (99, 0, 0))
        check_product()
        other = dataclasses.replace(jit.host_target(), cpu="generic")
        monkeypatch.setattr(jit, "host_target", lambda: other)
        check_product()
        assert len(self.entries()) == self.compiles() == 3

    def test_another_generator_has_its_own_entry(self, monkeypatch):
        check_product()
        monkeypatch.setattr(fingerprint, "_GENERATOR_FOLDERS", ["_ir"])
        uncached = fingerprint._read_generator.__wrapped__
        monkeypatch.setattr(fingerprint, "_read_generator", uncached)
        check_product()
        assert self.compiles() == 2

    def test_code_changed_under_a_live_process_shares_no_entry(self, monkeypatch):
        check_product()
        monkeypatch.setattr(fingerprint, "IMPORTED_AT", 0)
        check_product()
        assert len(self.entries()) == self.compiles() == 2

    def test_graphs_that_barely_differ_have_their_own_entries(self):
        def shifted(table):
            def body(g, x):
                return [g.emit("copysign", x, g.constant(table))]

            return build(body, (table.shape, float))

        for position in (0, 1000, 1001):
            table = np.zeros(2000)
            table[position] = -0.0
            graph = shifted(table)
            (got,) = run(CpuExecutable(graph), graph, np.ones((1, 2000)))
            assert np.flatnonzero(got < 0).tolist() == [position]

    def test_processes_that_compile_at_once(self, monkeypatch):
        monkeypatch.setenv("BATCHIFY_CACHE_DIR", str(config.cache_dir))
        command = [sys.executable, "-c", CHECK_IN_A_NEW_PROCESS]
        root = Path(__file__).parents[3]
        processes = [subprocess.Popen(command, cwd=root) for _ in range(3)]
        assert [process.wait() for process in processes] == [0, 0, 0]
        check_product()
        assert (len(self.entries()), self.compiles()) == (1, 0)
