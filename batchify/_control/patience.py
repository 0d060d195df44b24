"""Tells the user what a slow trace is busy with."""

import logging
import time

from batchify._errors import quote
from batchify._ir import Source

SECONDS = 3.0
_log = logging.getLogger("batchify")


class Patience:
    def __init__(self) -> None:
        self._since = time.monotonic()

    def report(self, loop: Source | None, why: str) -> None:
        """Called now and then while a loop is unrolled. It speaks every few seconds."""
        if (now := time.monotonic()) - self._since > SECONDS:
            self._since = now + 3 * SECONDS
            place = f"\n  {quote(loop)}" if loop else ""
            _log.warning(
                "batchify is still unrolling a loop, because %s.%s", why, place
            )
