"""Decides ``if`` on a value along one path, and refuses searches with no end."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from batchify._control.aliases import Aliases
from batchify._control.paths import (
    MAX_OUTLINED_RUNS_AGAIN,
    MAX_PATHS,
    MAX_RECURSION,
    Decision,
    Effort,
    Search,
    WhileLoop,
)
from batchify._errors import TraceError
from batchify._ir import Failure, Source, Value
from batchify._sandbox import bytecode
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import (
    BatchedMatrix,
    Trace,
    known_value,
    loop_type,
    refuse,
    user_source,
    wrap,
)
from batchify._tracing.origins import user_frames
from batchify._tracing.trace import Buffer


@dataclass
class Lessons:
    """What abandoned attempts at a trace have shown to be needed."""

    unmerged: set[Hashable] = field(default_factory=set)  # Their callers branch.
    effort: Effort = field(default_factory=Effort)
    outline: bool = False  # Merge after each ``if``, where there is source text.
    specialise: bool = False  # Decide conditions on shared values by their value.
    keep_bools: bool = False  # The code has ``is True``, so bools must be real.


class Retry(BaseException):
    """Abandons an attempt, after adding to its `Lessons`."""


class Restart(BaseException):
    """Starts the search of the innermost call again."""


def _refuse_while(problem: str, loop: WhileLoop) -> NoReturn:
    code, lines = loop
    refuse(
        f"this while loop {problem}",
        "Write it as batchify.while_loop(cond, body, state).",
        Source(code.co_filename, lines.start, code.co_name),
    )


class DecidingTrace(Trace):
    """Answers the tracer for the path that is being run.

    Attributes:
        condition: Whether an item is on the present path; None if all are.
        met_python_bool: Whether a Python bool that differs between items was made.
    """

    def __init__(self, lessons: Lessons, sandbox: Sandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        self.lessons = lessons
        self.condition: Value | None = None
        self.met_python_bool = False
        self._searches: list[Search] = []
        self._known: dict[Value, bool] = {}
        self.aliases = Aliases()
        self._refused_loops: set[WhileLoop] = set()
        self._effort = lessons.effort
        self._placeholders = False  # Whether an error's message has made-up numbers.
        self._stop: BaseException | None = None  # Kept, for a bare ``except:``.

    def _on_use(self, value: Value) -> None:
        self._effort.add()
        if value in self.aliases.spoilt:
            self.aliases.culprits |= self.aliases.spoilt[value]
            self._check_aliases()

    def before_write(self, buffer: Buffer) -> None:
        for other, contents in self.aliases.spoilt_by_writing(buffer):
            self.write(other, contents)

    def _check_aliases(self) -> None:
        self.aliases.check_objects()
        if self.aliases.culprits:
            self.lessons.unmerged |= self.aliases.culprits
            self._abandon(Retry())

    def _abandon(self, reason: BaseException) -> NoReturn:
        self._stop = self._stop or reason
        raise self._stop

    def _refuse_all(self, cause: str, fix: str, source: Source | None) -> NoReturn:
        """Refuse the function, and not only the present path."""
        try:
            refuse(cause, fix, source)
        except TraceError as error:
            self._abandon(error)

    # The hooks of the tracer.

    def decide(self, flag: Value) -> bool:
        search = self._searches[-1]
        if self._stop or self.refusals[search.refusals :]:
            raise self._stop or self.refusals[search.refusals]
        flag = self.aliases.truths.get(flag, flag)
        if self.lessons.specialise and (known := known_value(wrap(flag))) is not None:
            return bool(known)
        loop, is_its_test = self._enclosing_while(search)
        if loop is not None and is_its_test:
            self._retry_specialised(not flag.batched)
            _refuse_while("ends on a value that differs from item to item", loop)
        if flag in self._known:
            return self._known[flag]
        position = len(search.decisions)
        decision = Decision(flag, True, user_source(), loop, self._effort.total)
        if position < len(search.script):
            if search.script[position].flag is not flag:
                self._refuse_inconstant(decision.source)
            decision = decision._replace(taken=search.script[position].taken)
        else:
            self._admit(search, decision)
            search.pending.append((*search.decisions, decision._replace(taken=False)))
        search.decisions.append(decision)
        self._known[flag] = decision.taken
        self.condition = self.on_this_path(self._literal(decision))
        return decision.taken

    def check(self, flag: Value, failure: Failure) -> None:
        if self._known.get(flag) is False:
            return
        if not self.may_be_caught():
            super().check(self.on_this_path(flag), failure)
        elif self.decide(flag):
            raise failure.exception(failure.message)

    def per_item_number(self, x: Value, what: str) -> Any:
        search = self._searches[-1]
        frame = next(user_frames(search.frame), None)
        if frame is not None and bytecode.formats_an_error(frame):
            self._placeholders = True
            return math.nan if what == "float" else 0
        if not x.shape and (possible := self.ranges.candidates(x)):
            *others, last = sorted(possible)
            number = next((n for n in others if wrap(x) == n), last)
            return x.dtype.type(number)
        return super().per_item_number(x, what)

    def expects(self, exception: type[BaseException]) -> bool:
        names = [cls.__name__ for cls in exception.__mro__[:2]]
        return self.may_be_caught() and any(
            name in code.co_names
            for function in self.sandbox.codes
            for code in bytecode.with_nested(function)
            for name in names
        )

    def hand_over(self, x: Any) -> Any:
        """`x` for the user's code: a Python bool becomes real if that code needs it."""
        if not isinstance(x, BatchedMatrix) or loop_type(x) is not bool:
            return x
        self.met_python_bool = True
        return bool(x) if self.lessons.keep_bools and self._searches else x

    # Conditions.

    def on_this_path(self, flag: Value) -> Value:
        if self.condition is None:
            return flag
        return self.builder.emit("bitwise_and", self.condition, flag)

    def _literal(self, decision: Decision) -> Value:
        flag = decision.flag
        return flag if decision.taken else self.builder.emit("invert", flag)

    def may_be_caught(self) -> bool:
        """Whether the user's code might catch an exception raised here."""
        roots = [search for search in self._searches if search.is_root]
        if not roots or self.builder is not roots[-1].builder:
            return False
        return any(
            bytecode.may_catch(frame, self.sandbox.may_suppress)
            for frame in user_frames(roots[-1].frame)
        )

    def _enclosing_while(self, search: Search) -> tuple[WhileLoop | None, bool]:
        """This call's innermost ``while``, and whether we are on its first line."""
        for frame in user_frames(search.frame):
            if lines := bytecode.enclosing_while(frame):
                return (frame.f_code, lines), frame.f_lineno == lines.start
        return None, False

    # Limits.

    def _admit(self, search: Search, decision: Decision) -> None:
        """Refuse a new decision that shows a search with no end."""
        search.met_shared |= not decision.flag.batched
        if self.builder is not search.builder:
            super().decide(decision.flag)
        if not search.decisions:
            search.outer_state = self.outer_state()
            same = [each for each in self._searches if each.function == search.function]
            if sum(bool(each.decisions) for each in same) >= MAX_RECURSION:
                self._retry_specialised(not decision.flag.batched)
                self._refuse_all(
                    "how deep this function calls itself depends on values",
                    "Write it as batchify.while_loop(cond, body, state).",
                    decision.source,
                )
        if (loop := decision.loop) is not None:
            if loop in self._refused_loops:
                _refuse_while("branches on values again and again", loop)
            if search.is_stuck_in(loop, self._effort.total):
                self._retry_outlined()
                self._retry_specialised(not decision.flag.batched)
                self._refused_loops.add(loop)
                self._abandon(Restart())
        if len(search.decisions) > MAX_PATHS:
            self._refuse_too_many(search)

    def _retry_outlined(self) -> None:
        if not self.lessons.outline:
            self.lessons.outline = True
            self.lessons.effort = Effort(MAX_OUTLINED_RUNS_AGAIN)
            self._abandon(Retry())

    def _retry_specialised(self, may_help: bool) -> None:
        if may_help and not self.lessons.specialise:
            self.lessons.specialise = True
            self.lessons.effort = Effort(self._effort.max_runs_again)
            self._abandon(Retry())

    def _refuse_too_many(self, search: Search) -> NoReturn:
        self._retry_outlined()
        self._retry_specialised(search.met_shared)
        search = max(
            [*self._searches, search], key=lambda each: each.runs + len(each.pending)
        )
        sources = [decision.source for decision in search.script or search.decisions]
        why = f" ({search.unmerged})" if search.unmerged else ""
        self._refuse_all(
            f"branches on values make too many paths through one function{why}",
            "Select with np.where(condition, a, b), move the branch into a small "
            "function that returns values of one shape, or loop with batchify.scan.",
            max(sources, key=sources.count, default=None),
        )

    def _refuse_inconstant(self, source: Source | None) -> NoReturn:
        self._refuse_all(
            "the function does something else each time that it is run",
            "Make its result depend on its arguments alone.",
            source,
        )

    def outer_state(self) -> list[Any]:
        """The same objects for as long as nothing from outside is changed."""
        parts = [
            part
            for captured, items, attributes in self.sandbox.changes()
            for part in (captured, *(items or ()), *attributes.values())
        ]
        return parts + Snapshot(parts, self.sandbox).values() if parts else parts
