"""All that we read from bytecode, whose opcodes change with each Python.

Beside checking a source text against its code, this serves only what is not rewritten:
functions with no source or no control flow, generators, and libraries that run as they
are.
"""

import dis
import inspect
import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CACHE_SIZE = 512
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
# Each Python brings new opcodes. Of one that is not listed, we assume the worst.
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_VARIABLES = {
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF"),
    *("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"),
    *("STORE_FAST_LOAD_FAST", "BINARY_SUBSCR", "BINARY_OP"),
    *("CALL", "CALL_KW", "CALL_FUNCTION_EX"),
}
_READS_BY_NAME = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_ATTR"}
_NUMBER_TYPE = re.compile(r"(float|u?int|complex)\d+|bool_?|double|single")


@lru_cache(_CACHE_SIZE)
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


# Whether a source text is that of some code.


def is_same(a: CodeType, b: CodeType, except_lines: set[int]) -> bool:
    """Whether both were compiled from one text, but for these lines of it."""
    if _essence(a) == _essence(b):
        return True
    may_be = bool(except_lines) and a.co_freevars == b.co_freevars
    return may_be and _operations_by_place(a, except_lines) == _operations_by_place(
        b, except_lines
    )


def _essence(code: CodeType) -> Any:
    constants = [
        _essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_kwonlyargcount, code.co_posonlyargcount
    return code.co_code, code.co_exceptiontable, constants, names, counts


def _operations_by_place(code: CodeType, except_lines: set[int]) -> set[Any]:
    """The operations at each place in the text, whatever their order and numbering."""
    found: set[Any] = set()
    for step in (x for nested in with_nested(code) for x in _meaningful(nested)):
        place, name, argument = step.positions, step.opname, step.argval
        if not place or place.col_offset is None or place.lineno in except_lines:
            continue
        if "FAST" in name:  # Python pairs these up as their numbers allow.
            variables = argument if isinstance(argument, tuple) else [argument]
            found.update((place.lineno, variable) for variable in variables)
        elif name.startswith("UNARY") or not (
            argument is None or isinstance(argument, CodeType) or step.opcode in _JUMPS
        ):
            found.add((place, name, repr(argument)))
    return found


# Which statement a frame is in.


@lru_cache(_CACHE_SIZE)
def _handlers(code: CodeType) -> list[tuple[range, int]]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [(range(entry.start, entry.end), entry.target) for entry in entries]


def may_catch(frame: FrameType, with_counts: bool) -> bool:
    """Whether the frame is inside ``try``, or inside ``with`` if that counts."""
    code, offset = frame.f_code, frame.f_lasti
    handlers = _handlers(code)
    # Follow the exception outwards: comprehensions and generators only clean up.
    for _ in handlers:
        target = next((to for span, to in handlers if offset in span), None)
        if target is None:
            return False
        steps = _instructions(code)
        if steps[target].opname == "PUSH_EXC_INFO":
            is_with = steps[target + 2].opname == "WITH_EXCEPT_START"
            if with_counts or not is_with:
                return True
        offset = target
    return False


@lru_cache(_CACHE_SIZE)
def _while_loops(code: CodeType) -> list[range]:
    """The lines of each ``while`` loop."""
    steps = _instructions(code)
    loops = []
    for jump in steps.values():
        if "BACKWARD" not in jump.opname or "NO_INTERRUPT" in jump.opname:
            continue
        offsets = range(jump.argval, jump.offset + 1)
        body = [step for step in _meaningful(code) if step.offset in offsets]
        # A ``for`` jumps back too, and so does the end of an ``except`` block.
        leaves_except = any(step.opname == "POP_EXCEPT" for step in body[-3:])
        if body[0].opname != "FOR_ITER" and not leaves_except:
            # The line of ``while True`` may have only a NOP, where the jump lands.
            with_head = [steps[jump.argval], *body]
            lines = [s.positions.lineno for s in with_head if s.positions]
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


# What ``is`` is asked about.


class _Operand(NamedTuple):
    """One side of an ``is``. For ``np.float64``, `parts` is ``("np", "float64")``."""

    kind: Literal["constant", "global", "variable", "unknown"]
    parts: tuple[Any, ...] = (None,)


def _operand(steps: list[dis.Instruction]) -> _Operand:
    """What these steps leave on top of the stack."""
    attributes: list[str] = []
    for step in reversed(steps):
        if step.opname != "LOAD_ATTR":
            parts = (step.argval, *attributes)
            if step.opname in _CONSTANTS:
                return _Operand("variable" if attributes else "constant", parts)
            if step.opname == "LOAD_GLOBAL":
                return _Operand("global", parts)
            return _Operand(
                "variable" if step.opname in _VARIABLES else "unknown", parts
            )
        attributes.insert(0, step.argval)
    return _Operand("unknown", (None, *attributes))


def _left_operand(steps: list[dis.Instruction]) -> _Operand:
    """What they leave just below the top, found by counting pushes and pops."""
    pushed = 0
    for position in reversed(range(len(steps))):
        pushed += dis.stack_effect(steps[position].opcode, steps[position].arg)
        if pushed > 0:  # More than one, if a single step loads two locals.
            return _operand(steps[: position + (pushed > 1)])
    return _Operand("unknown")


def _sides_of_is(code: CodeType) -> Iterator[tuple[_Operand, _Operand]]:
    steps: list[dis.Instruction] = []  # Those that surely ran just before this one.
    for step in _instructions(code).values():
        if step.is_jump_target:
            steps = []
        if step.opname == "IS_OP":
            yield _left_operand(steps), _operand(steps)
        if step.opname not in ("EXTENDED_ARG", "NOP"):
            steps.append(step)


def _is_unclear(*sides: _Operand) -> bool:
    """Whether the ``is`` might be about a bool or a global that we cannot see."""
    kinds = {side.kind for side in sides}
    return "unknown" in kinds and kinds.isdisjoint(("constant", "global"))


def _compares_number_types(left: _Operand, right: _Operand) -> bool:
    if right.parts[-2:] == ("dtype", "type"):
        left, right = right, left
    is_named = _NUMBER_TYPE.fullmatch(str(right.parts[-1]))
    return bool(is_named) and left.parts[-1] == "type"


@lru_cache(_CACHE_SIZE)
def identity_tests(code: CodeType) -> set[str]:
    """What ``is``, which no object can answer for itself, is asked about in the code.

    "bool" stands for ``x is True``, "variable" for ``x is y`` where neither is a
    global, and "dtype" for ``x.dtype.type is np.float64``.
    """
    found = set()
    for nested in with_nested(code):
        for sides in _sides_of_is(nested):
            constants = [side.parts[0] for side in sides if side.kind == "constant"]
            if constants:
                found |= {"bool" for each in constants if isinstance(each, bool)}
            elif _compares_number_types(*sides):
                found.add("dtype")
            elif _is_unclear(*sides):
                found |= {"bool", "variable"}
            elif all(
                x.kind == "variable" and x.parts[-1] != "__class__" for x in sides
            ):
                found.add("variable")
    return found


@lru_cache(_CACHE_SIZE)
def globals_beside_is(code: CodeType) -> set[tuple[str, ...]]:
    """The names in each ``x is NAME.attribute``, whichever side they are on.

    A variable of a closure counts as a global. Where an ``is`` is unclear, any name in
    its function may be meant.
    """
    found = set()
    for nested in with_nested(code):
        for sides in _sides_of_is(nested):
            if _is_unclear(*sides):
                steps = _meaningful(nested)
                every = (_operand(steps[: i + 1]) for i in range(len(steps)))
                names = nested.co_names + code.co_freevars
                found |= {x.parts for x in every if x.parts[0] in names}
            elif all(side.kind != "constant" for side in sides):
                found |= {
                    side.parts
                    for side in sides
                    if side.kind == "global" or side.parts[0] in code.co_freevars
                }
    return found


# What becomes of outer variables, and of the results of calls.

# It matches the steps after a read, as `only_tallies` spells them. @ is the name.
_TALLY = re.compile(
    r"LOAD_(METHOD|ATTR):append\b"  # name.append(...)
    r"|LOAD_CONST:\d+ BINARY_OP:\+= STORE_(GLOBAL|DEREF):@"  # name += 1
    r"|LOAD_CONST:\S+ COPY:2 COPY:2 BINARY_\S+ "  # name[key] += 1
    r"LOAD_CONST:\d+ BINARY_OP:\+= SWAP"
)
_LONGEST_TALLY = 8


def only_tallies(code: CodeType, name: str) -> bool:
    """Whether the outer variable `name` is read only to append to it or count in it."""

    def spell(step: dis.Instruction) -> str:
        argument = step.argrepr if step.opname == "BINARY_OP" else step.argval
        opname = "LOAD_CONST" if step.opname in _CONSTANTS else step.opname
        return f"{opname}:{'@' if argument == name else argument}"

    for nested in with_nested(code):
        steps = _meaningful(nested)
        for position, step in enumerate(steps):
            if step.opname in _READS_BY_NAME and step.argval == name:
                following = steps[position + 1 : position + _LONGEST_TALLY]
                if not _TALLY.match(" ".join(map(spell, following))):
                    return False
    return True


@lru_cache(_CACHE_SIZE)
def gives_an_answer(code: CodeType) -> bool:
    """False for a function that can only return None, and for half of a ``with``."""
    if code.co_flags & SUSPENDS or code.co_name in ("__enter__", "__exit__"):
        return False
    returned = [
        step if step.opname == "RETURN_CONST" or step.is_jump_target else before
        for before, step in itertools.pairwise(_instructions(code).values())
        if step.opname.startswith("RETURN")
    ]
    return any(step.argrepr != "None" for step in returned)


def discards_result(caller: FrameType) -> bool:
    opcodes = caller.f_code.co_code[caller.f_lasti + 2 :: 2]  # Each has an argument.
    following = map(dis.opname.__getitem__, opcodes)
    return next((name for name in following if name != "CACHE"), "") == "POP_TOP"
