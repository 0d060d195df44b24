"""Compiles CUDA source to machine code. This needs no GPU."""

from typing import Any, NamedTuple

from batchify._backends.disk_cache import cached_compile

# CuPy's own compiler call would flush denormals to zero. Products are fused with sums
# only where the kernel says fma, so that a * b - b * a is still exactly 0.
_OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false", "--ptxas-options=-v")
_OLDEST_CAPABILITY = 70  # For __grid_constant__, and barriers among part of a warp.


class Compiled(NamedTuple):
    cubin: bytes
    log: str  # Holds the counts of registers and spills.


def cubin_for(source: str, architecture: str) -> bytes:
    """As `compile_source`, through the disk cache."""
    nvrtc = _bindings()
    version = _call(nvrtc.nvrtcVersion)
    key = "nvrtc", str(version), architecture, *_OPTIONS, source
    return cached_compile(key, lambda: compile_source(source, architecture).cubin)


def compile_source(source: str, architecture: str) -> Compiled:
    """`architecture` is such as ``"sm_90"``."""
    nvrtc = _bindings()
    _require_supported(int(architecture.removeprefix("sm_")), nvrtc)
    (program,) = _call(
        nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], []
    )
    try:
        options = [
            o.encode() for o in (f"--gpu-architecture={architecture}", *_OPTIONS)
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.decode(errors="replace").rstrip("\0")
        if status:
            raise RuntimeError(
                f"NVRTC could not compile the kernel for {architecture}. "
                f'engine="replay" uses CuPy\'s own kernels instead.\n{text}'
            )
        return Compiled(
            _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _require_supported(capability: int, nvrtc: Any) -> None:
    """Replay is no way out here, since CuPy compiles with the same NVRTC."""
    (supported,) = _call(nvrtc.nvrtcGetSupportedArchs)
    if capability >= _OLDEST_CAPABILITY and capability in supported:
        return
    release = "CUDA {}.{}".format(*_call(nvrtc.nvrtcVersion))
    reinstall = "In a new environment, install batchify with the extra"
    if capability < _OLDEST_CAPABILITY:
        advice = (
            "but batchify's kernels need 7.0 (a V100) or later: the extra cuda12 "
            "serves from 7.0, and cuda13 from 7.5. Use a newer card"
        )
    elif capability < min(supported):
        advice = f"which is too old for {release}. {reinstall} cuda12"
    else:
        advice = f"which {release} does not know. {reinstall} cuda13"
    raise RuntimeError(
        f"This GPU has compute capability {capability / 10:.1f}, {advice}, "
        'or move the data to the CPU with batch.to("cpu").'
    )


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise ImportError(
            "Compiling for a GPU needs the package cuda-bindings. Install batchify "
            "with the extra cuda12 or cuda13, whichever matches your driver. A V100 "
            "needs cuda12."
        ) from error
    return nvrtc


def _call(function: Any, *args: Any) -> list[Any]:
    status, *results = function(*args)
    if status:
        raise RuntimeError(f"{function.__name__} failed: {status.name}")
    return list(results)


def _read(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(_call(get_size, program)[0])
    _call(get_bytes, program, buffer)
    return bytes(buffer)
