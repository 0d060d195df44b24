"""The state of one run of the user's function on symbolic arrays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, NoReturn, Self

from numpy.typing import NDArray

from batchify._errors import TraceError, quote
from batchify._ir import (
    INDEX_TYPE,
    ArrayType,
    Failure,
    Graph,
    GraphBuilder,
    Ranges,
    Source,
    Value,
    node_key,
    scatters,
    working_dtype,
)
from batchify._tracing.origins import user_source

Kind = Literal["array", "scalar", "python"]
"""What the plain loop would hold: an ndarray, a NumPy scalar or a Python number."""

LeafKind = Kind | Literal["ragged"]
"""In a batch, also an ndarray whose first axis has its own length in each item."""

Data = Value | NDArray[Any]
"""An array's contents: traced, or concrete. Concrete contents are never written to."""

StridedModel = NDArray[Any]
"""An array whose strides, in elements, are those that the loop's array would have."""


MAX_OPERATIONS = 100_000  # In one function or loop body.

_KEEP_TRACED = (
    "Use the NumPy function instead, and make arrays that you write to inside the "
    "function (np.zeros, np.array)."
)
AS_NUMBER = {
    "index": (
        "a count, a shape or an index into a list of unlike things",
        "Use a fixed size with a mask, or index an array. A range with such a bound "
        "must be written in the for statement itself.",
    ),
    "int": ("a Python int", "Keep it traced: x.astype(int)."),
    "float": ("a Python float", _KEEP_TRACED),
    "complex": ("a Python complex", _KEEP_TRACED),
    "key": (
        "the key of a dict, a set or a cache",
        "Look it up in an array instead: np.asarray(table)[i].",
    ),
}

_ACTIVE: ContextVar[Trace | None] = ContextVar("batchify_trace", default=None)


class Refusal(NamedTuple):
    """The arguments of `refuse`, for one that may never be raised."""

    cause: str
    fix: str
    source: Source | None = None


def refuse(cause: str, fix: str, source: Source | None = None) -> NoReturn:
    """Raise a `TraceError`, recorded first so that no ``except:`` can swallow it."""
    source = source or user_source()
    place = [f"  {quote(source)}"] if source else []
    error = TraceError("\n".join([cause.removesuffix(".") + ".", *place, fix]))
    if (trace := _ACTIVE.get()) is not None:
        trace.before_refusal(Refusal(cause, fix, source))
        trace.refusals.append(error)
    raise error


def refuse_control_flow(cause: str, fix: str, source: Source | None = None) -> NoReturn:
    """As `refuse`, for what would work if a function's source text were at hand."""
    source = source or user_source()
    refuse(cause, current_trace().advice_on_source(source) + fix, source)


def refuse_escaped() -> NoReturn:
    refuse(
        "a traced value is used outside the call or loop body that computed it",
        "Return it instead of keeping it in a global, an attribute or a cache.",
    )


def active_trace() -> Trace | None:
    return _ACTIVE.get()


def current_trace() -> Trace:
    return _ACTIVE.get() or refuse_escaped()


