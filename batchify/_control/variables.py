"""What a variable of a rewritten function can hold beside the user's own objects.

Every read of a variable goes through a hook, so the user's code sees none of these.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any, NoReturn

import numpy as np

from batchify._ir import Value
from batchify._sandbox.snapshot import Holder


class Special(Holder):
    """The base of all below."""


@dataclass(frozen=True, eq=False)
class _Marker(Special):
    name: str


UNSET = _Marker("unset")
"""The variable has not been assigned, so to read it is an `UnboundLocalError`."""

DEAD = _Marker("dead")
"""Nothing reads the variable before assigning it again, so any value will do."""


@dataclass(frozen=True, eq=False)
class Choice(Special):
    """Things that no select can merge, such as None and an array, each for some items.

    Reading the variable is then a branch. Exactly one flag is true for each item.
    """

    options: tuple[tuple[Value, Any], ...]

    def contents(self) -> Iterable[Any]:
        return [option for _, option in self.options]

    @staticmethod
    def options_of(value: Any) -> tuple[tuple[Any, Any], ...]:
        """Those of whatever a variable holds: any other value is one for all items."""
        if isinstance(value, Choice):
            return value.options
        return () if value is DEAD else ((np.array(True), value),)


@dataclass(frozen=True, eq=False)
class Lost(Special):
    """Something that a loop assigned but could not carry. Most are never read."""

    give_up: Callable[[], NoReturn]


SPECIAL = (_Marker, Choice, Lost)  # For ``type(x) in``, which asks nothing of `x`.


def content_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Python empties the cell of ``except ... as name``.
        return UNSET


def forget(blocks: Iterable[Any], names: Container[str]) -> list[tuple[CellType, Any]]:
    """Mark the blocks' variables of these names as `DEAD`, and say what they held."""
    held = []
    for block in blocks if names else ():
        if isinstance(block, FunctionType):
            cells = block.__closure__ or ()
            for name, cell in zip(block.__code__.co_freevars, cells, strict=True):
                if name in names and (content := content_of(cell)) is not DEAD:
                    held.append((cell, content))
                    cell.cell_contents = DEAD
    return held
