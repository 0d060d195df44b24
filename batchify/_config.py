"""Process-wide settings. Each starts from the variable ``BATCHIFY_<NAME>``."""

import os
from pathlib import Path

import attrs


def _allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _thread_count(value: int | str) -> int:
    if not str(value).strip().isdecimal() or int(value) < 1:
        raise ValueError(
            "config.threads (BATCHIFY_THREADS) must be a whole number of at least 1, "
            f"not {value!r}."
        )
    return int(value)


def _folder(value: str | os.PathLike[str]) -> Path:
    return Path(value).expanduser()


def _default_threads() -> int:
    return _thread_count(os.environ.get("BATCHIFY_THREADS") or _allowed_cores())


def _default_cache_dir() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("BATCHIFY_CACHE_DIR") or Path(caches, "batchify"))


@attrs.define
class Config:
    """Settings that apply from the next call on.

    Attributes:
        threads: How many threads a CPU kernel may use. Defaults to every allowed core.
        cache_dir: Where compiled kernels are kept. It can be deleted at any time.
    """

    threads: int = attrs.field(factory=_default_threads, converter=_thread_count)
    cache_dir: Path = attrs.field(factory=_default_cache_dir, converter=_folder)


config = Config()
