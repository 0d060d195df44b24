"""Follows branches on values.

The innermost function that branches is run once for each of its paths, and what they
return and change is merged with selects. Where that cannot be done exactly, the call is
undone and its branches become those of its caller.
"""

import contextlib
import re
import sys
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType
from typing import Any

from batchify._capture import bytecode, state
from batchify._capture.decisions import DecidingTrace, Lessons, Restart
from batchify._capture.merge import Merger, UnmergeableError, select
from batchify._capture.nested import route_nested
from batchify._capture.outline import outline
from batchify._capture.paths import (
    Path,
    Search,
    source_of,
)
from batchify._capture.sandbox import Sandbox
from batchify._capture.snapshot import Snapshot
from batchify._errors import TraceError
from batchify._ir import Failure, InvalidGraphError, Value
from batchify._tracing import (
    Mark,
    refuse,
)

# How a traced value shows in a string, and its class in one of Python's messages.
TRACED_TEXT = re.compile(
    r"BatchedMatrix|Traced(Array|Scalar|Number)|<(bool|u?int|float|complex)\d*[>[]"
)


def _identify(code: CodeType) -> Hashable:
    return code.co_filename, code.co_firstlineno, code.co_qualname


def _refuse_if_ours(error: BaseException) -> None:
    """Record a refusal for an error that Python raises only because of tracing."""
    text = str(error)
    ours = TRACED_TEXT.search(text)
    if ours and not isinstance(error, TraceError) and not bytecode.was_raised(error):
        with contextlib.suppress(TraceError):
            refuse(
                f"this cannot be done with a traced value ({error!r})",
                "Keep to NumPy's operations on it, or do this outside the function.",
                source_of(error),
            )


class BranchingTrace(DecidingTrace):
    """One attempt at tracing a function."""

    def __init__(self, lessons: Lessons) -> None:
        super().__init__(lessons, Sandbox(self._prepare))

    def _prepare(self, code: CodeType) -> CodeType:
        return route_nested(outline(code) if self.lessons.outline else code)

    def call(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call a private function, and merge its paths if that can be done."""
        if self._stop:
            raise self._stop
        key, caller = _identify(function.__code__), self._searches[-1]
        depth = self._effort.depth
        if key in self.lessons.unmerged:
            why = "gives an array or object that another name shares on some paths"
        elif (
            snapshot := Snapshot((function, args, kwargs), self.sandbox)
        ).unrestorable:
            why = f"can change a {type(snapshot.unrestorable).__name__}"
        else:
            try:
                return self._explore(lambda: function(*args, **kwargs), key, snapshot)
            except UnmergeableError as error:
                why, self._effort.depth = f"gives {error}", depth
        before = len(caller.decisions)
        try:
            return function(*args, **kwargs)
        finally:
            if len(caller.decisions) > before:
                caller.unmerged = f"part of {function.__code__.co_name} {why}"

    def call_root(self, run: Callable[[], Any], snapshot: Snapshot) -> Any:
        """Run the whole function, or a loop's body, whose paths must merge."""
        return self._explore(run, None, snapshot)

    def _explore(
        self, run: Callable[[], Any], function: Hashable, snapshot: Snapshot
    ) -> Any:
        mark, effort = self.snapshot(), self._effort
        start, depth, deepest = effort.total, effort.depth, 0
        search = Search(function, sys._getframe(), self.builder, len(self.refusals))
        while True:
            effort.start_run(depth, again=bool(search.script))
            try:
                result, error, condition = self._run_path(search, run)
            except Restart:
                self._stop = None
                self.restore(mark)
                snapshot.restore()
                search.start_over()
                continue
            if condition is None or not search.decisions:
                if search.is_root:
                    self._check_aliases()
                if error is None:
                    return result
                raise error
            effort.depth = deepest = max(deepest, effort.depth)
            self._check_path(search, snapshot)
            buffers, objects = self.restore(mark), snapshot.restore()
            if error is None:
                search.paths.append(Path(self._flag(search), result, buffers, objects))
            else:
                self._fail_path(search, condition, error)
            if not search.pending:
                break
            if search.is_too_large(effort.total - start) or effort.is_spent():
                self._refuse_too_many(search)
            search.script = search.pending.popleft()
        if search.paths:
            return self._merge(search, mark, snapshot)
        refusals = [error for error in search.errors if isinstance(error, TraceError)]
        self.refusals += refusals[:1]
        raise (refusals or search.errors)[0]

    def _run_path(
        self, search: Search, run: Callable[[], Any]
    ) -> tuple[Any, BaseException | None, Value | None]:
        """The result or the error of one run, and which items it is for."""
        outer, result, error = self.condition, None, None
        search.decisions = []
        search.runs += 1
        self._searches.append(search)
        try:
            result = run()
        except InvalidGraphError as fault:
            self._abandon(fault)
        except (Exception, SystemExit) as raised:
            error = raised
            _refuse_if_ours(raised)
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

    def _fail_path(self, search: Search, items: Value, error: BaseException) -> None:
        message = str(error)
        if not isinstance(error, TraceError):
            if not search.is_root and self.may_be_caught():
                raise UnmergeableError("an exception that its caller may catch")
            if self._placeholders:
                message += " (the numbers here are placeholders, not the item's own)"
        self._placeholders = False
        self.emit(
            "check", items, failure=Failure(type(error), message, source_of(error))
        )
        search.errors.append(error)
        del self.refusals[search.refusals :]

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

    def _flag(self, search: Search) -> Value:
        flag, *others = map(self._literal, search.decisions)
        for other in others:
            flag = self.builder.emit("bitwise_and", flag, other)
        return flag

    def _merge(self, search: Search, mark: Mark, snapshot: Snapshot) -> Any:
        paths = search.paths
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
