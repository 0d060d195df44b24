"""Writes LLVM IR as text, which is several times faster than `llvmlite.ir`."""

import contextlib
import itertools
import struct
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from batchify._backends.cpu.target import Target
from batchify._ir import BOOL, INT64

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Reg | float"
T = TypeVar("T")

BYTE, INT32 = np.dtype(np.uint8), np.dtype(np.int32)

_FLOATS = {2: "half", 4: "float", 8: "double"}
_LONGEST_INLINED = 60
_LONGEST_BLOCK = 1000  # LLVM's time grows with the square of a block's instructions.


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        scalar = _FLOATS[dtype.itemsize]
    else:
        scalar = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "f":  # Both precisions are spelled as the bits of a double.
        return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    if dtype.kind == "b":
        return "true" if value else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(value) + half) % (2 * half) - half)


def _arithmetic(on_floats: str, on_integers: str) -> Callable[["Reg", Operand], "Reg"]:
    def apply(self: "Reg", other: Operand) -> "Reg":
        return self.apply(on_floats if self.dtype.kind == "f" else on_integers, other)

    return apply


def _comparison(relation: str) -> Callable[["Reg", Operand], "Reg"]:
    def apply(self: "Reg", other: Operand) -> "Reg":
        if self.dtype.kind == "f":
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            test = f"icmp {relation}"
        else:
            test = f"icmp {'s' if self.dtype.kind == 'i' else 'u'}{relation}"
        text = f"{test} {self}, {self.lift(other).name}"
        return self.code.emit(text, BOOL, self.lanes)

    return apply


class Reg:
    """A scalar or a vector. Its operators write the instruction that fits its dtype."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: "Function", name: str, dtype: DType, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = llvm_type(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "")
    __and__ = _arithmetic("", "and")
    __or__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def __rshift__(self, count: Operand) -> "Reg":
        return self.apply("ashr" if self.dtype.kind == "i" else "lshr", count)

    def __neg__(self) -> "Reg":
        if self.dtype.kind == "f":
            return self.code.emit(f"fneg {self}", self.dtype, self.lanes)
        return self.lift(0) - self

    def __invert__(self) -> "Reg":
        return self ^ -1

    def lift(self, value: Operand) -> "Reg":
        """`value`, as a constant of this type if it is a number."""
        if isinstance(value, Reg):
            return value
        return self.code.constant(value, self.dtype, self.lanes)

    def apply(self, instruction: str, other: Operand) -> "Reg":
        text = f"{instruction} {self}, {self.lift(other).name}"
        return self.code.emit(text, self.dtype, self.lanes)

    def intrinsic(self, name: str, *others: Operand) -> "Reg":
        """An LLVM intrinsic whose operands and result all have this type."""
        arguments = [self, *map(self.lift, others)]
        symbol = f"llvm.{name}.{self.suffix}"
        self.code.module.declare(self.type, symbol, [self.type] * len(arguments))
        return self.code.call(symbol, arguments, self.dtype, self.lanes)

    def fma(self, factor: Operand, addend: Operand) -> "Reg":
        """Fused always or never, so that no result depends on LLVM's choices."""
        if self.code.module.target.has_fma:
            return self.intrinsic("fma", factor, addend)
        return self * factor + addend

    def convert(self, instruction: str, dtype: DType) -> "Reg":
        text = f"{instruction} {self} to {llvm_type(dtype, self.lanes)}"
        return self.code.emit(text, dtype, self.lanes)

    def view(self, kind: str) -> "Reg":
        """The same bits as a float (``"f"``), signed or unsigned integer."""
        dtype = np.dtype(f"{kind}{self.dtype.itemsize}")
        if (kind == "f") == (self.dtype.kind == "f"):
            return Reg(self.code, self.name, dtype, self.lanes)
        return self.convert("bitcast", dtype)

    def select(self, yes: Operand, no: Operand) -> "Reg":
        like = yes if isinstance(yes, Reg) else no
        assert isinstance(like, Reg)
        text = f"select {self}, {like.lift(yes)}, {like.lift(no)}"
        return self.code.emit(text, like.dtype, like.lanes)

    def any(self) -> "Reg":
        if self.lanes == 1:
            return self
        mask = self.code.define(f"bitcast {self} to i{self.lanes}")
        return self.code.emit(f"icmp ne i{self.lanes} {mask}, 0", BOOL)

    def lane(self, position: "Reg | int") -> "Reg":
        if self.lanes == 1:
            return self
        return self.code.emit(f"extractelement {self}, {_index(position)}", self.dtype)

    def with_lane(self, position: "Reg | int", value: "Reg") -> "Reg":
        text = f"insertelement {self}, {value}, {_index(position)}"
        return self.code.emit(text, self.dtype, self.lanes)

    def shuffle(self, other: "Reg | None", order: Sequence[int]) -> "Reg":
        """The lanes at `order`, counted through this vector and then the other."""
        mask = f"<{len(order)} x i32> {_integers(order)}"
        text = f"shufflevector {self}, {other or f'{self.type} poison'}, {mask}"
        return self.code.emit(text, self.dtype, len(order))

    def splat(self, lanes: int) -> "Reg":
        if lanes == self.lanes:
            return self

        def repeat() -> Reg:
            vector = Reg(self.code, "poison", self.dtype, lanes).with_lane(0, self)
            return vector.shuffle(None, [0] * lanes)

        return self.code.once(("splat", self.name, self.dtype, lanes), repeat)

    @property
    def suffix(self) -> str:
        """This type as it is spelled in the name of an overloaded function."""
        scalar = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"


