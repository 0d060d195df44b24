"""Gives equal computations one value, however often the function is run again."""

from collections.abc import Callable, Hashable
from typing import Any

from batchify._ir import Value, attributes_key
from batchify._tracing import Scope


class NumberingScope(Scope):
    """Emits each distinct node once, so that values can be compared by identity.

    `on_use` sees every use of a value, in a repeated operation too.
    """

    def __init__(self, parent: Scope | None, on_use: Callable[[Value], None]) -> None:
        super().__init__(parent)
        self._on_use = on_use
        self._emitted: dict[Hashable, tuple[Value, ...]] = {}

    def local(self, value: Value) -> Value:
        self._on_use(value)
        return super().local(value)

    def emit_all(self, op: str, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        key = (op, *map(self.local, inputs), attributes_key(attrs))
        if key not in self._emitted:
            self._emitted[key] = super().emit_all(op, *inputs, **attrs)
        return self._emitted[key]
