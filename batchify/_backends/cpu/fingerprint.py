"""Names the code that would be generated for a graph, without generating it.

Lowering and emitting take longer than all the rest of a first call from the disk cache.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
from pathlib import Path

from batchify._config import IMPORTED_AT
from batchify._ir import Graph, graph_key

_GENERATOR_FOLDERS = "_ir", "_transforms", "_kernel", "_backends/cpu"


def fingerprint(graph: Graph) -> str:
    """Covers the graph, but for its names and lines, and the generator's own source."""
    text = io.BytesIO()
    pickler = pickle.Pickler(text)
    pickler.fast = True  # Otherwise equal objects differ from shared ones.
    pickler.dump((_generator_version(), graph_key(graph)))
    return hashlib.sha256(text.getvalue()).hexdigest()


def _generator_version() -> bytes:
    """A hash of the files, or random bytes if they may not be the code that is running.

    Modules load at different times, so an upgrade under a live process mixes versions.
    """
    with contextlib.suppress(OSError):
        files, digest = _read_generator()
        if files and all(_last_change(file) < IMPORTED_AT for file in files):
            return digest
    return os.urandom(32)


def _last_change(file: Path) -> float:
    """On Windows, ``st_ctime`` is when the file was created."""
    status = os.stat(file)
    return max(status.st_ctime, status.st_mtime) if os.name == "nt" else status.st_ctime


@functools.cache
def _read_generator() -> tuple[list[Path], bytes]:
    package = Path(__file__).parents[2]
    files = [f for name in _GENERATOR_FOLDERS for f in (package / name).rglob("*.py")]
    sources = b"\0".join(file.read_bytes() for file in sorted(files))
    return files, hashlib.sha256(sources).digest()
