"""Finds code that asks which object something is, where the answer would be wrong.

Two kinds of object stand for others: what a merge makes of several, and an argument,
which is rebuilt from its leaves. Neither is the object that the loop would have.
"""

from collections import Counter
from typing import Any, NoReturn

from batchify._ir import Source
from batchify._sandbox import state
from batchify._sandbox.bytecode import globals_after_is
from batchify._sandbox.functions import PrivateGlobals
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import BatchedMatrix, buffer_of, refuse


def globals_tested_with_is(sandbox: Sandbox) -> dict[str, Any]:
    """The arrays and structs that were read as the ``NAME`` of ``x is NAME``."""
    names = set().union(*map(globals_after_is, sandbox.codes))
    return {
        name: value
        for captured in sandbox.captured
        if isinstance(captured.private, PrivateGlobals)
        for name, value in captured.private.items()
        if name in names and _sort_of(value)
    }


def _sort_of(obj: Any) -> Any:
    """Equal for two objects that might be one in the loop. None for all else."""
    if isinstance(obj, BatchedMatrix):
        return not obj._is_ragged and buffer_of(obj) and (obj.shape, obj.dtype)
    return state.layout_of(type(obj)) and type(obj)


def require_arguments_not_identified(
    arguments: Snapshot, sandbox: Sandbox, source: Source | None
) -> None:
    structs = arguments.objects()
    sorts = {_sort_of(x) for x in (*structs, *arguments.values(), *arguments.roots)}
    for name, value in globals_tested_with_is(sandbox).items():
        if _sort_of(value) in sorts:
            _refuse(f"asks whether something `is {name}`", source)
    rivals = Counter(map(type, [*structs, *(c.private for c in sandbox.captured)]))
    for struct in structs:
        if id(struct) in sandbox.identified and rivals[type(struct)] > 1:
            name = type(struct).__name__
            _refuse(f"compares or hashes a {name}, which goes by identity", source)


def _refuse(deed: str, source: Source | None) -> NoReturn:
    refuse(
        f"the function {deed}, but its arguments are copies",
        "Compare a field instead, such as a name or an enum.",
        source,
    )
