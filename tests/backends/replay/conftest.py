import pytest

from batchify._backends.replay.device import CuPyLibrary
from batchify._backends.replay.host import NumPyLibrary
from tests.backends.replay.cupy_double import CuPy


@pytest.fixture
def cupy_double(monkeypatch):
    """Replay for "cuda" runs on the host, with CPU kernels in place of CUDA ones."""
    double = CuPy()
    monkeypatch.setattr(CuPyLibrary, "xp", double)
    monkeypatch.setattr(CuPyLibrary, "compile", staticmethod(NumPyLibrary.compile))
    return double
