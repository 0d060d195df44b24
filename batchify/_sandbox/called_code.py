"""The user's code that a trace has reached, and what that does with names and calls.

The answers come from the syntax tree of a function that was rewritten (`usage`). Only
for the rest are they read from opcodes (`bytecode`).
"""

from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from batchify._sandbox import bytecode
from batchify._sandbox.usage import Usage, place_of
from batchify._structs.state import Namespace


class CalledCode:
    """That of one trace.

    Attributes:
        copied: The original code of each function whose copy has been called.
        with_plain_is: The part of `copied` that has an ``is`` which no hook sees.
        uncopied: The user's code that may run as it is, such as an enum's methods.
        rewritten: For each piece of code that rewriting has made, by id, the usage of
            its function.
    """

    def __init__(self) -> None:
        self.copied: list[CodeType] = []
        self.with_plain_is: list[CodeType] = []
        self.uncopied: set[CodeType] = set()
        self.rewritten: dict[int, Usage] = {}
        self._usages: dict[CodeType, Usage] = {}

    def note_rewritten(self, original: CodeType, new: CodeType, usage: Usage) -> None:
        self._usages[original] = usage
        self.rewritten.update((id(x), usage) for x in bytecode.with_nested(new))

    def is_running_in(self, frame: FrameType) -> bool:
        return isinstance(frame.f_globals, Namespace) or frame.f_code in self.uncopied

    def discards_result(self, caller: FrameType) -> bool:
        """Whether the call that `caller` is making is a statement of its own."""
        if usage := self.rewritten.get(id(caller.f_code)):
            return place_of(caller) in usage.discarded
        return bytecode.discards_result(caller)

    def names(self) -> set[str]:
        """The names and strings in all of it."""
        return {
            name
            for code in _with_nested([*self.copied, *self.uncopied])
            for name in (*code.co_names, *code.co_consts)
            if isinstance(name, str)
        }

    def mentions(self, *exceptions: type[BaseException]) -> bool:
        """Whether the copies name one of these, or the class that it derives from."""
        names = {cls.__name__ for each in exceptions for cls in each.__mro__[:2]}
        return any(not names.isdisjoint(x.co_names) for x in _with_nested(self.copied))

    def only_tallies(self, name: str) -> bool:
        """Whether the copies read that outer name only to append to it or to count."""
        return all(
            name not in self._usages[code].read
            if code in self._usages
            else bytecode.only_tallies(code, name)
            for code in self.copied
        )

    def only_tallies_anywhere(self, name: str) -> bool:
        """The same for uncopied code too, and for ``getattr(obj, "name")``."""
        everything = _with_nested([*self.copied, *self.uncopied])
        return (
            not any(name in code.co_consts for code in everything)
            and self.only_tallies(name)
            and all(bytecode.only_tallies(code, name) for code in self.uncopied)
        )

    def is_serial_number(self, name: str) -> bool:
        """Whether the copies only count in it, for texts like ``f"node {count}"``."""
        usages = self._usages.values()
        not_rewritten = (code for code in self.copied if code not in self._usages)
        return (
            any(name in usage.read for usage in usages)
            and not any(name in usage.computed_with for usage in usages)
            and not any(name in code.co_names for code in _with_nested(not_rewritten))
        )


def _with_nested(functions: Iterable[CodeType]) -> Iterator[CodeType]:
    return (code for each in functions for code in bytecode.with_nested(each))
