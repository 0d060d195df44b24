"""One attempt at tracing a function, and how it is abandoned for a better one.

Tracing is hopeful: it merges each branch and rolls each long loop. Some code can tell:
``x[:k]`` needs the very number that a merge of ``k = 1 if c else 2`` has hidden. Then
that site is *blamed*, and the next attempt traces it the slow and exact way.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn

from batchify._control.aliases import Aliases
from batchify._control.hidden import Hidden
from batchify._control.paths import Effort
from batchify._control.patience import Patience
from batchify._errors import TraceError
from batchify._ir import Source, Value
from batchify._sandbox import effects
from batchify._sandbox.changes import are_equal, changes_in
from batchify._sandbox.nested import runs_through
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import Refusal, Trace, refuse, user_source
from batchify._tracing.origins import user_frames
from batchify._tracing.trace import Buffer

_USES_BETWEEN_REPORTS = 4096
MIXED_BOOLS = Refusal(
    "this is a Python bool for some items or steps and a NumPy bool for others, which "
    "differ under ~, + and `is`",
    "Give it one kind, with np.bool_(flag).",
)
ALIASED = Refusal(
    "this changes an array or object in place, which has a second name in some steps "
    "of a loop or for some items",
    "Give each name its own copy: x = x0.copy() before the loop, and old = x.copy() "
    "or xs.append(x.copy()) inside it.",
)


@dataclass
class Lessons:
    """What abandoned attempts at a trace have shown to be needed.

    Attributes:
        blamed: The branches not to merge and the loops to unroll, each with the cause.
        specialise: Whether to decide conditions on shared values by their value.
        keep_bools: Whether code with no source has ``is True``, and needs real bools.
        watch_settings: Whether a search notes the outer state as it begins, and not
            only at its first decision.
        deeper_stack: Whether the frames that tracing adds need more room.
        depths: How far to follow each recursion that tracing cannot see the end of.
        refused_loops: Those that cannot be rolled, and have no end in sight either.
        targets: The inputs that the function writes to, by position, each with None or
            the reason why the items cannot add into it.
        last_resort: What to tell the user if unrolling a blamed loop leads nowhere.
    """

    blamed: dict[Hashable, Refusal] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    specialise: bool = False
    keep_bools: bool = False
    watch_settings: bool = False
    deeper_stack: bool = False
    depths: dict[Hashable, int] = field(default_factory=dict)
    refused_loops: dict[Hashable, Refusal | None] = field(default_factory=dict)
    targets: dict[int, Refusal | None] = field(default_factory=dict)
    last_resort: Refusal | None = None
    patience: Patience = field(default_factory=Patience)


class Signal(BaseException):
    """Unwinds the user's code. No handler of theirs can stop it."""


class Retry(Signal):
    """Abandons an attempt, after adding to its `Lessons`."""


@dataclass
class CannotRoll(Signal):
    """Abandons only the tracing of a loop's body: that loop's steps are run instead."""

    site: Hashable
    why: Refusal


