import pytest

from batchify import config


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """Some tests here patch the generator, which a cached kernel would not show."""
    monkeypatch.setattr(config, "cache_dir", tmp_path / "cache")
