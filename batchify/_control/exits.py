"""Lets some of the items leave the path that is being traced, by a jump or an error.

Items that jump, or raise what may be caught, wait in an `Exit`. For any other error
they fail, by a ``check`` node.
"""

import re
from typing import Any

from batchify._control.attempts import Lessons
from batchify._control.decisions import TOO_DEEP, DecidingTrace
from batchify._control.numbers import UnmergeableError
from batchify._control.route import Exit, Jump, JumpKind, Landing, buffers_in
from batchify._control.variables import forget
from batchify._errors import TraceError
from batchify._ir import Failure, Source, UncatchableFailure, Value
from batchify._sandbox import bytecode
from batchify._sandbox.changes import changes_in, put_back
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import user_source, value_of
from batchify._tracing.origins import source_of

_UNKNOWN = "<?>"
_PLACEHOLDER = re.compile(r"BatchedMatrix\(.*?\)|<(bool|u?int|b?float|complex|str)\d*>")
_NAN_OR_ZERO = re.compile(r"\bnan\b|(?<![\w.])0+(?!\w|\.\d)", re.IGNORECASE)


class ExitingTrace(DecidingTrace):
    """Makes the exits of its `route`, and turns errors into checks.

    Attributes:
        raised: The errors that a ``raise`` in rewritten code made, by id.
    """

    def __init__(self, lessons: Lessons, sandbox: Sandbox) -> None:
        super().__init__(lessons, sandbox)
        self.raised: dict[int, Any] = {}
        self._sources: dict[int, Source | None] = {}  # Of errors that checks made.

    def check(self, flag: Value, failure: Failure) -> None:
        if self.knows(flag) is False:
            return
        if isinstance(failure, UncatchableFailure) or not self.may_be_caught():
            super().check(self.on_this_path(flag), failure)
            return
        error = failure.exception(failure.message)
        self.raised[id(error)], self._sources[id(error)] = error, failure.source
        if self.leaves_here(flag, Jump("raise", error)):
            raise error

    def leaves_here(self, flag: Value, jump: Jump) -> bool:
        """Let the items with `flag` take `jump`.

        Usually they wait in an exit, the others go on, and this gives False. It gives
        True if the present path is theirs alone: then the caller must take the jump.
        """
        if (known := self.knows(flag)) is not None:
            return known
        try:
            self._wait(jump, flag)
        except UnmergeableError:
            return self.decide(flag)
        return False

    def end_path(self, jump: Jump) -> None:
        """All items here take `jump`, or fail with its error.

        Raises:
            UnmergeableError: Their path must go on, since they cannot wait.
        """
        error = jump.value
        if jump.kind != "raise" or (
            not isinstance(error, TraceError) and self.may_be_caught()
        ):
            self._wait(jump)
        else:
            self.fail(self.route.condition() or value_of(True), error)

    def fail(self, items: Value, error: BaseException) -> None:
        """Fail the items for which that flag is true."""
        message = self.make_message(error.__str__)
        if not isinstance(error, TraceError):
            message = _without_placeholders(message, self._placeholders)
        self._placeholders = False
        # Few items go so deep, if any, so `on_error="mask"` must not refuse them all.
        exception = RecursionError if message.startswith(TOO_DEEP) else type(error)
        failure = Failure(exception, message, self.source_of(error))
        self.emit("check", items, failure=failure)

    def source_of(self, error: BaseException) -> Source | None:
        return self._sources.get(id(error)) or source_of(error)

    def may_be_caught(self) -> bool:
        """Whether the user's code might catch an exception raised here."""
        root = next((each for each in self._searches[::-1] if each.is_root), None)
        if root is None or self.builder is not root.builder:
            return False
        return bool(self._landing_of("raise")) or self._is_in_a_plain_try(root.frame)

    def expects(self, exception: type[BaseException]) -> bool:
        return self.may_be_caught() and self.sandbox.code.mentions(exception)

    def _is_in_a_plain_try(self, outermost: Any) -> bool:
        """In one that Python itself runs, which has no landing to wait for."""
        return any(
            bytecode.may_catch(frame, self.sandbox.may_suppress)
            for frame in self.frames_as_written(outermost)
        )

    def _landing_of(self, kind: JumpKind) -> Landing | None:
        root = next(each for each in reversed(self._searches) if each.is_root)
        reachable = self.route.landings[root.start.landings :]
        return next((x for x in reversed(reachable) if kind in x.kinds), None)

    def _wait(self, jump: Jump, flag: Value | None = None) -> None:
        """Add an exit for the items here, or for those of them that have `flag`."""
        landing = self._landing_of(jump.kind)
        if landing is None or (
            jump.kind == "raise" and self._is_in_a_plain_try(landing.frame)
        ):
            raise UnmergeableError("an exception that its caller may catch")
        if landing.is_barrier:
            raise UnmergeableError(f"a {jump.kind} that other items cannot wait for")
        objects = self._snapshot_for(jump, landing)
        if flag is None:
            flag = self.route.condition(landing.start) or value_of(True)
        else:
            flag = self.on_this_path(flag, landing.start)
        written = self.written_since(landing.start.journal)
        stale = [each for each in written if self.aliases.is_stale(each.data)]
        arrays = {each: each.data for each in (*buffers_in(objects), *stale)}
        self.undoable_since = self.mark().epoch
        outer = self.outer_state()
        changes = list(changes_in(self.sandbox)) if outer else []
        exit = Exit(jump, landing, flag, objects, arrays, outer, changes)
        self.route.exits.append(exit)

    def _snapshot_for(self, jump: Jump, landing: Landing) -> Snapshot:
        """All that the items which take `jump` can still reach when they land."""
        forgotten = forget(landing.blocks, landing.site.dead.get(jump.kind, ()))
        positions = [generator.position for generator in self.sandbox.generators]
        roots = [*landing.blocks, jump.value, *positions]
        if landing.older:
            older = [landing.older]
        else:  # What the blocks have let go of may still have a name outside them.
            older = [x.snapshot for x in self._searches[landing.start.searches :]]
            roots += (content for _, content in forgotten)
        roots += (obj for each in older for obj in (*each.objects(), *each.matrices))
        objects = Snapshot(roots, self.sandbox)
        for cell, content in forgotten:
            cell.cell_contents = content  # The items that stay may still need it.
        for each in (objects, *older):
            if each.unrestorable:
                raise UnmergeableError(f"a jump past a {each.unrestorable}")
        return objects

    def resume(self, exit: Exit) -> Jump:
        """Go on with the items that wait there, and with the settings that they had."""
        is_changed = self.has_changed_outside(exit.outer_state)
        if is_changed and not put_back(exit.changes, self.sandbox):
            self.refuse_change_outside(user_source())
        return exit.resume()

    def refuse_change_outside(self, source: Source | None) -> None:
        """What lies outside the function has no copy for each path."""
        self._refuse_all(
            "the function changes something outside itself, such as a global or a "
            "captured list, around this branch on a value",
            "Return what it computes, and store that after the batched call.",
            source,
        )


def _without_placeholders(message: str, has_made_up_numbers: bool) -> str:
    """Marks what only the item can fill in: ``det = <float64>`` gives ``det = <?>``.

    Where Python insisted on a real number, as ``"%g" % x`` does, it got NaN or 0.
    """
    message = _PLACEHOLDER.sub(_UNKNOWN, message)
    if not has_made_up_numbers:
        return message
    message, count = _NAN_OR_ZERO.subn(_UNKNOWN, message)
    return (
        message if count else f"{message} (made from placeholders, not from the item)"
    )
