"""The error for what cannot be traced, and how errors quote the user's code."""

import linecache
import os

from batchify._ir import Source


def quote(source: Source) -> str:
    """Such as ``filters.py:31, in gate:  kept = z[distance < 3.0]``."""
    place = f"{os.path.basename(source.file)}:{source.line}, in {source.function}"
    text = linecache.getline(source.file, source.line).strip()
    return f"{place}:  {text}" if text else place


class TraceError(Exception):
    """The function does something that cannot be batched.

    The message gives the cause, the line of the user's code and a way to rewrite it.
    """

    __module__ = "batchify"
