"""Which items are on the path that is being traced, and which have jumped ahead.

After ``if x < 0: return 0``, tracing goes on with the other items. Those that returned
wait in an `Exit`, with the state that they had, until tracing reaches their `Landing`.
"""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple, get_args

from batchify._control.syntax import Site
from batchify._ir import Value
from batchify._sandbox.changes import Change
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Changes, Mark, Scope, current_trace
from batchify._tracing.ragged import RaggedArray
from batchify._tracing.trace import Buffer

JumpKind = Literal["break", "continue", "return", "raise", "end"]
"""How a block is left. A loop has the jump "end" when it runs out."""

EVERY_JUMP: tuple[JumpKind, ...] = get_args(JumpKind)
_FEW_EXITS = 16  # The condition for more is worth keeping.
Known = Mapping[Value, bool]


class Jump(NamedTuple):
    kind: JumpKind
    value: Any = None  # What is returned or raised.


@dataclass(eq=False)
class Landing:
    """Where jumps land: the end of a function, a loop, a step or a ``try`` block.

    Attributes:
        blocks: All that can run between a jump and its arrival here.
        older: What was there before, if `blocks` may have let go of some of it.
        is_barrier: Whether no exit can wait here, so that paths must part before it.
        is_finally: Whether a ``finally`` block runs on arrival.
        label: Tells the landings of one site apart.
    """

    site: Site
    kinds: Container[JumpKind]
    blocks: Sequence[Any]
    older: Snapshot | None = None
    is_barrier: bool = False
    is_finally: bool = False
    label: str = "join"
    start: "Position" = field(init=False)
    frame: FrameType = field(init=False)

    @property
    def join(self) -> Hashable:
        """The site at which the exits are merged."""
        return self.site, self.label


class Position(NamedTuple):
    """How long the lists of a `Route`, and that of searches, were at some moment."""

    conditions: int
    exits: int
    landings: int
    searches: int
    journal: Mark

    @property
    def forks(self) -> tuple[int, int]:
        """The same at two moments if no items have parted from the others between."""
        return self.conditions, self.exits


@dataclass(eq=False)
class Exit:
    """The items that have jumped, and what their objects and arrays held.

    Attributes:
        flag: True for them, among the items that were there when `landing` began.
        outer_state: The changes to captured objects at the time.
        changes: The same in a form that can be put back.
    """

    jump: Jump
    landing: Landing
    flag: Value
    objects: Snapshot
    arrays: Changes
    outer_state: list[Any]
    changes: list[Change]

    def resume(self) -> Jump:
        """Put the objects and arrays back as these items left them."""
        self.objects.restore()
        for buffer, contents in self.arrays.items():
            if buffer.data is not contents:
                current_trace().write(buffer, contents)
        return self.jump


def buffers_in(snapshot: Snapshot) -> list[Buffer]:
    rows = (x._row if isinstance(x, RaggedArray) else x for x in snapshot.matrices)
    return [x._view.buffer for x in rows if x._kind == "array"]


class Route:
    """An item is here if all `conditions` are true for it, and it took none of `exits`.

    Attributes:
        implied: What is known of flags because the other items have left or failed.
    """

    def __init__(self, scope: Callable[[], Scope]) -> None:
        self.conditions: list[Value] = []
        self.exits: list[Exit] = []
        self.landings: list[Landing] = []
        self.implied: Known = {}
        self._scope = scope
        self._last_answers: dict[Hashable, tuple[list[Exit], Value | None]] = {}

    def condition(self, since: Position | None = None) -> Value | None:
        """Whether an item that was at `since` is here. None if all of them are."""
        conditions, exits = since.forks if since else (0, 0)
        condition = self._stayed(self.exits[exits:])
        for flag in self.conditions[conditions:]:
            condition = self._both(condition, flag)
        return condition

    def _stayed(self, exits: list[Exit]) -> Value | None:
        """Whether an item took none of these.

        It goes on from the last answer, since an unrolled loop may make many exits.
        """
        scope = self._scope()
        taken, stayed = self._last_answers.get((scope, *exits[:1]), ([], None))
        if taken != exits[: len(taken)]:
            taken, stayed = [], None
        for each in exits[len(taken) :]:
            stayed = self._both(stayed, scope.emit("invert", each.flag))
        if len(exits) > _FEW_EXITS:
            self._last_answers[scope, exits[0]] = exits, stayed
        return stayed

    def _both(self, a: Value | None, b: Value) -> Value:
        return b if a is None else self._scope().emit("bitwise_and", a, b)

    def rewind(self, since: Position, implied: Known) -> None:
        self.take_exits(since)
        self.implied, self._last_answers = implied, {}

    def take_exits(self, since: Position) -> list[Exit]:
        taken = self.exits[since.exits :]
        del self.exits[since.exits :]
        return taken
