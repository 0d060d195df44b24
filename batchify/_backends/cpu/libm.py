"""Calls to the C library's mathematics, one lane at a time."""

from batchify._backends.cpu.writer import Reg, outlined


def call_libm(name: str, *arguments: Reg) -> Reg:
    """The C function `name`, in the precision of the arguments."""
    like = arguments[0]
    if like.lanes > 1:
        return outlined(name, lambda *xs: [_each_lane(name, *xs)], *arguments)[0]
    symbol = name + "f" * (like.dtype.itemsize == 4)
    like.code.module.declare(like.type, symbol, [like.type] * len(arguments))
    return like.code.call(symbol, arguments, like.dtype)


def _each_lane(name: str, *arguments: Reg) -> Reg:
    """Through memory: registers cannot be indexed, and do not survive a call."""
    like = arguments[0]
    code, slots = like.code, [like.code.allocate(like.type) for _ in arguments]
    for slot, argument in zip(slots, arguments, strict=True):
        code.store(slot, argument)
    with code.loop(0, like.lanes) as lane:
        places = [code.offset(slot, lane, like.dtype.itemsize) for slot in slots]
        scalars = [code.load(place, like.dtype) for place in places]
        code.store(places[0], call_libm(name, *scalars))
    return code.load(slots[0], like.dtype, like.lanes)
