import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import attrs
import pytest

pytest.register_assert_rewrite("tests.support")

from batchify import config  # noqa: E402
from batchify._backends.cuda.choice import choose_plan  # noqa: E402
from batchify._backends.cuda.planner import make_plan  # noqa: E402
from tests.support import ENGINES, Engine, has_gpu, why_no_opencl  # noqa: E402

# The first test whose name starts with each of these.
OPENCL_SAMPLE = [
    *("api/test_programs", "api/test_plan", "api/test_vmap", "kernel/"),
    *("control/test_branches", "control/test_loops", "control/test_plain_loops"),
    *("control/test_ragged_scan", "control/test_writes_in_place"),
    *(
        "derivatives/test_gathers",
        "derivatives/test_loops",
        "derivatives/test_programs",
    ),
    *("library/linalg/test_functions", "library/linalg/test_failures"),
    *("library/masks/test_table", "library/numpy/test_table", "library/test_special"),
    *("library/numpy/test_edge_values", "library/test_random.py", "pitfalls/test_num"),
    *("runtime/test_failures", "runtime/test_into", "runtime/test_reduce"),
    "differential/test_programs.py::test_random_programs[opencl-arrays",
    "differential/test_programs.py::test_random_programs[opencl-loops",
    "differential/test_programs.py::test_random_programs[opencl-accumulation",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    _sample_cuda_host(items)
    _sample_opencl(items)


def _sample_cuda_host(items):
    """Each kernel takes g++ about a second, so long tables run in part by default."""
    tables = defaultdict(list)
    for item in items:
        if "cuda-host" in item.name and not item.get_closest_marker("slow"):
            tables[item.function].append(item)
    for rows in tables.values():
        for position, item in enumerate(rows):
            if len(rows) > 3 and position % 3:
                item.add_marker(pytest.mark.slow)


def _sample_opencl(items):
    """PoCL is slower still, so by default it runs only the rows of `OPENCL_SAMPLE`."""
    wanted = [f"tests/{start}" for start in OPENCL_SAMPLE]
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if not any(isinstance(x, Engine) and x.device == "opencl" for x in values):
            continue
        item.add_marker(pytest.mark.opencl)
        start = next(filter(item.nodeid.startswith, wanted), None)
        if start and not item.get_closest_marker("slow"):
            wanted.remove(start)
        else:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Keeps kernels out of the user's cache, also in the processes that tests start."""
    config.cache_dir = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHIFY_CACHE_DIR", str(config.cache_dir))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        if "POCL_CACHE_DIR" not in os.environ:
            patch.setenv("POCL_CACHE_DIR", str(config.cache_dir / "pocl"))
        yield


@pytest.fixture(autouse=True)
def skip_without_opencl(request, temporary_cache):
    if request.node.get_closest_marker("opencl") and (reason := why_no_opencl()):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def restore_config(temporary_cache):
    """A test may set `config` as it likes."""
    before = attrs.asdict(config)
    yield
    for name, value in before.items():
        setattr(config, name, value)


def _parameters(engines):
    return [
        pytest.param(e, id=e.name, marks=[pytest.mark.gpu] * (e.device == "cuda"))
        for e in engines
    ]


@pytest.fixture(params=_parameters(ENGINES))
def engine(request, monkeypatch):
    """Each engine in turn. Make batched functions with it, inside the test."""
    if request.param.name == "cuda-host":
        from tests.support.cuda_host import HostCudaExecutable, require_harness

        require_harness()
        monkeypatch.setattr(
            "batchify._runtime.engines.fused_executable",
            lambda graph, on_host: HostCudaExecutable(graph),
        )
    return request.param


@pytest.fixture(params=_parameters(e for e in ENGINES if e.name != "cuda-host"))
def real_engine(request):
    """The engines that users get, for what does not depend on the generated code."""
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def force(monkeypatch):
    """Sets the CUDA threads for each item, and may shrink the card's shared memory.

    With 0 threads the planner chooses.
    """

    def force(team_size, shared_limit=None):
        def plan(graph, limit):
            if not team_size:
                return choose_plan(graph, shared_limit or limit)
            return make_plan(graph, team_size, shared_limit or limit)

        monkeypatch.setattr("batchify._backends.cuda.executable.choose_plan", plan)

    return force


@pytest.fixture
def run_python(tmp_path):
    """Runs a new interpreter in an empty folder, and returns what it printed."""

    def run(*arguments, **variables):
        paths = filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")])
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
