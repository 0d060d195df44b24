"""Tables that say where a kernel's operands lie: a pointer and an item stride for each.

Loops fill them at run time, so this code is the same for any number of operands.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from batchify._backends.cpu.writer import Function, Reg
from batchify._ir import INT64
from batchify._kernel.ir import Array, Kernel

_ROW_BYTES = 16


def new_table(code: Function, rows: int) -> str:
    return code.allocate(f"[{rows} x [{_ROW_BYTES} x i8]], align 8")


def operand_in(code: Function, table: str, position: Reg | int) -> tuple[str, Reg]:
    row = code.offset(table, position, _ROW_BYTES)
    stride = code.load(code.offset(row, _ROW_BYTES // 2), INT64)
    return code.load_pointer(row, 0), stride


def item_in(code: Function, table: str, position: Reg | int, item: Reg) -> str:
    data, stride = operand_in(code, table, position)
    return code.offset(data, item * stride)


def put_operand(table: str, position: Reg | int, data: str, stride: Reg) -> None:
    code = stride.code
    row = code.offset(table, position, _ROW_BYTES)
    code.write(f"store ptr {data}, ptr {row}")
    code.store(code.offset(row, _ROW_BYTES // 2), stride)


def copy_bytes(target: str, source: str, size: Reg) -> None:
    code, symbol = size.code, "llvm.memcpy.p0.p0.i64"
    code.module.declare("void", symbol, ["ptr", "ptr", "i64", "i1"])
    code.write(f"call void @{symbol}(ptr {target}, ptr {source}, {size}, i1 false)")


class Operand(NamedTuple):
    """One of them, in a loop over all.

    Attributes:
        size: The bytes of an item. It is negative if the operand is shared.
        buffer: Where in the scratch memory there is room for a tile of it. It is
            negative if there is none.
    """

    position: Reg
    size: Reg
    buffer: Reg


class Operands:
    """Writes loops over a kernel's inputs and outputs."""

    def __init__(
        self, code: Function, kernel: Kernel, buffers: Mapping[Array, int]
    ) -> None:
        arrays = *kernel.inputs, *kernel.outputs
        self._code, self.count, self.first_output = (
            code,
            len(arrays),
            len(kernel.inputs),
        )
        facts = [
            (-1 if a.space == "shared" else a.nbytes, buffers.get(a, -1))
            for a in arrays
        ]
        # LLVM has no empty tables, hence the last row.
        self._facts = code.module.table(np.array([*facts, (0, 0)], INT64).tobytes())

    def each(self, start: int = 0) -> Iterator[Operand]:
        code = self._code
        with code.loop(start, self.count) as position:
            row = code.offset(self._facts, position, 2 * INT64.itemsize)
            size, buffer = (code.load(code.offset(row, i, 8), INT64) for i in range(2))
            yield Operand(position, size, buffer)