class Scope(GraphBuilder):
    """Builds the function or a region, which may use the values of outer scopes.

    It emits each distinct node once, however often the function is run again. So equal
    computations are one value, and can be compared by identity.

    Args:
        on_use: Sees every use of a value, in a repeated operation too.

    Attributes:
        carries_writes: Whether it may write to its parent's arrays, as the body of a
            Python loop may.
        scatters: How many nodes on the present path add into a target. It tells a line
            that runs a second time from one that is only traced a second time.
    """

    def __init__(self, parent: Scope | None, on_use: Callable[[Value], None]) -> None:
        super().__init__()
        self.parent, self._on_use = parent, on_use
        self.carries_writes, self.scatters = False, 0
        self._visible: dict[Value, Value] = {}
        self._emitted: dict[Hashable, tuple[Value, ...]] = {}

    def input(self, type: ArrayType, *, batched: bool, name: str = "") -> Value:
        if self.parent:
            type = ArrayType(type.shape, working_dtype(type.dtype))
        value = super().input(type, batched=batched, name=name)
        self._visible[value] = value
        return value

    def emit_all(self, op: str, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        operands = list(map(self.local, inputs))
        key = node_key(op, operands, attrs)
        if scatters(op, attrs):
            key, self.scatters = (key, self.scatters), self.scatters + 1
        if key not in self._emitted:
            self.source = user_source()
            if len(self.nodes) >= MAX_OPERATIONS:
                refuse_control_flow(
                    f"the function unrolls to more than {MAX_OPERATIONS:,} operations",
                    "Write a long loop over a range or an array, or with "
                    "batchify.scan, or work on whole arrays.",
                )
            results = self._emitted[key] = super().emit_all(op, *operands, **attrs)
            self._visible.update(zip(results, results, strict=True))
        return self._emitted[key]

    def finish(self, outputs: Iterable[Value]) -> Graph:
        return super().finish([self.local(value) for value in outputs])

    def local(self, value: Value) -> Value:
        """`value`, if it may be used here. An outer constant is made again."""
        self._on_use(value)
        if value not in self._visible:
            if self.parent is None:
                refuse_escaped()
            if constant := value.made_by("constant"):
                self._visible[value] = self.emit("constant", **constant.attrs)
            else:
                self._visible[value] = self.parent.local(value)
        return self._visible[value]

    def can_write(self, owner: Scope | None) -> bool:
        """Whether an array that was made in `owner` may be written to here."""
        if owner is self or not (self.carries_writes and self.parent):
            return owner is self
        return self.parent.can_write(owner)

    def outermost_with(self, values: Collection[Value]) -> Scope:
        """Where work on `values` is done once, and not in each step of a loop."""
        made_here = {*self.inputs, *(v for node in self.nodes for v in node.outputs)}
        if self.parent is None or not made_here.isdisjoint(values):
            return self
        return self.parent.outermost_with(values)

    def progress(self) -> tuple[int, ...]:
        return len(self.nodes), len(self._visible), len(self._emitted), self.scatters

    def rewind(self, progress: tuple[int, ...]) -> None:
        """Drop what was emitted since, so that not even its checks remain."""
        nodes, visible, emitted, self.scatters = progress
        del self.nodes[nodes:]
        while len(self._visible) > visible:
            self._visible.popitem()
        while len(self._emitted) > emitted:
            self._emitted.popitem()


class Buffer:
    """The memory that an array and its views share.

    `frozen` names it if it must not be written. `layout` is None for C order.
    """

    __slots__ = ("born", "data", "frozen", "layout", "saved", "scope")

    def __init__(
        self,
        contents: Data,
        frozen: str | None = None,
        layout: StridedModel | None = None,
    ) -> None:
        trace = active_trace()
        self.data = contents
        self.frozen = frozen
        self.layout = layout
        self.scope = trace.builder if trace else None
        self.born = self.saved = trace.epoch if trace else 0

    def read(self) -> Data:
        return self.data


class Target(Buffer):
    """A shared argument that the items add into, and that none of them may read.

    Reading gives a node that no engine can compute. A write of that node plus something
    else needs only the latter, so a function that only adds leaves the node unused.
    """

    __slots__ = ("handle",)

    def __init__(self, handle: Value, type: ArrayType) -> None:
        unknown = current_trace().builder.emit("target", handle, type=type, version=-1)
        super().__init__(unknown, f"the argument {handle.name}")
        self.handle = handle

    def read(self) -> Value:
        """Another value after each write, so that a stale one is told from it."""
        scope, type = (
            current_trace().builder,
            ArrayType(self.data.shape, self.data.dtype),
        )
        return scope.emit("target", self.handle, type=type, version=scope.scatters)


Changes = dict[Buffer, Data]


class Mark(NamedTuple):
    """A moment to which the buffers can be put back."""

    writes: int
    epoch: int


class Trace:
    """Collects the graph while the function runs. Use it as a context manager.

    The methods from `enter` to `before_write` are hooks for a subclass that follows
    branches and loops.
    """

    def __init__(self) -> None:
        self.builder = Scope(None, self._on_use)
        self.ranges = Ranges()
        self.refusals: list[TraceError] = []
        self.specialised: set[int] = set()
        self.epoch = 0  # Counts marks and restores, and so dates the buffers.
        self.undoable_since = 0  # Older buffers may be put back as they were.
        self.shared_values: dict[Value, tuple[int, Any]] = {}
        self.loop_results: dict[Value, NDArray[Any] | None] = {}
        self.deferred: list[tuple[Value, Failure]] | None = None
        self.made_complex = False  # Whether eigenvalues that may be real were traced.
        self._journal: list[tuple[Buffer, Data]] = []

    def __enter__(self) -> Self:
        self._token = _ACTIVE.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _ACTIVE.reset(self._token)

    def emit(self, op: str, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        return self.builder.emit_all(op, *inputs, **attrs)

    def finish(self, outputs: Iterable[Value]) -> Graph:
        return self.builder.finish(outputs)

    @contextmanager
    def nested(self) -> Iterator[Scope]:
        """Build an open region."""
        with self.building(Scope(self.builder, self._on_use)):
            yield self.builder

    @contextmanager
    def building(self, scope: Scope) -> Iterator[None]:
        outer, self.builder = self.builder, scope
        try:
            yield
        finally:
            self.builder = outer

    @contextmanager
    def loop_body(self, steps: int) -> Iterator[tuple[Scope, Value]]:
        """Build the body of a loop, given its step. Declare the state as its inputs."""
        with self.nested() as scope:
            step = scope.input(INDEX_TYPE, batched=False)
            self.ranges.count_steps(step, steps)
            yield scope, step

    @contextmanager
    def deferring_checks(self) -> Iterator[list[tuple[Value, Failure]]]:
        """Collect what `fail_if` would check, in place of checking it."""
        outer, self.deferred = self.deferred, []
        try:
            yield self.deferred
        finally:
            self.deferred = outer

    def enter(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The version of a plain Python function whose loops and branches we follow."""
        return function

    def call_apart(self, run: Callable[[], Any]) -> Any:
        """What `run` gives, whatever path led here. It must change nothing older."""
        return run()

    def decide(self, flag: Value) -> bool:
        """The outcome of ``if flag``, which is refused where no branch is followed."""
        refuse(
            "this condition differs from item to item",
            "Compute both sides and select: np.where(condition, a, b).",
        )

    def check(self, flag: Value, failure: Failure) -> None:
        """Fail the items for which `flag` is true."""
        self.emit("check", flag, failure=failure)

    def on_this_path(self, flag: Value) -> Value:
        """`flag`, but false for the items that do not come here."""
        return flag

    def per_item_number(self, x: Value, what: str) -> Any:
        """The number to use where Python needs `x` as `what`, a key of `AS_NUMBER`."""
        use, fix = AS_NUMBER[what]
        refusal = refuse_control_flow if what == "index" else refuse
        refusal(f"a value that differs from item to item is used as {use}", fix)

    def hand_over(self, x: object) -> Any:
        """What the function gets for `x`, a traced Python bool."""
        return x

    def expects(self, exception: type[BaseException]) -> bool:
        """Whether the function stands ready to catch `exception` here."""
        return False

    def hides(self, x: Value) -> bool:
        """Whether `x` is traced only because a loop stayed one, as its counter is."""
        return False

    def prefer_known(self, x: Value, reason: str) -> None:
        """Called where only the value of `x` would give exactly what Python gives."""

    def may_overflow(self, x: Value) -> bool:
        """Told of a Python int that may pass 64 bits. Answers whether to check it."""
        return False

    def after_operator(self, operands: Sequence[Any], result: Any) -> None:
        """Told of an operator on bools. `result` is None unless it is logical."""

    def advice_on_source(self, source: Source | None) -> str:
        """Why the function at `source` could not be rewritten, if it could not."""
        return ""

    def note_unknown(self, x: Value) -> None:
        """Called when the value of `x` was asked for in vain."""

    def before_text(self, x: Value) -> None:
        """Called before a placeholder is given as the text of `x`."""

    def before_refusal(self, refusal: Refusal) -> None:
        """May abandon the attempt instead, if another could do without the refusal."""

    def _on_use(self, value: Value) -> None:
        """Called for each operand of each operation."""

    def before_frozen_write(self, buffer: Buffer) -> None:
        """May make the array a target. If this returns, the write is refused."""

    def before_write(self, buffer: Buffer) -> None:
        """Called before the function writes to an array in place."""

    def write(self, buffer: Buffer, data: Data) -> None:
        """Replace a buffer's contents in a way that `restore` can undo."""
        if buffer.saved < self.epoch:
            self._journal.append((buffer, buffer.data))
            buffer.saved = self.epoch
        buffer.data = data

    def mark(self) -> Mark:
        self.epoch += 1
        return Mark(len(self._journal), self.epoch)

    def written_since(self, mark: Mark) -> Changes:
        """What the buffers that are older than `mark`, and written since, held then."""
        entries = reversed(self._journal[mark.writes :])
        return {buffer: old for buffer, old in entries if buffer.born < mark.epoch}

    def now(self) -> Mark:
        """A mark for `written_since` that sees the writes after the next `mark`."""
        return Mark(len(self._journal), self.epoch + 1)

    def restore(self, mark: Mark) -> Changes:
        """Undo the writes since `mark` to buffers older than it, and return them."""
        changes: Changes = {}
        while len(self._journal) > mark.writes:
            buffer, before = self._journal.pop()
            if buffer.born < mark.epoch:
                changes.setdefault(buffer, buffer.data)
                buffer.data = before
        self.epoch += 1
        return changes
