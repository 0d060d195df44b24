"""Follows branches on values.

The innermost function that branches is run once for each of its paths, and what they
return and change is merged with selects. Where that cannot be done exactly, the call is
undone and its branches become those of its caller.
"""

import math
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NoReturn

from batchify._capture import bytecode, state
from batchify._capture.aliases import Aliases
from batchify._capture.candidates import candidates
from batchify._capture.merge import Merger, UnmergeableError, select
from batchify._capture.nested import route_nested
from batchify._capture.numbering import NumberingScope
from batchify._capture.origins import user_frames
from batchify._capture.outline import outline
from batchify._capture.paths import (
    MAX_PATHS,
    MAX_RECURSION,
    MAX_TOTAL_PATHS,
    Decision,
    Path,
    Search,
    WhileLoop,
    source_of,
)
from batchify._capture.sandbox import Sandbox
from batchify._capture.snapshot import Snapshot
from batchify._errors import TraceError
from batchify._ir import Failure, InvalidGraphError, Source, Value
from batchify._tracing import (
    BatchedMatrix,
    Mark,
    Scope,
    Trace,
    active_trace,
    known_value,
    loop_type,
    refuse,
    user_source,
    value_of,
    wrap,
)
from batchify._tracing.views import Buffer

_SELECT = "Compute both sides and select: np.where(condition, a, b)."


@dataclass
class Lessons:
    """What abandoned attempts at a trace have shown to be needed."""

    unmerged: set[Hashable] = field(
        default_factory=set
    )  # Their callers branch instead.
    outline: bool = False  # Merge after each ``if``, where there is source text.
    specialise: bool = False  # Decide conditions on shared values by their value.
    keep_bools: bool = False  # The code has ``is True``, so bools must be real.


class Retry(BaseException):
    """Abandons an attempt, after adding to its `Lessons`."""


class _Restart(BaseException):
    """Starts the search of the innermost call again."""


def _identify(code: CodeType) -> Hashable:
    return code.co_filename, code.co_firstlineno, code.co_qualname


