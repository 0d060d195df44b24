"""Calls to the C library's mathematics, one lane at a time."""

from batchify._backends.cpu.writer import Reg, Variable, outlined


def call_libm(name: str, *arguments: Reg) -> Reg:
    """The C function `name`, in the precision of the arguments."""
    like = arguments[0]
    if like.lanes > 1:
        return outlined(name, lambda *xs: [_each_lane(name, *xs)], *arguments)[0]
    symbol = name + "f" * (like.dtype.itemsize == 4)
    like.code.module.declare(like.type, symbol, [like.type] * len(arguments))
    return like.code.call(symbol, arguments, like.dtype)


def _each_lane(name: str, *arguments: Reg) -> Reg:
    like = arguments[0]
    result = Variable(like)
    with like.code.loop(0, like.lanes) as lane:
        value = call_libm(name, *(x.lane(lane) for x in arguments))
        result.set(result.get().with_lane(lane, value))
    return result.get()
