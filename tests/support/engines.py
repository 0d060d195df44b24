"""The ways in which a batched function can run. The `engine` fixture yields each."""

import copy
import functools
from dataclasses import dataclass

import numpy as np
import pytest

import batchify
from batchify import Batched
from tests.support.oracle import Each, assert_same, run_loop


@functools.cache
def has_gpu():
    try:
        Batched.from_list([0.0], device="cuda")
    except (ImportError, RuntimeError):
        return False
    return True


@functools.cache
def why_no_opencl():
    """None if there is a device."""
    try:
        Batched.from_list([0.0], device="opencl")
    except (ImportError, RuntimeError) as error:
        return str(error)
    return None


def to_numpy(array):
    """A NumPy, CuPy or PyOpenCL array, on the host."""
    return array.get() if hasattr(array, "get") else np.asarray(array)


@dataclass(frozen=True)
class Engine:
    name: str
    option: str  # What `batched` is given as its engine.
    device: str

    @property
    def is_fused(self):
        return self.option == "fused"

    def batched(self, f, **options):
        return batchify.batched(f, engine=self.option, **options)

    def pack(self, items):
        ragged = getattr(items, "ragged", False)
        return Batched.from_list(items, device=self.device, ragged=ragged)

    def wrap(self, struct, **options):
        """Stacked NumPy arrays as a batch on the device. On the CPU, with no copy."""
        return Batched.from_arrays(struct, **options).to(self.device)

    def array(self, array):
        """A NumPy array on the device."""
        return self.wrap(np.asarray(array)[None]).arrays[0, ...]

    def assert_matches_loop(self, f, *args, fails=False, loop_args=None, **comparison):
        """Run `f` batched and in the loop, compare all items, and return the result.

        Arguments in an `Each` are mapped. With `fails`, some item must raise in the
        loop, and the same items must fail here, with the same class of error. The
        loop gets `loop_args`, if given. Other keywords go to `assert_same`.
        """
        expected = run_loop(f, loop_args or args)
        errors = {i: e for i, e in enumerate(expected) if isinstance(e, Exception)}
        if errors and not fails:
            raise next(iter(errors.values()))
        assert bool(errors) == fails, "no item fails in the loop"
        function = self.batched(f)
        packed = [self.pack(arg) if isinstance(arg, Each) else arg for arg in args]
        if fails:
            with pytest.raises(batchify.BatchError) as caught:
                function(*packed)
            if isinstance(caught.value, batchify.TraceError):
                raise caught.value  # A path was refused, which is no wrong answer.
            assert isinstance(caught.value, type(errors[min(errors)]))
            assert caught.value.indices.tolist() == list(errors)
            result = caught.value.result
        else:
            result = function(*packed)
        if self.is_fused:
            assert function.explain(*packed).kernels <= 1
        for i, (got, wanted) in enumerate(zip(items_of(result), expected, strict=True)):
            if i not in errors:
                assert_same(got, wanted, path=f"item {i}: result", **comparison)
        return result

    def assert_adds_as_loop(self, f, args, targets, *, fails=False, **comparison):
        """As `assert_matches_loop`. The last arguments, `targets`, are compared too."""
        expected = copy.deepcopy(targets)
        options = {"fails": fails, "loop_args": (*args, *expected), **comparison}
        self.assert_matches_loop(f, *args, *targets, **options)
        assert_same(targets, expected, path="targets", **comparison)


def items_of(result):
    if isinstance(result, Batched):
        return result.to_list()
    return [tuple.__new__(type(result), row) for row in zip(*result, strict=True)]


ENGINES = [
    Engine("replay", "replay", "cpu"),
    Engine("fused", "fused", "cpu"),
    Engine("cuda-host", "fused", "cpu"),  # The CUDA source, compiled for the host.
    Engine("gpu-replay", "replay", "cuda"),
    Engine("gpu-fused", "fused", "cuda"),
    Engine("opencl", "fused", "opencl"),
]
