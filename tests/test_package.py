"""The shape of the package: its layers and its public surface."""

import ast
import graphlib
import inspect
from pathlib import Path

import attrs
import pytest

import batchify

ROOT = Path(batchify.__file__).parent
# Each may import only from those before it.
LAYERS = [
    *("_once", "_config", "_ir", "_dlpack", "_devices", "_errors", "_structs"),
    *("_transforms", "_kernel", "_backends", "_tracing", "_library", "_sandbox"),
    *("_control", "_data", "_runtime", "_interop", "_api", "torch", "__init__"),
]


def _module(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)


MODULES = {_module(p).removesuffix(".__init__"): p for p in ROOT.rglob("*.py")}


def _imports(path):
    """The package's own modules that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            names = [name if name in MODULES else node.module for name in names]
        else:
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
        yield from (name for name in names if name in MODULES)


def _layer(module):
    return LAYERS.index([*module.split("."), "__init__"][1])


def test_imports_run_one_way_between_folders():
    for module, path in MODULES.items():
        assert [m for m in _imports(path) if _layer(m) > _layer(module)] == [], module


def test_imports_run_one_way_between_files():
    needs = {module: set(_imports(path)) for module, path in MODULES.items()}
    order = graphlib.TopologicalSorter(needs).static_order()  # It names any circle.
    assert set(order) == set(MODULES)


def test_importing_loads_nothing_heavy(run_python):
    loaded = run_python("-c", "import batchify, sys; print(*sys.modules)").split()
    assert "numpy" in loaded
    assert not {"llvmlite", "scipy", "cupy", "dask", "tqdm", "torch"} & set(loaded)
    assert not {"pandas", "xarray", "numpy.random"} & set(loaded)


def _public(obj):
    return {name for name in dir(obj) if not name.startswith("_")}


def test_public_names():
    assert (
        _public(batchify) - {"torch"}
        == set(batchify.__all__)
        == {
            *(
                "BatchError",
                "Batched",
                "BatchedMatrix",
                "Plan",
                "TraceError",
                "batched",
            ),
            *("config", "register_struct", "scan", "vmap", "while_loop"),
            *("grad", "value_and_grad", "jacobian", "hessian", "jvp", "vjp"),
            *("stop_gradient", "custom_jvp"),
        }
    )
    assert _public(batchify.torch) == {"vmap"}
    assert _public(batchify.grad(abs)) == set()
    assert _public(batchify.custom_jvp(abs)) == {"defjvp"}
    # Any other name here would hide a field of the user's.
    assert _public(batchify.Batched) == {
        *(
            "from_list",
            "from_arrays",
            "from_offsets",
            "offsets",
            "concatenate",
            "to_list",
            "arrays",
            "batch_shape",
        ),
        *("device", "nbytes", "to", "astype", "copy", "compute"),
    }
    f = batchify.batched(abs, engine="replay")
    assert _public(f) == {"into", "explain", "check"}
    assert _public(batchify.vmap(abs)) == set()
    assert _public(f.explain(batchify.Batched.from_list([1.0]))) == {
        *("engine", "reason", "kernels", "source", "flops", "bytes_moved", "peak_bytes")
    }
    settings = {"threads", "cache_dir", "memory_budget", "progress", "max_steps"}
    assert _public(batchify.config) == set(attrs.asdict(batchify.config)) == settings


WRAPPED = batchify.batched(abs)
SIGNATURES = {
    batchify.batched: (
        "(f=None, *, engine='auto', on_error='raise', reduce=None, precision=None)"
    ),
    batchify.vmap: "(f, in_axes=0, out_axes=0)",
    batchify.torch.vmap: "(f, in_axes=0, out_axes=0)",
    batchify.grad: "(f, argnums=0, has_aux=False)",
    batchify.value_and_grad: "(f, argnums=0, has_aux=False)",
    batchify.jacobian: "(f, argnums=0, has_aux=False, mode='auto')",
    batchify.hessian: "(f, argnums=0, has_aux=False)",
    batchify.jvp: "(f, primals, tangents)",
    batchify.vjp: "(f, *primals)",
    batchify.stop_gradient: "(x)",
    batchify.custom_jvp: "(f)",
    batchify.scan: "(step, init, xs=None, *, length=None, reverse=False)",
    batchify.while_loop: "(cond, body, init, *, max_steps=100000)",
    batchify.register_struct: "(cls, flatten=None, unflatten=None)",
    batchify.Batched.from_list: "(items, *, device=None, ragged=False)",
    batchify.Batched.from_offsets: "(data, offsets)",
    batchify.Batched.from_arrays: "(struct, *, batch_ndim=1)",
    batchify.Batched.concatenate: "(batches)",
    batchify.Batched.to: "(self, device)",
    batchify.Batched.astype: "(self, dtype)",
    WRAPPED.into: "(out, /, *args, **kwargs)",
    WRAPPED.explain: "(*args, device=None, **kwargs)",
    WRAPPED.check: "(*args, **kwargs)",
}


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda f: f.__name__)
def test_public_signatures(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert str(bare) == SIGNATURES[function]
    assert function.__doc__


TYPED = """
from dataclasses import dataclass
from typing import assert_type
from batchify import Batched, batched

@dataclass
class Point:
    x: float

@batched
def move(point: Point) -> Point: return point

@batched(engine="replay")
def split(point: Point) -> tuple[Point, float]: return point, point.x

points = Batched.from_list([Point(1.0)])
assert_type(move(Point(1.0)), Point)
assert_type(move(points), Batched[Point])
assert_type(move(points)[0], Point)
assert_type(split(points[1:]), tuple[Batched[Point], Batched[float]])
"""


@pytest.mark.slow
def test_types_survive_the_decorator(run_python):
    pytest.importorskip("mypy")
    options = ["--follow-imports=silent", "-c", TYPED]
    assert "Success" in run_python("-m", "mypy", *options, MYPYPATH=str(ROOT.parent))
