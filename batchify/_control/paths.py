"""The search over the paths of one site, and its limits.

Python cannot fork, so each path is a run of its own. It follows a *script*, the
decisions that lead to a side not yet seen, and from there on takes each true side.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

from batchify._control.route import Exit, Known, Position
from batchify._ir import Source, Value
from batchify._sandbox.snapshot import Snapshot
from batchify._structs.state import State
from batchify._tracing import Changes, Scope

MAX_PATHS = 256
MAX_RECURSION = 24
_MAX_RUNS_AGAIN = 10_000
_FREE_OPERATIONS = 40_000  # So many are quick to trace, however they arise.
_MOST_REPETITION = 24  # Of all operations, over those of the longest path.
_OPERATIONS_PER_CALL = 30  # What a call itself costs.
_FEW_PATHS = 16
_MAX_WHILE_DECISIONS = 32
_MAX_WHILE_OPERATIONS = 600

WhileLoop = tuple[CodeType, range]


@dataclass
class Effort:
    """Measures tracing in operations, so that a limit is the same on every machine.

    Attributes:
        total: All operations, on every path.
        depth: Those on the way to the present point, by the longest path.
        deepest: The greatest `depth` so far.
        runs_again: How often a whole call was run for another of its paths.
    """

    total: int = 0
    depth: int = 0
    deepest: int = 0
    runs_again: int = 0

    def add(self, operations: int = 1) -> None:
        self.total += operations
        self.depth += operations

    def start_run(self, depth: int, *, again: bool, is_call: bool) -> None:
        self.deepest, self.depth = max(self.deepest, self.depth), depth
        self.runs_again += again and is_call
        self.add(_OPERATIONS_PER_CALL if is_call else 1)

    def is_spent(self) -> bool:
        allowed = _FREE_OPERATIONS + _MOST_REPETITION * max(self.deepest, self.depth)
        return self.total > allowed or self.runs_again > _MAX_RUNS_AGAIN


class Decision(NamedTuple):
    """One ``if`` on a value, and the way that a path goes there."""

    flag: Value
    taken: bool
    source: Source | None
    loop: WhileLoop | None
    operations: int  # The count so far.


class Path(NamedTuple):
    """A path that reached the end: who takes it, its result, and what it changed."""

    flag: Value
    source: Source | None  # Of its last decision.
    result: Any
    buffers: Changes
    objects: dict[int, State]
    known: Known


@dataclass
class Search:
    """Runs a call or a branch once for each path.

    Attributes:
        snapshot: All that a run can change.
        is_call: Whether it runs a whole function, and not one branch.
        refusals: How many the trace had recorded when it began.
        decisions: Those of the present run so far.
        pending: The scripts of the runs to come.
        paths: The runs that reached the end. Others leave `exits` or `errors`.
        nodes: How many the builder had when the present run began.
        earlier_runs: The epochs in which those made their arrays.
        met_shared: Whether it has branched on a value that all items share.
        outer_state: The trace's, from before the paths parted.
        unmerged: Why a site inside it left its decisions to this search.
    """

    site: Hashable
    frame: FrameType
    builder: Scope
    snapshot: Snapshot
    start: Position
    is_call: bool
    refusals: int
    script: tuple[Decision, ...] = ()
    decisions: list[Decision] = field(default_factory=list)
    pending: deque[tuple[Decision, ...]] = field(default_factory=deque)
    paths: list[Path] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)
    runs: int = 0
    nodes: int = 0
    earlier_runs: range = range(0)
    met_shared: bool = False
    outer_state: Any = None
    unmerged: str = ""

    @property
    def is_root(self) -> bool:
        """Whether it runs the whole function or a loop's body, and so must merge."""
        return self.site is None

    def is_too_large(self, operations: int) -> bool:
        """Shallow branches go first, so `pending` soon shows paths that multiply."""
        paths = self.runs + len(self.pending)
        predicted = operations / self.runs * paths
        return paths > MAX_PATHS or (
            paths > _FEW_PATHS and predicted > _FREE_OPERATIONS
        )

    def is_stuck_in(self, loop: WhileLoop, operations: int) -> bool:
        """Whether a ``while`` with no source keeps branching, and may never end."""
        inside = [decision for decision in self.decisions if decision.loop == loop]
        repeats_a_line = len({decision.source for decision in inside}) < len(inside)
        return len(inside) >= _MAX_WHILE_DECISIONS or (
            repeats_a_line and operations - inside[0].operations > _MAX_WHILE_OPERATIONS
        )