class Attempt(Trace):
    """Watches for what the hopeful way of tracing gets wrong.

    Attributes:
        rolling: The loops whose bodies are being traced, the outermost first.
        counted: The loops that are sure to end if they are unrolled.
        better_unrolled: Other loops to unroll, if no item affects when they end.
        obstacles: Why functions were not rewritten, by file and name.
        uses: Counts operands, as a measure of code that is the same on every machine.
    """

    def __init__(self, lessons: Lessons, sandbox: Sandbox) -> None:
        super().__init__()
        self.sandbox, self.lessons = sandbox, lessons
        self.aliases, self.hidden = Aliases(), Hidden(self.shared_values)
        self.rolling: list[Hashable] = []
        self.counted: set[Hashable] = set()
        self.better_unrolled: dict[Hashable, Refusal] = {}
        self.last_refusal: Refusal | None = None
        self.obstacles: dict[tuple[str, str], str] = {}
        self.uses = 0
        self._effort = lessons.effort
        self._asked_in_vain: list[tuple[Value, Source | None]] = []
        self._stop: BaseException | None = None  # Kept, for a bare ``except:``.

    def abandon(self, reason: BaseException) -> NoReturn:
        """Raise `reason`, and again at each later hook if the user catches it."""
        self._stop = self._stop or reason
        raise self._stop

    def recover(self) -> None:
        """Go on after catching the signal that `abandon` raised."""
        self._stop = None

    def retry_afresh(self) -> NoReturn:
        """Start again, and do not count the work so far against the limits."""
        self.lessons.effort = Effort()
        self.abandon(Retry())

    def _refuse_all(self, cause: str, fix: str, source: Source | None) -> NoReturn:
        """Refuse the function, and not only the present path."""
        try:
            refuse(cause, fix, source)
        except TraceError as error:
            self.abandon(error)

    def blame(self, sites: Iterable[Hashable], why: Refusal) -> None:
        """Start again, with these sites traced the exact way.

        Returns only if all of them already are.
        """
        sites, why = set(sites), why._replace(source=why.source or user_source())
        for site in self.rolling:
            if site in sites:
                self.abandon(CannotRoll(site, why))
        if new := sites - self.lessons.blamed.keys():
            self.lessons.blamed.update(dict.fromkeys(new, why))
            self.abandon(Retry())

    def reveal(
        self, values: Iterable[Value], why: Refusal | str, *, must: bool
    ) -> None:
        """Blame the sites that hide these values.

        Unless one `must`, a loop that might not end when unrolled is only noted.
        """
        if isinstance(why, str):
            why = Refusal(why, "Keep to NumPy's operations on it.")
        loops = {origin.site for origin in self.hidden.by_loop.values()}
        for value in values:
            sites = self.hidden.sites_behind(value, exits=must)
            if must or sites & loops <= self.counted:
                self.blame(sites, why)
            else:
                self.better_unrolled.update(dict.fromkeys(sites, why))

    def give_up(self, sites: Iterable[Hashable], why: Refusal) -> NoReturn:
        """Blame these sites, or refuse if that has been tried."""
        self.lessons.last_resort = why._replace(source=why.source or user_source())
        self.blame(sites, why)
        refuse(*why)

    # What the tracer calls: `Trace` says when.

    def hides(self, x: Value) -> bool:
        return bool(self.hidden.by_loop and self.hidden.loops_behind(x))

    def prefer_known(self, x: Value, reason: str) -> None:
        self.reveal([x], reason, must=False)

    def after_operator(self, operands: Sequence[Any], result: Any) -> None:
        mixed = self.aliases.mixed_bools
        sites = set().union(*(mixed.get(x._view.buffer, ()) for x in operands))
        if sites and result is None:  # Only logical operators treat both kinds alike.
            self.give_up(sites, MIXED_BOOLS)
        elif sites:
            mixed[result._view.buffer] = sites

    def may_overflow(self, x: Value) -> bool:
        if self.hides(x) or x.made_by("power", "left_shift"):
            self.reveal([x], "a Python int may pass 64 bits", must=False)
        return self.hides(x) or not self.counted.issuperset(self.rolling)

    def note_unknown(self, x: Value) -> None:
        if self.hidden.by_loop or self.hidden.by_exit or self.hidden.by_merge:
            self._asked_in_vain.append((x, user_source()))

    def before_refusal(self, refusal: Refusal) -> None:
        # A value that this line asked for may be the cause. The refusal can name an
        # earlier line than the running one, as that of the length of ``x[mask]`` does.
        here = refusal.source, user_source()
        wanted = [x for x, source in self._asked_in_vain if source in here]
        self.reveal(wanted[::-1], refusal, must=True)
        self.last_refusal = refusal

    def advice_on_source(self, source: Source | None) -> str:
        obstacle = source and self.obstacles.get((source.file, source.function))
        if not source or not obstacle:
            return ""
        name = source.function
        return f"The control flow of {name} is not compiled, because {obstacle}.\n"

    def _on_use(self, value: Value) -> None:
        self.uses += 1
        self._effort.add()
        if not self.uses % _USES_BETWEEN_REPORTS:  # For loops that no hook sees.
            source = user_source()
            if source and (why := self.obstacles.get((source.file, source.function))):
                self.lessons.patience.report(source, why)
        if value in self.aliases.stale:
            self.aliases.culprits |= self.aliases.stale[value]
            self.check_aliases()

    def before_frozen_write(self, buffer: Buffer) -> None:
        if not isinstance(buffer.data, Value) or buffer.data not in self.shared_values:
            return
        position, _ = self.shared_values[buffer.data]
        if position not in self.lessons.targets:
            self.lessons.targets[position] = None
            self.retry_afresh()
        if why := self.lessons.targets[position]:
            refuse(*why)

    def check_aliases(self) -> None:
        """Blame the sites whose substitutes no longer agree with what they replace."""
        self.aliases.check_objects()
        if culprits := self.aliases.culprits:
            self.aliases.culprits = set()
            self.blame(culprits, ALIASED)
            self._refuse_all(*ALIASED)

    def frames_as_written(
        self, outermost: FrameType, most: int | None = None
    ) -> Iterator[FrameType]:
        """Those of the user's frames whose control flow no hook reports."""
        for frame in itertools.islice(user_frames(outermost), most):
            code = frame.f_code
            if id(code) not in self.sandbox.code.rewritten or not runs_through(code):
                yield frame

    def has_changed_outside(self, before: list[Any]) -> bool:
        """Whether it differs from `before`, an `outer_state`, by more than a cache."""
        now = self.outer_state()
        if are_equal(before, now):
            return False
        has_only_grown = set(map(id, before)) <= set(map(id, now))
        return not (has_only_grown and effects.only_fills_caches(self.sandbox))

    def outer_state(self) -> list[Any]:
        """All that the function has put into objects from outside, to compare later."""
        parts = [
            part
            for captured, items, attributes in changes_in(self.sandbox)
            for part in (captured, *(items or ()), *attributes.values())
        ]
        return parts + Snapshot(parts, self.sandbox).values() if parts else parts