def _call(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace = active_trace()
    if isinstance(trace, BranchingTrace):
        return trace.call(function, args, kwargs)
    return function(*args, **kwargs)


class BranchingTrace(Trace):
    """One attempt at tracing a function.

    Attributes:
        condition: Whether an item is on the present path; None if all are.
        met_python_bool: Whether a Python bool that differs between items was made.
    """

    def __init__(self, lessons: Lessons) -> None:
        super().__init__()
        self.builder = NumberingScope(None, self._on_use)
        self.sandbox = Sandbox(_call, self._prepare)
        self.lessons = lessons
        self.condition: Value | None = None
        self.met_python_bool = self.tests_bool_identity = False
        self._searches: list[Search] = []
        self._known: dict[Value, bool] = {}
        self._aliases = Aliases()
        self._refused_loops: set[WhileLoop] = set()
        self._operations = self._runs = 0
        self._stop: BaseException | None = None  # Kept, for a bare ``except:``.

    def _prepare(self, code: CodeType) -> CodeType:
        self.tests_bool_identity |= bytecode.tests_bool_identity(code)
        return route_nested(outline(code) if self.lessons.outline else code, _call)

    @contextmanager
    def nested(self) -> Iterator[Scope]:
        with super().nested() as plain:
            self.builder = NumberingScope(plain.parent, self._on_use)
            yield self.builder

    def _on_use(self, value: Value) -> None:
        self._operations += 1
        if value in self._aliases.spoilt:
            self._aliases.culprits |= self._aliases.spoilt[value]
            self._check_aliases()

    def before_write(self, buffer: Buffer) -> None:
        for other, contents in self._aliases.spoilt_by_writing(buffer):
            self.write(other, contents)

    def _check_aliases(self) -> None:
        self._aliases.check_objects()
        if self._aliases.culprits:
            self.lessons.unmerged |= self._aliases.culprits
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
        if flag in self._known:
            return self._known[flag]
        if self.lessons.specialise and (known := known_value(wrap(flag))) is not None:
            return bool(known)
        loop = self._enclosing_while(search)
        position = len(search.decisions)
        decision = Decision(flag, True, user_source(), loop, self._operations)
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

    def per_item_number(self, x: BatchedMatrix, what: str) -> Any:
        search = self._searches[-1]
        frame = next(user_frames(search.frame), None)
        if frame is not None and bytecode.formats_an_error(frame):
            return math.nan if x.dtype.kind == "f" else 0
        if not x.shape and (possible := candidates(value_of(x))):
            *others, last = sorted(possible)
            number = next((n for n in others if x == n), last)
            return x.dtype.type(number)
        return super().per_item_number(x, what)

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
        root = next(search for search in reversed(self._searches) if search.is_root)
        return self.builder is root.builder and any(
            bytecode.may_catch(frame, self.sandbox.may_suppress)
            for frame in user_frames(root.frame)
        )

    def _enclosing_while(self, search: Search) -> WhileLoop | None:
        for frame in user_frames(search.frame):
            if lines := bytecode.enclosing_while(frame):
                return frame.f_code, lines
        return None

    # Limits.

    def _admit(self, search: Search, decision: Decision) -> None:
        """Refuse a new decision that shows a search with no end."""
        search.met_shared |= not decision.flag.batched
        if self.builder is not search.builder:
            refuse("this condition differs from item to item", _SELECT)
        if not search.decisions:
            search.outer_state = self._outer_state()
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
                code, lines = loop
                refuse(
                    "this while loop ends, or branches again and again, on a value "
                    "that differs from item to item",
                    "Write it as batchify.while_loop(cond, body, state).",
                    Source(code.co_filename, lines.start, code.co_name),
                )
            if search.is_stuck_in(loop, self._operations):
                self._retry_specialised(not decision.flag.batched)
                self._refused_loops.add(loop)
                self._abandon(_Restart())
        if len(search.decisions) > MAX_PATHS:
            self._refuse_too_many(search)

    def _retry_specialised(self, may_help: bool) -> None:
        if may_help and not self.lessons.specialise:
            self.lessons.specialise = True
            self._abandon(Retry())

    def _refuse_too_many(self, search: Search) -> NoReturn:
        if not self.lessons.outline:
            self.lessons.outline = True
            self._abandon(Retry())
        self._retry_specialised(search.met_shared)
        sources = [decision.source for decision in search.decisions]
        why = f" ({search.unmerged})" if search.unmerged else ""
        self._refuse_all(
            f"branches on values make too many paths through one function{why}",
            "Select instead, with np.where(condition, a, b), or move the branch into a "
            "small function that returns values of one shape.",
            max(sources, key=sources.count),
        )

    def _refuse_inconstant(self, source: Source | None) -> NoReturn:
        self._refuse_all(
            "the function does something else each time that it is run",
            "Make its result depend on its arguments alone.",
            source,
        )

    def _outer_state(self) -> list[Any]:
        return [
            part
            for change in self.sandbox.changes()
            for part in (
                change.captured,
                *(change.items or ()),
                *change.attributes.values(),
            )
        ]

    # Calls.

    def call(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call a private function, and merge its paths if that can be done."""
        if self._stop:
            raise self._stop
        key, caller = _identify(function.__code__), self._searches[-1]
        name = function.__code__.co_name
        if key in self.lessons.unmerged:
            why = "gives an array or object that another name shares on some paths"
        elif (
            snapshot := Snapshot((function, args, kwargs), self.sandbox)
        ).unrestorable:
            why = f"can change a {type(snapshot.unrestorable).__name__}"
        else:
            try:
                return self.explore(lambda: function(*args, **kwargs), key, snapshot)
            except UnmergeableError as error:
                why = f"gives {error}"
        before = len(caller.decisions)
        try:
            return function(*args, **kwargs)
        finally:
            if len(caller.decisions) > before:
                caller.unmerged = f"{name} {why}"

    def call_root(self, run: Callable[[], Any], snapshot: Snapshot) -> Any:
        """Run the whole function, or a loop's body, whose paths must merge."""
        return self.explore(run, None, snapshot)

    def explore(
        self,
        run: Callable[[], Any],
        function: Hashable,
        snapshot: Snapshot,
    ) -> Any:
        mark, start = self.snapshot(), self._operations
        search = Search(
            function,
            sys._getframe(),
            self.builder,
            function is None,
            len(self.refusals),
        )
        paths: list[Path] = []
        errors: list[Exception] = []
        while True:
            try:
                result, error, condition = self._run_path(search, run)
            except _Restart:
                self._stop = None
                self._undo(mark, snapshot)
                search.script, paths, errors = (), [], []
                search.pending.clear()
                continue
            if not search.decisions:
                if search.is_root:
                    self._check_aliases()
                if error is None:
                    return result
                raise error
            self._check_path(search, snapshot)
            buffers, objects = self.restore(mark), snapshot.restore()
            if error is None:
                paths.append(Path(self._flag(search), result, buffers, objects))
            elif (
                not isinstance(error, TraceError)
                and not search.is_root
                and self.may_be_caught()
            ):
                raise UnmergeableError("an exception inside try or with")
            else:
                assert condition is not None
                failure = Failure(type(error), str(error), source_of(error))
                super().check(condition, failure)
                errors.append(error)
                del self.refusals[search.refusals :]
            if not search.pending:
                break
            if (
                search.is_too_large(self._operations - start)
                or self._runs > MAX_TOTAL_PATHS
            ):
                self._refuse_too_many(search)
            search.script = search.pending.popleft()
        if paths:
            return self._merge(search, paths, mark, snapshot)
        refusals = [error for error in errors if isinstance(error, TraceError)]
        self.refusals += refusals[:1]
        raise (refusals or errors)[0]

    def _run_path(
        self, search: Search, run: Callable[[], Any]
    ) -> tuple[Any, Exception | None, Value | None]:
        """The result or the error of one run, and which items it is for."""
        outer, result, error = self.condition, None, None
        search.decisions = []
        search.runs += 1
        self._runs += bool(search.script)
        self._searches.append(search)
        try:
            result = run()
        except InvalidGraphError as fault:
            self._abandon(fault)
        except Exception as raised:
            error = raised
        finally:
            self._searches.pop()
            condition, self.condition = self.condition, outer
            for decision in search.decisions:
                del self._known[decision.flag]
        if self._stop:
            raise self._stop
        if self.refusals[search.refusals :]:
            error = self.refusals[search.refusals]
        elif len(search.decisions) < len(search.script):
            self._refuse_inconstant(search.script[-1].source)
        return result, error, condition

    def _check_path(self, search: Search, snapshot: Snapshot) -> None:
        self._check_aliases()
        unchanged = state.identical(search.outer_state, self._outer_state())
        if not unchanged or snapshot.arrays_changed():
            self._retry_specialised(search.met_shared)
            self._refuse_all(
                "the function changes something outside itself, such as a global or a "
                "captured list, around this branch on a value",
                "Return what it computes, and store that after the batched call.",
                search.decisions[-1].source,
            )

    def _undo(self, mark: Mark, snapshot: Snapshot) -> None:
        self.restore(mark)
        snapshot.restore()

    def _flag(self, search: Search) -> Value:
        flag, *others = map(self._literal, search.decisions)
        for other in others:
            flag = self.builder.emit("bitwise_and", flag, other)
        return flag

    def _merge(
        self, search: Search, paths: list[Path], mark: Mark, snapshot: Snapshot
    ) -> Any:
        flags = [path.flag for path in paths]
        for buffer in {buffer: None for path in paths for buffer in path.buffers}:
            choices = [path.buffers.get(buffer, buffer.data) for path in paths]
            spoilt = [
                c for c in choices if isinstance(c, Value) and c in self._aliases.spoilt
            ]
            self.write(buffer, spoilt[0] if spoilt else select(flags, choices))
        merger = Merger(
            flags,
            search.function,
            snapshot,
            self.sandbox,
            [path.objects for path in paths],
            final=search.is_root,
            keep_bools=self.lessons.keep_bools,
        )
        try:
            result, effects = merger.merge_call([path.result for path in paths])
        except UnmergeableError as error:
            self.restore(mark)
            if not search.is_root:
                raise
            self._retry_specialised(search.met_shared)
            refuse(
                f"after this branch on a value, the result holds {error}",
                "Return the same structure and shapes on every path: fill with NaN, "
                "and add a flag.",
                search.decisions[0].source,
            )
        for obj, contents in effects:
            state.write(obj, contents)
        self.met_python_bool |= merger.made_python_bool
        if not search.is_root:
            merger.report(self._aliases)
        return result
