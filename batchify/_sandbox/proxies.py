"""The base classes of what stands for a list or a string that tracing cannot make.

A list that a rolled loop is filling is one, and ``"NESW"[i]`` for a traced `i` another.
Each supports the usual uses. For any other it has its site traced the exact way.
"""

from typing import Any, NoReturn

from batchify._library.numpy.selection import Selection
from batchify._tracing.ragged import RaggedArray


class Proxy:
    def give_up(self) -> NoReturn:
        """Called for a use that needs the real object."""
        raise NotImplementedError


class HasTracedLength(Proxy):
    """Stands for a list whose length `len` cannot give as a Python int.

    Attributes:
        is_tombstone: Whether it does so from inside that list, as each of its elements.
    """

    is_tombstone = False

    def traced_length(self) -> Any:
        raise NotImplementedError

    def as_ragged(self) -> RaggedArray | None:
        return None


def traced_length(obj: Any) -> Any:
    """None unless `obj` is a selection, or a list whose length a loop has traced."""
    if isinstance(obj, Selection):
        length = obj.shape[0]
        return None if type(length) is int else length
    first = obj[0] if type(obj) is list and obj else obj
    if issubclass(type(first), HasTracedLength) and (
        first is obj or first.is_tombstone
    ):
        return first.traced_length()
    return None
