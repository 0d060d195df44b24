"""Tells by its text whether an error comes only from a value being traced."""

import re

from batchify._sandbox import bytecode

TRACED_TEXT = re.compile(r"BatchedMatrix|<(bool|u?int|float|complex)\d*>")
_TRACED_CLASS = re.compile(
    "Traced(Array|Scalar|Number|Generator)|ListInLoop|PickedText"
)
# What a traced value cannot do only where the real one cannot, such as len(1.0).
_ALSO_IN_THE_LOOP = re.compile(
    r"object is not (callable|iterable|reversible|subscriptable)|has no len\(\)"
    r"|support item (assignment|deletion)|unhashable type|define __round__"
    r"|must be an iterable|non-iterable"
)
_NEEDS_REAL = re.compile(r"complex|not supported for the input types")


def needs_real_numbers(error: BaseException, text: str) -> bool:
    return isinstance(error, TypeError) and bool(_NEEDS_REAL.search(text))


def is_due_to_tracing(error: BaseException, text: str) -> bool:
    if _ALSO_IN_THE_LOOP.search(text):
        return False
    has_placeholder = TRACED_TEXT.search(text) and not bytecode.was_raised(error)
    return bool(_TRACED_CLASS.search(text) or has_placeholder)