def _integers(values: Sequence[int]) -> str:
    return f"<{', '.join(f'i32 {value}' for value in values)}>"


def _index(position: Reg | int) -> str:
    return str(position) if isinstance(position, Reg) else f"i64 {position}"


class Variable:
    """A value that changes. LLVM keeps it in a register."""

    def __init__(self, first: Reg) -> None:
        self._like = first
        self._slot = first.code.allocate(first.type)
        self.set(first)

    def get(self) -> Reg:
        like = self._like
        return like.code.load(self._slot, like.dtype, like.lanes)

    def set(self, value: Reg) -> None:
        value.code.store(self._slot, value)


class Function:
    """The body of one function. Pointers are plain names, and need no alignment."""

    def __init__(self, module: "Module", header: str) -> None:
        self.module = module
        self._entry = [f"define {header} nounwind {module.attributes} {{", "entry:"]
        self._lines: list[str] = []
        self._block, self._block_start = "entry", 0
        self._serial = itertools.count()
        self._known: ChainMap[Hashable, Any] = ChainMap()

    def __str__(self) -> str:
        return "\n".join([*self._entry, *self._lines, "}"])

    def inline_if_short(self) -> None:
        """Once it is written. To call it would take as long as its work."""
        if len(self._lines) <= _LONGEST_INLINED:
            self._entry[0] = self._entry[0].replace(
                " nounwind ", " alwaysinline nounwind "
            )

    def write(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def define(self, instruction: str) -> str:
        if len(self._lines) - self._block_start > _LONGEST_BLOCK:
            self._cut_block()
        name = f"%v{next(self._serial)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def _cut_block(self) -> None:
        """By a branch that is never taken, since LLVM would remove a plain jump."""
        self._block_start = len(self._lines)
        never, onward = self.new_label(), self.new_label()
        self.module.symbols["never"] = "@never = private constant i1 false"
        self.module.declare("void", "llvm.trap", [])
        flag = self.define("load volatile i1, ptr @never")
        self.write(f"br i1 {flag}, label %{never}, label %{onward}")
        self._lines += f"{never}:", "  call void @llvm.trap()", "  unreachable"
        self.start_block(onward)

    def emit(self, instruction: str, dtype: DType, lanes: int = 1) -> Reg:
        return Reg(self, self.define(instruction), dtype, lanes)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` writes, unless it was written earlier and is still visible."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]  # type: ignore[no-any-return]

    def constant(self, value: Any, dtype: DType = INT64, lanes: int = 1) -> Reg:
        text = literal(value, dtype)
        if lanes > 1:
            text = f"splat ({llvm_type(dtype)} {text})"
        return Reg(self, text, dtype, lanes)

    def ramp(self, lanes: int) -> Reg:
        return Reg(self, _integers(range(lanes)), INT32, lanes)

    def call(
        self, symbol: str, arguments: Sequence[object], dtype: DType, lanes: int = 1
    ) -> Reg:
        listed = ", ".join(map(str, arguments))
        return self.emit(
            f"call {llvm_type(dtype, lanes)} @{symbol}({listed})", dtype, lanes
        )

    def allocate(self, type: str) -> str:
        name = f"%v{next(self._serial)}"
        self._entry.append(f"  {name} = alloca {type}")
        return name

    def offset(self, pointer: str, steps: Reg | int, step_bytes: int = 1) -> str:
        if isinstance(steps, int):
            if not steps:
                return pointer
            return self.define(
                f"getelementptr i8, ptr {pointer}, i64 {steps * step_bytes}"
            )
        return self.define(f"getelementptr [{step_bytes} x i8], ptr {pointer}, {steps}")

    def load(self, pointer: str, dtype: DType, lanes: int = 1, align: int = 1) -> Reg:
        text = f"load {llvm_type(dtype, lanes)}, ptr {pointer}, align {align}"
        return self.emit(text, dtype, lanes)

    def load_pointer(self, pointer: str, offset: int) -> str:
        return self.define(f"load ptr, ptr {self.offset(pointer, offset)}")

    def store(self, pointer: str, value: Reg, align: int = 1) -> None:
        self.write(f"store {value}, ptr {pointer}, align {align}")

    def new_label(self) -> str:
        return f"b{next(self._serial)}"

    def start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block, self._block_start = label, len(self._lines)

    def jump_if(self, condition: Reg, label: str) -> None:
        onward = self.new_label()
        self.write(f"br {condition}, label %{label}, label %{onward}")
        self.start_block(onward)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextlib.contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        body, after = self.new_label(), self.new_label()
        self.write(f"br {condition}, label %{body}, label %{after}")
        self.start_block(body)
        with self._scope():
            yield
        self.write(f"br label %{after}")
        self.start_block(after)

    @contextlib.contextmanager
    def loop(
        self, start: Reg | int, stop: Reg | int, step: int = 1, after: str = ""
    ) -> Iterator[Reg]:
        """``for counter in range(start, stop, step)``. A jump to `after` leaves it."""
        body, latch = self.new_label(), self.new_label()
        after = after or self.new_label()
        first, end = (self.constant(0).lift(bound) for bound in (start, stop))
        self.write(f"br {first < end}, label %{body}, label %{after}")
        sources = f"[{first.name}, %{self._block}], [%{latch}.next, %{latch}]"
        self.start_block(body)
        counter = self.emit(f"phi i64 {sources}", INT64)
        with self._scope():
            yield counter
        self.write(f"br label %{latch}")
        self.start_block(latch)
        self.write(f"%{latch}.next = add nsw {counter}, {step}")
        again = Reg(self, f"%{latch}.next", INT64, 1) < end
        self.write(f"br {again}, label %{body}, label %{after}")
        self.start_block(after)


class Module:
    """Functions and globals, each under its symbol."""

    def __init__(self, target: Target) -> None:
        self.target, self.attributes = target, target.function_attributes
        self.symbols: dict[str, Function | str] = {}

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.symbols.values())) + "\n"

    def function(self, result: str, symbol: str, parameters: Sequence[str]) -> Function:
        code = Function(self, f"{result} @{symbol}({', '.join(parameters)})")
        self.symbols[symbol] = code
        return code

    def table(self, data: bytes) -> str:
        """A pointer to constant data."""
        name, text = f"table{len(self.symbols)}", "\\" + data.hex("\\")
        definition = f'private constant [{len(data)} x i8] c"{text}", align 64'
        self.symbols[name] = f"@{name} = {definition}"
        return f"@{name}"

    def declare(self, result: str, symbol: str, parameters: Sequence[str]) -> None:
        if symbol not in self.symbols:
            listed = ", ".join(parameters)
            self.symbols[symbol] = f"declare {result} @{symbol}({listed}) nounwind"


def outlined(
    name: str, body: Callable[..., Sequence[Reg]], *arguments: Reg, results: int = 1
) -> Sequence[Reg]:
    """Call the pure function `body`, which is written only once for each type.

    Its operands and its results all have the same type.
    """
    like = arguments[0]
    code, symbol = like.code, f"{name}.{like.dtype.kind}.{like.suffix}"
    bundle = f"{{{', '.join([like.type] * results)}}}"
    if symbol not in code.module.symbols:
        names = [f"%x{i}" for i in range(len(arguments))]
        parameters = [f"{like.type} {name}" for name in names]
        callee = code.module.function(f"internal {bundle}", symbol, parameters)
        packed = "poison"
        operands = (Reg(callee, name, like.dtype, like.lanes) for name in names)
        for i, value in enumerate(body(*operands)):
            packed = callee.define(f"insertvalue {bundle} {packed}, {value}, {i}")
        callee.write(f"ret {bundle} {packed}")
    call = f"call {bundle} @{symbol}({', '.join(map(str, arguments))})"
    returned = code.once(call, lambda: code.define(call))
    return [
        code.emit(f"extractvalue {bundle} {returned}, {i}", like.dtype, like.lanes)
        for i in range(results)
    ]
