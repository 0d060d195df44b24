"""The error for what cannot be traced, and how errors quote the user's code."""

import linecache
import os
import sys

from batchify._ir import Source


def quote(source: Source) -> str:
    """Such as ``filters.py:31, in gate:  kept = z[distance < 3.0]``."""
    place = f"{_short_name(source.file)}:{source.line}, in {source.function}"
    text = linecache.getline(source.file, source.line).strip()
    return f"{place}:  {text}" if text else place


def _short_name(file: str) -> str:
    """A notebook's cell runs under a made-up name. IPython knows its number."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    cell = name_of and name_of(file)
    return str(cell[1]) if cell else os.path.basename(file)


class TraceError(Exception):
    """The function does something that cannot be batched.

    The message gives the cause, the line of your code and a way to rewrite it. An
    ``except`` inside the function does not hide it. See docs/troubleshooting.md.

    Examples
    --------
    The length of this result would differ between items:

    >>> batched(lambda x: x[x > 0])(Batched.from_arrays(np.eye(3)))
    Traceback (most recent call last):
    batchify.TraceError: ...
    """

    __module__ = "batchify"
