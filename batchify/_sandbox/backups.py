"""Undoes what a refused function did to the objects that run uncopied.

The function gets the real SciPy matrix, so ``K.data[0] += 1`` writes to it while it is
traced. That shows only afterwards, in its pickled state. The call is then refused, and
the matrix must be as the caller left it.
"""

import contextlib
import io
import pickle
from collections.abc import MutableMapping
from typing import Any

import numpy as np

from batchify._sandbox.guards import fingerprint, has_buffer
from batchify._structs import state


class Backup:
    """What an object and its parts hold, as far as pickling shows them.

    Attributes:
        name: What messages call the object.
        parts: All that pickling came across.
    """

    def __init__(self, obj: Any, name: str) -> None:
        self.obj, self.name = obj, name
        self.parts: dict[int, Any] = {id(obj): obj}
        self.fingerprint = fingerprint(obj, self.parts)
        parts = self.parts.values()
        self._states = [(x, state.read(x)) for x in parts if _is_open(x)]
        # Pickling may have been handed a copy of an attribute, and not the real one.
        attributes = (x for _, held in self._states for x in held.attributes.values())
        arrays = {id(x): x for x in (*parts, *attributes) if _is_array(x)}
        self._arrays = [(x, _as_array(x).copy()) for x in arrays.values()]

    def has_changed(self) -> bool:
        return fingerprint(self.obj) != self.fingerprint

    def restore(self) -> None:
        """In place, since the caller may have other names for the parts."""
        if not self.has_changed():
            return
        for array, before in self._arrays:
            now = _as_array(array)
            is_changed = now.shape == before.shape and now.tobytes() != before.tobytes()
            if is_changed and now.flags.writeable:
                now[...] = before
        for part, held in self._states:
            if not state.read(part).is_same(held):
                state.write(part, held)
        if self.has_changed():
            with contextlib.suppress(Exception):  # Not all that pickles also opens.
                self._restore_from_pickle()

    def _restore_from_pickle(self) -> None:
        """For what is not among the parts, such as a DataFrame's compiled storage."""
        unpickler = _Unpickler(io.BytesIO(self.fingerprint))
        unpickler.parts = self.parts
        obj, former = self.obj, unpickler.load()
        if isinstance(obj, MutableMapping):  # Its fingerprint is a list of its items.
            for key in set(obj.keys()).difference(dict(former)):
                del obj[key]
            for key, value in former:
                obj[key] = value
        elif type(former) is type(obj) and _is_open(obj):
            state.write(obj, state.read(former))


class _Unpickler(pickle.Unpickler):
    parts: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.parts[key]


def _is_array(part: Any) -> bool:
    """Whether it is an ndarray, a ``bytearray`` or their like."""
    if isinstance(part, np.ndarray):
        return True
    # A `PickleBuffer` is the memory of an ndarray that is among the parts already.
    is_passed_over = isinstance(part, bytes | np.generic | pickle.PickleBuffer)
    return not is_passed_over and has_buffer(part) and memoryview(part).c_contiguous


def _as_array(part: Any) -> Any:
    """Other buffers count as bytes, since NumPy does not know all their formats."""
    is_ndarray = isinstance(part, np.ndarray)
    return np.asarray(part) if is_ndarray else np.frombuffer(part, np.uint8)


def _is_open(part: Any) -> bool:
    """Whether it can change, and keeps all its state where Python can see it."""
    if isinstance(part, int | float | str | bytes | tuple | frozenset | type | None):
        return False
    return state.storage_of(part).is_complete
