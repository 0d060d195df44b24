"""``peek`` and ``poke``: memory at an address of each lane's own."""

from batchify._backends.cpu import transposes
from batchify._backends.cpu.writer import DType, Reg
from batchify._ir import INT64


def access(dtype: DType, address: Reg, wanted: Reg, value: Reg | None = None) -> Reg:
    """Load, or store `value`. Unwanted lanes go to a spare word, with no branch."""
    code = address.code
    spare = code.emit(f"ptrtoint ptr {code.allocate('i64')} to i64", INT64)
    address = wanted.select(address, spare.splat(address.lanes))
    pointers = [
        code.define(f"inttoptr {address.lane(lane)} to ptr")
        for lane in range(address.lanes)
    ]
    if value is None:
        return wanted.select(transposes.load_element(code, pointers, dtype), 0)
    transposes.store_element(code, pointers, value)
    return value
