"""Turns LLVM IR into machine code, and machine code into a function that can be called.

This is the only module that uses llvmlite. It is imported when first needed.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from types import ModuleType
from typing import Any

import numpy as np

from batchify._backends.cpu import windows
from batchify._backends.cpu.target import Target
from batchify._backends.threads import raise_if_abandoned

ENTRY_POINT = "kernel"
POLL_CALLBACK = "poll_callback"  # The Python function that a long kernel calls.

_PYTHON_API = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyObject_CallNoArgs",
    "Py_DecRef",
)

# ctypes holds the GIL for a call of this type, and raises an exception left set by it.
_Signature = ctypes.PYFUNCTYPE(
    ctypes.c_bool, ctypes.py_object, ctypes.c_int64, ctypes.c_int64
)

_lock = threading.RLock()
_held_over_fork: list[contextlib.ExitStack] = []


def _pause_for_fork() -> None:
    """A child would otherwise wait for ever for a lock that another thread had.

    llvmlite takes its own in every call, also those of Numba and of finalisers.
    """
    locks = contextlib.ExitStack()
    locks.enter_context(_lock)
    _held_over_fork.append(locks)
    if _llvm.cache_info().currsize:
        locks.enter_context(_llvm().ffi.lib._lock)


def _resume() -> None:
    _held_over_fork.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_for_fork, after_in_parent=_resume, after_in_child=_resume
    )


class CompileError(RuntimeError):
    """LLVM refused a kernel. This is a fault in batchify, never the user's."""


@functools.cache
def _llvm() -> ModuleType:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm  # type: ignore[no-any-return]


@functools.cache
def host_target() -> Target:
    with _lock:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # Some systems do not tell. The CPU's name implies them.
            features = ""
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def toolchain() -> str:
    """Python's version counts because the entry point reads its objects."""
    target = host_target()
    return f"LLVM {_llvm().llvm_version_info} {target} {sys.version} {np.__version__}"


def _machine(target: Target) -> Any:
    triple, reloc, model = target.triple, "pic", "small"
    if target.is_windows:
        # The linker that llvmlite has there handles only ELF well, and may put code
        # and constants so far apart that they need full 64-bit addresses.
        triple, reloc, model = f"{triple}-elf", "static", "large"
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(
            target.cpu, target.features, opt=2, reloc=reloc, codemodel=model, jit=True
        )
    )


def compile_object(source: str, target: Target) -> bytes:
    """The emitter has already optimised, so LLVM only has to find the registers."""
    with _lock:
        llvm = _llvm()
        machine = _machine(target)
        try:
            module = llvm.parse_assembly(source, llvm.create_context())
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
        except RuntimeError as error:
            raise CompileError(f"LLVM refused a kernel: {error}") from None
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_dead_code_elimination_pass()
        options = llvm.create_pipeline_tuning_options()
        passes.run(module, llvm.create_pass_builder(machine, options))
        return machine.emit_object(module)  # type: ignore[no-any-return]


@functools.cache
def _python_symbols() -> dict[str, int | None]:
    return {POLL_CALLBACK: id(raise_if_abandoned)} | {
        name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
        for name in _PYTHON_API
    }


def _sections(code: bytes) -> dict[bytes, bytes]:
    with _llvm().ObjectFileRef.from_data(code) as file:
        return {section.name(): section.data() for section in file.sections()}


class NativeKernel:
    """A kernel for this processor. Its code is unloaded when this object goes.

    Attributes:
        call: Takes the tuple of arrays, and the first and one past the last item.
    """

    def __init__(self, code: bytes) -> None:
        with _lock:
            llvm = _llvm()
            # JITLink keeps the constants within reach of short addresses, but llvmlite
            # has only the older RuntimeDyld on Windows.
            on_windows = host_target().is_windows
            linker = llvm.create_lljit_compiler(use_jit_link=not on_windows)
            recipe = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            c_functions = windows.c_functions(_sections(code)) if on_windows else {}
            for name, address in (c_functions | _python_symbols()).items():
                recipe.import_symbol(name, address)
            try:
                library = recipe.export_symbol(ENTRY_POINT).link(linker, ENTRY_POINT)
            except RuntimeError as error:
                raise CompileError(f"A kernel could not be linked: {error}") from None
        self._loaded = library, linker
        self.call = _Signature(library[ENTRY_POINT])
