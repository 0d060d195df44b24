"""Writes the code by which a kernel hears Ctrl-C. See `_kernel.polls` for the fuel.

A kernel is called with the GIL, and releases it itself. When its fuel runs out it reads
the clock, and about fifteen times a second it takes the GIL back to call a Python
function. Python then runs its signal handlers, as on any call. If anything raises, the
kernel returns at once with the exception still set, and ctypes passes it on.
"""

from collections.abc import Mapping

from batchify._backends.cpu.jit import POLL_CALLBACK
from batchify._backends.cpu.writer import Function, Module, Variable
from batchify._ir import BOOL, INT64
from batchify._kernel.ir import Statement
from batchify._kernel.polls import CPU_FUEL

# What one call of a kernel keeps: the fuel left, the tick of the clock at the last poll
# or 0, Python's state of this thread, and whether an exception is set.
METER = "%meter"
_FUEL, _TICK, _THREAD, _STOPPED = 0, 8, 16, 24

_POLL = "poll_python"
_POLL_SOURCE = f"""
@{POLL_CALLBACK} = external global i8
declare i32 @timespec_get(ptr, i32) nounwind
declare ptr @PyEval_SaveThread() nounwind
declare void @PyEval_RestoreThread(ptr) nounwind
declare ptr @PyObject_CallNoArgs(ptr) nounwind
declare void @Py_DecRef(ptr) nounwind

; Whether to stop. A tick is about a sixteenth of a second. The calling convention
; spares the caller's integer registers, so a loop need not spill them.
define internal preserve_mostcc i1 @{_POLL}(ptr %meter) nounwind cold {{
entry:
  %now = alloca [2 x i64]
  %tick.at = getelementptr i8, ptr %meter, i64 {_TICK}
  %thread.at = getelementptr i8, ptr %meter, i64 {_THREAD}
  %stopped.at = getelementptr i8, ptr %meter, i64 {_STOPPED}
  %stopped = load i1, ptr %stopped.at
  br i1 %stopped, label %done, label %clock
clock:
  call i32 @timespec_get(ptr %now, i32 1) ; TIME_UTC
  %seconds = load i32, ptr %now
  %nanoseconds.at = getelementptr i64, ptr %now, i64 1
  %nanoseconds = load i32, ptr %nanoseconds.at
  %whole = shl i32 %seconds, 4
  %part = lshr i32 %nanoseconds, 26
  %tick = or i32 %whole, %part
  %last = load i32, ptr %tick.at
  store i32 %tick, ptr %tick.at
  %started = icmp ne i32 %last, 0
  %moved = icmp ne i32 %last, %tick
  %due = and i1 %started, %moved
  br i1 %due, label %ask, label %done
ask:
  %thread = load ptr, ptr %thread.at
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @PyObject_CallNoArgs(ptr @{POLL_CALLBACK})
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  %raised = icmp eq ptr %result, null
  store i1 %raised, ptr %stopped.at
  br label %done
done:
  %stop = load i1, ptr %stopped.at
  ret i1 %stop
}}"""
_RARELY = '!prof !{!"branch_weights", i32 1, i32 1000000}'


def define_poll(module: Module) -> None:
    module.symbols[_POLL] = _POLL_SOURCE


def release_gil(code: Function) -> None:
    """Starts the entry point, and defines `METER` in it."""
    code.write(f"{METER} = alloca [4 x i64]")
    code.write(f"store [4 x i64] zeroinitializer, ptr {METER}")
    code.store(code.offset(METER, _FUEL), code.constant(CPU_FUEL))
    thread = code.define("call ptr @PyEval_SaveThread()")
    code.write(f"store ptr {thread}, ptr {code.offset(METER, _THREAD)}")


def take_gil(code: Function) -> None:
    thread = code.load_pointer(METER, _THREAD)
    code.write(f"call void @PyEval_RestoreThread(ptr {thread})")


def leave_if_stopped(code: Function, label: str) -> None:
    code.jump_if(code.load(code.offset(METER, _STOPPED), BOOL), label)


class Fuel:
    """The meter's fuel, held in a register until `put_back`."""

    def __init__(self, code: Function) -> None:
        self._code = code
        self._left = Variable(code.load(code.offset(METER, _FUEL), INT64))

    def spend(self, amount: int, stop_label: str) -> None:
        code = self._code
        empty, onward = code.new_label(), code.new_label()
        self._left.set(left := self._left.get() - amount)
        code.write(f"br {left < 0}, label %{empty}, label %{onward}, {_RARELY}")
        code.start_block(empty)
        stop = code.emit(f"call preserve_mostcc i1 @{_POLL}(ptr {METER})", BOOL)
        self._left.set(code.constant(CPU_FUEL))
        code.write(f"br {stop}, label %{stop_label}, label %{onward}")
        code.start_block(onward)

    def put_back(self) -> None:
        self._code.store(self._code.offset(METER, _FUEL), self._left.get())


class TilePolls:
    """The polls inside the tile function. With no `charges`, it writes nothing."""

    def __init__(self, code: Function, charges: Mapping[Statement, int]) -> None:
        self._code, self._charges = code, charges
        self._fuel = Fuel(code) if charges else None
        self._stop_label = code.new_label()

    def before(self, statement: Statement) -> None:
        if self._fuel and statement in self._charges:
            self._fuel.spend(self._charges[statement], self._stop_label)

    def finish(self, result: str) -> None:
        """Returns `result`. A tile that was stopped raises no alarm."""
        if self._fuel:
            self._fuel.put_back()
        self._code.write(f"ret {result}")
        if self._fuel:
            self._code.start_block(self._stop_label)
            self._code.write("ret i1 false")
