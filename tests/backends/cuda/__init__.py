import pytest

from tests.support import ENGINES

_HOST, _GPU = (e for e in ENGINES if e.name in ("cuda-host", "gpu-fused"))

# Narrows `engine` to the CUDA source: on the host, and on a GPU.
cuda_source = pytest.mark.parametrize(
    "engine",
    [
        pytest.param(_HOST, id=_HOST.name),
        pytest.param(_GPU, id=_GPU.name, marks=pytest.mark.gpu),
    ],
    indirect=True,
)
