"""Process-wide settings. Each starts from the variable ``BATCHIFY_<NAME>``."""

import math
import os
import time
from pathlib import Path

import attrs

IMPORTED_AT = time.time()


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


def _byte_count(value: int | float | str) -> int:
    try:
        count = float(value)
    except (TypeError, ValueError):
        count = math.nan
    if isinstance(value, bool) or not 1 <= count < math.inf:
        raise ValueError(
            "config.memory_budget (BATCHIFY_MEMORY_BUDGET) must be a positive number "
            f"of bytes, such as 5e8, not {value!r}."
        )
    return int(count)


def _switch(value: bool | str) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(
            f"config.progress (BATCHIFY_PROGRESS) must be true or false, not {value!r}."
        )
    return word in ("1", "true", "yes", "on")


def _step_count(value: int | str | None) -> int | None:
    if value is not None and not str(value).strip().isdecimal():
        raise ValueError(
            "config.max_steps (BATCHIFY_MAX_STEPS) must be None or a whole number of "
            f"at least 0, not {value!r}."
        )
    return None if value is None else int(value)


def _folder(value: str | os.PathLike[str]) -> Path:
    """With no home directory the ``~`` stays, and kernels are not kept."""
    return Path(os.path.expanduser(value))


def _default_threads() -> int:
    return _thread_count(os.environ.get("BATCHIFY_THREADS") or _allowed_cores())


def _default_cache_dir() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("BATCHIFY_CACHE_DIR") or Path(caches, "batchify"))


def _default_memory_budget() -> int:
    return _byte_count(os.environ.get("BATCHIFY_MEMORY_BUDGET") or 256 << 20)


def _default_progress() -> bool:
    return _switch(os.environ.get("BATCHIFY_PROGRESS") or True)


def _default_max_steps() -> int | None:
    return _step_count(os.environ.get("BATCHIFY_MAX_STEPS") or None)


@attrs.define
class Config:
    """The settings of this process. A change applies from the next call on.

    Each starts from an environment variable, such as ``BATCHIFY_MEMORY_BUDGET``.

    Attributes
    ----------
    threads : int
        How many threads work on the CPU. The default is every allowed core.
    cache_dir : Path
        Where compiled kernels are kept. It can be deleted at any time. The default is
        ``batchify`` in ``$XDG_CACHE_HOME`` or else in ``~/.cache``, on every system.
        With no home directory, each process compiles its own kernels. The cache holds
        machine code, so a folder that others can write to is not used.
    memory_budget : int
        How many bytes of temporaries a call may hold, beside its inputs and its result.
        A call runs in blocks to stay within it. The default is 256 MiB. A result that
        does not fit in free memory raises ``MemoryError`` before any work is done.
    progress : bool
        Whether a call on the CPU shows a bar once it has run for a second. It does by
        default, but only in a terminal or a notebook.
    max_steps : int or None
        An item fails with ``RuntimeError`` if one of its ``for`` or ``while`` loops
        needs more steps than this. By default there is no limit.

    Examples
    --------
    >>> config.memory_budget = 5e8
    >>> config.memory_budget
    500000000
    """

    threads: int = attrs.field(factory=_default_threads, converter=_thread_count)
    cache_dir: Path = attrs.field(factory=_default_cache_dir, converter=_folder)
    memory_budget: int = attrs.field(
        factory=_default_memory_budget, converter=_byte_count
    )
    progress: bool = attrs.field(factory=_default_progress, converter=_switch)
    max_steps: int | None = attrs.field(
        factory=_default_max_steps, converter=_step_count
    )


config = Config()
