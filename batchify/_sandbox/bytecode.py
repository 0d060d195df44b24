"""What little we read from bytecode. It is never changed."""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

_REMEMBERED = 512


@lru_cache(_REMEMBERED)
def _instructions(code: CodeType) -> dict[int, dis.Instruction]:
    return {step.offset: step for step in dis.get_instructions(code)}


def _meaningful(code: CodeType) -> list[dis.Instruction]:
    padding = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP")
    return [step for step in _instructions(code).values() if step.opname not in padding]


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


@lru_cache(_REMEMBERED)
def _handlers(code: CodeType) -> list[tuple[range, int]]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [(range(entry.start, entry.end), entry.target) for entry in entries]


def may_catch(frame: FrameType, with_counts: bool) -> bool:
    """Whether the frame is inside ``try``, or inside ``with`` if that counts."""
    code, offset = frame.f_code, frame.f_lasti
    handlers = _handlers(code)
    for _ in handlers:  # Comprehensions and generators clean up, then pass it on.
        target = next((to for span, to in handlers if offset in span), None)
        if target is None:
            return False
        steps = _instructions(code)
        if steps[target].opname == "PUSH_EXC_INFO" and (
            with_counts or steps[target + 2].opname != "WITH_EXCEPT_START"
        ):
            return True
        offset = target
    return False


@lru_cache(_REMEMBERED)
def _while_loops(code: CodeType) -> list[range]:
    """The lines of each ``while`` loop."""
    steps = _instructions(code)
    loops = []
    for jump in steps.values():
        if "BACKWARD" not in jump.opname or "NO_INTERRUPT" in jump.opname:
            continue
        body = [step for step in _meaningful(code) if step.offset >= jump.argval]
        body = [step for step in body if step.offset <= jump.offset]
        leaves_except = any(step.opname == "POP_EXCEPT" for step in body[-3:])
        if body[0].opname != "FOR_ITER" and not leaves_except:
            lines = [s.positions.lineno for s in body if s.positions]
            known = [line for line in lines if line is not None]
            loops.append(range(min(known), max(known) + 1))
    return loops


def enclosing_while(frame: FrameType) -> range | None:
    """The lines of the innermost ``while`` loop that the frame is in."""
    loops = [lines for lines in _while_loops(frame.f_code) if frame.f_lineno in lines]
    return min(loops, key=len, default=None)


def formats_an_error(frame: FrameType) -> bool:
    """Whether the frame is at the ``%`` of ``raise Error("..." % value)``."""
    steps = [s for s in _meaningful(frame.f_code) if s.offset >= frame.f_lasti]
    if not steps or (steps[0].opname, steps[0].argrepr) != ("BINARY_OP", "%"):
        return False
    for step in steps:
        if step.opname == "RAISE_VARARGS":
            return True
        if "JUMP" in step.opname or step.opname.startswith(("RETURN", "YIELD")):
            break
    return False


def was_raised(error: BaseException) -> bool:
    """Whether `error` comes from a ``raise`` statement, and not from built-in code."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    step = last and _instructions(last.tb_frame.f_code).get(last.tb_lasti)
    return bool(step and step.opname == "RAISE_VARARGS")


@lru_cache(_REMEMBERED)
def identity_tests(code: CodeType) -> set[str]:
    """What ``is``, which no object can answer for itself, is asked about in the code.

    "bool" stands for ``x is True``, "variable" for ``x is y`` where neither is a
    global, and "dtype" for ``x.dtype.type is np.float64``.
    """
    found = set()
    for nested in with_nested(code):
        steps = _meaningful(nested)
        for position, step in enumerate(steps):
            if step.opname != "IS_OP":
                continue
            operand = steps[position - 1]
            names = [each.argval for each in steps[max(position - 4, 0) : position]]
            if operand.opname == "LOAD_CONST":
                found |= {"bool"} if isinstance(operand.argval, bool) else set()
            elif "type" in names[:-1] and _NUMBER_TYPE.fullmatch(str(operand.argval)):
                found.add("dtype")
            elif operand.argval != "__class__" and not _global_beside(steps, position):
                found.add("variable")
    return found


@lru_cache(_REMEMBERED)
def globals_beside_is(code: CodeType) -> set[tuple[str, ...]]:
    """The names in each ``x is NAME.attribute``, whichever side they are on."""
    return {
        path
        for steps in map(_meaningful, with_nested(code))
        for position, step in enumerate(steps)
        if step.opname == "IS_OP" and (path := _global_beside(steps, position))
    }


def _global_beside(steps: list[dis.Instruction], test: int) -> tuple[str, ...]:
    """Empty unless an operand of the ``is`` at `test` is plainly a global."""
    stop = test
    for _ in ("right", "left"):
        start = stop - 1
        while steps[start].opname == "LOAD_ATTR":
            start -= 1
        if any(step.is_jump_target for step in steps[start + 1 : test + 1]):
            break
        if steps[start].opname == "LOAD_GLOBAL":
            return tuple(step.argval for step in steps[start:stop])
        if steps[start].opname not in ("LOAD_FAST", "LOAD_DEREF"):
            break
        stop = start
    return ()


_NUMBER_TYPE = re.compile(r"(float|u?int|complex)\d+|bool_?|double|single")
_TALLY = re.compile(
    r"LOAD_(METHOD|ATTR):append\b"  # name.append(...)
    r"|LOAD_(CONST|SMALL_INT):\d+ BINARY_OP:\+= STORE_(GLOBAL|DEREF):@"  # name += 1
    r"|LOAD_(CONST|SMALL_INT):\S+ COPY:2 COPY:2 BINARY_\S+ "  # name[key] += 1
    r"LOAD_(CONST|SMALL_INT):\d+ BINARY_OP:\+= SWAP"
)
_LONGEST_TALLY = 8


def only_tallies(code: CodeType, name: str) -> bool:
    """Whether the outer variable `name` is read only to append to it or count in it."""

    def spell(step: dis.Instruction) -> str:
        argument = step.argrepr if step.opname == "BINARY_OP" else step.argval
        return f"{step.opname}:{'@' if argument == name else argument}"

    for nested in with_nested(code):
        steps = _meaningful(nested)
        for position, step in enumerate(steps):
            reads = step.opname in (
                "LOAD_GLOBAL",
                "LOAD_DEREF",
                "LOAD_NAME",
                "LOAD_ATTR",
            )
            if reads and step.argval == name:
                following = steps[position + 1 : position + _LONGEST_TALLY]
                if not _TALLY.match(" ".join(map(spell, following))):
                    return False
    return True
