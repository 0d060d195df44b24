"""The kernel's name and its one parameter: a struct, declared and packed here."""

import ctypes
import struct
from collections.abc import Collection, Iterator

from batchify._ir import round_up
from batchify._kernel import Kernel

MAX_BYTES = 4096  # What every card and driver takes.
KERNEL_NAME = "batchify_kernel"
FLAGS_DECLARATION = "struct Flags { int32 alarm, stop; };"


class Flags(ctypes.Structure):
    """Host memory that a running kernel reaches. It sets `alarm` and reads `stop`."""

    _fields_ = ("alarm", ctypes.c_int32), ("stop", ctypes.c_int32)


def declaration(kernel: Kernel, by_value: Collection[int]) -> Iterator[str]:
    """The members. Shared inputs whose numbers are in `by_value` travel inside."""
    yield from ("int64 count;", "uint8* overflow;", "Flags* flags;")
    for number, array in enumerate(kernel.inputs):
        name, type = f"in{number}", array.dtype.name
        if number in by_value:
            length = _packed_bytes(kernel, number) // array.dtype.itemsize
            yield f"alignas(8) {type} {name}[{length}];"
        elif array.space == "shared":
            yield f"const {type}* {name};"
        else:
            yield f"const {type}* {name}; int64 stride{number};"
    for number, array in enumerate(kernel.outputs):
        yield f"{array.dtype.name}* out{number};"


def packer(kernel: Kernel, by_value: Collection[int]) -> struct.Struct:
    """Takes the members of `declaration` in order."""
    inputs = [
        f"{_packed_bytes(kernel, number)}s"
        if number in by_value
        else ("Q" if array.space == "shared" else "Qq")
        for number, array in enumerate(kernel.inputs)
    ]
    return struct.Struct(f"<qQQ{''.join(inputs)}{len(kernel.outputs)}Q")


def _packed_bytes(kernel: Kernel, number: int) -> int:
    return round_up(max(1, kernel.inputs[number].nbytes), 8)
