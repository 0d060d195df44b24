"""Past a limit comes a refusal or an eviction, and memory stays flat."""

import itertools
import os
import stat
import sys

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config
from batchify._backends import disk_cache
from tests.support import ENGINES, Each

posix_only = pytest.mark.skipif(os.name != "posix", reason="reads Unix permissions")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

GROWTH = """
import gc, mmap, sys, warnings
import numpy as np
from batchify import Batched, BatchError, batched

warnings.simplefilter("ignore")
batch = Batched.from_list([np.eye(2), -np.eye(2)])
scale, root = batched(lambda x, k: x * k), batched(np.linalg.cholesky)

def calls(i):
    assert scale(batch, float(i)).arrays[0, 0, 0] == i
    if i % 20 == 0:
        try:
            root(batch)
        except BatchError:
            scale.into(batch, batch, 1.0)

def compiles(i):
    f = scale if i % 2 else batched(lambda x, k: x * k)
    assert f(batch, i).arrays[0, 0, 0] == i

def resident_bytes(steps):
    for i in steps:
        globals()[sys.argv[1]](i)
    gc.collect()
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[1]) * mmap.PAGESIZE

before = resident_bytes(range(300))
print(resident_bytes(range(300, 300 + int(sys.argv[2]))) - before)
"""


@linux_only
@pytest.mark.parametrize(
    ("work", "count", "allowed"),
    [
        ("calls", 100_000, 1 << 20),
        pytest.param("compiles", 2000, 12 << 20, marks=pytest.mark.slow),
    ],
)
def test_memory_stays_flat(run_python, work, count, allowed):
    assert int(run_python("-c", GROWTH, work, count)) < allowed


@pytest.mark.parametrize("around", ["nothing", "a branch", "a bare except"])
@pytest.mark.filterwarnings("ignore:One side of a branch")
def test_a_loop_that_unrolls_without_end_is_refused(monkeypatch, around):
    def f(x):
        if around == "a branch" and x[0] > 0:
            return x
        try:
            for _ in itertools.repeat(None, 10**9):
                x = np.sin(x)
        except Exception:
            if around != "a bare except":
                raise
        return x

    monkeypatch.setattr("batchify._tracing.trace.MAX_OPERATIONS", 500)
    with pytest.raises(TraceError, match=r"(?s)500 operations.*batchify\.scan"):
        batched(f)(Batched.from_list([np.ones(2)]))


def spelled(x):
    text = ""
    for value in x:
        text += "a" if value > 0 else "b"
    return text.count("ab")


def two_masks(x):
    return np.kron(x[x > 0], x[x < 1]).sum()


def delay_line(x):
    """One more of the ints turns into a float in each step."""
    line, y = [0] * len(x), x[0]
    while y < 100:
        line, y = [y, *line[:-1]], y + 1
    return line[-1]


def recursive(x, depth=0):
    return x if depth == len(x) else recursive(np.sin(x), depth + 1)


@pytest.mark.parametrize(
    ("f", "within", "past", "refusal"),
    [
        (spelled, 4, 30, "too many paths"),
        (two_masks, 3, 10, "more than 100 ways"),
        (np.fft.rfft, 1024, 1025, "up to 1024 points"),
        (delay_line, 8, 60, "does not settle"),
        (recursive, 40, 500, "nest too deeply"),
    ],
)
def test_a_size_past_a_stated_limit_is_refused(f, within, past, refusal):
    rng, replay = np.random.default_rng(0), ENGINES[0]
    items = Each(rng.normal(size=(2, within)))
    replay.assert_matches_loop(f, items, exact_types=False)
    with pytest.raises(TraceError, match=refusal):
        batched(f)(Batched.from_arrays(np.ones((2, past))))


class TestDiskCache:
    @pytest.fixture(autouse=True)
    def empty_cache(self, tmp_path):
        config.cache_dir = tmp_path / "cache"
        self.folder, self.compiled = config.cache_dir / "kernels", []

    def use(self, name):
        def compile():
            self.compiled.append(name)
            return name.encode() * 100

        assert disk_cache.cached_compile([name], compile) == name.encode() * 100

    @pytest.mark.parametrize("limit", [("MAX_ENTRIES", 2), ("MAX_BYTES", 300)])
    def test_the_least_recently_used_entry_is_evicted(self, monkeypatch, limit):
        monkeypatch.setattr(disk_cache, *limit)
        for name in "abacab":
            self.use(name)
            for entry in self.folder.iterdir():  # File times may be coarse.
                os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert self.compiled == list("abcb")
        assert len(list(self.folder.iterdir())) == 2

    @posix_only
    def test_it_is_private_whatever_the_umask(self):
        before = os.umask(0)
        try:
            self.use("a")
        finally:
            os.umask(before)
        paths = config.cache_dir, self.folder, *self.folder.iterdir()
        assert [stat.S_IMODE(p.stat().st_mode) for p in paths] == [0o700, 0o700, 0o600]

    @posix_only
    def test_a_folder_that_others_can_write_to_is_not_read(self, caplog):
        self.use("a")
        self.folder.chmod(0o777)
        self.use("a")
        assert self.compiled == ["a", "a"]
        assert "other users can write" in caplog.text
