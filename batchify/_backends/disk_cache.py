"""Keeps compiled kernels between processes.

An entry is a checksum followed by the machine code, and appears by an atomic rename. A
cache that is damaged, read-only or open to other users only costs a compile.
"""

import contextlib
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from batchify._config import config

MAX_BYTES = 512 << 20
MAX_ENTRIES = 4096

_FORMAT = "1"
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_log = logging.getLogger("batchify")


def cached_compile(key: Sequence[str], compile: Callable[[], bytes]) -> bytes:
    """The result of `compile`. `key` holds the code, the toolchain and the device."""
    name = hashlib.sha256("\0".join([_FORMAT, *key]).encode()).hexdigest()
    folder = _private_folder()
    path = folder / (name + _SUFFIX) if folder else None
    code = _read(path) if path else None
    if code is None:
        started = time.perf_counter()
        code = compile()
        _log.info("compiled a kernel in %.2f s", time.perf_counter() - started)
        if path:
            with contextlib.suppress(OSError):
                _write(path, code)
                _evict(path.parent)
    return code


def _private_folder() -> Path | None:
    """The folder of entries, unless someone else could have put code there."""
    try:
        folder = config.cache_dir.expanduser() / "kernels"
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError) as error:  # The latter if there is no home.
        _log.info("kernels are not kept on disk: %s", error)
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        _log.warning("kernels are not kept in %s: other users can write to it", folder)
        return None
    return folder


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[_CHECKSUM_BYTES:]
    if entry[:_CHECKSUM_BYTES] != _checksum(path, code):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # Eviction goes by the time of last use.
    return code


def _write(path: Path, code: bytes) -> None:
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(_checksum(path, code) + code)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _evict(folder: Path) -> None:
    entries = [(entry.stat(), entry) for entry in folder.glob("*" + _SUFFIX)]
    entries.sort(key=lambda pair: pair[0].st_mtime_ns, reverse=True)
    total = 0
    for rank, (status, entry) in enumerate(entries):
        total += status.st_size
        if rank >= MAX_ENTRIES or total > MAX_BYTES:
            entry.unlink(missing_ok=True)
